"""Randomised trials: any number of arms against one control, analysed as randomised."""
