"""Standard errors for a fit on independent draws, from each draw's influence on it."""

from typing import NamedTuple

import numpy as np

from pymc_maxent.solvers.dual import Array, Nodes, Targets, tilt_nodes
from pymc_maxent.solvers.fit import Fit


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


def estimate(nodes: Nodes, fit: Fit, targets: Targets) -> Estimates:
    """Summarise a converged fit on nodes that were drawn independently."""
    f = nodes.f
    log_total, base_weights = tilt_nodes(nodes, np.zeros(len(f)))
    log_z = float(fit.log_z - log_total)
    after = f @ fit.weights
    on_mean = f - after[:, None]
    sd = np.sqrt(np.einsum("jn,jn,n->j", on_mean, on_mean, fit.weights))
    on_mean *= fit.weights
    after_se = _standard_error(on_mean)

    on_lam = (fit.whitener.T @ fit.whitener) @ on_mean
    on_dual = fit.weights - base_weights
    lam_se = _standard_error(on_lam)
    # Other draws might make a barely slack bound bind, so its λ of 0 is uncertain too.
    room = np.minimum(targets.upper - after, after - targets.lower)
    barely_slack = (fit.lam == 0) & (targets.lower < targets.upper) & (room < 3 * after_se)
    lam_se[barely_slack] = after_se[barely_slack] / sd[barely_slack] ** 2

    noise_shift = targets.sigma**2 * fit.lam
    return Estimates(
        before=f @ base_weights,
        after=after,
        sd=sd,
        log_z=log_z,
        kl=max(0.0, float(-fit.lam @ after - log_z)),
        lam_se=lam_se,
        after_se=after_se,
        log_z_se=float(_standard_error(on_dual - after @ on_lam)),
        kl_se=float(_standard_error(on_dual + noise_shift @ on_lam)),
    )


def _standard_error(influence: Array) -> Array:
    """The root sum of squares along the last axis, widened where a few draws dominate it.

    Heavy-tailed weights make the plain sum too small most of the time, as the draws that
    would raise it are rarely seen. The square of the largest term stands in for them.
    """
    largest = np.maximum(influence.max(axis=-1), -influence.min(axis=-1))
    return np.sqrt(np.einsum("...n,...n->...", influence, influence) + (2 * largest) ** 2)
