"""Davis's identity, ⟨∇·v + v·∇log p⟩ = 0, in finite steps.

Step from each draw u to u' by a symmetric rule. With σ the logistic function, the flow
p(u) · σ(log p(u') − log p(u)) is the same in both directions, so for any g that changes sign
when u and u' swap,

    ⟨g(u, u') · σ(Δ log p)⟩ = 0.

As the steps shrink, g = Δf turns this into his Eq. 19 with v = ∇f. Finite steps need no gradient,
and stay exact where that equation fails: at the edge of a support, across a jump in f, and on
integers. Z cancels from Δ log p.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import scipy
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.graph.basic import moved_by
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.results.monte_carlo import centre_and_scale
from pymc_maxent.results.precision import critical_z, mean_ess
from pymc_maxent.solvers.dual import Array

MAX_WORK, LEAST_DRAWS = 4e8, 500  # the first in array cells
MAX_STORED = 2**24  # changes in features
MAX_DIRECTIONS = 64  # tried from each draw, and tested one by one
LEAST_PAIRS = 4  # of steps from each draw, where they are cheap
SEED = 0x5EED_DA15  # steps must not share a stream with the user's draws


@dataclass(frozen=True, eq=False)
class DensityAtDraws:
    """Draws, unconstrained and a chain after another, with the density that they should follow."""

    u: Array
    chains: int
    evaluate: Callable[[Array], tuple[Array, Array]]
    """log p, up to a constant for each draw, and the features, with other values in place of u."""
    cost: int
    """Of that for one draw, in array cells."""
    labels: Sequence[str]
    owners: Sequence[str]
    is_discrete: np.ndarray
    """For each column of `u`: its name, its variable's name, and whether it holds integers."""

    @cached_property
    def at_draws(self) -> tuple[Array, Array]:
        return self.evaluate(self.u)

    @cached_property
    def usable(self) -> np.ndarray:
        log_p, f = self.at_draws
        return np.isfinite(log_p + f.sum(axis=0) + self.u.sum(axis=1))


class FiniteStep(NamedTuple):
    """One step from every draw. Where it leaves the support, Δ log p is −inf and Δf is 0."""

    d_log_p: Array
    d_f: Array
    column: np.ndarray
    """The coordinate that each step mostly moves."""
    shift: Array
    spread: Array
    """The change in that coordinate, and in its distance from the centre, in its own scale."""


class Frame(NamedTuple):
    """Where draws lie, and the steps that suit them."""

    centre: Array
    scale: Array
    directions: Array | None
    """One per row, in units of `scale`. None for the coordinate axes."""


def steps(density: DensityAtDraws) -> Iterator[FiniteStep]:
    """Opposite pairs of steps of about one standard deviation, along each direction in turn."""
    rng = np.random.default_rng(SEED)
    u = np.where(density.usable[:, None], density.u, density.u[density.usable][0])
    (n, dim), rows, (old_log_p, old_f) = u.shape, np.arange(len(u)), density.at_draws
    most = min(MAX_WORK / (density.cost + 4 * dim), MAX_STORED / (len(old_f) + 1)) / (2 * n)
    pairs = int(np.clip(most, 1, np.clip(dim, LEAST_PAIRS, MAX_DIRECTIONS)))
    # Each half takes its steps from the other half. Its own would bias the identity by dim / n.
    halves = [slice(0, n // 2), slice(n // 2, n)]
    frames = [_frame(u[half], density.is_discrete) for half in reversed(halves)]
    integers = np.flatnonzero(density.is_discrete)
    lowest, highest = u[:, integers].min(axis=0), u[:, integers].max(axis=0)

    first = rng.integers(dim, size=n)
    for pair in range(pairs):
        column, length = (first + pair) % dim, rng.uniform(0.5, 1.5, (n, 1))
        move, (centre, scale) = np.zeros(u.shape), np.empty((2, n))
        for half, frame in zip(halves, frames, strict=True):
            centre[half], scale[half] = frame.centre[column[half]], frame.scale[column[half]]
            if frame.directions is None:
                move[rows[half], column[half]] = scale[half]
            else:
                move[half] = frame.directions[column[half]] * frame.scale
        move *= length
        move[:, integers] = np.ceil(move[:, integers] * rng.random((n, 1)))
        for new in (u + move, u - move):
            # An integer beyond the range that was drawn may be an index out of bounds.
            inside = np.all((lowest <= new[:, integers]) & (new[:, integers] <= highest), axis=1)
            new[~inside] = u[~inside]
            log_p, f = density.evaluate(new)
            with np.errstate(invalid="ignore"):
                d_log_p, d_f = log_p - old_log_p, f - old_f
                valid = inside & density.usable & np.isfinite(d_log_p + d_f.sum(axis=0))
            before, after = ((x[rows, column] - centre) / scale for x in (u, new))
            yield FiniteStep(
                np.where(valid, d_log_p, -np.inf),
                np.where(valid, d_f, 0.0),
                column,
                valid * (after - before),
                valid * (np.abs(after) - np.abs(before)),
            )


def _frame(u: Array, is_discrete: np.ndarray) -> Frame:
    centre, scale = centre_and_scale(u)
    scale = np.where(scale > 0, scale, u.std(axis=0))
    scale = np.where(is_discrete, np.maximum(scale, 1), np.where(scale > 0, scale, 1))
    smooth = np.flatnonzero(~is_discrete)
    if not 1 < len(smooth) <= len(u) / 4:
        return Frame(centre, scale, None)
    # Shrinking whole rows tames heavy tails, and keeps a narrow ridge as narrow as it is.
    standard = ((u - centre) / scale)[:, smooth]
    standard /= np.maximum(1, np.abs(standard).max(axis=1, keepdims=True) / 4)
    values, vectors = np.linalg.eigh(np.cov(standard.T))
    directions = np.eye(u.shape[1])
    directions[np.ix_(smooth, smooth)] = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    return Frame(centre, scale, directions)


def identity_table(
    density: DensityAtDraws, labels: list[str], false_alarm_rate: float
) -> pd.DataFrame:
    """Test that draws come from `density`, whose features have these labels.

    There is a row along each feature, and one for the location and the scale of each coordinate.
    Every g is bounded, so heavy tails cannot raise a false alarm.
    """
    n, m = len(density.u), len(labels)
    names = density.labels if len(density.labels) <= MAX_DIRECTIONS else density.owners
    group, groups = pd.factorize(np.asarray(names))
    usable = density.at_draws[1][:, density.usable]
    unit = np.abs(usable - np.median(usable, axis=1, keepdims=True)).mean(axis=1, keepdims=True)
    unit[unit == 0] = 1

    flow, reach = np.zeros((2, m + 2 * len(groups), n))
    for step in steps(density):
        chance = scipy.special.expit(step.d_log_p)
        g = np.tanh(step.d_f / unit)
        flow[:m] += g * chance
        reach[:m] += np.abs(g)
        for offset, change in ((m, step.shift), (m + len(groups), step.spread)):
            g, at = np.tanh(change), (offset + group[step.column], np.arange(n))
            flow[at] += g * chance
            reach[at] += np.abs(g)

    ess = mean_ess(flow.reshape(len(flow), density.chains, -1))
    # The second term stands in for rare draws that would balance the flow, and were not seen.
    se = np.hypot(flow.std(axis=1) / np.sqrt(ess), reach.max(axis=1) / ess)
    z = flow.mean(axis=1) / np.where(se > 0, se, np.inf)
    index = [
        *(f"the tilt on {label}" for label in labels),
        *(f"the {what} of {name}" for what in ("location", "scale") for name in groups),
    ]
    ok = np.abs(z) <= critical_z(ess, false_alarm_rate)
    return pd.DataFrame({"z": z, "ess": ess, "ok": ok}, index=pd.Index(index, name="test"))


def density_at(
    space: FlatDensity,
    position: Array,
    chains: int,
    features: Sequence[Variable],
    is_moving: np.ndarray,
) -> DensityAtDraws:
    """A measure's density and some graphs of its inputs, as some coordinates of its draws move."""
    inputs = [space.inputs[i] for i in np.unique(space.owner[is_moving])]
    moved = moved_by(space.terms, inputs)
    log_p = sum((term.sum() for term in space.terms if term in moved), pt.constant(0.0))
    function = space.function([log_p, *features])
    # A costly density gets thinned draws, so that it can be evaluated thrice at each.
    stride = max(
        1, int(min(3 * len(position) * function.cost / MAX_WORK, len(position) / LEAST_DRAWS))
    )
    position = position.reshape(chains, -1, space.dimension)[:, ::stride].reshape(
        -1, space.dimension
    )

    def evaluate(u: Array) -> tuple[Array, Array]:
        points = u
        if not is_moving.all():
            points = position.copy()
            points[:, is_moving] = u
        log_p, *f = function(len(u), *space.typed(points))
        # An angle's density repeats, but its draws are all stored in one turn.
        is_inside = (np.abs(points[:, space.is_angle]) <= np.pi).all(axis=1)
        return np.where(is_inside, log_p, -np.inf), stack_rows(f)

    labels, owners = (
        np.array(x)[is_moving].tolist() for x in (space.labels, np.array(space.names)[space.owner])
    )
    u, is_discrete = position[:, is_moving], space.is_discrete[is_moving]
    return DensityAtDraws(u, chains, evaluate, function.cost, labels, owners, is_discrete)
