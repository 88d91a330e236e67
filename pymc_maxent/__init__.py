"""Update PyMC models with what you know about expectations, by maximum entropy."""

from pymc_maxent.closed_forms.analytic import ClosedForm, analytic
from pymc_maxent.constraints.language import Constraint, Statistic
from pymc_maxent.constraints.statistics import E, P, CVaR, Corr, Cov, Kurtosis, Quantile, Sd, Skew, Var
from pymc_maxent.quadrature.solve import solve
from pymc_maxent.diagnostics.check import CheckReport
from pymc_maxent.errors import (
    ConvergenceError,
    ForwardSamplingError,
    InfeasibleError,
    MaxEntError,
    NotNormalizableError,
    StaleUpdateError,
)
from pymc_maxent.solvers.op import solve_multipliers
from pymc_maxent.solvers.solution import Solution
from pymc_maxent.update.constraint_update import ConstraintUpdate

__all__ = [
    "CheckReport",
    "ClosedForm",
    "Constraint",
    "ConstraintUpdate",
    "ConvergenceError",
    "E",
    "Statistic","CVaR","Corr","Cov","Kurtosis","Quantile","Sd","Skew","Var","solve",
    "ForwardSamplingError",
    "InfeasibleError",
    "MaxEntError",
    "NotNormalizableError",
    "P",
    "Solution",
    "StaleUpdateError",
    "analytic",
    "solve_multipliers",
]
