"""Connectomes, tangent space, sparsified graphs, and the cortical mesh with its parcels."""
