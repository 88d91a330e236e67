"""Climb a log density from many starts at once, each by its own limited-memory BFGS."""

from collections import deque
from collections.abc import Callable

import numpy as np

from pymc_maxent.solvers.dual import Array

MEMORY = 6
LEAST_GAIN = 1e-4  # in nats, below which a point has arrived
SHORTEST = 1e-8  # share of a step, below which a point is stuck at an edge


def ascend(
    logp: Callable[[Array], Array], slope: Callable[[Array], Array], x: Array, steps: int
) -> Array:
    """Where the rows of x end up, in coordinates in which a step of 0.1 is short."""
    x, height, gradient = x.copy(), logp(x), slope(x)
    share, scale = np.ones(len(x)), 0.1 / (np.linalg.norm(gradient, axis=1) + 1e-300)
    pairs: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
    is_moving = np.isfinite(height)
    for _ in range(steps):
        step = share[:, None] * _direction(gradient, pairs, scale)
        is_moving &= share > SHORTEST
        if not len(rows := np.flatnonzero(is_moving)):
            break
        trial = logp(x[rows] + step[rows])
        is_better = np.isfinite(trial) & (trial > height[rows])
        share[rows] = np.where(is_better, np.minimum(3 * share[rows], 1), share[rows] / 5)
        if not len(rows := rows[is_better]):
            continue
        gain, height[rows] = trial[is_better] - height[rows], trial[is_better]
        x[rows] += step[rows]
        s, y = np.zeros((2, *x.shape))
        s[rows], y[rows] = step[rows], gradient[rows] - (new := slope(x[rows]))
        gradient[rows], bend = new, _inner(s, y)
        # Where the density is not concave, longer steps take the place of a curvature.
        scale[rows] = np.where(bend > 0, bend / (_inner(y, y) + 1e-300), 3 * scale)[rows]
        pairs.append((s, y))
        is_moving[rows] = (gain > LEAST_GAIN) | (bend[rows] <= 0) | (share[rows] < 1)
    return x


def _inner(a: Array, b: Array) -> Array:
    return np.einsum("nd,nd->n", a, b)


def _direction(gradient: Array, pairs: deque[tuple[Array, Array]], scale: Array) -> Array:
    """The two-loop recursion, in which a row skips the steps that it did not take."""
    step, loadings = gradient.copy(), []
    weights = [np.where((bend := _inner(s, y)) > 0, 1 / bend, 0.0) for s, y in pairs]
    for (s, y), weight in zip(reversed(pairs), reversed(weights), strict=True):
        loadings.append(weight * _inner(s, step))
        step -= loadings[-1][:, None] * y
    step *= scale[:, None]
    for (s, y), weight, loading in zip(pairs, weights, reversed(loadings), strict=True):
        step += (loading - weight * _inner(y, step))[:, None] * s
    return np.nan_to_num(step)
