"""The two levels: they join files, imaging, statistics and reports."""
