"""The commands: flags become settings, and errors become exit codes."""
