"""Simulated trials: how many patients a future study needs."""
