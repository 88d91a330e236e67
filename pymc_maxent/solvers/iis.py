"""Improved iterative scaling, as in Dębowski's lecture on exponential families.

With features T ≥ 0 that sum to T₊, and targets α, Jensen's inequality bounds the change in the
dual by a sum with one term per multiplier. Each term is least where

    ⟨Tᵢ · exp(δᵢ·T₊)⟩ = αᵢ,

and λᵢ then falls by δᵢ. Those steps alone can need millions of rounds on correlated features,
so each is extrapolated from the ones before it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pymc_maxent.solvers.cg import ConjugateGradients
from pymc_maxent.solvers.descent import Mask, Point, Secants
from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.passes import extremes, tilted_sums
from pymc_maxent.solvers.rows import Block, Rows

NEGLIGIBLE = 40.0  # rows this many nats lighter than the whole do not set the shift
ROOT_STEPS, ROOT_TOLERANCE = 5, 0.05


class IterativeScaling(ConjugateGradients):
    """Scale each feature towards its target. Conjugate gradients only measure the decrement."""

    max_steps = 3000

    def __init__(self, rows: Rows, targets: Targets) -> None:
        super().__init__(rows, targets)
        self._secants = Secants(targets)

    def directions(self, point: Point) -> Callable[[Mask], Array]:
        self._secants.record(point)
        gain = 1 / (1 / scaling_gains(self.rows, point) + self.targets.sigma**2)
        return lambda free: self._secants.step(point.gradient, free, gain.__mul__, rescale=True)


def scaling_gains(rows: Rows, point: Point) -> Array:
    """Each δᵢ, in λ's units, over the gradient that it answers."""
    low, high = extremes(rows, point.lam, point.log_z - NEGLIGIBLE)
    if getattr(rows, "is_sparse", False):  # a shift would fill in the zeros
        low = np.where(high > low, np.minimum(low, 0.0), low)
    unit = np.where(high > low, high - low, 1.0)

    def sums(delta: Array) -> Array:
        return tilted_sums(rows, point.lam, partial(_scaled_sums, low, unit, delta))[1][0]

    mean, _, slope = sums(np.zeros(len(low)))
    # Newton's method on log ⟨T·exp(δ·T₊)⟩, which is nearly straight, in forms exact at small δ.
    goal = np.log1p(np.maximum(point.gradient / unit / mean, -0.99))
    delta, linear = goal * mean / slope, 1 / (slope * unit**2)
    for _ in range(ROOT_STEPS):
        if not (np.abs(delta) * len(delta) > ROOT_TOLERANCE).any():
            break
        _, rise, slope = sums(np.nan_to_num(delta))
        correction = (np.log1p(rise / mean) - goal) * (mean + rise) / slope
        delta -= correction
        if not (np.abs(correction) > ROOT_TOLERANCE * np.abs(delta)).any():
            break
    gain = np.where(point.gradient == 0, linear, delta / unit / point.gradient)
    return np.where((gain > 0) & np.isfinite(gain), gain, 1 / point.curvature)


def _scaled_sums(low: Array, unit: Array, delta: Array, block: Block, weights: Array) -> Array:
    """Σ w·T, Σ w·T·(exp(δ·T₊) − 1) and Σ w·T·T₊·exp(δ·T₊), with T = (f − low) / unit."""
    if isinstance(block.f, np.ndarray):
        shifted = ((block.f - low) / unit).clip(0, 1)
        total, weighted = shifted.sum(axis=1, keepdims=True), weights[:, None] * shifted
        by_feature: Callable[[Array], Any] = partial(np.sum, axis=0)
    else:
        entries = block.f.tocoo()
        row, column = entries.coords
        shifted = ((entries.data - low[column]) / unit[column]).clip(0, 1)
        total, weighted = np.bincount(row, shifted)[row], weights[row] * shifted
        by_feature, delta = partial(np.bincount, column, minlength=len(low)), delta[column]
    rise = weighted * np.expm1(delta * total)
    return np.array([by_feature(x) for x in (weighted, rise, (weighted + rise) * total)])
