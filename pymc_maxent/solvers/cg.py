"""Conjugate gradients on the dual. Each iteration is one pass, and no Hessian is formed."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pymc_maxent.solvers.descent import RIDGE, Directions, Mask, Point
from pymc_maxent.solvers.dual import Array
from pymc_maxent.solvers.newton import MAX_STEPS
from pymc_maxent.solvers.passes import covariance_times, diagonal_moments, variance_along

LARGE_TILT = 10.0
FEW_FEATURES, MAX_ITERATIONS = 10, 500


class ConjugateGradients(Directions):
    """Solve Cov(f)·step = −gradient, from products with Cov(f) alone."""

    max_steps = MAX_STEPS

    def directions(self, point: Point) -> Callable[[Mask], Array]:
        return partial(self._solve, point, -point.gradient)

    def decrement(self, point: Point) -> float:
        step = self._solve(point, -point.gradient, point.side != 0)
        variance = variance_along(self.rows, point.lam, point.mean, step)
        return float(np.sqrt(variance + step**2 @ self.targets.sigma**2))

    def has_collapsed(self, point: Point) -> bool:
        if point.lam**2 @ point.curvature < LARGE_TILT:
            return False
        # Solving magnifies any part of λ along which the features no longer vary.
        # That is harmless where they are redundant, and so never did.
        mix = self._solve(point, point.lam * point.curvature, point.side != 0)
        now = variance_along(self.rows, point.lam, point.mean, mix) + mix**2 @ self.targets.sigma**2
        if now > 10 * RIDGE * (mix**2 @ point.curvature):
            return False
        prior = diagonal_moments(self.rows, zero := np.zeros(len(mix)))
        before = variance_along(self.rows, zero, prior.mean, mix)
        return before > 1e-8 * float(mix**2 @ prior.variance)

    def _solve(self, point: Point, right_side: Array, free: Mask) -> Array:
        from scipy.sparse.linalg import LinearOperator, cg  # slow to import

        scale, m = free / np.sqrt(point.curvature), len(free)

        def times(vector: Array) -> Array:
            step = scale * vector
            product = covariance_times(self.rows, point.lam, point.mean, step)
            return scale * (product + self.targets.sigma**2 * step) + RIDGE * vector

        # Far from the minimum a rough step does as well, unless an exact one costs little.
        rtol = 1e-8 if m <= FEW_FEATURES else float(np.clip(point.residual**0.5, 1e-3, 0.1))
        hessian = LinearOperator((m, m), times, dtype=float)
        limit = min(3 * m + 5, MAX_ITERATIONS)
        return scale * cg(hessian, scale * right_side, rtol=rtol, maxiter=limit)[0]
