"""Control variates from Davis's identity: ⟨∇·v + v·∇log p⟩ = 0 for any field v.

Each field gives a quantity of mean zero, and whatever part of an estimate's noise such quantities
predict can be taken off it. The coefficients that a draw is corrected by come from other draws,
so that however many fields there are, fitting them adds no bias and hides no error.
"""

from typing import NamedTuple

import numpy as np
import scipy

from pymc_maxent.results.monte_carlo import centre_and_scale, effective_size, systematic
from pymc_maxent.solvers.dual import Array

FOLDS = 4
DRAWS_PER_FIELD = 6
MAX_FIELDS, MAX_CROSSED = 1200, 700
MAX_CELLS, GAP_CELLS = 2**25, 2**20
# Fields stop growing this many spreads out, or heavy tails would leave them with no mean.
REACH = 8.0


class Explained(NamedTuple):
    correction: Array
    """To subtract from each row's sum."""
    residual: Array
    """The influence that is left."""


class Controls:
    """Nested families of fields at weighted draws: constant, then diagonal, then all linear ones.

    `position` and `scores` hold only coordinates along which the density is continuous. `weights`
    make the draws follow the density that the scores belong to. `folds` are in rising order.
    Above `MAX_FIELDS / 2` coordinates only constant fields fit, and `position` is not read.
    """

    def __init__(
        self, position: Array, scores: np.ndarray, weights: Array, folds: np.ndarray
    ) -> None:
        n, d = scores.shape
        ess = effective_size(weights / weights.sum())
        room = min(ess / DRAWS_PER_FIELD, MAX_FIELDS, MAX_CELLS / n)
        sizes = [d, 2 * d, 3 * d, *([3 * d + d * (d - 1)] if 1 < d * d <= MAX_CROSSED else [])]
        sizes = [size for size in sizes if 0 < size <= room and np.isfinite(scores).all()]
        self._folds = [slice(*np.searchsorted(folds, [i, i + 1])) for i in range(FOLDS)]
        self._families: list[tuple[int, float, list]] = []
        if not sizes:
            return
        fields = _fields(position, scores, weights, sizes[-1])
        fields *= weights[:, None]
        fields /= np.sqrt(np.einsum("np,np->p", fields, fields)) + 1e-300
        self._parts = [fields[rows] for rows in self._folds]
        grams = [part.T @ part for part in self._parts]
        total = sum(grams) + 1e-9 * np.eye(fields.shape[1])
        for size in sizes:
            factors = [
                scipy.linalg.cho_factor((total - gram)[: size + 1, : size + 1]) for gram in grams
            ]
            # The folds share their coefficients' noise, which their residuals do not show.
            self._families.append((size + 1, np.sqrt(1 + 1.5 * size / ess), factors))

    def __bool__(self) -> bool:
        return bool(self._families)

    def explain(self, influence: Array) -> Explained:
        """Correct each row by the family that predicts it best, or by none."""
        best = Explained(np.zeros(len(influence)), influence.copy())
        if not self:
            return best
        least = 0.9 * np.einsum("jn,jn->j", influence, influence)
        crosses = [influence[:, r] @ part for r, part in zip(self._folds, self._parts, strict=True)]
        total = np.sum(crosses, axis=0)
        for size, widening, factors in self._families:
            correction, residual = np.zeros(len(influence)), np.empty_like(influence)
            for fold, rows in enumerate(self._folds):
                part = self._parts[fold][:, :size]
                beta = scipy.linalg.cho_solve(factors[fold], (total - crosses[fold])[:, :size].T)
                residual[:, rows] = widening * (influence[:, rows] - (part @ beta).T)
                correction += part[:, 1:].sum(axis=0) @ beta[1:]
            squares = np.einsum("jn,jn->j", residual, residual)
            better = squares < least
            best.correction[better], best.residual[better] = correction[better], residual[better]
            least = np.minimum(least, squares)
        return best


def identity_gap(position: Array, scores: Array) -> float:
    """How far draws are from meeting the identity for the simplest fields, in standard errors."""
    if not position.size or not np.isfinite(scores).all():
        return 0.0
    stride = 1 + position.size // GAP_CELLS
    position, scores = position[::stride], scores[::stride]
    fields = _fields(position, scores, np.ones(len(position)), 2 * position.shape[1])[:, 1:]
    blocks = np.array([block.mean(axis=0) for block in np.array_split(fields, 32)])
    error = np.maximum(blocks.std(axis=0) / np.sqrt(31), fields.std(axis=0) / np.sqrt(len(fields)))
    return float(np.max(np.abs(fields.mean(axis=0)) / (error + 1e-300)))


def folds_of(count: int) -> np.ndarray:
    """Runs of neighbouring draws, as neighbours are correlated."""
    return np.arange(count) * FOLDS // count


def _fields(position: Array, scores: np.ndarray, weights: Array, size: int) -> Array:
    """A column of ones, and then ∇·v + v·∇log p for the first `size` fields."""
    n, d = scores.shape
    fields = np.ones((n, size + 1))
    fields[:, 1 : d + 1] = scores
    if size == d:
        return fields
    typical = position[systematic(weights, 256)]
    centre, scale = centre_and_scale(typical)
    scale = np.where(scale > 0, scale, 1.0)
    z, s = ((position - centre) / scale).clip(-REACH, REACH), scores * scale
    slope = np.abs(z) < REACH
    fields[:, d + 1 : 2 * d + 1] = slope + z * s
    if size > 2 * d:
        fields[:, 2 * d + 1 : 3 * d + 1] = z * (2 * slope + z * s)
    for shift in range(1, d) if size > 3 * d else ():
        fields[:, (2 + shift) * d + 1 : (3 + shift) * d + 1] = np.roll(z, shift, axis=1) * s
    return fields
