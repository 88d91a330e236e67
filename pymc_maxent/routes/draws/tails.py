"""Whether a feature has a mean at all, which its average over draws never shows."""

import numpy as np
from pytensor.graph import Variable

from pymc_maxent.constraints.printing import describe
from pymc_maxent.constraints.statement import Statement, stack_rows
from pymc_maxent.errors import NotNormalizableError
from pymc_maxent.graph.basic import continuous_sources, lower_dims
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.ranges import ANY, Ranges
from pymc_maxent.graph.smoothness import is_exposed, singularities
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.results.monte_carlo import effective_size, systematic
from pymc_maxent.routes.draws.support import Points, Support
from pymc_maxent.solvers.dual import Array

NO_MEAN = 0.8  # a tail index; the mean ends at 1, but draws cannot estimate it well before that
# A feature has no mean if values this many spreads out still add this share of a spread to it.
REMOTE, LASTING = 1e40, 1e-3
SEARCHES = 4  # each finds the features with the heaviest tail that is left
TOUCHING = 1e-3  # of a denominator's typical size


def tail_index(values: Array, weights: Array) -> float:
    """Hill's estimate of k, where the chance of exceeding x falls as x ** (−1 / k)."""
    count = int(2 * np.sqrt(len(values)))
    top = np.argpartition(values, -count)[-count:]
    excess = values[top] - np.median(values)
    if excess.min() <= 0 or weights[top].sum() == 0:
        return 0.0
    return float(np.average(np.log(excess / excess.min()), weights=weights[top]))


def lacks_mean(support: Support, statement: Statement, f: Array, weights: Array) -> np.ndarray:
    """Which features have a tail too heavy for a mean, among the draws or far beyond them."""
    ranges = Ranges()
    is_open = statement.per_feature(
        not all(ranges[x].is_bounded for x in c.statistic.tensors) for c in statement.constraints
    )
    lacks = np.zeros(len(f), dtype=bool)
    if not is_open.any():
        return lacks
    count = int(min(effective_size(weights), 2**15))
    even = f[:, np.unique(systematic(weights, count))]
    centre = np.median(even, axis=1, keepdims=True)
    size, ones = np.abs(even - centre), np.ones(even.shape[1])
    unit = size.mean(axis=1, keepdims=True) + 1e-300
    for j in np.flatnonzero(is_open):
        # A rare, distant mode also looks like a heavy tail, but not from inside.
        top = np.sort(size[j])[-int(np.sqrt(len(ones))) :]
        lacks[j] = tail_index(size[j], ones) > NO_MEAN and top[-1] > 3 * top[len(top) // 2]

    def shares(points: Points) -> tuple[Array, Array]:
        """Each feature's distance, and the log of what such values add to its mean."""
        far = np.abs(points.f - centre) / unit * (is_open & ~lacks)[:, None]
        return far, np.log(far) + support.log_volume(points) - points.drops.sum(axis=0)

    def rank(points: Points) -> tuple[Array, Array]:
        far, share = shares(points)
        return far.max(axis=0), share.max(axis=0)

    for _ in range(SEARCHES):
        with np.errstate(all="ignore"):
            far, share = shares(support.climb(rank))
        found = ((far > REMOTE) & (share > np.log(LASTING))).any(axis=1)
        lacks |= found
        if not found.any() or lacks[is_open].all():
            break
    return lacks


def pole_error(
    space: FlatDensity, statement: Statement, position: Array
) -> NotNormalizableError | None:
    """The error for an expectation that a division by zero destroys, near some draws."""
    ranges, variables = Ranges(), space.measure.variables
    found: list[tuple[int, Variable, bool]] = []
    for constraint, block in zip(statement.constraints, statement.blocks, strict=True):
        for g in lower_dims(constraint.statistic.tensors, variables):
            sources, random = continuous_sources(g)
            for pole in singularities([g], sources, random, continuous_only=True):
                if pole.flaw == "pole" and pole.switches and is_exposed(pole, g, ranges):
                    found.append((block.rows.start, pole.switches[0], ranges[g] == ANY))
    if not found or not len(position):
        return None
    draws = space.draws_at(position)
    function = BatchFunction([d for _, d, _ in found], dict(zip(variables, draws, strict=True)))
    for (row, denominator, is_two_sided), values in zip(
        found, function(len(position), *draws), strict=True
    ):
        values = stack_rows([values])
        crosses = (values.min(axis=1) < 0) & (values.max(axis=1) > 0)
        touches = abs(values).min(axis=1) < TOUCHING * np.median(abs(values), axis=1)
        is_alone = len(statement.constraints) == 1
        if ((crosses & is_two_sided) | ((crosses | touches) & is_alone)).any():
            name = describe(denominator)
            return NotNormalizableError(
                f"No tilt gives {statement.quote([row])}: its denominator, {name}, can be zero, "
                f"and the expression is infinite there. Give {name} a prior that stays away from "
                "zero, or state a quantile or a probability instead."
            )
    return None
