"""Nearly independent draws from a measure that forward draws do not reach, by thinning chains."""

import numpy as np

from pymc_maxent.constraints.nuisance import normalised
from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.model.measure import Measure
from pymc_maxent.sampling.chains import Chains
from pymc_maxent.sampling.pool import GUIDE, Pool, smoothest
from pymc_maxent.sampling.tilted_density import TiltedDensity

PILOT = 1000
OVERSAMPLING = 1.5  # effective draws for each one returned
WATCHED = 48  # elements whose autocorrelation sets the thinning


def draw_by_chains(prior: Measure, draws: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Draws of each of the measure's variables."""
    prior.require_proper()
    space = FlatDensity(prior)
    tilt = TiltedDensity(space)
    chains, pool = Chains(tilt, rng), Pool(tilt)
    pool.add(chains.run(tilt.first_setting(rng), PILOT))
    watched = rng.permutation(space.dimension)[:WATCHED]
    while True:
        weights = normalised(pool.values.log_weights)
        rows = np.hstack([stack_rows(space.draws_at(r.position))[watched] for r in pool.rounds])
        ess = _effective_draws(pool, rows, weights)
        if ess >= OVERSAMPLING * draws:
            return space.draws_at(rng.permutation(pool.resample(weights, draws, rng)))
        more = len(pool) * (1.2 * OVERSAMPLING * draws / ess - 1)
        if chains.room < PILOT:
            raise chains.exhausted(f"they were worth {ess:,.0f}", "Ask for fewer draws")
        guide = pool.resample(weights, GUIDE, rng)
        setting = smoothest(tilt, pool, tilt.origin, weights, guide)
        pool.add(chains.run(setting, float(np.clip(more, PILOT, 10 * len(pool))), guide))


def _effective_draws(pool: Pool, rows: np.ndarray, weights: np.ndarray) -> float:
    """The fewest independent draws that tell as much about any row's middle or its spread."""
    low, middle, high = np.quantile(rows, [0.2, 0.5, 0.8], axis=1, keepdims=True)
    events = np.vstack([rows > middle, (rows < low) | (rows > high)])
    chance = (events @ weights)[:, None]
    variance = pool.variances(weights * (events - chance)).sum(axis=0)
    spread = (chance * (1 - chance))[:, 0]
    return 1 / max(
        np.max(variance / np.where(spread > 1e-9, spread, np.inf)), 2 * weights @ weights
    )
