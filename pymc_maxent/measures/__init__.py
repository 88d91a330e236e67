"""Sources of weighted nodes that stand in for a prior."""
