"""The solvers that a user can ask for by name."""

from collections.abc import Callable
from functools import partial

from pymc_maxent.solvers.cg import ConjugateGradients
from pymc_maxent.solvers.descent import Directions, descend
from pymc_maxent.solvers.dual import (
    Array,
    Nodes,
    Targets,
    dual_floor,
    node_moments,
    tilt_nodes,
)
from pymc_maxent.solvers.fit import Fit, fit_nodes
from pymc_maxent.solvers.iis import IterativeScaling
from pymc_maxent.solvers.newton import Minimum, newton_point
from pymc_maxent.solvers.rows import Table

type Solver = Callable[[Nodes, Targets, Array | None], Fit]

RULES: dict[str, type[Directions]] = {"cg": ConjugateGradients, "iis": IterativeScaling}


def solver_named(name: str) -> Solver:
    """Newton's method, conjugate gradients or improved iterative scaling, on weighted nodes."""
    if name == "newton":
        return fit_nodes
    if not isinstance(name, str) or name not in RULES:
        raise ValueError(f"solver must be 'newton', 'cg' or 'iis', not {name!r}.")
    return partial(fit_nodes, minimiser=partial(_descend_on_nodes, RULES[name]))


def _descend_on_nodes(
    rule: type[Directions], nodes: Nodes, targets: Targets, start: Array
) -> Minimum:
    end = descend(
        rule(Table([nodes.f.T], nodes.log_weights), targets), start, dual_floor(nodes, targets)
    )
    # The descent has no use for the Hessian, but error estimates need it.
    moments = node_moments(nodes, tilt_nodes(nodes, end.lam)[1])
    return Minimum(*end, newton_point(end.lam, *moments, targets)[2])
