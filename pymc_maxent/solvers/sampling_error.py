"""Standard errors for a fit on draws, from each draw's influence on it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from pymc_maxent.solvers.dual import Array, Nodes, Targets, tilt_nodes
from pymc_maxent.solvers.fit import Fit

type ErrorOf = Callable[[Array], Array]
"""The standard error of a sum over the last axis, which holds one influence per draw."""


class Estimates(NamedTuple):
    """The fields of a `Solution` that draws estimate, named as there."""

    before: Array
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


def independent_error(influence: Array) -> Array:
    """The error for independent draws."""
    return widened(np.einsum("...n,...n->...", influence, influence), influence)


def estimate(
    nodes: Nodes,
    fit: Fit,
    targets: Targets,
    error_of: ErrorOf = independent_error,
    influence: Influence | None = None,
) -> Estimates:
    """Summarise a converged fit on draws, by an `influence` of less variance if there is one."""
    after, log_z, on_mean, on_log_z = influence or influence_of(nodes, fit)
    spread = nodes.f - after[:, None]
    sd = np.sqrt(np.einsum("jn,jn,n->j", spread, spread, fit.weights))
    on_lam = np.dot(
        fit.whitener.T @ fit.whitener, on_mean, out=spread if spread.flags.c_contiguous else None
    )
    after_se, lam_se = error_of(on_mean), error_of(on_lam)
    # Other draws might make a barely slack bound bind, so its λ of 0 is uncertain too.
    room = np.minimum(targets.upper - after, after - targets.lower)
    barely_slack = (fit.lam == 0) & (targets.lower < targets.upper) & (room < 3 * after_se)
    lam_se[barely_slack] = after_se[barely_slack] / sd[barely_slack] ** 2

    noise_shift = targets.sigma**2 * fit.lam
    log_z_se, kl_se = error_of(on_log_z + np.array([-after, noise_shift]) @ on_lam)
    return Estimates(
        before=nodes.f @ tilt_nodes(nodes, np.zeros(len(after)))[1],
        after=after,
        sd=sd,
        log_z=log_z,
        kl=max(0.0, float(-fit.lam @ after - log_z)),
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
    return np.sqrt(variance + (2 * largest) ** 2)


def replicate_error(replicate: np.ndarray, count: int) -> ErrorOf:
    """The error for draws from `count` independent replicates, given which each belongs to."""

    def error_of(influence: Array) -> Array:
        sums = np.array([np.bincount(replicate, row, count) for row in influence])
        # Student's t, with so few replicates, is wider than the normal.
        return widened(count * sums.var(axis=1, ddof=1) * (count + 1) / (count - 2), influence)

    return error_of


def variance_of_sum(chains: Array) -> Array:
    """The variance of the sum of Markov chains, of shape (row, chain, draw).

    Autocovariances are added in pairs for as long as the pairs are positive, as Geyer proposed.
    They are about the mean of all chains, so chains that disagree count as correlated.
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
