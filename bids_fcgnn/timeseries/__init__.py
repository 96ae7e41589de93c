"""Signal processing of one run: reducing a scan, censoring, denoising and pooling."""
