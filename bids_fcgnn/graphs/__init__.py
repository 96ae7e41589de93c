"""Connectomes, tangent space and sparsified graphs."""
