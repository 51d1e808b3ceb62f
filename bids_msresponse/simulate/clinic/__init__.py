"""A synthetic MS clinic: its patients' disease, its doctors' decisions, and its archive."""
