"""Evaluating and drawing from a model's graph for many rows at once."""

from pymc_maxent.graph.batching.function import BatchFunction

__all__ = ["BatchFunction"]
