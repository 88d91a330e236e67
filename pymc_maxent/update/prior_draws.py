"""Draws from a prior that Potentials reweight."""

from collections.abc import Sequence

import numpy as np
from pymc import Model
from pytensor.graph import Variable, ancestors

from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.measures.drawable import has_draws, is_confined
from pymc_maxent.measures.forward import FIRST_DRAWS, MAX_WORK
from pymc_maxent.measures.prior import Prior
from pymc_maxent.measures.rounds.independent import draw_by_chains

# The pool's effective size per draw returned. About one draw in twice this many repeats another.
OVERSAMPLING, LEAST_OVERSAMPLING = 100, 5
SCOUTING = 2**17  # draws that show whether resampling will do


def draw_prior(
    model: Model,
    potentials: Sequence[Variable],
    outputs: Sequence[Variable],
    draws: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Draw the variables that `potentials` touch, and then the rest forward from those."""
    upstream = set(ancestors(outputs))
    untrusted = [
        rv
        for rv in model.free_RVs
        if rv in upstream and (is_confined(model, rv) or not has_draws(rv))
    ]
    prior = Prior(model, untrusted, potentials)
    values = _resample(prior, draws, rng) if prior.can_draw else None
    if values is None:
        values = draw_by_chains(prior, draws, rng)
    picks = dict(zip(prior.variables, values, strict=True))
    return BatchFunction(outputs, picks)(draws, *picks.values(), rng=rng)


def _resample(prior: Prior, draws: int, rng: np.random.Generator) -> list[np.ndarray] | None:
    """Pick in proportion to weight from a stream of draws. None if too few have any weight."""
    sampler = prior.sampler(prior.variables)
    limit = MAX_WORK / 4 / sampler.cost
    picks = [
        np.zeros((draws, *shape), dtype=rv.dtype)
        for rv, shape in zip(prior.variables, sampler.shapes[1:], strict=True)
    ]
    log_total = log_squares = -np.inf
    drawn, worth = 0, 0.0
    while worth < OVERSAMPLING * max(draws, 20):
        is_dear = drawn > limit / 5 and worth >= LEAST_OVERSAMPLING * max(draws, 200)
        if is_dear:
            break
        if drawn >= SCOUTING and worth / drawn * limit < LEAST_OVERSAMPLING * max(draws, 200):
            return None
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
