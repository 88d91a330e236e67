"""Newton's method on many rows, where a Hessian costs several passes and so is rarely taken.

A subsample gives the start and a first Hessian, and BFGS corrects that from one gradient to the
next. This is only the quick way to an answer. Whatever it cannot settle goes to `exact_newton`.
"""

from collections.abc import Callable, Iterator
from math import log

import numpy as np
import scipy

from pymc_maxent.solvers import passes
from pymc_maxent.solvers.descent import Directions, End, Mask, Point, Secants, descend
from pymc_maxent.solvers.dual import Array, Targets, target_term
from pymc_maxent.solvers.fit import only
from pymc_maxent.solvers.newton import CONVERGED, TOLERANCE, minimise
from pymc_maxent.solvers.passes import Moments
from pymc_maxent.solvers.rows import Rows, Table

FEW_PRODUCTS = 2**21  # rows × features²: below this a Hessian costs less than a step's overhead
MIN_PILOT_ROWS, PILOT_ROWS_PER_FEATURE = 3000, 50
# Primes, so that a subsample does not fall in step with rows that are laid out in cycles.
STRIDES = (11, 17, 23, 31, 43, 61, 83, 127, 179, 251)
REDUNDANT = 1e-10  # a mix of standardised features with less variance counts as constant
MANY_FEATURES, SINGLE_RIDGE = 64, 1e-5
PATIENCE = 8


class QuasiNewton(Directions):
    """BFGS steps from the last Hessian, with a new one whenever that promises fewer passes."""

    max_steps = 150

    def __init__(self, rows: Table, targets: Targets, goal: float = 3 * TOLERANCE) -> None:
        super().__init__(rows, targets)
        n, m = rows.shape
        self.goal = goal
        """The descent stops short of a step that should bring the decrement below this."""
        self.landing: End | None = None
        """Where that step leads."""
        self.hessian_cost = 2.5 + m / 16  # in passes
        self.cov: Array | None = None
        self._is_exact = n * m * m <= FEW_PRODUCTS and not rows.is_sparse
        self._variance = np.empty(0)
        self._factor: tuple[bytes, Callable[[Array], Array]] | None = None
        self._secants = Secants(targets)
        self._decrements: list[float] = []
        self._age = 0

    def adopt(self, cov: Array) -> None:
        self.cov, self._variance, self._factor = cov, np.maximum(cov.diagonal(), 0.0), None
        self._secants, self._age = Secants(self.targets), 0

    def measure(self, lam: Array) -> Moments:
        if self._is_exact:
            log_z, mean, cov = passes.covariance(self.rows, lam)
            self.adopt(cov)
        elif len(self._variance) == 0:
            log_z, mean, self._variance = passes.diagonal_moments(self.rows, lam)
        else:
            log_z, (mean,) = passes.tilted_sums(self.rows, lam, passes.first)
        return Moments(log_z, mean, self._variance)

    def directions(self, point: Point) -> Callable[[Mask], Array] | None:
        free, history = point.side != 0, self._decrements
        self._secants.record(point)
        step = self._step(point, free)
        history.append(_size(point, step))
        if len(history) > PATIENCE and min(history[-PATIENCE:]) > 0.8 * min(history[:-PATIENCE]):
            return None
        if self._lands(point, step):
            log_z = point.log_z - float(point.mean @ step)
            self.landing = End(CONVERGED, point.lam + step, log_z)
            return None
        self._age += 1
        if not self._is_exact and self._needs_hessian():
            self.adopt(self._covariance(point))
            self._secants.record(point)
            step, self._age = self._step(point, free), 1
        return lambda fewer: step if np.array_equal(fewer, free) else self._step(point, fewer)

    def decrement(self, point: Point) -> float:
        return _size(point, self._step(point, point.side != 0))

    def _covariance(self, point: Point) -> Array:
        """The first of a wide table is taken in single precision, as it only guides the steps."""
        variance = self._variance
        is_tame = (point.mean**2 < 4 * variance) & (variance > 1e-15) & (variance < 1e15)
        if self.cov is not None or len(variance) < MANY_FEATURES or not is_tame.all():
            return passes.covariance(self.rows, point.lam)[2]
        cov = passes.covariance(self.rows, point.lam, np.float32)[2]
        cov.flat[:: len(cov) + 1] *= 1 + SINGLE_RIDGE
        return cov

    def _lands(self, point: Point, step: Array) -> bool:
        *earlier, decrement = self._decrements[-2:]
        if decrement * min([1.0, *(decrement / x for x in earlier)]) > self.goal:
            return False
        is_bound = self.targets.lower < self.targets.upper
        return not (is_bound & (point.side * (point.lam + step) < 0)).any()

    def _needs_hessian(self) -> bool:
        if len(self._decrements) == 1 and self.cov is not None:
            return not self._variance.all()  # the subsample missed a rare feature
        if self._age <= min(max(1, self.hessian_cost / 4), PATIENCE - 2):
            return False
        first, *_, last = recent = self._decrements[-min(self._age, 4) :]
        rate = (last / first) ** (1 / (len(recent) - 1))
        digits = log(max(self.goal, TOLERANCE) / last)
        # BFGS speeds up as it goes. After a new Hessian, the rate is about the present decrement.
        passes_now = 0.8 * digits / log(min(rate, 0.99))
        return passes_now > self.hessian_cost + digits / log(min(last, 0.05))

    def _step(self, point: Point, free: Mask) -> Array:
        if self.cov is None:
            return self._secants.step(point.gradient, free, lambda g: g / point.curvature, True)
        if self._factor is None or self._factor[0] != free.tobytes():
            self._factor = free.tobytes(), _inverse(self.cov, self.targets.sigma, free)
        return self._secants.step(point.gradient, free, self._factor[1], False)


def _size(point: Point, step: Array) -> float:
    """The decrement, or the worst residual if the step leaves a feature out and so misses it."""
    return max(point.residual, float(abs(step @ point.gradient)) ** 0.5)


def _inverse(cov: Array, sigma: Array, free: Mask) -> Callable[[Array], Array]:
    """Multiplication by the inverse Hessian, among free features that repeat no earlier ones."""
    diagonal = cov.diagonal() + sigma**2
    kept = free & (diagonal > 0)
    for _ in range(2):
        hessian = cov.copy() if kept.all() else cov * np.outer(kept, kept)
        scale = np.where(kept, diagonal, 1.0)
        hessian.flat[:: len(cov) + 1] = scale * (1 + REDUNDANT / 100)
        root, failed = scipy.linalg.lapack.dpotrf(hessian.T, lower=True, overwrite_a=True)
        if failed:
            return np.zeros_like
        if (root.diagonal() ** 2 / scale).min() > 1e-3:
            break
        # Each row of the inverse is a mix with variance 1, so huge coefficients show a redundancy.
        repeats = np.square(scipy.linalg.lapack.dtrtri(root, lower=True)[0]) @ scale > 1 / REDUNDANT
        if not repeats.any():
            break
        kept = kept & ~repeats
    return lambda gradient: kept * scipy.linalg.lapack.dpotrs(root, kept * gradient, lower=True)[0]


def quasi_newton(table: Table, targets: Targets, log_total: float, floor: float) -> Iterator[End]:
    """Candidates for the minimum of the dual, which is `log_total` at λ = 0.

    The first saves a pass by not measuring its last step, as the caller must check it anyway.
    """
    rule = QuasiNewton(table, targets)
    yield (end := _from_pilot(rule, table, log_total, floor))
    if rule.landing is not None:
        rule.goal = 0.0
        yield descend(rule, end.lam, floor)


def _from_pilot(rule: QuasiNewton, table: Table, log_total: float, floor: float) -> End:
    n, m = table.shape
    start, moments = np.zeros(m), None
    most = n / max(MIN_PILOT_ROWS, PILOT_ROWS_PER_FEATURE * m)
    strides = [stride for stride in STRIDES if stride <= min(most, 8 * rule.hessian_cost)]
    if strides and (pilot := _pilot(table.copied(strides[-1]), rule.targets, floor)):
        rule.adopt(pilot[1])
        # With heavy tails, rows that the subsample missed can make its answer worse than none.
        for share in (1.0, 0.3, 0.0):
            moments = rule.measure(start := share * pilot[0])
            if moments.log_z + target_term(rule.targets, start) < log_total + 1e-2:
                break
    end = descend(rule, start, floor, moments)
    return rule.landing or end


def _pilot(sample: Table, targets: Targets, floor: float) -> tuple[Array, Array] | None:
    """λ and Cov(f) on a subsample, to no more accuracy than it has."""
    n, m = sample.shape
    prior = passes.diagonal_moments(sample, np.zeros(m))
    varying = np.flatnonzero(prior.variance > 0).tolist()
    rule = QuasiNewton(sample, only(targets, varying), goal=np.sqrt(m / n))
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
