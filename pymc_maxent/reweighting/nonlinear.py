"""Solve for statistics that are not plain expectations, such as `Var`, on a copy of the values."""

from typing import Any

import numpy as np
import scipy

from pymc_maxent.constraints.nuisance import Fitted, fit_statement, normalised
from pymc_maxent.constraints.statement import require_event
from pymc_maxent.errors import InfeasibleError
from pymc_maxent.reweighting.inputs import Inputs, require_finite
from pymc_maxent.reweighting.refusals import AMONG, refuse
from pymc_maxent.reweighting.tabulate import require_moderate
from pymc_maxent.solvers.choice import solver_named
from pymc_maxent.solvers.dual import Array, Nodes, Targets, node_moments

MAX_CELLS = 100_000_000
MAX_CONSTRAINTS = 1000


def fit_statistics(inputs: Inputs, solver: str) -> tuple[Array, float, dict[str, Any]]:
    """The weights, their effective size, and the numbers for a `Solution`."""
    statement, n = inputs.statement, inputs.layout.size
    log_weights = np.zeros(n) if inputs.log_weights is None else np.asarray(inputs.log_weights)
    values, kept = _values(inputs), log_weights > -np.inf
    nodes = Nodes(values, log_weights) if kept.all() else Nodes(values[:, kept], log_weights[kept])
    _require_events_occur(inputs, nodes.f)
    base = normalised(nodes.log_weights)
    with np.errstate(all="ignore"):
        before = statement.statistics(nodes.f, base)

    def attempt(targets: Targets, solver: str = "newton") -> Fitted:
        return fit_statement(statement, nodes, targets, solver=solver_named(solver))

    f, _, fit, theta, _ = attempt(targets := statement.targets(), solver)
    if not fit.converged:
        raise refuse(statement, targets, solver, lambda t: attempt(t).fit.status, lambda _: None)
    mean, cov = node_moments(Nodes(f, nodes.log_weights), fit.weights)
    log_z = fit.log_z - np.log(np.exp(nodes.log_weights).sum())
    weights = np.zeros(n)
    weights[kept] = fit.weights
    estimates = {
        "lam": fit.lam,
        "log_z": float(log_z),
        "kl": max(0.0, float(-fit.lam @ mean - log_z)),
        "before": before,
        "after": statement.statistics(nodes.f, fit.weights),
        "sd": np.sqrt(cov.diagonal()),
        "nuisance": tuple(theta.tolist()),
    }
    return weights, float(1 / (fit.weights @ fit.weights)), estimates


def _values(inputs: Inputs) -> Array:
    """The statement's arguments as one matrix, with a column per draw, checked for use."""
    statement, parts = inputs.statement, inputs.parts
    width, n = sum(part.shape[1] for part in parts), inputs.layout.size
    culprit = statement.labels[int(statement.is_expectation.argmin())]
    if any(map(scipy.sparse.issparse, parts)):
        raise TypeError(
            f"{culprit} is not a plain expectation, so it cannot be combined with sparse features. "
            "Pass those as dense arrays, or state it with E and P."
        )
    if width * n > MAX_CELLS or len(statement.labels) > MAX_CONSTRAINTS:
        raise ValueError(
            f"{culprit} is not a plain expectation, so all {width * n:,} values must be copied "
            f"into memory. The limits are then {MAX_CELLS:,} values and {MAX_CONSTRAINTS:,} "
            "constraints. Thin the draws, or state it with E and P."
        )
    values = np.concatenate([np.asarray(part).T for part in parts], out=np.empty((width, n)))
    for constraint, (block, arguments) in zip(
        statement.constraints, statement.arguments(values), strict=True
    ):
        statistic, labels = constraint.statistic, statement.labels[block.rows]
        if block.kind.is_conditional:
            # Outside the event a value may be undefined, as log(x) is outside x > 0.
            for argument in arguments[:-1]:
                unused = _unused(arguments[-1], argument.shape) & ~np.isfinite(argument)
                argument[unused] = 0.0
        for argument in arguments:
            matrix = np.broadcast_to(argument, (*block.shape, n)).reshape(-1, n)
            require_finite(matrix.T, labels, inputs.layout)
            require_moderate(np.abs(matrix).max(axis=1), labels)
        if block.kind.is_conditional:
            for event in arguments[: statistic.is_probability] + arguments[-1:]:
                require_event(event, statistic.name)
    return values


def _unused(event: Array, shape: tuple[int, ...]) -> np.ndarray:
    """Which values of an argument with this shape lie outside every event paired with it."""
    outside = np.broadcast_to(event == 0, np.broadcast_shapes(event.shape, shape))
    outside = outside.all(axis=tuple(range(outside.ndim - len(shape))))
    return outside.all(axis=tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


def _require_events_occur(inputs: Inputs, values: Array) -> None:
    for block, arguments in inputs.statement.arguments(values):
        if block.kind.is_conditional:
            occurs = np.broadcast_to(arguments[-1].any(axis=-1), block.shape).ravel()
            if not occurs.all():
                quoted = inputs.statement.quote([block.rows.start + int(occurs.argmin())])
                raise InfeasibleError(
                    f"No {AMONG} has {quoted}: no row has the event that is given. "
                    "Widen the event, or drop the constraint."
                )
