"""What each node of a workflow does, and the planning of those nodes."""
