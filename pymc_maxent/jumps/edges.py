"""Which of a tilt's steps really make it jump, found by bisecting between points of a cloud.

The graph alone cannot say: a kink, a slack bound and a branch inside a CDF all hold comparisons.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import FunctionGraph, Variable, ancestors, graph_inputs
from pytensor.tensor import TensorVariable

from pymc_maxent.graph.basic import in_terms_of, is_float, plain_like, substitute
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.ranges import Ranges
from pymc_maxent.graph.smoothness import inlined
from pymc_maxent.jumps.cloud import MAX_WORK, Cloud, Rows
from pymc_maxent.jumps.steps import LEAST_JUMP, Step, steps_of

INFLATIONS = (1, 3, 10)
BISECTIONS = 45
MAX_ELEMENTS = 1000  # of one step, beyond which a sample stands for the rest


@dataclass(frozen=True)
class PlainTilts:
    """Tilts as plain tensor graphs of stand-ins for the variables, with the data as constants."""

    terms: list[TensorVariable]
    inputs: dict[Variable, TensorVariable]

    @classmethod
    def of(cls, tilts: Sequence[Variable], variables: Sequence[Variable]) -> "PlainTilts":
        inputs = {rv: plain_like(rv) for rv in variables}
        new = dict(inputs)
        for leaf in graph_inputs(tilts, blockers=variables):
            if isinstance(leaf, SharedVariable):
                new[leaf] = pt.constant(leaf.get_value(), dtype=leaf.dtype)
        plain = inlined(in_terms_of(tilts, new))
        graph = FunctionGraph(outputs=plain, clone=True, copy_inputs=False)
        for node in graph.toposort():
            node.outputs[0].name = None  # a copy must not pass for the model's own
            if isinstance(node.op, ViewOp):
                graph.replace(node.outputs[0], node.inputs[0])
        return cls(graph.outputs, inputs)

    @cached_property
    def total(self) -> TensorVariable:
        return pt.add(*self.terms) if len(self.terms) > 1 else self.terms[0]

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges({x: rv for rv, x in self.inputs.items()})

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.total, list(filter(is_float, self.inputs.values())), (), self.ranges)

    def variables_of(self, outputs: Sequence[Variable]) -> list[Variable]:
        upstream = set(ancestors(outputs))
        return [rv for rv, x in self.inputs.items() if x in upstream]

    def function(self, outputs: Sequence[Variable], cloud: Cloud) -> BatchFunction:
        """`outputs` for rows of constrained values."""
        example = cloud.constrain(cloud.take(slice(2)))
        return BatchFunction(outputs, dict(zip(self.inputs.values(), example, strict=True)))

    def in_model(self, outputs: Sequence[Variable]) -> list[Variable]:
        new = {x: pt.as_tensor(rv, allow_xtensor_conversion=True) for rv, x in self.inputs.items()}
        return substitute(outputs, new)


@dataclass(frozen=True)
class Crossings:
    """Pairs of points that all but touch, with an edge between them."""

    step: np.ndarray
    element: np.ndarray
    before: Rows
    after: Rows
    jump: np.ndarray
    """How much the tilt rises from one to the other."""

    @property
    def live_steps(self) -> list[int]:
        return np.unique(self.step[self.jump != 0]).tolist()


def find_crossings(tilts: PlainTilts, cloud: Cloud, rng: np.random.Generator) -> Crossings:
    values = [step.value.astype("float64") for step in tilts.steps]
    sizes = [prod(shape) for shape in tilts.function(values, cloud).shapes]
    chosen = [np.sort(rng.permutation(size)[:MAX_ELEMENTS]) for size in sizes]
    flat = pt.concatenate([value.ravel()[own] for value, own in zip(values, chosen, strict=True)])
    function = tilts.function([flat, tilts.total], cloud)

    def at(points: Rows) -> list[np.ndarray]:
        return function(len(points[0]), *cloud.constrain(points))

    count = int(min(len(cloud), np.clip(MAX_WORK / function.cost, 50, 1000)))
    layers = [cloud.inflated(factor, count) for factor in INFLATIONS]
    points = [np.concatenate(parts) for parts in zip(*layers, strict=True)]
    steps = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
    budget = int(np.clip(MAX_WORK / 4 / function.cost, 16, 2000))
    columns, first, second = _pairs(at(points)[0], count, steps, budget, rng)
    before = [x[first] for x in points]
    after = [x[second if x.dtype.kind == "f" else first] for x in points]
    jump, index = np.zeros(0), np.arange(len(columns))
    if len(columns):
        side = at(before)[0][index, columns]
        for _ in range(BISECTIONS):
            middle = [
                a if a.dtype.kind != "f" else (a + b) / 2
                for a, b in zip(before, after, strict=True)
            ]
            stays = at(middle)[0][index, columns] == side
            for a, b, m in zip(before, after, middle, strict=True):
                a[stays], b[~stays] = m[stays], m[~stays]
        low, high = at(before)[1], at(after)[1]
        with np.errstate(invalid="ignore"):
            jump = np.where(abs(high - low) > LEAST_JUMP * (1 + 1e-3 * abs(low)), high - low, 0)
        for a, b in zip(before, after, strict=True):
            if a.dtype.kind == "f":  # clear of the edge by more than any rounding
                a[:], b[:] = a - 300 * (b - a), b + 300 * (b - a)
    jump = np.where(np.isfinite(jump), jump, 0)
    return Crossings(steps[columns], np.concatenate(chosen)[columns], before, after, jump)


def _pairs(
    values: np.ndarray, count: int, steps: np.ndarray, budget: int, rng: np.random.Generator
) -> np.ndarray:
    """Columns of `values`, each with two rows that differ there, from the least inflated layer."""
    columns = np.flatnonzero((values != values[0]).any(axis=0))
    owners = np.unique(steps[columns])
    pairs = []
    for owner in owners:
        own = rng.permutation(columns[steps[columns] == owner])
        for column in np.resize(own, min(100 * len(own), max(4, budget // len(owners)))):
            first = rng.integers(count)
            others = np.flatnonzero(values[:, column] != values[first, column])
            others = (
                others[others // count == others[0] // count] if len(others) else np.array([first])
            )
            pairs.append((column, first, rng.choice(others)))
    return np.array(pairs, dtype=int).reshape(-1, 3).T
