"""Tilts of MvNormal and Dirichlet that stay in those families."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.kinds import MEAN
from pymc_maxent.constraints.statistics import E
from pymc_maxent.errors import NotNormalizableError
from pymc_maxent.graph.basic import as_tensor, evaluate, is_constant, shapes_of, substitute
from pymc_maxent.model.standalone import Standalone, trace
from pymc_maxent.routes.exact.analytic import Affine, analytic, recognise

UNSUPPORTED = (
    "A multivariate prior must be MvNormal or Dirichlet, with fixed statistics that are linear in "
    "its sufficient ones. Put any other in a model and use ConstraintUpdate."
)


def maxent_multivariate(
    prior: TensorVariable, x: TensorVariable, constraints: Callable, size: Any
) -> TensorVariable:
    stated = trace(constraints, x)
    features = [constraint.statistic.tensors[0] for constraint in stated]
    goals = [as_tensor(goal) for c in stated for goal in (c.lower, c.upper, c.sigma)]
    parameters = prior.owner.op.dist_params(prior.owner)
    is_shared = is_constant(*parameters) and all(
        np.prod(shape[: len(shape) - ndim]) == 1
        for shape, ndim in zip(shapes_of(parameters), prior.owner.op.ndims_params, strict=True)
    )
    if is_shared and is_constant(*goals) and prior.owner.op.name in STANDARD:
        pairs = zip(evaluate(parameters), prior.owner.op.ndims_params, strict=True)
        core = STANDARD[prior.owner.op.name][1](*(p.reshape(p.shape[-n:]) for p, n in pairs))
        try:
            return _resized(analytic(core, constraints).dist, prior, size)
        except NotImplementedError:
            raise NotImplementedError(UNSUPPORTED) from None

    family, loadings, offset = _recognised(prior, x, features)
    are_means = all(c.statistic.kind is MEAN and c.lower is c.upper for c in stated)
    if family.name != "MvNormal" or loadings.shape[1] > x.type.shape[0] or not are_means:
        raise NotImplementedError(
            "With symbolic or batched arguments, a multivariate MaxEnt takes only == and .near on "
            "linear functions of an MvNormal. Use Tilted, or ConstraintUpdate."
        )
    shapes = shapes_of(features, {x: pt.zeros(x.type.shape)})
    target, sigma = (_flat(goals[i::3], shapes) for i in (0, 2))
    mu, cov = parameters
    spread = loadings @ cov @ loadings.T + np.eye(len(offset)) * sigma[..., None] ** 2
    lam = pt.linalg.solve(spread, pt.matvec(loadings, mu) + offset - target, b_ndim=1)
    return _resized(pm.MvNormal.dist(mu - pt.matvec(cov, lam @ loadings), cov), prior, size)


def tilted_multivariate(
    prior: TensorVariable, x: TensorVariable, features: list, lam: list, size: Any
) -> TensorVariable:
    loadings, d = _recognised(prior, x, features).loadings, x.type.shape[0]
    shift = -_flat(lam, shapes_of(features, {x: pt.zeros(d)})) @ loadings
    parameters = prior.owner.op.dist_params(prior.owner)
    if prior.owner.op.name == "dirichlet":
        margin = parameters[0] + shift
        dist = pm.Dirichlet.dist(margin)
    elif loadings.shape[1] == d:
        margin = as_tensor(1.0)
        dist = pm.MvNormal.dist(parameters[0] + pt.matvec(parameters[1], shift), parameters[1])
    else:
        half = pt.zeros((*shift.shape[:-1], d, d))[..., *np.triu_indices(d)].set(shift[..., d:])
        before = pt.linalg.inv(parameters[1])
        precision = before - half - half.mT
        pulled = pt.matvec(before, parameters[0]) + shift[..., :d]
        margin = pt.linalg.eigh(precision)[0]
        dist = pm.MvNormal.dist(pt.linalg.solve(precision, pulled, b_ndim=1), tau=precision)
    if is_constant(margin) and not np.all(evaluate([margin])[0] > 0):
        raise NotNormalizableError(
            "With these multipliers exp(−lam·f) outgrows the prior, so Z is infinite. "
            "Make them smaller, or change their sign."
        )
    return _resized(dist, prior, size)


# A member whose statistics are the plain ones, and the family's constructor.
STANDARD: dict[str, tuple[Callable, Callable]] = {
    "multivariate_normal": (lambda d: (np.zeros(d), np.eye(d)), pm.MvNormal.dist),
    "dirichlet": (lambda d: (np.ones(d),), pm.Dirichlet.dist),
}


def _recognised(prior: TensorVariable, x: TensorVariable, features: list[Variable]) -> Affine:
    fixed = is_constant(
        *substitute(features, {x: pt.constant(np.ones(x.type.shape), dtype=x.dtype)})
    )
    if prior.owner.op.name in STANDARD and fixed:
        parameters, family = STANDARD[prior.owner.op.name]
        problem = Standalone.of(
            family(*parameters(x.type.shape[0])),
            lambda own: [E(f) == 0 for f in substitute(features, {x: own})],
        )
        if affine := recognise(problem):
            return affine
    raise NotImplementedError(UNSUPPORTED)


def _flat(values: Sequence[TensorVariable], shapes: list[tuple]) -> TensorVariable:
    """One value per feature along the last axis, after any batch axes."""
    parts = []
    for value, shape in zip(values, shapes, strict=True):
        full = value + np.zeros(shape)
        parts.append(full.reshape((*full.shape[: full.ndim - len(shape)], int(np.prod(shape)))))
    batch = pt.broadcast_arrays(*(part[..., :1] for part in parts))[0]
    return pt.concatenate([part + pt.zeros_like(batch) for part in parts], axis=-1)


def _resized(dist: TensorVariable, prior: TensorVariable, size: Any) -> TensorVariable:
    if size is None and prior.ndim > dist.ndim:
        size = shapes_of([prior])[0][:-1]
    return dist if size is None else change_dist_size(dist, size)
