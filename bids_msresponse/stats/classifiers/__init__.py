"""Models that tell treated periods from untreated ones, and their evaluation."""
