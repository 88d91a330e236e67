"""Draws from a prior that Potentials reweight."""

from collections.abc import Sequence

import numpy as np
from pymc import Model
from pytensor.graph import Variable

from pymc_maxent.batching import BatchFunction
from pymc_maxent.errors import ConvergenceError
from pymc_maxent.measures.forward import FIRST_DRAWS, MAX_WORK
from pymc_maxent.measures.prior import Prior

# The pool's effective size per draw returned. About one draw in twice this many repeats another.
OVERSAMPLING, LEAST_OVERSAMPLING = 100, 5


def draw_prior(
    model: Model,
    potentials: Sequence[Variable],
    outputs: Sequence[Variable],
    draws: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Resample the variables that `potentials` touch, and draw the rest forward from those."""
    prior = Prior(model, [], potentials)
    picks = dict(zip(prior.variables, _resample(prior, draws, rng), strict=True))
    return BatchFunction(outputs, picks)(draws, *picks.values(), rng=rng)


def _resample(prior: Prior, draws: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Pick in proportion to weight from a stream of draws, holding one batch at a time."""
    sampler = prior.sampler(prior.variables)
    limit = MAX_WORK / sampler.cost
    picks = [
        np.zeros((draws, *shape), dtype=rv.dtype)
        for rv, shape in zip(prior.variables, sampler.shapes[1:], strict=True)
    ]
    log_total = log_squares = -np.inf
    drawn, worth = 0, 0.0
    while worth < OVERSAMPLING * draws:
        is_dear = drawn > limit / 20 and worth >= LEAST_OVERSAMPLING * draws
        if is_dear:
            break
        if drawn > limit:
            raise ConvergenceError(
                f"{drawn:,} reweighted draws from the prior are worth {worth:,.0f}, too few to "
                f"give {draws:,} distinct ones. Ask for fewer draws."
            )
        count = max(FIRST_DRAWS, drawn // 2)
        for log_weights, *values in sampler.batches(count, rng=rng):
            prior.require_usable(log_weights)
            peak = log_weights.max()
            if peak == -np.inf:
                continue
            weights = np.exp(log_weights - peak)
            log_batch = peak + np.log(weights.sum())
            log_total = np.logaddexp(log_total, log_batch)
            log_squares = np.logaddexp(log_squares, 2 * peak + np.log(weights @ weights))
            worth = np.exp(2 * log_total - log_squares)
            slots = np.flatnonzero(rng.random(draws) < np.exp(log_batch - log_total))
            rows = rng.choice(len(weights), size=len(slots), p=weights / weights.sum())
            for pick, value in zip(picks, values, strict=True):
                pick[slots] = value[rows]
        drawn += count
    return picks
