"""Standard errors for a fit on draws, from each draw's influence on it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_maxent.solvers.dual import Array, Nodes, Targets, tilt_nodes
from pymc_maxent.solvers.fit import Fit

type VarianceOf = Callable[[Array], Array]
"""The variance of a sum over the last axis, which holds one influence per draw."""


# A variance is itself estimated, with some thirty degrees of freedom, so errors follow Student's t.
STUDENT = 1.1


class Estimates(NamedTuple):
    """The fields of a `Solution` that draws estimate, named as there."""

    after: Array
    sd: Array
    log_z: float
    kl: float
    lam_se: Array
    after_se: Array
    log_z_se: float
    kl_se: float

    def relative_error(self, targets: Targets) -> Array:
        """Each ⟨f⟩'s standard error over its sd."""
        return self.after_se / np.where(self.sd > targets.rounding, self.sd, np.inf)


class Influence(NamedTuple):
    """⟨f⟩ and log Z at a fixed λ, with what each draw adds to their errors."""

    after: Array
    log_z: float
    on_mean: Array
    on_log_z: Array


def influence_of(nodes: Nodes, fit: Fit) -> Influence:
    log_total, base_weights = tilt_nodes(nodes, np.zeros(len(nodes.f)))
    after = nodes.f @ fit.weights
    on_mean = nodes.f - after[:, None]
    on_mean *= fit.weights
    return Influence(after, float(fit.log_z - log_total), on_mean, fit.weights - base_weights)


def estimate(
    nodes: Nodes,
    fit: Fit,
    targets: Targets,
    variance_of: VarianceOf,
    influence: Influence | None = None,
) -> Estimates:
    """Summarise a converged fit on draws, by an `influence` of less variance if there is one."""
    after, log_z, on_mean, on_log_z = influence or influence_of(nodes, fit)

    def error_of(influence: Array) -> Array:
        return widened(variance_of(influence), influence)

    spread = nodes.f - after[:, None]
    sd = np.sqrt(np.einsum("jn,jn,n->j", spread, spread, fit.weights))
    buffer = spread if spread.flags.c_contiguous else None
    # Each multiplier also fits the draws' noise, which lowers log Z at that λ by the variance of
    # its whitened mean and raises the divergence by half as much (Takeuchi's correction).
    overfit = variance_of(np.dot(fit.whitener, on_mean, out=buffer))
    log_z += overfit.sum()
    on_lam = np.dot(fit.whitener.T @ fit.whitener, on_mean, out=buffer)
    after_se, lam_se = error_of(on_mean), error_of(on_lam)
    # Other draws might make a barely slack bound bind, so its λ of 0 is uncertain too.
    room = np.minimum(targets.upper - after, after - targets.lower)
    barely_slack = (fit.lam == 0) & (targets.lower < targets.upper) & (room < 3 * after_se)
    lam_se[barely_slack] = after_se[barely_slack] / sd[barely_slack] ** 2

    noise_shift = targets.sigma**2 * fit.lam
    log_z_se, kl_se = error_of(on_log_z + np.array([-after, noise_shift]) @ on_lam)
    return Estimates(
        after=after,
        sd=sd,
        log_z=float(log_z),
        kl=max(0.0, float(-fit.lam @ after - log_z + overfit.sum() / 2)),
        lam_se=lam_se,
        after_se=after_se,
        log_z_se=float(log_z_se),
        kl_se=float(kl_se),
    )


def widened(variance: Array, influence: Array) -> Array:
    """A standard error, widened where a few draws dominate it.

    Heavy-tailed weights make the plain variance too small most of the time, as the draws that
    would raise it are rarely seen. The square of the largest term stands in for them.
    """
    largest = np.maximum(influence.max(axis=-1), -influence.min(axis=-1))
    return np.sqrt(STUDENT * variance + (2 * largest) ** 2)


def replicate_variance(replicate: np.ndarray, count: int) -> VarianceOf:
    """For draws from `count` independent replicates, given which each belongs to."""

    def variance_of(influence: Array) -> Array:
        sums = np.array([np.bincount(replicate, row, count) for row in influence])
        return count * sums.var(axis=1, ddof=1)

    return variance_of


def variance_of_sum(chains: Array) -> Array:
    """The variance of the sum of Markov chains, of shape (row, chain, draw).

    Autocovariances are added in pairs for as long as the pairs are positive, as Geyer proposed.
    They are about the mean of all chains, so chains that disagree count as correlated.
    ArviZ's estimate takes over 30 times as long, and this runs for every round on every pass.
    """
    _, count, length = chains.shape
    variances = np.empty(len(chains))
    for j, row in enumerate(chains):
        size = scipy.fft.next_fast_len(2 * length, real=True)
        power = (np.abs(scipy.fft.rfft(row - row.mean(), size)) ** 2).sum(axis=0)
        covariance = scipy.fft.irfft(power, size)[: length - length % 2]
        pairs = np.minimum.accumulate(covariance[::2] + covariance[1::2]).clip(0)
        # Antithetic chains can beat independent draws, but not by more than can be measured.
        variances[j] = max(
            2 * pairs.sum() - covariance[0], covariance[0] / np.log10(10 + count * length)
        )
    return variances


def effective_size(weights: Array) -> float:
    """How many equally weighted draws these weights, which sum to 1, are worth."""
    return float(1 / (weights @ weights))


def systematic(weights: Array, count: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """Rows in their own order, each within 1 of `count` times its weight."""
    totals = np.cumsum(weights)
    points = (np.arange(count) + 1 - (rng.random() if rng else 0.5)) / count * totals[-1]
    return np.searchsorted(totals, points.clip(max=totals[-1]))


def centre_and_scale(values: np.ndarray, axis: int = 0, **options: Any) -> tuple[Array, Array]:
    """The median, and half the range of the middle 68%, which for a normal is its sd."""
    low, centre, high = np.quantile(values, [0.16, 0.5, 0.84], axis=axis, **options)
    return centre, (high - low) / 2
