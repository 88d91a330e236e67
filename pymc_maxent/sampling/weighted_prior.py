"""Draws from a prior that Potentials reweight."""

from collections.abc import Sequence

import numpy as np
from pymc import Model
from pytensor.graph import Variable, ancestors

from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.model.drawable import has_draws, is_confined
from pymc_maxent.model.measure import Measure
from pymc_maxent.sampling.thinned_chains import draw_by_chains

# The pool's effective size per draw returned. About one draw in twice this many repeats another.
OVERSAMPLING, LEAST_OVERSAMPLING = 100, 5
FIRST_DRAWS, MAX_WORK = 2**13, 1e9  # the second in array cells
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
    prior = Measure(model, untrusted, potentials)
    if not prior.variables:
        return BatchFunction(outputs)(draws, rng=rng)
    wanted, least = OVERSAMPLING * max(draws, 20), LEAST_OVERSAMPLING * max(draws, 200)
    values = resampled(prior, draws, rng, wanted, least, MAX_WORK)
    if values is None:
        values = draw_by_chains(prior, draws, rng)
    picks = dict(zip(prior.variables, values, strict=True))
    return BatchFunction(outputs, picks)(draws, *picks.values(), rng=rng)


def resampled(
    prior: Measure, draws: int, rng: np.random.Generator, wanted: float, least: float, work: float
) -> list[np.ndarray] | None:
    """Pick in proportion to weight from a stream of forward draws of the measure's variables.

    The stream ends at the `wanted` effective size, or at the `least` once it has been costly. None
    if that would take more than `work`, in array cells.
    """
    if not prior.can_draw:
        return None
    sampler = prior.sampler(prior.variables)
    limit = work / sampler.cost
    picks = [
        np.zeros((draws, *shape), dtype=rv.dtype)
        for rv, shape in zip(prior.variables, sampler.shapes[1:], strict=True)
    ]
    log_total = log_squares = -np.inf
    drawn, ess = 0, 0.0
    while ess < wanted:
        is_costly = drawn > limit / 5 and ess >= least
        if is_costly:
            break
        if drawn >= min(SCOUTING, limit) and ess / drawn * limit < least:
            return None
        count = max(int(np.clip(limit, least, FIRST_DRAWS)), drawn // 2)
        for log_weights, *values in sampler.batches(count, rng=rng):
            prior.require_usable(log_weights)
            peak = log_weights.max()
            if peak == -np.inf:
                continue
            weights = np.exp(log_weights - peak)
            log_batch = peak + np.log(weights.sum())
            log_total = np.logaddexp(log_total, log_batch)
            log_squares = np.logaddexp(log_squares, 2 * peak + np.log(weights @ weights))
            ess = np.exp(2 * log_total - log_squares)
            slots = np.flatnonzero(rng.random(draws) < np.exp(log_batch - log_total))
            rows = rng.choice(len(weights), size=len(slots), p=weights / weights.sum())
            for pick, value in zip(picks, values, strict=True):
                pick[slots] = value[rows]
        drawn += count
    return picks
