"""Where the next round goes: as far towards the targets as the draws in hand can see."""

import numpy as np
import scipy

from pymc_maxent.constraints.nuisance import Fitted, fit_statement, normalised, thinned
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.results.monte_carlo import effective_size
from pymc_maxent.routes.draws.existence import Escape, find_escape
from pymc_maxent.routes.draws.support import Support
from pymc_maxent.sampling.tilted_density import Setting
from pymc_maxent.solvers.dual import Array, Nodes, Targets
from pymc_maxent.solvers.fit import Fit
from pymc_maxent.solvers.newton import CONVERGED

BISECTIONS = 7
ODDS = (-7.0, 13.0)  # the log odds of the least and the most of the way that a damped step goes
GUARDS = (0.01, 0.03, 0.1, 0.3)  # multipliers, in inverse standard deviations
SEARCH_NODES = 2**15


def tilted(
    statement: Statement, values: Nodes, targets: Targets, lam: Array, theta: Array
) -> Fitted:
    """The nodes at a given λ and θ, in the form of a fit."""
    f = statement.features(values.f, theta)
    weights = normalised(values.log_weights - lam @ f if lam.any() else values.log_weights)
    fit = Fit(CONVERGED, lam, np.nan, np.diag(0 * lam), weights)
    return Fitted(f, targets, fit, theta, is_partial=True)


def is_seen(fitted: Fitted, least: float) -> bool:
    return fitted.fit.converged and effective_size(fitted.fit.weights) >= least


def damped_step(
    statement: Statement, values: Nodes, targets: Targets, here: Setting, least: float
) -> Fitted:
    """The furthest fit along the line to the targets that keeps `least` effective draws."""
    few = thinned(values, SEARCH_NODES)
    lam, theta = here.lam, here.theta
    start = tilted(statement, few, targets, lam, theta)
    now = statement.statistics(few.f, start.fit.weights) - targets.sigma**2 * lam
    goal = np.where(lam > 0, targets.upper, targets.lower)
    goal = np.where((lam != 0) & np.isfinite(goal), goal, now.clip(targets.lower, targets.upper))
    gap = np.nan_to_num(now - goal)
    low, high = ODDS
    for _ in range(BISECTIONS):
        odds = (low + high) / 2
        left = gap * scipy.special.expit(-odds)
        nearer = targets._replace(lower=targets.lower + left, upper=targets.upper + left)
        trial = fit_statement(statement, few, nearer, lam, theta)
        if is_seen(trial, least):
            low, lam, theta = odds, trial.fit.lam, trial.theta
        else:
            high = odds
    return tilted(statement, values, targets, lam, theta)


def made_proper(
    support: Support,
    statement: Statement,
    values: Nodes,
    here: Setting,
    step: Fitted,
    escape: Escape,
) -> Fitted:
    """A step that escapes, guarded by a faster-growing feature or shortened until it does not."""
    lam, trials = step.fit.lam, []
    if guard := escape.guard(statement.targets()):
        j, sign = guard
        sd = np.sqrt(np.cov(step.f[j], aweights=step.fit.weights, ddof=0))
        trials += [np.where(np.arange(len(lam)) == j, sign * size / sd, lam) for size in GUARDS]
    trials += [here.lam + share * (lam - here.lam) for share in (0.7, 0.4, 0.15, 0.04)]
    for trial in trials:
        candidate = tilted(statement, values, step.targets, trial, step.theta)
        if not find_escape(support.at(step.theta), candidate.f, candidate.fit.weights, trial):
            return candidate
    return tilted(statement, values, step.targets, here.lam, here.theta)
