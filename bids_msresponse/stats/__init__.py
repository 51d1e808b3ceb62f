"""From tables and arrays to results. Knows neither images nor files.

`scipy.stats` takes a third of a second to import, so it is reached as an attribute of `scipy`,
which loads it on first use.
"""
