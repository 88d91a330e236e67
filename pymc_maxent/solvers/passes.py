"""What one pass over the rows gives: log Z, moments, products with the Hessian, and extremes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.table import NARROW, Block, Rows, Summand, summed

SAFE_EXPONENT = 30.0


class Moments(NamedTuple):
    """log Z, ⟨f⟩ and each feature's variance, at some λ."""

    log_z: float
    mean: Array
    variance: Array


def exponents(block: Block, lam: Array) -> Array:
    """log p0 − λ·f on each row."""
    values = block.f.dot(-lam)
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
    if lam is None and block.log_weights is None:
        weights = np.ones(block.f.shape[0])
        return 0.0, [len(weights), *(summand(block, weights) for summand in summands)]
    weights = block.log_weights.copy() if lam is None else exponents(block, lam)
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
    return block.f.T.dot(weights)


def squares(block: Block, weights: Array) -> Array:
    """Σ w f², feature by feature."""
    if isinstance(block.f, np.ndarray):
        return np.dot(weights, np.square(block.f))
    return block.f.power(2).T.dot(weights)


def products(block: Block, weights: Array) -> Array:
    """Σ w f fᵀ."""
    if isinstance(block.f, np.ndarray) and block.f.shape[1] <= NARROW:
        return np.multiply(block.f.T, weights, order="C").dot(block.f)
    scaled = block.f * np.sqrt(weights)[:, None]
    total = scaled.T @ scaled
    return total if isinstance(total, np.ndarray) else total.toarray()


def diagonal_moments(rows: Rows, lam: Array) -> Moments:
    log_z, (mean, second) = tilted_sums(rows, lam, first, squares)
    return Moments(log_z, mean, variance_of(mean, second))


def variance_of(mean: Array, second: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.maximum(second - mean**2, 0.0)


def covariance(rows: Rows, lam: Array) -> tuple[float, Array, Array]:
    """log Z, ⟨f⟩ and Cov(f)."""
    log_z, (mean, second) = tilted_sums(rows, lam, first, products)
    with np.errstate(all="ignore"):
        return log_z, mean, second - np.outer(mean, mean)


def covariance_times(rows: Rows, lam: Array, mean: Array, vector: Array) -> Array:
    """Cov(f) · vector, without forming Cov(f)."""
    centre = mean @ vector

    def summand(block: Block, weights: Array) -> Array:
        weighted = weights * (block.f.dot(vector) - centre)
        return first(block, weighted) - mean * weighted.sum()

    return tilted_sums(rows, lam, summand)[1][0]


def variance_along(rows: Rows, lam: Array, mean: Array, vector: Array) -> float:
    """Var(f·vector)."""
    centre = mean @ vector
    return tilted_sums(rows, lam, lambda block, w: w @ (block.f.dot(vector) - centre) ** 2)[1][0]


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

    return rows.reduce(summarise, np.minimum) * [[1], [-1]]


def floor_of(rows: Rows, targets: Targets) -> float:
    """`dual.dual_floor`, by passes."""

    def lightest(block: Block) -> float:
        if block.log_weights is None:
            return 0.0
        return block.log_weights.min(where=block.log_weights > -np.inf, initial=np.inf)

    floor = rows.reduce(lightest, min) - 1.0
    if (noisy := targets.sigma > 0).any():
        low, high = extremes(rows)
        misfit = np.maximum(high - targets.upper, targets.lower - low)[noisy]
        floor -= 0.5 * np.square(misfit / targets.sigma[noisy]).sum()
    return floor
