"""A search of the prior's support, far beyond where draws fall.

Draws cannot show that a tilt exists, nor that no value meets a target. This search can find a
counterexample to either. It proves nothing when it finds none.
"""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np

from pymc_maxent.constraints.statement import Statement, stack_rows
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.batching.integers import integers_needed
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.results.monte_carlo import centre_and_scale
from pymc_maxent.solvers.dual import Array

SEEDS, CHILDREN, GENERATIONS = 512, 384, 24
ALL_BATCH_COST = 2e8  # in array cells; costlier models get smaller generations
MUTATION_COST = 60  # for one coordinate


class Points(NamedTuple):
    """Points of the support, one per column."""

    position: Array
    f: Array
    drops: Array
    """How far each variable's log density lies below the highest that the prior's draws show."""

    def take(self, columns: np.ndarray) -> "Points":
        return Points(*(array[:, columns] for array in self))

    def join(self, other: "Points") -> "Points":
        return Points(*map(np.hstack, zip(self, other, strict=True)))


class Support:
    """Evaluates a measure's density and the features at any point of the unconstrained space."""

    def __init__(
        self, space: FlatDensity, statement: Statement, draws: Array, rng: np.random.Generator
    ) -> None:
        self.names, self.dimension = space.names, space.dimension
        self._theta = np.empty(0)
        self._space, self._statement, self._rng = space, statement, rng
        outputs = [*space.terms, *space.expressions]

        # An index must stay in range. Other integers become floats, which cannot wrap around.
        indices = integers_needed(outputs, space.inputs)
        self._dtypes = [x.dtype if x in indices else "float64" for x in space.inputs]
        self._draws = position = draws[:: max(1, len(draws) // SEEDS)].T
        examples = dict(zip(space.inputs, self._split(position), strict=True))
        self._function = BatchFunction(outputs, examples)
        cost = self._function.cost + MUTATION_COST * self.dimension
        self._children = int(np.clip(ALL_BATCH_COST / GENERATIONS / cost, 64, CHILDREN))

        self._owner, self._is_discrete = space.owner, space.is_discrete
        is_index = np.array([x in indices for x in space.inputs])[self._owner]
        self._lowest = np.where(is_index, position.min(axis=1), -np.inf)[:, None]
        self._highest = np.where(is_index, position.max(axis=1), np.inf)[:, None]
        self._centre, scale = centre_and_scale(position, axis=1, keepdims=True)
        self._scale = np.maximum(scale, self._is_discrete[:, None])

        # Capping each density term keeps the unbounded density in a funnel's neck
        # from paying for a move elsewhere.
        terms = self._raw(position)[: len(self.names)]
        self._caps = [np.where(np.isfinite(t), t, -np.inf).max(axis=0) for t in terms]

    def at(self, theta: Array) -> "Support":
        """The same search, with the features made at a nuisance θ."""
        other = copy(self)
        other._theta = theta
        return other

    @property
    def seeds(self) -> Points:
        return self._evaluate(self._draws)

    def distance(self, points: Points) -> Array:
        """How far each point's furthest coordinate is from the centre, in the prior's spreads."""
        return np.nanmax(np.abs(points.position - self._centre) / (self._scale + 1e-300), axis=0)

    def log_volume(self, points: Points) -> Array:
        """The log of the volume that each point stands for, which grows with its distance."""
        return np.log1p(np.abs(points.position - self._centre) / (self._scale + 1e-300)).sum(axis=0)

    def variable_behind(self, points: Points, at: int) -> str:
        """The variable with the heaviest tail, among those that one of the points needs."""
        position, owners = points.position[:, [at]], np.unique(self._owner)
        is_own = self._owner[:, None] == owners
        with np.errstate(all="ignore"):
            # A far point may have wandered in variables that play no part.
            f, drops = self._measure(np.where(is_own, self._centre, position))
            is_needed = np.abs(np.nan_to_num(f / points.f[:, [at]] - 1)).max(axis=0) > 0.5
            is_needed |= ~(drops.sum(axis=0) < 2 * points.drops[:, at].sum() + 10)
            # Moved alone, a variable's log density falls as a power of its distance.
            alone = np.where(is_own, position, self._centre)
            fall = self._measure(alone)[1][owners, owners]
            rows = self._space.draws_at(np.vstack([alone.T, self._draws.T]))
            distance = np.array([_distance(rows[i][i], rows[i][len(owners) :]) for i in owners])
            power = np.nan_to_num(np.log1p(fall) / np.log(distance), nan=np.inf)
        is_far = distance > 3
        return self.names[owners[np.lexsort((power, ~is_far, ~(is_needed & is_far)))[0]]]

    def climb(
        self, rank: Callable[[Points], tuple[Array, Array]], start: Points | None = None
    ) -> Points:
        """Evolve points towards a higher score, and return the best at each level of reach.

        `rank` gives each point's reach, from 0 to 1e308, and its score. Keeping one point per
        level lets the search cross the valley between the prior's bulk and a distant rise.
        """
        best = self.seeds.join(start) if start else self.seeds
        for _ in range(GENERATIONS if best.f.size else 0):
            with np.errstate(all="ignore"):
                pool = best.join(self._evaluate(self._mutate(best.position)))
                reach, score = rank(pool)
                level = np.floor(8 * np.log1p(np.log1p(np.nan_to_num(reach).clip(0))))
            order = np.lexsort((-np.nan_to_num(score, nan=-np.inf), level))
            best = pool.take(order[np.unique(level[order], return_index=True)[1]])
        return best

    def scatter(self) -> Points:
        """Points at every distance from the prior's bulk, found without aim."""
        points = parents = seeds = self.seeds
        for _ in range(4 if points.f.size else 0):
            children = self._evaluate(self._mutate(parents.position, 4 * self._children))
            points, parents = points.join(children), seeds.join(children)
        return points

    def _mutate(self, parents: Array, count: int | None = None) -> Array:
        """Jump, stretch, reset or shrink a coordinate, a variable or all, on any scale."""
        rng, count = self._rng, count or self._children
        position = parents[:, rng.integers(parents.shape[1], size=count)]
        variable = rng.integers(self._owner[-1] + 1, size=count)
        first, stop = (np.searchsorted(self._owner, variable, side) for side in ("left", "right"))
        one = np.arange(self.dimension)[:, None] == rng.integers(first, stop)
        scope = rng.integers(4, size=count)
        moved = np.where(scope < 2, one, (self._owner[:, None] == variable) | (scope == 3))

        offset = position - self._centre
        coarse, fine = rng.uniform(-1, 3, count), rng.uniform(-9, -1, count)
        exponent = np.where(rng.random(count) < 0.7, coarse, fine)
        with np.errstate(all="ignore"):
            size = 10**exponent * np.where(rng.random(count) < 0.25, np.abs(offset), self._scale)
            moves = (
                position + size * rng.normal(size=position.shape),
                self._centre + offset * np.exp(rng.standard_t(2, count)),
                self._draws[:, rng.integers(self._draws.shape[1], size=count)],
                # At 0, a non-centred effect lets its scale grow at no cost in likelihood.
                position * rng.random(count) * (rng.random(count) < 0.5),
            )
        child = np.choose(rng.choice(4, count, p=[0.5, 0.3, 0.1, 0.1]), moves)
        child = np.where(self._is_discrete[:, None], child.round(), child)
        child = np.where(moved, child, position).clip(self._lowest, self._highest)
        return child[:, np.isfinite(child).all(axis=0)]

    def _split(self, position: Array) -> list[np.ndarray]:
        parts = zip(self._space.split(position.T), self._dtypes, strict=True)
        return [part.astype(dtype) for part, dtype in parts]

    def _raw(self, position: Array) -> list[np.ndarray]:
        return self._function(position.shape[1], *self._split(position))

    def _measure(self, position: Array) -> tuple[Array, Array]:
        """The features, and how far each term of the density has dropped."""
        outputs = self._raw(position)
        terms, values = outputs[: len(self.names)], outputs[len(self.names) :]
        with np.errstate(all="ignore"):
            drops = [
                np.where(np.isfinite(term), (cap - term).clip(0), np.inf)
                .reshape(len(term), -1)
                .sum(1)
                for cap, term in zip(self._caps, terms, strict=True)
            ]
        return self._statement.features(stack_rows(values), self._theta), np.array(drops)

    def _evaluate(self, position: Array) -> Points:
        """The points among `position` that lie in the support and have finite features."""
        f, drops = self._measure(position)
        is_usable = np.isfinite(f).all(axis=0) & np.isfinite(drops).all(axis=0)
        return Points(position, f, drops).take(is_usable)


def _distance(value: np.ndarray, draws: np.ndarray) -> float:
    """How far a variable's furthest element is from its draws, in their spreads."""
    centre, scale = centre_and_scale(draws.astype(float))
    return float(np.max(np.abs(value - centre) / np.where(scale > 0, scale, 1)))
