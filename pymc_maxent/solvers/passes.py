"""What one pass over the rows gives: log Z, moments, products with the Hessian, and extremes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.rows import NARROW, Block, Rows, Summand, summed

SAFE_EXPONENT = 30.0
FEW_FEATURES = 4  # up to here, one product per column is faster than BLAS's matrix product


class Moments(NamedTuple):
    """log Z, ⟨f⟩ and each feature's variance, at some λ."""

    log_z: float
    mean: Array
    variance: Array


def _times(matrix: Any, vector: Array) -> Array:
    # `dot` is the faster and always frees the GIL, but copies a slice of a column-major matrix.
    is_slice = isinstance(matrix, np.ndarray) and not matrix.flags.forc
    return matrix @ vector if is_slice and min(matrix.shape) > 1 else matrix.dot(vector)


def exponents(block: Block, lam: Array) -> Array:
    """log p0 − λ·f on each row."""
    values = _times(block.f, -lam)
    if block.log_weights is not None:
        values += block.log_weights
    return values


def tilted_sums(rows: Rows, lam: Array | None, *summands: Summand) -> tuple[float, list[Any]]:
    """log Z, and each summand under the tilted weights, which sum to 1. None is λ = 0."""
    peak, (total, *sums) = rows.reduce(partial(_block_sums, lam, summands), _merge_sums)
    with np.errstate(all="ignore"):
        return peak + float(np.log(total)), [part / total for part in sums]


def _block_sums(
    lam: Array | None, summands: tuple[Summand, ...], block: Block
) -> tuple[float, list]:
    if lam is not None:
        weights = exponents(block, lam)
    elif block.log_weights is not None:
        weights = block.log_weights.copy()
    else:
        weights = np.ones(block.f.shape[0])
        return 0.0, [len(weights), *(summand(block, weights) for summand in summands)]
    peak = float(weights.max())
    if abs(peak) < SAFE_EXPONENT:
        peak = 0.0
    else:
        weights -= (peak := max(peak, -np.finfo(float).max))
    np.exp(weights, weights)
    return peak, [weights.sum(), *(summand(block, weights) for summand in summands)]


def _merge_sums(a: tuple[float, list], b: tuple[float, list]) -> tuple[float, list]:
    (peak, high), (other, low) = (a, b) if a[0] >= b[0] else (b, a)
    if other != peak:
        low = [np.exp(other - peak) * part for part in low]
    return peak, summed(high, low)


def first(block: Block, weights: Array) -> Array:
    """Σ w f."""
    return _times(block.f.T, weights)


def squares(block: Block, weights: Array) -> Array:
    """Σ w f², feature by feature."""
    if isinstance(block.f, np.ndarray):
        return np.dot(weights, np.square(block.f))
    return block.f.power(2).T.dot(weights)


def products(block: Block, weights: Array, dtype: type = np.float64) -> Array:
    """Σ w f fᵀ."""
    if not isinstance(block.f, np.ndarray):
        return (block.f.T @ (block.f * weights[:, None])).toarray()
    if block.f.shape[1] <= FEW_FEATURES:
        return np.array([first(block, weights * column) for column in block.f.T])
    scaled = np.multiply(block.f, np.sqrt(weights)[:, None], dtype=dtype)
    return scaled.T.dot(scaled).astype(np.float64, copy=False)


def diagonal_moments(rows: Rows, lam: Array) -> Moments:
    log_z, (mean, second) = tilted_sums(rows, lam, first, squares)
    return Moments(log_z, mean, variance_of(mean, second))


def variance_of(mean: Array, second: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.maximum(second - mean**2, 0.0)


def covariance(rows: Rows, lam: Array, dtype: type = np.float64) -> tuple[float, Array, Array]:
    """log Z, ⟨f⟩ and Cov(f), whose products are taken in `dtype`."""
    log_z, (mean, second) = tilted_sums(rows, lam, first, partial(products, dtype=dtype))
    with np.errstate(all="ignore"):
        return log_z, mean, second - np.outer(mean, mean)


def covariance_times(rows: Rows, lam: Array, mean: Array, vector: Array) -> Array:
    """Cov(f) · vector, without forming Cov(f)."""
    centre = mean @ vector

    def summand(block: Block, weights: Array) -> Array:
        weighted = weights * (_times(block.f, vector) - centre)
        return first(block, weighted) - mean * weighted.sum()

    return tilted_sums(rows, lam, summand)[1][0]


def variance_along(rows: Rows, lam: Array, mean: Array, vector: Array) -> float:
    """Var(f·vector)."""
    centre = mean @ vector
    return tilted_sums(rows, lam, lambda block, w: w @ (_times(block.f, vector) - centre) ** 2)[1][
        0
    ]


def extremes(rows: Rows, lam: Array | None = None, least: float = -np.inf) -> Array:
    """Each feature's lowest and highest value, among rows whose exponent is above `least`."""

    def summarise(block: Block) -> Array:
        f, log_weights = block.f, block.log_weights if lam is None else exponents(block, lam)
        if log_weights is not None and not (kept := log_weights > least).all():
            f = f[kept]
        if f.shape[0] == 0:
            return np.full((2, f.shape[1]), np.inf)
        if isinstance(f, np.ndarray) and f.shape[1] <= NARROW:
            f = np.asfortranarray(f)
        ends = f.min(axis=0), -f.max(axis=0)
        return np.vstack([x if isinstance(x, np.ndarray) else x.toarray() for x in ends])

    least_ends: Array = rows.reduce(summarise, np.minimum)
    return least_ends * [[1], [-1]]


def floor_of(rows: Rows, targets: Targets) -> float:
    """`dual.dual_floor`, by passes."""

    def lightest(block: Block) -> float:
        if block.log_weights is None:
            return 0.0
        return block.log_weights.min(where=block.log_weights > -np.inf, initial=np.inf)

    floor = rows.reduce(lightest, lambda a, b: min(a, b)) - 1.0
    if (noisy := targets.sigma > 0).any():
        low, high = extremes(rows)
        misfit = np.maximum(high - targets.upper, targets.lower - low)[noisy]
        floor -= 0.5 * np.square(misfit / targets.sigma[noisy]).sum()
    return floor
