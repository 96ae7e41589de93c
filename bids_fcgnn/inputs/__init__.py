"""One reader per input layout, and phenotype tables."""
