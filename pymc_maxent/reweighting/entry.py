"""`reweight`: the least change to the weights of existing draws that meets the constraints."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy

from pymc_maxent.constraints.language import Constraint, as_constraints
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.results.solution import Solution
from pymc_maxent.reweighting.expectations import find_tilt, prior_means
from pymc_maxent.reweighting.inputs import Inputs, prepare, require_finite
from pymc_maxent.reweighting.nonlinear import fit_statistics
from pymc_maxent.reweighting.refusals import refuse_expectations
from pymc_maxent.reweighting.result import Reweighting
from pymc_maxent.reweighting.tabulate import tabulate
from pymc_maxent.solvers.choice import solver_named
from pymc_maxent.solvers.newton import CONVERGED
from pymc_maxent.solvers.rows import Table


def reweight(
    constraints: Constraint | Iterable[Constraint], *, weights: Any = None, solver: str = "newton"
) -> Reweighting:
    """Weight existing draws so that they meet the constraints, with the least KL divergence.

    The weights are ``w = w0 · exp(−λ·f) / Z``. This is also known as entropy pooling, entropy
    balancing, raking and ensemble refinement.

    Parameters
    ----------
    constraints : Constraint or list of Constraint
        Statements about draws, such as ``E(idata.posterior["mu"]) == 1`` or
        ``P(df["age"] > 60) <= 0.2``. NumPy, pandas, SciPy sparse and Dask inputs have a row per
        draw, and xarray ones have `chain` and `draw`. They are never modified.
    weights : array-like, optional
        The base weights w0, one per draw, on any scale. By default they are equal.
    solver : {"newton", "cg", "iis"}
        Newton's method; conjugate gradients, which form no Hessian and suit thousands of
        constraints; or improved iterative scaling. They give the same weights.

    Returns
    -------
    Reweighting
        With `weights`, `solution`, `ess`, `pareto_k` and `resample`.

    Raises
    ------
    InfeasibleError
        If no weights on these draws meet the constraints. It names the ones that conflict.
    NotNormalizableError
        If several targets together lie on the very edge of what is attainable.
    ConvergenceError
        If the solver cannot reach its tolerance.

    Examples
    --------
    Jaynes' die, whose mean is 4.5:

    >>> from pymc_maxent import reweight
    >>> result = reweight([E(np.arange(1, 7)) == 4.5])
    >>> result.weights.round(3)
    array([0.054, 0.079, 0.114, 0.165, 0.24 , 0.347])
    >>> result.solution.lam.round(4)
    array([-0.371])
    """
    solver_named(solver)
    inputs = prepare(as_constraints(constraints), weights, solver)
    statement = inputs.statement
    fit = _fit_expectations if statement.is_linear else fit_statistics
    new_weights, ess, estimates = fit(inputs, solver)
    method = f"reweighting {inputs.layout.size:,} rows"
    solution = Solution.of(statement, method, **estimates)
    return Reweighting(new_weights, inputs.layout, solution, ess)


def _fit_expectations(inputs: Inputs, solver: str) -> tuple[Any, float, dict[str, Any]]:
    """The weights, their effective size, and the numbers for a `Solution`."""
    problem = tabulate(inputs)
    rows, origin = problem.rows, problem.origin
    with rows.threaded() if isinstance(rows, Table) else nullcontext(rows) as rows:
        problem = problem._replace(rows=rows)
        log_total, before = prior_means(rows)
        if not np.isfinite(before).all():  # so finite input needs no pass of its own to check it
            _require_finite_parts(inputs)
        if solver == "iis":
            _require_no_shift(inputs.statement, inputs.parts)
        tilt = find_tilt(problem, solver, log_total)
        if tilt.status != CONVERGED:
            raise refuse_expectations(inputs.statement, problem, solver, log_total)
    log_z, after, variance = tilt.moments
    finite = np.where(np.isfinite(tilt.lam), tilt.lam, 0.0)
    estimates = {
        "lam": tilt.lam,
        "log_z": float(log_z - log_total - finite @ origin),
        "kl": max(0.0, float(log_total - log_z - finite @ after)),
        "before": before + origin,
        "after": after + origin,
        "sd": np.sqrt(variance),
    }
    return tilt.weights, float(tilt.ess), estimates


def _require_finite_parts(inputs: Inputs) -> None:
    labels = inputs.statement.labels
    for part in inputs.parts:
        require_finite(part, labels, inputs.layout)
        labels = labels[part.shape[1] :]


def _require_no_shift(statement: Statement, parts: list[Any]) -> None:
    labels = statement.labels
    for part in parts:
        if (
            scipy.sparse.issparse(part)
            and (negative := part.min(axis=0).toarray().ravel() < 0).any()
        ):
            raise ValueError(
                f"solver='iis' needs features that are not negative, and shifting "
                f"{labels[negative.argmax()]} would make it dense. Use solver='cg'."
            )
        labels = labels[part.shape[1] :]
