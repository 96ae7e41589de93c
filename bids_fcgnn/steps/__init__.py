"""What one node of a workflow does: paths in, paths out."""
