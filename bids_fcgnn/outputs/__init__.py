"""Every output name, and how each stored format is written and read."""
