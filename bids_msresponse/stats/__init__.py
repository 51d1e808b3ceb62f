"""From tables and arrays to results. Knows neither images nor files."""
