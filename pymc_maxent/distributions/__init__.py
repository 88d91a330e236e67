"""Tilted distributions as PyMC random variables."""
