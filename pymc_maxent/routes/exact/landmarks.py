"""Find the points where a line's integrand jumps, bends, blows up or may peak sharply."""

import numpy as np

from pymc_maxent.routes.exact.line import Line
from pymc_maxent.solvers.dual import Array

MAX_LANDMARKS = 128
PASSES = 4  # a root of x − 5 reveals those of |x − 5| − 0.001, and so on
SECTIONS = 128
LARGEST, LARGEST_COUNT, SMALLEST = 1e150, 2.0**53, 1e-280
DISTANCES = np.concatenate(
    [np.geomspace(1e-270, 1e-20, 26), np.geomspace(1e-19, 1e19, 305), np.geomspace(1e20, 1e150, 14)]
)


def find_landmarks(line: Line) -> Array:
    """The sorted roots of a line's switches, each to the nearest float."""
    found = line.knots[[0, -1]] if len(line.knots) else np.empty(0)
    limit = LARGEST_COUNT if line.is_discrete else LARGEST
    for _ in range(PASSES):
        centres = found if len(found) else np.zeros(1)
        around = centres[:, None] + np.append(-DISTANCES, DISTANCES)
        between = np.linspace(centres[:-1], centres[1:], 1 + 2048 // len(centres))
        x = np.unique(np.append(around, between).clip(-limit, limit))
        (log_prior, *_), switches = line.evaluate(x)
        signs = np.where(np.isnan(switches), 0, np.where(switches < 0, -1, 1))
        row, left = np.nonzero(signs[:, :-1] * signs[:, 1:] < 0)
        slack = 64 * np.spacing(np.abs(x)) + 1e3 * SMALLEST + line.is_discrete
        known = np.searchsorted(found, [(x - slack)[left], (x + slack)[left + 1]])
        row, left = row[known[0] == known[1]], left[known[0] == known[1]]
        # An oscillating switch has roots without end. Refinement finds the ones left out here.
        density = np.maximum(log_prior[left], log_prior[left + 1])
        likeliest = np.argsort(-density, kind="stable")[: MAX_LANDMARKS - len(found)]
        if len(likeliest) == 0:
            break
        roots = _bisect(line, row[likeliest], x[left[likeliest]], x[left[likeliest] + 1])
        found = _merged(np.append(found, roots.round() if line.is_discrete else roots))
    return found if len(found) else np.zeros(1)


def _bisect(line: Line, rows: np.ndarray, low: Array, high: Array) -> Array:
    """Narrow each bracket to adjacent floats, and return the end where the switch is nearer 0."""
    at = np.arange(len(rows))
    for _ in range(16):
        # Steps are even in the floats' own order, so that a root at 0 takes no longer.
        ends = np.array([low, high])
        order = np.abs(ends).view(np.int64) * np.sign(ends).astype(np.int64)
        step = np.maximum(1, order[1] // SECTIONS - order[0] // SECTIONS)
        inner = np.minimum(
            order[0, :, None] + step[:, None] * np.arange(SECTIONS), order[1, :, None]
        )
        x = np.column_stack([np.abs(inner).view(np.float64) * np.sign(inner), high])
        switch = line.evaluate(x.ravel())[1].reshape(-1, *x.shape)[rows, at]
        flip = np.maximum(1, ((switch < 0) != (switch[:, :1] < 0)).argmax(axis=1))
        low, high = x[at, flip - 1], x[at, flip]
        if np.all((np.nextafter(low, np.inf) >= high) | (high - low < SMALLEST)):
            break
    roots = np.where(np.abs(switch[at, flip - 1]) < np.abs(switch[at, flip]), low, high)
    return np.where(np.abs(roots) < 1e3 * SMALLEST, 0.0, roots)


def _merged(points: Array) -> Array:
    points = np.unique(points)
    return points[np.append(True, np.diff(points) > 64 * np.spacing(np.abs(points[1:])))]
