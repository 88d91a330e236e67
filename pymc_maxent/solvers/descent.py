"""A line search on the dual, along directions that need no exact Hessian.

The dual, the tolerance and the ways to end are Newton's. A `Directions` supplies the directions.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.newton import (
    CONVERGED,
    EDGE_STEPS,
    INFEASIBLE,
    MAX_BACKTRACKS,
    ON_EDGE,
    REDUNDANT_MISMATCH,
    STALLED,
    TOLERANCE,
)
from pymc_maxent.solvers.passes import Moments, diagonal_moments
from pymc_maxent.solvers.rows import Rows

type Mask = NDArray[np.bool_]

IDLE_STEPS = 6
MEMORY = 30
TINY = float(np.finfo(float).tiny)
RIDGE = 1e-11  # of each variance, so that redundant constraints leave the Hessian definite


class End(NamedTuple):
    """Where a descent ended. Only `status == CONVERGED` makes it an answer."""

    status: int
    lam: Array
    log_z: float


class Point(NamedTuple):
    """The dual around some λ."""

    lam: Array
    log_z: float
    mean: Array
    gradient: Array
    """Zero for a slack bound."""
    side: Array
    """+1 where the upper bound binds, −1 where the lower does, and 0 where neither does."""
    curvature: Array
    """The Hessian's diagonal, kept positive."""
    dual: float
    residual: float
    """The worst miss of a target, in standard deviations."""


class Directions:
    """How a solver measures the dual and chooses where to go."""

    max_steps: int

    def __init__(self, rows: Rows, targets: Targets) -> None:
        self.rows, self.targets = rows, targets

    def measure(self, lam: Array) -> Moments:
        return diagonal_moments(self.rows, lam)

    def directions(self, point: Point) -> Callable[[Mask], Array] | None:
        """A function from the mask of multipliers that may move to a step in λ; None stops."""
        raise NotImplementedError

    def decrement(self, point: Point) -> float:
        """The Newton decrement. It is asked for only once every residual is small."""
        raise NotImplementedError

    def has_collapsed(self, point: Point) -> bool:
        """Whether the tilt has squeezed all the spread out of some mix of the features."""
        return False


def locate(lam: Array, moments: Moments, targets: Targets) -> Point:
    """The dual's gradient, on the side of each kink at λ = 0 that leads downhill."""
    noise = targets.sigma**2
    value = moments.mean - noise * lam
    violated = np.sign(value - value.clip(targets.lower, targets.upper))
    side = np.where(lam != 0, np.sign(lam), violated)
    side[(side == 0) & (targets.lower == targets.upper)] = 1.0
    bound = np.where(side == 0, value, np.where(side > 0, targets.upper, targets.lower))
    gradient = bound - value
    curvature = moments.variance + noise
    is_met_constant = np.maximum(curvature, gradient**2 / 4) <= targets.rounding**2
    side[is_met_constant] = gradient[is_met_constant] = 0.0
    curvature = np.maximum(curvature, 1e-12 * gradient**2 + TINY)
    residual = float(np.abs(gradient / np.sqrt(curvature)).max())
    dual = moments.log_z + float(lam @ (bound + 0.5 * noise * lam))
    return Point(lam, moments.log_z, moments.mean, gradient, side, curvature, dual, residual)


def descend(rule: Directions, lam: Array, floor: float, moments: Moments | None = None) -> End:
    """Minimise the dual from `lam`, whose moments may be known. Below `floor` is infeasible."""
    with np.errstate(all="ignore"):
        point = locate(lam, moments or rule.measure(lam), rule.targets)
        status = _Progress(rule, floor)
        for _ in range(rule.max_steps):
            if (ending := status.judge(point)) is not None:
                return End(ending, point.lam, point.log_z)
            if (moved := _search(rule, point)) is None:
                break
            point = moved
    return End(STALLED, point.lam, point.log_z)


class _Progress:
    """The stopping rule: a small decrement, once the variances have stopped moving."""

    def __init__(self, rule: Directions, floor: float) -> None:
        self._rule, self._floor = rule, floor
        self._curvature, self._best = np.zeros(1), np.inf
        self._idle = self._unsettled = 0

    def judge(self, point: Point) -> int | None:
        residual, targets = point.residual, self._rule.targets
        if not np.isfinite(residual):
            return STALLED
        if point.dual < self._floor:
            return INFEASIBLE
        if residual == 0:
            return CONVERGED
        drift = np.abs(point.curvature - self._curvature) - targets.rounding**2
        settled = np.all((drift <= 1e-3 * point.curvature) | (point.side == 0))
        self._curvature = point.curvature
        self._idle = self._idle + 1 if residual > 0.9 * self._best else 0
        self._best = min(self._best, residual)
        if residual > REDUNDANT_MISMATCH:
            return None
        if not settled:
            self._unsettled += residual < TOLERANCE
            return ON_EDGE if self._unsettled >= EDGE_STEPS else None
        # Rounding, or targets that repeat each other inexactly, can stop all progress.
        is_stuck = self._idle >= IDLE_STEPS + 2 * min(len(point.lam), MEMORY)
        may_be_done = residual < TOLERANCE or self._idle > 0
        if is_stuck or (may_be_done and self._rule.decrement(point) < TOLERANCE):
            return ON_EDGE if self._rule.has_collapsed(point) else CONVERGED
        return None


def _search(rule: Directions, point: Point) -> Point | None:
    """Backtrack along the rule's direction, stopping each bound's multiplier at 0."""
    targets, direction = rule.targets, rule.directions(point)
    if direction is None:
        return None
    side = np.where(targets.lower < targets.upper, point.side, 0.0)
    free = point.side != 0
    while (blocked := ((step := direction(free)) * side < 0) & (point.lam == 0)).any():
        free = free & ~blocked
    reach = np.where(step * side < 0, -point.lam / step, np.inf)
    share, nearest = 1.0, reach.min()
    allowance = 1e-13 * (1 + abs(point.log_z) + abs(point.dual))
    for _ in range(MAX_BACKTRACKS):
        lam = np.where(reach <= share, 0.0, point.lam + share * step)
        trial = locate(lam, rule.measure(lam), targets)
        gain = min(float(point.gradient @ (lam - point.lam)), 0.0)
        if trial.dual <= point.dual + 1e-4 * gain + allowance:
            return trial
        vertex = gain / (2 * (gain + point.dual - trial.dual))  # of the parabola through both
        shorter = share * (min(max(vertex, 0.1), 0.5) if vertex > 0 else 0.1)
        # Trying the nearest kink lets a multiplier reach 0, instead of creeping towards it.
        share = max(shorter, nearest) if share > nearest else shorter
    return None


class Secants:
    """The last steps and the changes in gradient that they made, for limited-memory BFGS."""

    def __init__(self, targets: Targets) -> None:
        self._noise = targets.sigma**2
        self._last: Point | None = None
        self.pairs: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)

    def record(self, point: Point) -> None:
        if self._last is not None:
            move = point.lam - self._last.lam
            own = (self._noise + RIDGE * point.curvature) * move
            self.pairs.append((move, self._last.mean - point.mean + own))
        self._last = point

    def step(
        self, gradient: Array, free: Mask, solve: Callable[[Array], Array], rescale: bool
    ) -> Array:
        """−H⁻¹·gradient among the free multipliers, where `solve` is a first guess at H⁻¹."""
        pairs = [(s * free, y * free) for s, y in self.pairs] if not free.all() else self.pairs
        usable = [(s, y, sy) for s, y in pairs if 0 < (sy := s @ y) < np.inf]
        step, shares = -gradient * free, []
        for s, y, sy in reversed(usable):
            shares.append(s @ step / sy)
            step -= shares[-1] * y
        step = solve(step)
        if rescale and usable:
            _, y, sy = usable[-1]
            step *= sy / (y @ solve(y))
        for (s, y, sy), share in zip(usable, reversed(shares), strict=True):
            step += (share - y @ step / sy) * s
        return step
