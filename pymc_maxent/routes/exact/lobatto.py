"""Rules of 17 nodes on [−1, 1], for integrals and for sums over many integers."""

import numpy as np
from numpy.polynomial import legendre

from pymc_maxent.solvers.dual import Array

ORDER = 17
# Lobatto's nodes include both ends, so no jump can hide between two panels.
NODES = np.concatenate([[-1], legendre.Legendre.basis(ORDER - 1).deriv().roots().real, [1]])
TO_LEGENDRE = np.linalg.inv(legendre.legvander(NODES, ORDER - 1))
FEWEST_SAMPLED = 256  # with fewer integers than this, nodes would collide when rounded


def rule(nodes: Array, count: Array) -> tuple[Array, Array]:
    """Weights that average a polynomial over `count` evenly spaced points, and two null rules.

    A null rule, applied to the weighted values, gives one of the interpolant's last coefficients.
    It is scaled so that on noise it is as large as the error of the average.
    """
    # Gram's polynomials are orthogonal on the lattice, and are Legendre's when it is infinite.
    stretch = 1 / (1 - 1 / count[:, None]) ** 2
    basis = [np.ones_like(nodes), nodes]
    for k in range(1, ORDER - 1):
        beta = 4 * k**2 / (4 * k**2 - 1) * (1 - (k / count[:, None]) ** 2) * stretch
        basis.append(2 * nodes * basis[-1] - beta * basis[-2] / (2 if k == 1 else 1))
    inverse = np.linalg.inv(np.stack(basis, axis=-1))
    weights, last = inverse[:, 0], inverse[:, -2:]
    scale = (
        np.linalg.norm(weights, axis=-1)[:, None, None] / np.linalg.norm(last, axis=-1)[..., None]
    )
    return weights, last * scale / weights[:, None]


(WEIGHTS,), (NULLS,) = rule(NODES[None], np.array([np.inf]))


def hidden_peaks(values: Array, floor: float, margin: float) -> np.ndarray:
    """Panels where a concave function could top `floor`, and its nodes by `margin`, unseen."""
    gaps = np.diff(NODES)
    with np.errstate(invalid="ignore", over="ignore"):
        slopes = np.diff(values, axis=1) / gaps
        from_left, from_right = np.full((2, *slopes.shape), np.inf)
        from_left[:, 1:] = values[:, 1:-1] + slopes[:, :-1] * gaps[1:]
        from_right[:, :-1] = values[:, 1:-1] - slopes[:, 1:] * gaps[:-1]
        bound = np.fmin(from_left, from_right)
        seen = np.maximum(values[:, :-1], values[:, 1:])
        rises = (bound > floor) & (bound > seen + margin + 1e-13 * np.abs(seen))
    return (rises & np.isfinite(bound) & np.isfinite(seen)).any(axis=1)
