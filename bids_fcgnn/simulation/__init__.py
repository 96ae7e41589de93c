"""Simulated cohorts with a planted truth."""
