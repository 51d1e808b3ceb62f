"""Study designs: each has its time zero, its estimator, its null and its reasons to withhold."""
