"""A search of the prior's support, far beyond where draws fall.

Draws cannot show that a tilt exists, nor that no value meets a target. This search can find a
counterexample to either. It proves nothing when it finds none.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pymc import Model
from pytensor.graph import Variable

from pymc_maxent.batching import BatchFunction
from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.batching.integers import integers_needed
from pymc_maxent.measures.prior import Prior
from pymc_maxent.solvers.dual import Array

SEEDS, CHILDREN, GENERATIONS = 512, 384, 24
ALL_BATCH_COST = 2e8  # in array cells; dearer models get smaller generations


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
    """Evaluates the prior's density and the features at any point of the unconstrained space."""

    def __init__(self, prior: Prior, rng: np.random.Generator) -> None:
        model, variables = prior.model, prior.variables
        self.names = [term.name for term in (*variables, *prior.potentials)]
        self._rng = rng
        values = [model.rvs_to_values[rv] for rv in variables]
        terms = model.logp([*variables, *prior.potentials], sum=False)
        outputs = [*terms, *model.replace_rvs_by_values(prior.expressions)]

        _, *draws = prior.sampler([_unconstrained(model, rv) for rv in variables])(SEEDS, rng=rng)
        # An index must stay in range. Other integers become floats, which cannot wrap around.
        indices = integers_needed(outputs, values)
        examples = {v: d if v in indices else d.astype(float) for v, d in zip(values, draws, strict=True)}
        self._examples = list(examples.values())
        self._function = BatchFunction(outputs, examples)
        self._children = int(np.clip(ALL_BATCH_COST / GENERATIONS / self._function.cost, 64, CHILDREN))

        position = stack_rows(draws)
        position = position[:, np.isfinite(position).all(axis=0)]
        self._owner = np.repeat(range(len(draws)), [draw[0].size for draw in draws])
        self._is_discrete = np.array([d.dtype.kind != "f" for d in draws])[self._owner]
        is_index = np.array([value in indices for value in values])[self._owner]
        self._lowest = np.where(is_index, position.min(axis=1), -np.inf)[:, None]
        self._highest = np.where(is_index, position.max(axis=1), np.inf)[:, None]
        low, self._centre, high = np.quantile(position, [0.16, 0.5, 0.84], axis=1, keepdims=True)
        self._scale = np.maximum((high - low) / 2, self._is_discrete[:, None])

        # Capping each density term keeps the unbounded density in a funnel's neck
        # from paying for a move elsewhere.
        terms = self._raw(position)[: len(self.names)]
        self._caps = [np.where(np.isfinite(t), t, -np.inf).max(axis=0) for t in terms]
        self.seeds = self._evaluate(position)

    @property
    def dimension(self) -> int:
        return len(self._owner)

    def distance(self, points: Points) -> Array:
        """How far each point's furthest coordinate is from the centre, in the prior's spreads."""
        return np.nanmax(np.abs(points.position - self._centre) / (self._scale + 1e-300), axis=0)

    def climb(self, rank: Callable[[Points], tuple[Array, Array]]) -> Points:
        """Evolve points towards a higher score, and return the best at each level of reach.

        `rank` gives each point's reach, from 0 to 1e308, and its score. Keeping one point per
        level lets the search cross the valley between the prior's bulk and a distant rise.
        """
        best = self.seeds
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
        points = parents = self.seeds
        for _ in range(4 if points.f.size else 0):
            children = self._evaluate(self._mutate(parents.position, 4 * self._children))
            points, parents = points.join(children), self.seeds.join(children)
        return points

    def _mutate(self, parents: Array, count: int | None = None) -> Array:
        """Jump, stretch or reset one coordinate, one variable or everything, on any scale."""
        rng, count = self._rng, count or self._children
        position = parents[:, rng.integers(parents.shape[1], size=count)]
        variable = rng.integers(self._owner[-1] + 1, size=count)
        first, stop = (np.searchsorted(self._owner, variable, side) for side in ("left", "right"))
        one = np.arange(self.dimension)[:, None] == rng.integers(first, stop)
        scope = rng.integers(4, size=count)
        moved = np.where(scope < 2, one, (self._owner[:, None] == variable) | (scope == 3))

        offset = position - self._centre
        size = self._scale * 10 ** rng.uniform(-1, 3, count)
        size = np.where(rng.random(count) < 0.25, size * np.abs(offset) / (self._scale + 1e-300), size)
        with np.errstate(all="ignore"):
            jump = position + size * rng.normal(size=position.shape)
            stretch = self._centre + offset * np.exp(rng.standard_t(2, count))
        reset = self.seeds.position[:, rng.integers(self.seeds.f.shape[1], size=count)]
        move = rng.random(count)
        child = np.where(move < 0.5, jump, np.where(move < 0.85, stretch, reset))
        child = np.where(self._is_discrete[:, None], child.round(), child)
        child = np.where(moved, child, position).clip(self._lowest, self._highest)
        return child[:, np.isfinite(child).all(axis=0)]

    def _raw(self, position: Array) -> list[np.ndarray]:
        count = position.shape[1]
        values = (
            position[self._owner == i].T.reshape(count, *example.shape[1:]).astype(example.dtype)
            for i, example in enumerate(self._examples)
        )
        return self._function(count, *values)

    def _evaluate(self, position: Array) -> Points:
        """The points among `position` that lie in the support and have finite features."""
        outputs = self._raw(position)
        terms, features = outputs[: len(self.names)], outputs[len(self.names) :]
        with np.errstate(all="ignore"):
            drops = [
                np.where(np.isfinite(term), (cap - term).clip(0), np.inf).reshape(len(term), -1).sum(1)
                for cap, term in zip(self._caps, terms, strict=True)
            ]
        points = Points(position, stack_rows(features), np.array(drops))
        return points.take(np.isfinite(points.f).all(axis=0) & np.isfinite(points.drops).all(axis=0))


def _unconstrained(model: Model, rv: Variable) -> Variable:
    transform = model.rvs_to_transforms[rv]
    return rv if transform is None else transform.forward(rv, *rv.owner.inputs)
