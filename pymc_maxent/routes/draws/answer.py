"""From a fit on draws to a `Solution`."""

import numpy as np

from pymc_maxent.constraints.nuisance import Fitted, normalised
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.results.monte_carlo import Estimates, effective_size, widened
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.draws.source import DrawSource, Standing
from pymc_maxent.routes.draws.tails import lacks_mean
from pymc_maxent.solvers.dual import Array, Nodes, Targets

MAX_NUISANCE = 64


def targets_on(statement: Statement, values: Nodes) -> Targets:
    """The statement's targets, with the rounding that these values imply."""
    if not statement.is_linear:
        return statement.targets()
    return statement.targets(np.median(np.abs(values.f[:, :1024]), axis=1))


def residuals(statement: Statement, values: Nodes, standing: Standing) -> Array:
    """How far each statistic is from its target, in standard deviations of its feature."""
    step, targets = standing.step, standing.targets
    weights = step.fit.weights
    now = statement.statistics(values.f, weights) - targets.sigma**2 * step.fit.lam
    sd = np.sqrt(np.square(step.f - (step.f @ weights)[:, None]) @ weights)
    return np.abs(now - now.clip(targets.lower, targets.upper)) / (sd + 1e-100)


def solution_of(
    source: DrawSource, statement: Statement, fitted: Fitted, errors: Estimates
) -> Solution:
    if not statement.is_linear:
        through_nuisance = _through_nuisance(statement, source.values, fitted)
        errors = errors._replace(lam_se=np.hypot(errors.lam_se, through_nuisance))
    before, before_se = _before(source, statement)
    return Solution.of(
        statement,
        source.method,
        lam=fitted.fit.lam,
        before=before,
        before_se=before_se,
        n_draws=len(source),
        nuisance=tuple(map(float, fitted.theta)),
        **errors._asdict(),
    )


def _before(source: DrawSource, statement: Statement) -> tuple[Array, Array]:
    """Each statistic with no tilt, and its error. Both are NaN where it has no value."""
    values, weights = source.values.f, normalised(source.values.log_weights)
    theta = statement.plug_in(values, weights)[0]
    f = statement.features(values, theta)
    exists = ~lacks_mean(source.support.at(theta), statement, f, weights)
    influence = f - (f @ weights)[:, None]
    influence *= weights
    found = statement.statistics(values, weights), widened(source.variance_of(influence), influence)
    return np.where(exists, found[0], np.nan), np.where(exists, found[1], np.nan)


def _through_nuisance(statement: Statement, values: Nodes, fitted: Fitted) -> Array:
    """The error in λ that comes from θ, which is itself an average over the draws."""
    fit, theta = fitted.fit, fitted.theta
    unit = statement.plug_in(values.f, fit.weights, theta)[1] / np.sqrt(effective_size(fit.weights))
    stride = 1 + len(fit.weights) // 2**16
    few, log_weights = values.f[:, ::stride], values.log_weights[::stride]

    def mean_at(theta: Array) -> Array:
        f = statement.features(few, theta)
        return f @ normalised(log_weights - fit.lam @ f)

    # Different constraints' entries move together once there are too many to try alone.
    groups = np.arange(len(theta)) % MAX_NUISANCE
    moves = [mean_at(theta + unit * (groups == g)) - mean_at(theta) for g in np.unique(groups)]
    return np.linalg.norm(np.nan_to_num(moves) @ fit.whitener.T @ fit.whitener, axis=0)
