"""Where a log density jumps or ends, which is where Davis's identity does not hold."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors

from pymc_maxent.graph.basic import is_float
from pymc_maxent.graph.bisection import bisect
from pymc_maxent.graph.ranges import Ranges
from pymc_maxent.graph.smoothness import JUMPS, inlined, poles_of, singularities
from pymc_maxent.model.flat_density import Evaluator
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.solvers.dual import Array

PAIRS, TRIED = 256, 6  # segments that are looked along, and bisected for each step
NEGLIGIBLE = 25.0  # nats below the draws' lowest density


class Roughness(NamedTuple):
    is_rough: np.ndarray
    """For each coordinate, whether the density may jump along it."""
    has_wall: bool
    """Whether it drops to nothing, next to where draws fall."""


class Discontinuities:
    """The graph shows what could jump. Bisection between draws shows what does."""

    def __init__(self, tilt: TiltedDensity) -> None:
        self._tilt, space = tilt, tilt.space
        self._terms = inlined(tilt.terms)
        sources = [x for x in space.inputs if is_float(x)]
        total, ranges = sum(term.sum() for term in self._terms), Ranges()
        found = [own for own in singularities([total], sources, (), True) if own.flaw in JUMPS]
        pieces = [(own, own.piece) for own in found + poles_of(total, sources, ranges)]
        self._steps = [piece for _, piece in pieces if piece is not None]
        unknown = [x for own, piece in pieces if piece is None for x in own.node.inputs]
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

        def is_unchanged(points: Array) -> np.ndarray:
            _, *now = self._evaluate(points)
            return np.array(
                [np.array_equal(now[s][i], here[s][row]) for i, (s, row) in enumerate(crossings)]
            )

        inside, outside = bisect(is_unchanged, inside[rows], outside[rows])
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
