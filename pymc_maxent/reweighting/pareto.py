"""The shape k of a generalised Pareto fit to the largest weights."""

from typing import Any

import numpy as np

from pymc_maxent.reweighting.reading import is_lazy
from pymc_maxent.solvers.dual import Array

FEWEST_VALUES = 5


def pareto_k(weights: Any) -> float:
    """k as Pareto-smoothed importance sampling defines it, or 0 where there is no tail to fit.

    ArviZ's own estimate needs every weight in memory, and raises when the largest are tied.
    """
    count = int(np.ceil(min(len(weights) / 5, 3 * np.sqrt(len(weights))))) + 1
    if count <= FEWEST_VALUES:
        return 0.0
    largest = weights.topk(count) if is_lazy(weights) else np.partition(weights, -count)[-count:]
    tail = np.sort(np.asarray(largest))
    excess = tail[tail > tail[0] * (1 + 1e-9)] - tail[0]
    if np.count_nonzero(np.diff(excess) > 1e-9 * excess[1:]) < FEWEST_VALUES - 1:
        return 0.0
    return _shape(excess / excess[-1])


def _shape(x: Array) -> float:
    """Zhang and Stephens' (2009) estimate from sorted excesses, shrunk a little towards 0.5."""
    n, points = len(x), 30 + int(np.sqrt(len(x)))
    quartile = max(x[int(n / 4 + 0.5) - 1], 1e-300)
    theta = 1 / x[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    k = np.log1p(-theta[:, None] * x).mean(axis=1)
    log_likelihood = n * (np.log(-theta / k) - k - 1)
    estimate = np.average(theta, weights=np.exp(log_likelihood - log_likelihood.max()))
    return float((np.log1p(-estimate * x).sum() + 10 * 0.5) / (n + 10))
