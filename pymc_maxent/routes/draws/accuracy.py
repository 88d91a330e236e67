"""What the routes that use draws aim for, and how they report it."""

import numpy as np

from pymc_maxent.constraints.nuisance import Fitted, normalised
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.results.monte_carlo import Estimates, VarianceOf, effective_size, widened
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.draws.support import Support
from pymc_maxent.routes.draws.tails import lacks_mean
from pymc_maxent.solvers.dual import Array, Nodes, Targets

# Errors this many times below `tol` leave the answer itself, not just its standard error, within.
AIM_IF_CHEAP, AIM = 5.0, 2.0
MAX_NUISANCE = 64


def targets_on(statement: Statement, values: Nodes) -> Targets:
    """The statement's targets, with the rounding that these values imply."""
    if not statement.is_linear:
        return statement.targets()
    return statement.targets(np.median(np.abs(values.f[:, :1024]), axis=1))


def before_of(
    support: Support, statement: Statement, values: Nodes, variance_of: VarianceOf
) -> tuple[Array, Array]:
    """Each statistic with no tilt, and its error. Both are NaN where it has no value."""
    weights = normalised(values.log_weights)
    support.theta = statement.plug_in(values.f, weights)[0]
    f = statement.features(values.f, support.theta)
    exists = ~lacks_mean(support, statement, f, weights)
    influence = f - (f @ weights)[:, None]
    influence *= weights
    found = statement.statistics(values.f, weights), widened(variance_of(influence), influence)
    return np.where(exists, found[0], np.nan), np.where(exists, found[1], np.nan)


def solution_of(
    statement: Statement,
    values: Nodes,
    fitted: Fitted,
    errors: Estimates,
    before: tuple[Array, Array],
    method: str,
    n: int,
) -> Solution:
    if not statement.is_linear:
        errors = errors._replace(
            lam_se=np.hypot(errors.lam_se, _through_nuisance(statement, values, fitted))
        )
    return Solution.of(
        statement,
        method,
        lam=fitted.fit.lam,
        before=before[0],
        before_se=before[1],
        n_draws=n,
        nuisance=tuple(map(float, fitted.theta)),
        **errors._asdict(),
    )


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
