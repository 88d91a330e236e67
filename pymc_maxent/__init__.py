"""Update PyMC models with what you know about expectations, by maximum entropy."""

from pymc_maxent.constraints.language import Constraint, Statistic
from pymc_maxent.constraints.statistics import (
    Corr,
    Cov,
    CVaR,
    E,
    Kurtosis,
    P,
    Quantile,
    Sd,
    Skew,
    Var,
)
from pymc_maxent.diagnostics.check import CheckReport
from pymc_maxent.diagnostics.multipliers import MultiplierEstimate, estimate_multipliers
from pymc_maxent.distributions.tilted import MaxEnt, Tilted
from pymc_maxent.errors import (
    ConvergenceError,
    ForwardSamplingError,
    InfeasibleError,
    MaxEntError,
    NotNormalizableError,
    StaleUpdateError,
)
from pymc_maxent.plots.constraints_plot import plot_constraints
from pymc_maxent.plots.tradeoff_plot import plot_tradeoff
from pymc_maxent.plots.update_plot import plot_update
from pymc_maxent.predictive import predictive
from pymc_maxent.results.solution import Solution
from pymc_maxent.reweighting import Reweighting, reweight
from pymc_maxent.routes.exact.analytic import ClosedForm, analytic
from pymc_maxent.routes.exact.quadrature import solve
from pymc_maxent.solvers.solve_op import solve_multipliers
from pymc_maxent.update.constraint_update import ConstraintUpdate

__all__ = [
    "CVaR",
    "CheckReport",
    "ClosedForm",
    "Constraint",
    "ConstraintUpdate",
    "ConvergenceError",
    "Corr",
    "Cov",
    "E",
    "ForwardSamplingError",
    "InfeasibleError",
    "Kurtosis",
    "MaxEnt",
    "MaxEntError",
    "MultiplierEstimate",
    "NotNormalizableError",
    "P",
    "Quantile",
    "Reweighting",
    "Sd",
    "Skew",
    "Solution",
    "StaleUpdateError",
    "Statistic",
    "Tilted",
    "Var",
    "analytic",
    "estimate_multipliers",
    "plot_constraints",
    "plot_tradeoff",
    "plot_update",
    "predictive",
    "reweight",
    "solve",
    "solve_multipliers",
]
