"""The convex dual, L(λ) = log Z(λ) + λ·F, of the update p = p0 · exp(−λ·f) / Z.

This module and `newton` run uncompiled for a one-off solve, and compiled inside a PyTensor graph.
So they do their array arithmetic through a few functions that `compiled` replaces by plain loops.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]

# A feature is usually a few operations away from its inputs, each rounding once.
ROUNDINGS = 8
CACHED_CELLS = 2**16
EPSILON = float(np.finfo(np.float64).eps)


class Targets(NamedTuple):
    """What is asked of each ⟨f⟩: to lie in [lower, upper], up to a Gaussian error sigma."""

    lower: Array
    upper: Array
    sigma: Array
    rounding: Array
    """Differences in f this small say nothing about the distribution."""


class Nodes(NamedTuple):
    """A discrete measure: one row of `f` per feature, one column per node."""

    f: Array
    log_weights: Array


def dot(a: Array, b: Array) -> Any:
    return np.dot(a, b)


def add(a: Array, scale: float, b: Array) -> Array:
    """a + scale · b, for vectors."""
    return a + scale * b


def write(row: Array, scale: float, source: Array, shift: float) -> None:
    """Set row to scale · source + shift."""
    row[:] = scale * source + shift


def extremes(values: Array) -> tuple[int, int]:
    """Where the smallest and the largest value are."""
    return int(values.argmin()), int(values.argmax())


def weighted_nodes(rows: Array, log_weights: Array) -> Nodes:
    """The nodes that have weight, given one row per node. The others' features may be undefined."""
    kept = log_weights != -np.inf
    return Nodes(rows[kept].T, log_weights[kept])


def target_term(targets: Targets, lam: Array) -> float:
    """The dual's λ·F, where F is the bound that each multiplier's sign selects, plus ½σ²λ²."""
    total = 0.0
    for j in range(len(lam)):
        if lam[j] != 0:
            bound = targets.upper[j] if lam[j] > 0 else targets.lower[j]
            total += lam[j] * (bound + 0.5 * targets.sigma[j] ** 2 * lam[j])
    return total


def tilt_nodes(nodes: Nodes, lam: Array) -> tuple[float, Array]:
    """Return log Z(λ), and the tilted weights, which sum to 1."""
    weights = nodes.log_weights - np.dot(lam, nodes.f)
    peak = weights.max()
    weights -= peak
    np.exp(weights, weights)
    total = weights.sum()
    weights /= total
    return peak + np.log(total), weights


def node_moments(nodes: Nodes, weights: Array) -> tuple[Array, Array]:
    """Return ⟨f⟩ and Cov(f): minus the gradient of log Z, and its Hessian."""
    mean, cov = np.dot(nodes.f, weights), np.zeros((len(nodes.f), len(nodes.f)))
    length = max(2048, CACHED_CELLS // (1 + len(mean)))
    for start in range(0, len(weights), length):
        spread = nodes.f[:, start : start + length] - mean[:, None]
        spread *= np.sqrt(weights[start : start + length])
        cov += np.dot(spread, spread.T)
    return mean, cov


def centre(nodes: Nodes, targets: Targets) -> tuple[Nodes, Targets, Array]:
    """Measure each feature from a value near its target, so that offsets cost no precision."""
    f = np.zeros(nodes.f.shape)
    lower, upper, rounding = targets.lower.copy(), targets.upper.copy(), targets.rounding.copy()
    origin = np.zeros(len(f))
    heaviest = extremes(nodes.log_weights)[1]
    for j in range(len(f)):
        origin[j] = nodes.f[j, heaviest]
        if targets.sigma[j] == 0:
            origin[j] = min(max(origin[j], lower[j]), upper[j])
        write(f[j], 1.0, nodes.f[j], -origin[j])
        lower[j] -= origin[j]
        upper[j] -= origin[j]
        rounding[j] = max(rounding[j], ROUNDINGS * EPSILON * abs(origin[j]))
    return Nodes(f, nodes.log_weights), Targets(lower, upper, targets.sigma, rounding), origin


def dual_floor(nodes: Nodes, targets: Targets) -> float:
    """A value below which the dual proves that no weights meet the targets.

    The dual's minimum is minus the smallest KL plus misfit to noisy targets. No weights are
    further in KL than all mass on the lightest node, and no misfit is beyond the extreme nodes.
    """
    floor = nodes.log_weights[extremes(nodes.log_weights)[0]] - 1.0
    for j in range(len(nodes.f)):
        if targets.sigma[j] > 0:
            low, high = extremes(nodes.f[j])
            misfit = max(nodes.f[j, high] - targets.upper[j], targets.lower[j] - nodes.f[j, low])
            floor -= 0.5 * (misfit / targets.sigma[j]) ** 2
    return floor
