"""Rough draws from a model, to show where its edges are and how wide it is around them.

Nothing exact rests on them: they only decide how efficient a reparameterisation is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable

from pymc_maxent.errors import ConvergenceError
from pymc_maxent.model.drawable import has_draws
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.model.measure import Measure
from pymc_maxent.sampling.nuts import uncompiled_draws
from pymc_maxent.sampling.weighted_prior import resampled

FORWARD_DRAWS, LEAST_FORWARD_DRAWS = 4000, 200
LEAST_ESS = 200  # of reweighted forward draws, below which NUTS takes over
MAX_WORK = 2e7  # array cells for one pass over the pilot draws

type Rows = list[np.ndarray]  # an array per variable, with a row per point


@dataclass(frozen=True)
class Pilot:
    """Points in the unconstrained space of the variables that a tilt depends on."""

    space: FlatDensity
    rows: Rows

    @property
    def variables(self) -> list[Variable]:
        return self.space.measure.variables

    def constrain(self, rows: Rows) -> Rows:
        return self.space.constrain(rows)

    def __len__(self) -> int:
        return len(self.rows[0])

    def take(self, index: np.ndarray | slice) -> Rows:
        return [values[index] for values in self.rows]

    def inflated(self, factor: float, count: int) -> Rows:
        """Some of the points, `factor` times as far from the median."""
        return [
            _stretch(values, factor)[:count] if values.dtype.kind == "f" else values[:count]
            for values in self.rows
        ]


def prior_pilot(model: pm.Model, tilts: Sequence[Variable], rng: np.random.Generator) -> Pilot:
    """Forward draws, or else points scattered about the model's starting point."""
    space = FlatDensity(Measure(model, tilts, []))
    position = np.empty((0, space.dimension))
    if all(map(has_draws, space.measure.variables)):
        position = space.draw(
            int(np.clip(MAX_WORK / 8 / space.dimension, LEAST_FORWARD_DRAWS, FORWARD_DRAWS)), rng
        )
    if len(position) < LEAST_FORWARD_DRAWS / 2:
        position = space.centre + rng.normal(size=(1000, space.dimension)) * ~space.is_discrete
    return Pilot(space, space.typed(position))


def posterior_pilot(
    model: pm.Model, prior: Pilot, potentials: Sequence[Variable], rng: np.random.Generator
) -> Pilot:
    """Draws from the model with `potentials` in place of its own."""
    measure = Measure.of(model, prior.variables, potentials, model.observed_RVs)
    try:
        draws = resampled(measure, len(prior), rng, len(prior), LEAST_ESS, MAX_WORK / 4)
        if draws is None:
            space = FlatDensity(measure)
            draws = space.draws_at(rng.permutation(uncompiled_draws(space, rng)))
    except (ConvergenceError, NotImplementedError, NullTypeGradError, ValueError):
        return prior  # pm.sample meets the same trouble later, and explains it better
    own = [draws[measure.variables.index(rv)] for rv in prior.variables]
    return replace(prior, rows=prior.space.typed(prior.space.locate(own)))


def spread(values: np.ndarray) -> np.ndarray:
    """The standard deviation over rows, but no more than heavy tails would leave a normal."""
    low, high = np.nanquantile(values, [0.1, 0.9], axis=0)
    return np.minimum(np.nanstd(values, axis=0), (high - low) / 2.3)


def _stretch(values: np.ndarray, factor: float) -> np.ndarray:
    centre = np.median(values, axis=0)
    return (centre + factor * (values - centre)).astype(values.dtype)
