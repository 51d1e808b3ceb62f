"""Synthetic scans and cohorts with a known truth."""
