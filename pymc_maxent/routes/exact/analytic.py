"""`analytic`: the update in closed form, where the features are sufficient statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.conflicts import unattainable
from pymc_maxent.constraints.language import Constraint
from pymc_maxent.constraints.stated import as_expectation
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import ConvergenceError, NotNormalizableError
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.model.standalone import Standalone, trace
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.exact.exponential_families import FAMILIES, ExponentialFamily, flat, laplace
from pymc_maxent.routes.exact.monomials import Expansion
from pymc_maxent.solvers.dual import Array, Targets, target_term
from pymc_maxent.solvers.fit import smallest_conflict
from pymc_maxent.solvers.newton import CONVERGED, INFEASIBLE, STALLED, Minimum, minimise

UNBOUNDED = -1e10  # a dual that has fallen this far with no minimum in sight has none


@dataclass(frozen=True)
class ClosedForm:
    """An update that is a standard distribution.

    Attributes
    ----------
    dist
        The updated prior, as from ``pm.Gamma.dist(...)``.
    solution
        Its multipliers, log Z and KL divergence.
    """

    dist: TensorVariable
    solution: Solution


class Affine(NamedTuple):
    """Features that are `loadings @ T(x) + offset` for a family's statistics T."""

    family: ExponentialFamily
    loadings: Array
    offset: Array


@one_at_a_time
def analytic(prior: TensorVariable, constraints: Callable[[TensorVariable], Any]) -> ClosedForm:
    """Update a standard prior exactly, when the result stays in a standard family.

    Each constraint must be on a linear combination of the family's sufficient statistics, written
    in any way: for a Normal, ``x``, ``x**2`` and ``(x - 1)**2`` all qualify. The tilt then only
    moves the natural parameters. On `pm.Flat` and `pm.HalfFlat` this is classical maximum entropy,
    and ``solution.kl`` is minus the entropy.

    Parameters
    ----------
    prior : tensor
        A distribution from ``.dist()`` with fixed parameters.
    constraints : callable
        ``lambda x: [...]``, giving constraints on the variable x.

    Raises
    ------
    NotImplementedError
        If no closed form is known for this prior under these features.

    Examples
    --------
    >>> result = analytic(pm.Poisson.dist(3), lambda x: [E(x) == 7])
    >>> result.solution.lam.round(4), round(result.solution.log_z, 4)
    (array([-0.8473]), 4.0)
    """

    def expectations(x: TensorVariable) -> list[Constraint]:
        stated = trace(constraints, x)
        return [as_expectation(constraint, stated) for constraint in stated]

    problem = Standalone.of(prior, expectations)
    affine = recognise(problem)
    if affine is None:
        raise NotImplementedError(
            f"No closed form is known for this {problem.family_name} prior under "
            f"{problem.statement.quote()}. The features must be "
            "linear in one variable's sufficient statistics. ConstraintUpdate takes any."
        )
    return solve_closed_form(affine, problem.statement)


def recognise(problem: Standalone) -> Affine | None:
    """The narrowest family whose statistics span the features, if there is one."""
    op = problem.prior.owner.op
    is_standard = type(op).__module__.startswith(("pytensor.", "pymc.distributions.continuous"))
    if not is_standard or op.name not in FAMILIES or problem.prior.ndim > op.ndim_supp:
        return None
    if not problem.statement.is_linear:
        return None
    features = problem.statement.expressions
    with np.errstate(divide="ignore"):
        families = FAMILIES[op.name](*problem.parameters)
    expansion = Expansion(features, problem.x, problem.evaluator)
    if op.name == "flat" and len(expansion.centres) == 1:
        families = [flat(laplace(*expansion.centres), [0])]
    for family in families:
        if not (family and np.isfinite(family.eta).all()):
            continue
        if family.is_enumerated or (expansion.span is not None and expansion.span <= family.span):
            f = problem.evaluator(features)(family.points)
            if affine := _regress(family, f):
                problem.statement.require_usable(f)
                return affine
    return None


def _regress(family: ExponentialFamily, f: Array) -> Affine | None:
    """Read off the coefficients of features that are known to be linear in the statistics.

    None if rounding hides them, or if the points are the whole support and show that they are not.
    """
    if not np.isfinite(f).all():
        return None
    design = np.vstack([family.statistics(family.points), np.ones(f.shape[1])])
    units = np.abs(design).clip(1e-300).max(axis=1).clip(max=1.0)
    sizes = np.abs(design / units[:, None]).sum(axis=0)
    coefficients = np.empty((len(f), len(design)))
    # One fit to all features settles those of ordinary scale, which saves three fits each.
    joint = np.linalg.lstsq(design.T, f.T)[0].T
    joint[abs(joint) < 1e-13 * abs(joint).max(axis=1, keepdims=True)] = 0.0
    scale = abs(joint) @ abs(design)
    allowed = 1e-13 * (scale + np.median(scale, axis=1, keepdims=True))
    is_exact = np.all(abs(f - joint @ design) <= allowed, axis=1)
    coefficients[is_exact] = joint[is_exact]
    for j in np.flatnonzero(~is_exact):
        row, feature = coefficients[j], f[j]
        # Each point is weighted by how finely it is rounded, as the previous fit tells.
        size, row[:] = sizes * (np.abs(feature) / sizes).max() + 1e-300, 0.0
        for _ in range(3):
            weighted = design / size
            norms = np.abs(weighted).max(axis=1)
            fit = np.linalg.lstsq((weighted.T / norms), (feature - row @ design) / size)[0]
            row += fit / norms
            terms = np.abs(row[:, None] * design)
            size = (
                terms.sum(axis=0) + np.abs(feature) + 1e-6 * np.median(terms.sum(axis=0)) + 1e-300
            )
        if np.any(np.abs(feature - row @ design) > 1e-9 * size):
            return None
        row[(terms <= 1e-13 * size).all(axis=1)] = 0.0
    return Affine(family, coefficients[:, :-1], coefficients[:, -1])


def solve_closed_form(affine: Affine, statement: Statement) -> ClosedForm:
    family, loadings, offset = affine
    targets = statement.targets(np.abs(offset))
    targets = targets._replace(lower=targets.lower - offset, upper=targets.upper - offset)
    end = _minimise(affine, targets)
    if end is None:
        raise NotNormalizableError(
            f"No tilt of a flat prior gives {statement.quote()}: nothing makes "
            "the density fall in every tail. Also fix or bound a spread, such as E(x**2)."
        )
    if end.status == STALLED:
        raise ConvergenceError(
            f"{statement.quote()} is on the edge of what a {family.name} can do, "
            "or too near it for floating point. Move the target inwards."
        )
    if end.status != CONVERGED:
        status = end.status
        conflict = smallest_conflict(
            targets, lambda t: getattr(_minimise(affine, t), "status", None) == status
        )
        raise unattainable(statement, targets, conflict, status)

    eta = family.eta - end.lam @ loadings
    mean, cov = _moments(affine, eta)
    before = np.nan if family.is_flat else _moments(affine, family.eta)[0] + offset
    solution = Solution.of(
        statement,
        "closed form",
        lam=end.lam,
        log_z=float(end.log_z - end.lam @ offset),
        before=np.asarray(before),
        after=mean + offset,
        sd=np.sqrt(np.diag(cov).clip(0)),
        kl=float(-end.lam @ mean - end.log_z),
    )
    return ClosedForm(family.dist(eta), solution)


def _minimise(affine: Affine, targets: Targets) -> Minimum | None:
    """The dual's minimum, or None if no tilt of a flat prior is integrable."""
    start = (
        _proper_start(affine, targets) if affine.family.is_flat else np.zeros(len(affine.offset))
    )
    if start is None:
        return None
    with np.errstate(all="ignore"):
        end = minimise(tilt_family, _moments, affine, targets, start, -np.inf)
    dual = end.log_z + target_term(targets, end.lam)
    return end._replace(status=INFEASIBLE) if end.status == STALLED and dual < UNBOUNDED else end


def tilt_family(affine: Affine, lam: Array) -> tuple[float, Array]:
    """log Z, leaving out the features' offsets, and the natural parameters."""
    family = affine.family
    eta = family.eta - lam @ affine.loadings
    if not np.all((family.above < eta) & (eta < family.below)):
        return np.inf, eta
    prior_part = 0.0 if family.is_flat else family.log_partition(family.eta)
    return family.log_partition(eta) - prior_part, eta


def _moments(affine: Affine, eta: Array) -> tuple[Array, Array]:
    mean, cov = affine.family.moments(eta)
    return affine.loadings @ mean, affine.loadings @ cov @ affine.loadings.T


def _proper_start(affine: Affine, targets: Targets) -> Array | None:
    """Multipliers of permitted signs that make a flat prior integrable, if there are any."""
    family, m = affine.family, len(affine.offset)
    scale = np.abs(affine.loadings).max(axis=1).clip(1e-300)
    slopes = (affine.loadings / scale[:, None]).T
    rows = np.vstack([slopes, -slopes])
    room = np.concatenate([family.eta - family.above, family.below - family.eta])
    limited = np.isfinite(room)
    # Maximise the distance, up to 1, between η and the edge of its domain.
    signs = [
        (None if np.isfinite(low) else 0, None if np.isfinite(high) else 0)
        for low, high in zip(targets.lower, targets.upper, strict=True)
    ]
    result = scipy.optimize.linprog(
        np.append(np.zeros(m), -1),
        A_ub=np.column_stack([rows[limited], np.ones(limited.sum())]),
        b_ub=room[limited],
        bounds=[*signs, (None, 1)],
    )
    return result.x[:m] / scale if result.x[m] > 1e-9 else None
