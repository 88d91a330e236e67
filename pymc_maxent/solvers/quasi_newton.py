"""Newton's method on many rows, where a Hessian costs several passes and so is rarely taken.

A subsample gives the start and a first Hessian, and BFGS corrects that from one gradient to the
next. This is only the quick way to an answer. Whatever it cannot settle goes to `exact_newton`.
"""

from collections.abc import Callable
from functools import partial
from math import log

import numpy as np
from scipy.linalg import lapack

from pymc_maxent.solvers import passes
from pymc_maxent.solvers.descent import End, Point, Rule, Secants, descend
from pymc_maxent.solvers.dual import Array, Targets, target_term
from pymc_maxent.solvers.fit import only
from pymc_maxent.solvers.newton import CONVERGED, TOLERANCE, minimise
from pymc_maxent.solvers.passes import Moments
from pymc_maxent.solvers.table import Rows, Table

FEW_PRODUCTS = 2**21  # rows × features²: below this a Hessian costs less than a step's overhead
MIN_PILOT_ROWS, PILOT_ROWS_PER_FEATURE = 3000, 50
# Primes, so that a subsample does not fall in step with rows that are laid out in cycles.
STRIDES = (11, 17, 23, 31, 43, 61, 83, 127, 179, 251)
REDUNDANT = 1e-11  # a feature with less of its variance unexplained is left to the others
PATIENCE = 8


class QuasiNewton(Rule):
    """BFGS steps from the last Hessian, with a new one whenever that promises fewer passes."""

    max_steps = 150

    def __init__(self, rows: Table, targets: Targets) -> None:
        super().__init__(rows, targets)
        n, m = rows.shape
        self.hessian_cost = 2.5 + m / 20  # in passes
        self.cov: Array | None = None
        self._is_exact = n * m * m <= FEW_PRODUCTS and not rows.is_sparse
        self._variance: Array | None = None
        self._factor: tuple[bytes, Callable[[Array], Array]] | None = None
        self._secants = Secants(targets)
        self._residuals: list[float] = []
        self._best, self._idle = np.inf, 0

    def adopt(self, cov: Array) -> None:
        self.cov, self._variance, self._factor = cov, cov.diagonal().clip(min=0), None
        self._secants, self._residuals = Secants(self.targets), []

    def measure(self, lam: Array) -> Moments:
        if self._is_exact:
            log_z, mean, cov = passes.covariance(self.rows, lam)
            self.adopt(cov)
        elif self._variance is None:
            log_z, mean, self._variance = passes.diagonal_moments(self.rows, lam)
        else:
            log_z, (mean,) = passes.tilted_sums(self.rows, lam, passes.first)
        return Moments(log_z, mean, self._variance)

    def directions(self, point: Point) -> Callable[[Array], Array] | None:
        self._idle = 0 if point.residual < 0.8 * self._best else self._idle + 1
        self._best = min(self._best, point.residual)
        if self._idle > PATIENCE:
            return None
        self._residuals.append(point.residual)
        if not self._is_exact and self._needs_hessian(point):
            self.adopt(passes.covariance(self.rows, point.lam)[2])
            self._residuals.append(point.residual)
        self._secants.record(point)
        return partial(self._step, point)

    def decrement(self, point: Point) -> float:
        step = self._step(point, point.side != 0)
        return max(point.residual, np.sqrt(abs(step @ point.gradient)))

    def _needs_hessian(self, point: Point) -> bool:
        if not self._variance.all() and self.cov is not None and len(self._residuals) == 1:
            return True  # the subsample missed a rare feature
        recent = self._residuals[-4:]
        if len(self._residuals) <= max(1, self.hessian_cost / 4):
            return False
        rate = (recent[-1] / recent[0]) ** (1 / (len(recent) - 1))
        digits = log(max(TOLERANCE, self.good_enough) / point.residual)
        # BFGS speeds up as it goes. After a new Hessian, the rate is about the present residual.
        passes_now = 0.8 * digits / log(min(rate, 0.99))
        return passes_now > self.hessian_cost + digits / log(min(point.residual, 0.05))

    def _step(self, point: Point, free: Array) -> Array:
        if self.cov is None:
            return self._secants.step(point.gradient, free, lambda g: g / point.curvature, True)
        if self._factor is None or self._factor[0] != free.tobytes():
            self._factor = free.tobytes(), _inverse(self.cov, self.targets.sigma, free)
        return self._secants.step(point.gradient, free, self._factor[1], False)


def _inverse(cov: Array, sigma: Array, free: Array) -> Callable[[Array], Array]:
    """Multiplication by the inverse Hessian, among free features that repeat no earlier ones."""
    diagonal = cov.diagonal() + sigma**2
    kept = free & (diagonal > 0)
    for _ in range(2):
        hessian = cov.copy() if kept.all() else cov * np.outer(kept, kept)
        hessian.flat[:: len(cov) + 1] = np.where(kept, diagonal * (1 + REDUNDANT / 100), 1.0)
        root, failed = lapack.dpotrf(hessian.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            return np.zeros_like
        repeats = kept & (root.diagonal() ** 2 < REDUNDANT * diagonal * np.arange(1, len(cov) + 1))
        if not repeats.any():
            break
        kept = kept & ~repeats
    return lambda gradient: kept * lapack.dpotrs(root, kept * gradient, lower=True)[0]


def quasi_newton(table: Table, targets: Targets, log_total: float, floor: float) -> End:
    """Minimise the dual, which is `log_total` at λ = 0."""
    return _from_pilot(QuasiNewton(table, targets), table, log_total, floor)


def _from_pilot(rule: QuasiNewton, table: Table, log_total: float, floor: float) -> End:
    n, m = table.shape
    lam = np.zeros(m)
    most = n / max(MIN_PILOT_ROWS, PILOT_ROWS_PER_FEATURE * m)
    strides = [stride for stride in STRIDES if stride <= min(most, 8 * rule.hessian_cost)]
    if strides and (pilot := _pilot(table.copied(strides[-1]), rule.targets, floor)):
        rule.adopt(pilot[1])
        # With heavy tails, rows that the subsample missed can make its answer worse than none.
        for share in (1.0, 0.5, 0.1):
            moments = rule.measure(start := share * pilot[0])
            if moments.log_z + target_term(rule.targets, start) < log_total + 1e-2:
                return descend(rule, start, floor, moments)
    return descend(rule, lam, floor)


def _pilot(sample: Table, targets: Targets, floor: float) -> tuple[Array, Array] | None:
    """λ and Cov(f) on a subsample, to no more accuracy than it has."""
    n, m = sample.shape
    prior = passes.diagonal_moments(sample, np.zeros(m))
    # Softened by their sampling error, targets stay within reach of a subsample that lacks some
    # rare category.
    soft = targets._replace(sigma=np.hypot(targets.sigma, np.sqrt(prior.variance * 3 / n)))
    rule = QuasiNewton(sample, only(soft, np.flatnonzero(prior.variance > 0)))
    rule.max_steps, rule.good_enough = 30, 0.5 / np.sqrt(n)
    end = _from_pilot(rule, sample, prior.log_z, floor)
    return (end.lam, passes.covariance(sample, end.lam)[2]) if end.status == CONVERGED else None


def exact_newton(rows: Rows, targets: Targets, lam: Array, floor: float) -> End:
    """`newton.minimise`, with one pass giving log Z and both moments."""

    def tilt(rows: Rows, lam: Array) -> tuple[float, Array]:
        log_z, mean, cov = passes.covariance(rows, lam)
        return log_z, np.vstack([mean, cov])

    with np.errstate(all="ignore"):
        end = minimise(tilt, lambda _, state: (state[0], state[1:]), rows, targets, lam, floor)
    return End(end.status, end.lam, end.log_z)
