"""How precise the means of autocorrelated draws are, and how far from 0 chance can put them."""

import numpy as np

from pymc_maxent.solvers.dual import Array


def mean_ess(series: Array) -> Array:
    """The effective number of draws behind each mean, for series of shape (row, chain, draw).

    It is never more than the number of draws: a gain from antithetic chains is itself too
    uncertain to test with.
    """
    from arviz_stats.base import array_stats  # slow to import

    ess = np.full(len(series), float(series[0].size))
    standard, varies = _standardised(series)
    if varies.any():
        ess[varies] = np.fmin(array_stats.ess(standard, method="mean"), ess[varies])
    return ess


def r_hat(series: Array, method: str = "split") -> Array:
    """Split R-hat for each row, and 1 where there is nothing to compare."""
    from arviz_stats.base import array_stats

    result = np.ones(len(series))
    standard, varies = _standardised(series)
    if varies.any() and series.shape[1] > 1:
        with np.errstate(divide="ignore", invalid="ignore"):
            result[varies] = array_stats.rhat(standard, method=method)
    return result


def critical_z(ess: Array, false_alarm_rate: float) -> Array:
    """The |z| that chance exceeds in any row at most this often, however the rows correlate."""
    from scipy import stats  # slow to import

    # Fewer degrees of freedom allow for the error in the effective size itself.
    return stats.t.isf(false_alarm_rate / (2 * len(ess)), np.maximum(ess / 4, 1))


def _standardised(series: Array) -> tuple[Array, np.ndarray]:
    """The rows that vary, in units that ArviZ cannot mistake for a constant, and their mask."""
    mean, sd = series.mean(axis=(1, 2)), series.std(axis=(1, 2))
    varies = (sd > 1e-13 * np.abs(mean)) & np.isfinite(sd) & (series.shape[2] >= 4)
    return (series[varies] - mean[varies, None, None]) / sd[varies, None, None], varies
