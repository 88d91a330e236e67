"""`solve`: the exact update of one scalar prior, with no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc import logp
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.lowering import arguments_of, lower, tensor_axes
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.constraints.statistics import E
from pymc_maxent.graph.basic import shapes_of
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.model.standalone import Standalone
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.exact.line import Line
from pymc_maxent.routes.exact.survey import Survey
from pymc_maxent.routes.exact.windows import Exact, solve_line, tilt_line
from pymc_maxent.solvers.choice import solver_named
from pymc_maxent.solvers.dual import Array


@dataclass(frozen=True, eq=False, repr=False)
class ExactSolution(Solution):
    """A `Solution` for one scalar variable, which can also take any expectation."""

    problem: Standalone = field(kw_only=True)

    @one_at_a_time
    def expect(self, g: Callable[[TensorVariable], Any]) -> Any:
        """The expectation of ``g(x)`` under the update: a float, or an array of g's shape."""
        x = self.problem.x
        if not callable(g):
            raise TypeError("Write the expression as a function: solution.expect(lambda x: x**2).")
        expressions = [*self.problem.statement.tensors(np.array(self.nuisance)), pt.as_tensor(g(x))]
        constraints = [E(expression).between(-np.inf, np.inf) for expression in expressions]
        shapes = shapes_of(expressions, {x: pt.zeros((), x.dtype)})
        statement = lower(constraints, tensor_axes(arguments_of(constraints), shapes))
        survey = survey_of(self.problem, expressions)
        survey.require_usable(statement)
        lam = np.append(self.lam, np.zeros(prod(shapes[-1])))
        with np.errstate(all="ignore"):
            exact = tilt_line(survey, statement, lam, np.arange(len(lam)) >= len(self.lam))
        mean = exact.integral.mean[len(self.lam) :].reshape(shapes[-1])
        return mean if mean.ndim else float(mean)


@one_at_a_time
def solve(
    prior: TensorVariable, constraints: Callable[[TensorVariable], Any], *, solver: str = "newton"
) -> ExactSolution:
    """Update one scalar prior exactly, by quadrature or summation.

    Parameters
    ----------
    prior : tensor
        Any univariate distribution from ``.dist()`` that has a logp and fixed parameters. On
        `pm.Flat` and `pm.HalfFlat` this is classical maximum entropy.
    constraints : callable
        ``lambda x: [...]``, giving constraints on the variable x.
    solver : {"newton", "cg", "iis"}
        What finds λ on the quadrature's nodes. All give the same answer.

    Returns
    -------
    Solution
        With ``.expect(lambda x: ...)`` for any other expectation under the update.

    Raises
    ------
    InfeasibleError, NotNormalizableError, ConvergenceError

    Examples
    --------
    >>> solution = solve(pm.Weibull.dist(1.5, 2), lambda x: [E(x) == 3])
    >>> solution.lam.round(6), round(solution.expect(lambda x: x > 5), 4)
    (array([-0.537584]), 0.1368)
    """
    solver_named(solver)
    problem = Standalone.of(prior, constraints)
    if problem.x.ndim:
        raise ValueError(
            f"solve takes one scalar variable, but this prior has shape {problem.x.type.shape}. "
            "Use analytic for MvNormal and Dirichlet, or ConstraintUpdate on a model."
        )
    return solve_standalone(problem, solver)


def solve_standalone(problem: Standalone, solver: str = "newton") -> ExactSolution:
    survey = survey_of(problem, problem.statement.expressions)
    return ExactSolution(**vars(solve_survey(survey, problem.statement, solver)), problem=problem)


def solve_survey(survey: Survey, statement: Statement, solver: str = "newton") -> Solution:
    survey.require_usable(statement)
    with np.errstate(all="ignore"):
        return summarise(survey, statement, solve_line(survey, statement, solver_named(solver)))


def survey_of(problem: Standalone, expressions: Sequence[Variable]) -> Survey:
    log_prior = logp(problem.prior, problem.x, warn_rvs=False)
    line = Line.of(problem.x, log_prior, expressions, is_normalised(problem.prior))
    with np.errstate(all="ignore"):
        return Survey(line, problem.x.name)


def is_normalised(prior: TensorVariable) -> bool:
    """Whether a density is known to integrate to 1, as a flat or a user's own one need not."""
    return not any(word in type(prior.owner.op).__name__ for word in ("Flat", "Custom"))


def summarise(survey: Survey, statement: Statement, exact: Exact) -> Solution:
    panels, weights = exact.panels, exact.integral.weights
    kept = weights > 0
    weights, after = weights[kept], exact.integral.mean
    converges = exact.integral.at_boundary[1:] < 1e-7
    sd = np.sqrt((exact.f[:, kept] - after[:, None]) ** 2 @ weights)
    kl: Array = weights @ (np.log(weights) - panels.log_weights[kept])
    is_untouched = survey.panels.line.is_normalised and not exact.lam.any()
    solution = Solution.of(
        statement,
        "summation" if panels.line.is_discrete else "quadrature",
        lam=exact.lam,
        log_z=exact.integral.log_z,
        before=survey.before(statement),
        after=np.where(converges, after, np.nan),
        sd=np.where(converges, sd, np.inf),
        kl=max(0.0, float(kl)) if panels.line.is_normalised else float(kl),
        nuisance=tuple(exact.theta),
    )
    return replace(solution, log_z=0.0, kl=0.0) if is_untouched else solution
