"""The lines along which a variable may be warped, and the width of the draws along them."""

from collections.abc import Iterator

import numpy as np

from pymc_maxent.jumps.along_lines import Elements, Predictors
from pymc_maxent.jumps.pilot import spread


def line_choices(
    slopes: np.ndarray, values: np.ndarray, base: object
) -> Iterator[tuple[Elements | Predictors, np.ndarray]]:
    """Lines to try, best first, each with the line of every event, or −1."""
    lengths = np.linalg.norm(slopes, axis=2, keepdims=True)
    first, second = slopes / np.maximum(lengths, 1e-300)
    is_straight = np.all(abs((first * second).sum(axis=1)) > 1 - 1e-6)
    is_elementwise = base is None or getattr(base, "ndim_supp", None) == 0
    moves = abs(first) + abs(second) > 0
    if is_elementwise and np.all(moves.sum(axis=1) == 1):
        index, line_of = np.unique(moves.argmax(axis=1), return_inverse=True)
        yield Elements(index), line_of
        return
    scale = spread(values)
    if base is None or not is_elementwise:
        correlation = _correlation(values)
        if is_straight:
            distinct, line_of = np.unique(
                (abs(first @ first.T) > 1 - 1e-8).argmax(axis=1), return_inverse=True
            )
            w = first[distinct]
            inner = w @ correlation @ w.T
            if np.linalg.cond(inner) < 100:
                yield (
                    Predictors(w / scale, np.linalg.solve(inner, w @ correlation) * scale),
                    line_of,
                )
        # Otherwise all events share the line that moves them most, as an intercept would.
        w = np.linalg.svd(first, full_matrices=False)[2][:1]
        yield (
            Predictors(w / scale, w @ correlation / (w @ correlation @ w.T) * scale),
            np.zeros(len(first), dtype=int),
        )
    if is_elementwise:
        best = np.lexsort((abs(first).sum(axis=0), moves.sum(axis=0)))[-1]
        yield Elements(np.array([best])), np.where(moves[:, best], 0, -1)


def _correlation(values: np.ndarray) -> np.ndarray:
    """The columns' correlations, shrunk by as much of them as noise explains."""
    count, n = values.shape
    off = np.nan_to_num(np.atleast_2d(np.corrcoef(values.T))) * (1 - np.eye(n))
    noise = 2 * n * (n - 1) / count
    return np.eye(n) + off * max(0, 1 - noise / max((off**2).sum(), 1e-300))


def regress(s: np.ndarray, t: np.ndarray, is_usable: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean of s as loc + pull·t, where the threshold t says much about it, and its spread."""
    ds, dt = s - s.mean(axis=0), t - t.mean(axis=0)
    pull = (ds * dt).sum(axis=0) / np.maximum((dt * dt).sum(axis=0), 1e-300)
    pull = np.where(is_usable & (spread(s - pull * t) < 0.95 * spread(s)), pull, 0)
    return np.median(s - pull * t, axis=0), pull, spread(s - pull * t)
