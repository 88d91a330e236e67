"""Draws from a model's prior, its posterior, or a tilt of either."""
