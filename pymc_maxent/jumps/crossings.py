"""Which of a tilt's steps really make it jump, found by bisecting between points of a pilot.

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

from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.graph.basic import in_terms_of, is_float, plain_like, substitute
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.bisection import bisect
from pymc_maxent.graph.ranges import Ranges
from pymc_maxent.graph.smoothness import inlined
from pymc_maxent.jumps.pilot import MAX_WORK, Pilot, Rows
from pymc_maxent.jumps.steps import LEAST_JUMP, Step, steps_of
from pymc_maxent.solvers.dual import EPSILON

INFLATIONS = (1, 3, 10)
CLEARANCE = 300  # in lengths of a bisected segment
MAX_ELEMENTS = 1000  # of one step, beyond which a sample stands for the rest


@dataclass(frozen=True)
class TiltGraph:
    """Tilts as plain tensor graphs of stand-ins for the variables, with the data as constants."""

    terms: list[TensorVariable]
    inputs: dict[Variable, TensorVariable]

    @classmethod
    def of(cls, tilts: Sequence[Variable], variables: Sequence[Variable]) -> "TiltGraph":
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

    def function(self, outputs: Sequence[Variable], pilot: Pilot) -> BatchFunction:
        """`outputs` for rows of constrained values."""
        example = pilot.constrain(pilot.take(slice(2)))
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


def find_crossings(tilts: TiltGraph, pilot: Pilot, rng: np.random.Generator) -> Crossings:
    values = [step.value.astype("float64") for step in tilts.steps]
    sizes = [prod(shape) for shape in tilts.function(values, pilot).shapes]
    chosen = [np.sort(rng.permutation(size)[:MAX_ELEMENTS]) for size in sizes]
    flat = pt.concatenate([value.ravel()[own] for value, own in zip(values, chosen, strict=True)])
    function = tilts.function([flat, tilts.total], pilot)

    def at(points: Rows) -> list[np.ndarray]:
        return function(len(points[0]), *pilot.constrain(points))

    count = int(min(len(pilot), np.clip(MAX_WORK / function.cost, 50, 1000)))
    layers = [pilot.inflated(factor, count) for factor in INFLATIONS]
    points = [np.concatenate(parts) for parts in zip(*layers, strict=True)]
    steps = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
    budget = int(np.clip(MAX_WORK / 4 / function.cost, 16, 2000))
    columns, first, second = _pairs(at(points)[0], count, steps, budget, rng)
    before = [x[first] for x in points]
    after = [x[second if x.dtype.kind == "f" else first] for x in points]
    jump, index = np.zeros(0), np.arange(len(columns))
    if len(columns):
        side = at(before)[0][index, columns]
        split = pilot.space.typed
        start, end = bisect(
            lambda u: at(split(u))[0][index, columns] == side,
            stack_rows(before).T,
            stack_rows(after).T,
        )
        low, high = at(split(start))[1], at(split(end))[1]
        with np.errstate(invalid="ignore"):
            jump = np.where(abs(high - low) > LEAST_JUMP * (1 + 1e-3 * abs(low)), high - low, 0)
        # Clear of the edge by more than any rounding.
        rounding = max(np.finfo(x.dtype).eps for x in before if x.dtype.kind == "f") / EPSILON
        margin = max(CLEARANCE, rounding) * (end - start)
        before, after = split(start - margin), split(end + margin)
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
