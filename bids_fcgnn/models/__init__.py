"""Torch modules and their losses: tensors in, tensors out."""
