"""Other tools' volumes as the cohort's measures: `--measures`."""
