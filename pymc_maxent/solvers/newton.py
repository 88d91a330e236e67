"""Safeguarded Newton on the dual, for any measure that gives log Z and two moments."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from pymc_maxent.solvers.dual import (
    Array,
    Nodes,
    Targets,
    add,
    centre,
    dot,
    dual_floor,
    node_moments,
    target_term,
    tilt_nodes,
    write,
)

# How a solve ends. ON_EDGE: the targets are met only in the limit of an infinite multiplier.
CONVERGED, INFEASIBLE, ON_EDGE, STALLED = range(4)

MAX_STEPS = 400
MAX_BACKTRACKS = 60
TOLERANCE = 1e-10  # on the Newton decrement: the residual, in standard deviations
NOISY_TOLERANCE = 1e-6  # accepted instead once rounding stops all progress
REDUNDANT_VARIANCE = 1e-13  # a feature with less of its variance unexplained repeats the others
REDUNDANT_MISMATCH = 1e-7  # and its target may then differ from theirs by this many sd
FURTHEST = 1e150  # the square of a larger residual overflows
EDGE_STEPS = 8
MANY_FEATURES = 4


class Minimum(NamedTuple):
    """Where a solve ended. Only `status == CONVERGED` makes it an answer."""

    status: int
    lam: Array
    log_z: float
    whitener: Array
    """W, such that WᵀW inverts the Hessian among the constraints that bind."""


def whiten(hessian: Array, gradient: Array, side: Array, rounding: Array) -> Array:
    """W with W H Wᵀ = I among the features with `side != 0`, by LAPACK if none is redundant."""
    rows = np.flatnonzero(side)
    if len(rows) >= MANY_FEATURES:
        block = np.ix_(rows, rows)
        floor = 1e-9 * np.diag(hessian)[rows] + 1e6 * rounding[rows] ** 2
        # Not SciPy's LAPACK, whose threads would fight those of NumPy's.
        with suppress(np.linalg.LinAlgError):
            root = np.linalg.cholesky(hessian[block])
            if np.all(np.diag(root) ** 2 > floor + 1e-20 * gradient[rows] ** 2):
                whitener = np.zeros_like(hessian)
                whitener[block] = np.linalg.inv(root.T).T
                return whitener
    return gram_schmidt(hessian, gradient, side, rounding)


def gram_schmidt(hessian: Array, gradient: Array, side: Array, rounding: Array) -> Array:
    """`whiten`, one feature at a time.

    A feature that repeats earlier ones gets a row of zeros if its target agrees with theirs.
    Otherwise it gets a huge row, and the step runs along the direction that proves the conflict.
    """
    m = len(gradient)
    whitener = np.zeros((m, m))
    for j in range(m):
        if side[j] == 0:
            continue
        loadings = dot(whitener, hessian[j])
        residual = dot(loadings, whitener)
        residual[j] = -1.0
        variance = hessian[j, j] - dot(loadings, loadings)
        scale = max(hessian[j, j], 1e-12 * gradient[j] ** 2)
        noise = blur(residual, rounding)
        redundant = variance <= REDUNDANT_VARIANCE * scale + noise
        mismatch = dot(residual, gradient) ** 2
        if not (redundant and mismatch <= REDUNDANT_MISMATCH**2 * scale + 4 * noise):
            write(whitener[j], -1 / np.sqrt(max(variance, 1e-16 * scale)), residual, 0.0)
    return whitener


def blur(combination: Array, rounding: Array) -> float:
    """The variance that rounding alone gives a combination of the features."""
    return float(np.square(combination * rounding).sum())


def inverse_hessian(whitener: Array) -> Array:
    return whitener.T @ whitener


def choose_sides(lam: Array, mean: Array, targets: Targets, side: Array, gradient: Array) -> int:
    """Set each constraint's side (+1 upper, −1 lower, 0 slack), and the dual's gradient there.

    Returns how many slack constraints have become violated.
    """
    violated = 0
    for j in range(len(lam)):
        value = mean[j] - targets.sigma[j] ** 2 * lam[j]
        if side[j] == 0 and not targets.lower[j] <= value <= targets.upper[j]:
            side[j] = 1.0 if value > targets.upper[j] else -1.0
            violated += 1
        gradient[j] = 0.0
        if side[j] != 0:
            gradient[j] = (targets.upper[j] if side[j] > 0 else targets.lower[j]) - value
    return violated


def advance(lam: Array, step: Array, side: Array, targets: Targets) -> float:
    """Move `lam` against `step` until a bound's multiplier reaches 0; return how far it went."""
    reach = np.zeros(len(lam))
    share = 1.0
    for j in range(len(lam)):
        reach[j] = 1.0
        if targets.lower[j] < targets.upper[j] and side[j] * (lam[j] - step[j]) < 0:
            reach[j] = lam[j] / step[j]
            share = min(share, reach[j])
    for j in range(len(lam)):
        lam[j] -= share * step[j]
        if reach[j] == share < 1:
            lam[j] = side[j] = 0.0
    return share


def newton_point(
    start: Array, mean: Array, cov: Array, targets: Targets
) -> tuple[Array, float, Array]:
    """Minimise the dual's quadratic model, keeping the kinks that bounds put at λ = 0.

    Returns the minimiser, the Newton decrement and the whitener there.
    """
    m = len(start)
    lam, hessian = start.copy(), cov.copy()
    side, gradient, whitener = np.zeros(m), np.zeros(m), np.zeros((m, m))
    for j in range(m):
        hessian[j, j] += targets.sigma[j] ** 2
        if lam[j] != 0 or targets.lower[j] == targets.upper[j]:
            side[j] = 1.0 if lam[j] > 0 else -1.0
    gain, share = 0.0, 0.0
    for attempt in range(4 * m + 4):
        before, moved = side.copy(), add(mean, -1.0, dot(cov, add(lam, -1.0, start)))
        violated = choose_sides(lam, moved, targets, side, gradient)
        if share == 1 and violated == 0:
            break
        if attempt > 0 and share < 1:
            side = before  # a bound that was just released waits for the others to settle
        whitener = whiten(hessian, gradient, side, targets.rounding)
        residual = dot(whitener, gradient)
        share = advance(lam, dot(residual, whitener), side, targets)
        gain += share * dot(residual, residual)
    return lam, np.sqrt(gain), whitener


def minimise(
    tilt: Callable[[Any, Array], tuple[float, Array]],
    moments: Callable[[Any, Array], tuple[Array, Array]],
    measure: Any,
    targets: Targets,
    lam: Array,
    floor: float,
) -> Minimum:
    """Minimise the dual from `lam`, where Z must be finite.

    `tilt(measure, lam)` gives log Z (infinite where no tilt exists) and a state, from which
    `moments(measure, state)` gives ⟨f⟩ and Cov(f). A dual below `floor` means infeasible.
    """
    log_z, state = tilt(measure, lam)
    dual = log_z + target_term(targets, lam)
    variance, whitener = np.zeros(len(lam)), np.zeros((len(lam), len(lam)))
    previous, slow_steps = np.inf, 0
    for _ in range(MAX_STEPS):
        mean, cov = moments(measure, state)
        proposal, decrement, whitener = newton_point(lam, mean, cov, targets)

        # A light, distant node can inflate a variance until any residual looks small,
        # so a small decrement counts only once the variances have stopped moving.
        settled = True
        for j in range(len(lam)):
            if max(targets.lower[j] - mean[j], mean[j] - targets.upper[j]) > FURTHEST:
                return Minimum(STALLED, lam, log_z, whitener)
            steady = abs(cov[j, j] - variance[j]) <= 1e-3 * cov[j, j] + targets.rounding[j] ** 2
            settled = settled and (steady or whitener[j, j] == 0)
            variance[j] = cov[j, j]
        small = decrement < TOLERANCE or 0.9 * previous < decrement < NOISY_TOLERANCE
        # Newton ends quadratically at a minimum, and linearly when there is none to reach.
        if slow_steps >= EDGE_STEPS and small:
            return Minimum(ON_EDGE, lam, log_z, whitener)
        if decrement == 0 or (small and settled):
            return Minimum(CONVERGED, lam, log_z, whitener)
        slow = 0.3 * previous < decrement < min(0.9 * previous, 1e-3)
        previous, slow_steps = decrement, slow_steps + 1 if slow else 0

        step, share = add(proposal, -1.0, lam), 1.0
        allowance = 1e-13 * (1 + abs(log_z) + abs(dual))
        for backtracks in range(MAX_BACKTRACKS + 1):
            if backtracks == MAX_BACKTRACKS:
                return Minimum(STALLED, lam, log_z, whitener)
            trial_log_z, state = tilt(measure, proposal)
            trial = trial_log_z + target_term(targets, proposal)
            if trial <= dual - 1e-4 * share * decrement**2 + allowance:
                break
            share *= 0.5 if backtracks < 3 else 0.2
            proposal = add(lam, share, step)
        lam, log_z, dual = proposal, trial_log_z, trial
        if dual < floor:
            return Minimum(INFEASIBLE, lam, log_z, whitener)
    return Minimum(STALLED, lam, log_z, whitener)


def minimise_on_nodes(nodes: Nodes, targets: Targets, lam: Array) -> Minimum:
    """Minimise the dual of a discrete measure, starting from `lam`."""
    nodes, targets, origin = centre(nodes, targets)
    end = minimise(tilt_nodes, node_moments, nodes, targets, lam, dual_floor(nodes, targets))
    return Minimum(end.status, end.lam, end.log_z - dot(end.lam, origin), end.whitener)
