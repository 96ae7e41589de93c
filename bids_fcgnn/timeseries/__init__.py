"""Signal processing of one run's region series."""
