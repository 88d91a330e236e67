"""Where a log density jumps or ends, which is where Davis's identity does not hold."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Variable, ancestors
from pytensor.graph.traversal import toposort

from pymc_maxent.constraints.printing import operation_name
from pymc_maxent.graphs import substitute
from pymc_maxent.measures.rounds.tilt import Setting, Tilt
from pymc_maxent.measures.space import Evaluator
from pymc_maxent.solvers.dual import Array

# Outputs that are constant between jumps, so that bisection can find one.
STEPS = {"lt", "le", "gt", "ge", "floor", "ceil", "trunc", "sign", "intdiv", "argmax", "argsortop"}
STEPS |= {"roundhalftoeven", "roundhalfawayfromzero", "searchsortedop"}
WRAPS = {"mod", "arctan2"}
PAIRS, TRIED, BISECTIONS = 256, 6, 44
NEGLIGIBLE = 25.0  # nats below the draws' lowest density


class Roughness(NamedTuple):
    is_rough: np.ndarray
    """For each coordinate, whether the density may jump along it."""
    has_wall: bool
    """Whether it drops to nothing, next to where draws fall."""


class Jumps:
    """The graph shows what could jump. Bisection between draws shows what does."""

    def __init__(self, tilt: Tilt) -> None:
        self._tilt, space = tilt, tilt.space
        self._terms = _inlined(tilt.terms)
        varying = {x for x in space.inputs if "float" in x.dtype}
        self._steps: list[Variable] = []
        unknown: list[Variable] = []
        for node in toposort(self._terms):
            if varying.intersection(node.inputs):
                varying.update(x for x in node.outputs if "float" in getattr(x, "dtype", ""))
                self._steps += node.outputs[:1] if _is_step(node) else []
                unknown += node.inputs if _is_opaque(node) else []
        self._steps += [pt.isnan(term.sum()) | pt.isinf(term.sum()) for term in self._terms]
        self._found = Roughness(space.is_discrete | self._behind(unknown), False)

    def near(self, setting: Setting, position: Array, rng: np.random.Generator) -> Roughness:
        """All that is known, after looking among and just beyond some more draws."""
        self._tilt.set(setting)
        inside, *others = position[rng.integers(len(position), size=(3, PAIRS))]
        outside = inside + 1.5 * np.subtract(*others) * ~self._tilt.space.is_discrete
        (logp, *here), (_, *there) = self._evaluate(inside), self._evaluate(outside)
        crossings = [
            (step, row)
            for step, (a, b) in enumerate(zip(here, there, strict=True))
            for row in np.flatnonzero((a != b).reshape(PAIRS, -1).any(axis=1))[:TRIED]
        ]
        if not crossings:
            return self._found
        steps, rows = np.transpose(crossings)
        inside, outside = inside[rows], outside[rows]
        for _ in range(BISECTIONS):
            middle = (inside + outside) / 2
            _, *now = self._evaluate(middle)
            same = [np.array_equal(now[s][i], here[s][row]) for i, (s, row) in enumerate(crossings)]
            inside[same], outside[np.invert(same)] = middle[same], middle[np.invert(same)]
        near, far = self._evaluate(inside)[0], self._evaluate(outside)[0]
        with np.errstate(invalid="ignore"):
            jumps = ~(np.abs(near - far) < 1e-4) & (np.fmax(near, far) > logp.min() - NEGLIGIBLE)
        is_rough = self._found.is_rough | self._behind([self._steps[s] for s in steps[jumps]])
        has_wall = self._found.has_wall or bool(np.any(jumps & ~np.isfinite(far)))
        self._found = Roughness(is_rough, has_wall)
        return self._found

    @cached_property
    def _evaluate(self) -> Evaluator:
        return self._tilt.space.evaluator([sum(term.sum() for term in self._terms), *self._steps])

    def _behind(self, outputs: list[Variable]) -> np.ndarray:
        space, upstream = self._tilt.space, set(ancestors(outputs))
        return np.array([x in upstream for x in space.inputs])[space.owner]


def _is_step(node: Apply) -> bool:
    name = operation_name(node.op)
    return name in STEPS or (name == "cast" and "float" not in node.outputs[0].dtype)


def _is_opaque(node: Apply) -> bool:
    """Whether the node may jump in a way that its output does not show."""
    op = getattr(node.op, "core_op", node.op)
    if hasattr(op, "inner_outputs"):
        return any(_is_step(inner) or _is_opaque(inner) for inner in toposort(op.inner_outputs))
    is_known = type(op).__module__.split(".")[0] in ("pytensor", "pymc", "pymc_maxent")
    return operation_name(node.op) in WRAPS or not is_known


def _inlined(outputs: list[Variable]) -> list[Variable]:
    """The same graph, with what each `OpFromGraph` hides in the open."""
    while nodes := [node for node in toposort(outputs) if isinstance(node.op, OpFromGraph)]:
        opened = [(node.outputs, node.op.fgraph.bind(node.inputs)) for node in nodes]
        outputs = substitute(outputs, {a: b for pair in opened for a, b in zip(*pair, strict=True)})
    return outputs
