"""The one owner of the cohort table: its schema, its sources, and who is analysed."""
