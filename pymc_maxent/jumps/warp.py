"""A map of the real line whose Jacobian cancels jumps in a density.

The sampler moves z, and u = G⁻¹(h(G(z))). h is piecewise linear, with slopes in the ratio of the
density on the two sides of each threshold. That is exact for any smooth CDF G, and z is smoothest
where G is close to the distribution that u would have without the jumps.

G is all but a normal CDF. It is handled through its log odds, v·√(8/π + v²/4), which can be
inverted in closed form and cannot underflow.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_maxent.graph.basic import evaluate

A = 8 / np.pi


class Warp(NamedTuple):
    """The map, for G of a given location and scale."""

    loc: TensorVariable
    scale: TensorVariable
    knots: list[tuple[TensorVariable, TensorVariable]]
    """h is a chain of maps with one knot each. These are its log odds before and after."""

    @classmethod
    def of(
        cls,
        loc: TensorVariable,
        scale: TensorVariable,
        thresholds: list[TensorVariable],
        jumps: list[TensorVariable],
    ) -> "Warp":
        """For a log density that rises by `jumps` at `thresholds`, in any order."""
        odds = [_log_odds((threshold - loc) / scale) for threshold in thresholds]
        pending = pt.stack(pt.broadcast_arrays(*odds, *jumps)[: len(odds)])
        knots = [(odds[0], odds[0] - jumps[0])]
        for k, jump in enumerate(jumps[1:], start=1):
            pending = _bend(pending, *knots[-1])[0]
            knots.append((pending[k], pending[k] - jump))
        return cls(loc, scale, knots)

    def evaluated(self) -> "Warp":
        """The same map with its parameters as constants."""
        parts = [self.loc, self.scale, *(end for knot in self.knots for end in knot)]
        loc, scale, *ends = map(pt.constant, evaluate([pt.as_tensor(part) for part in parts]))
        return Warp(loc, scale, list(zip(ends[::2], ends[1::2], strict=True)))

    def forward(self, u: TensorVariable) -> TensorVariable:
        """z for a given u."""
        odds = _log_odds((u - self.loc) / self.scale)
        for before, after in self.knots:
            odds = _bend(odds, before, after)[0]
        return self.loc + self.scale * _from_log_odds(odds)

    def backward(self, z: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """u for a given z, and log du/dz."""
        v = (z - self.loc) / self.scale
        odds, log_slope = _log_odds(v), _log_odds_log_slope(v)
        for before, after in reversed(self.knots):
            odds, own = _bend(odds, after, before)
            log_slope += own
        v = _from_log_odds(odds)
        return self.loc + self.scale * v, log_slope - _log_odds_log_slope(v)


def _log_odds(v: TensorVariable) -> TensorVariable:
    return v * pt.sqrt(A + v * v / 4)


def _from_log_odds(odds: TensorVariable) -> TensorVariable:
    return odds * pt.sqrt(2 / (A + pt.sqrt(A * A + odds * odds)))


def _log_odds_log_slope(v: TensorVariable) -> TensorVariable:
    return pt.log(A + v * v / 2) - pt.log(A + v * v / 4) / 2


def _bend(
    odds: TensorVariable, start: TensorVariable, end: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    """The map of probabilities that takes `start` to `end` and is linear on each side.

    It works in log odds, and also returns the log of its slope in them.
    """
    # The upper side is the lower one's mirror image, so no branch can overflow.
    side = pt.where(odds < start, 1.0, -1.0)
    y, start, end = side * odds, side * start, side * end
    near = pt.exp(pt.softplus(y) - end - pt.softplus(-start))
    bent = y - pt.log(near - pt.expm1(y - start) * pt.sigmoid(start))
    return side * bent, pt.softplus(bent) - pt.softplus(y)
