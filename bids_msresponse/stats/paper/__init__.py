"""The analysis of Kanber et al. 2019, steps 2 to 9, for comparison with published figures."""
