"""A model's log density and some features, as a function of draws in unconstrained space."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc import Model
from pytensor.graph import Variable, ancestors

from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.graph.basic import depends_on_chance, shapes_of, substitute
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.measures.davis import DensityAtDraws, affordable
from pymc_maxent.measures.drawable import has_atoms
from pymc_maxent.solvers.dual import Array

# Draws that round onto the edge of their support are left out, while they are too few to matter.
MAX_UNUSABLE_SHARE = 0.002


class UnusableDrawsError(ValueError):
    """The model's density cannot be evaluated at these draws."""


def density_at(
    model: Model, terms: Sequence[Variable], features: Sequence[Variable], group: xr.DataTree
) -> DensityAtDraws:
    """log p and f, as the variables that f depends on move and the others stay at their draws.

    `terms` are the variables and Potentials of `model` whose log densities add up to log p, and
    `group` holds the draws as ArviZ stores them.
    """
    reached = set(ancestors(features))
    moving = [rv for rv in model.free_RVs if rv in reached]
    if atoms := [rv.name for rv in moving if has_atoms(rv)]:
        raise UnusableDrawsError(f"{atoms[0]} has point masses, so it has no density.")
    moving_values = {model.rvs_to_values[rv] for rv in moving}
    factors = [
        pt.as_tensor(factor, allow_xtensor_conversion=True).sum()
        for factor in _log_densities(model, terms)
        if moving_values.intersection(ancestors([factor]))
    ]
    # An angle's density repeats, but its draws are all stored in one turn.
    factors += [
        pt.where((abs(model.rvs_to_values[rv]) <= np.pi).all(), 0.0, -np.inf)
        for rv in moving
        if getattr(model.rvs_to_transforms[rv], "name", None) == "circular"
    ]
    outputs = [sum(factors, pt.constant(0.0)), *model.replace_rvs_by_values(list(features))]
    upstream = set(ancestors(outputs))
    if depends_on_chance(outputs):
        raise UnusableDrawsError(
            "The density or the features are random given the model's variables, as with "
            "Minibatch or a simulated observation."
        )
    fixed = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in upstream]
    fixed = [rv for rv in fixed if rv not in moving]

    draws, chains = _unconstrained(model, moving + fixed, group), group.sizes.get("chain", 1)
    values = [model.rvs_to_values[rv] for rv in moving + fixed]
    function = BatchFunction(outputs, dict(zip(values, draws, strict=True)))
    kept = affordable(len(draws[0]), chains, function.cost)
    own, others = [x[kept] for x in draws[: len(moving)]], [x[kept] for x in draws[len(moving) :]]
    sizes = [x[0].size for x in own]

    def evaluate(u: Array) -> tuple[Array, Array]:
        columns = zip(np.split(u, np.cumsum(sizes)[:-1], axis=1), own, strict=True)
        log_p, *f = function(
            len(u), *(c.reshape(x.shape).astype(x.dtype) for c, x in columns), *others
        )
        return log_p, stack_rows(f)

    density = DensityAtDraws(
        stack_rows(own).T,
        chains,
        evaluate,
        function.cost,
        [
            element_name(rv.name, at)
            for rv, x in zip(moving, own, strict=True)
            for at in np.ndindex(x.shape[1:])
        ],
        np.repeat([rv.name for rv in moving], sizes).tolist(),
        np.repeat([x.dtype.kind != "f" for x in own], sizes),
    )
    if (share := 1 - density.usable.mean()) > MAX_UNUSABLE_SHARE:
        raise UnusableDrawsError(
            f"The density or the features are not finite at {share:.1%} of the draws, which "
            "lie outside the model's support or on its edge."
        )
    return density


def element_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _log_densities(model: Model, terms: Sequence[Variable]) -> list[Variable]:
    try:
        return model.logp(list(terms), sum=False)
    except NotImplementedError as error:
        raise UnusableDrawsError(f"The model has no log density: {error}") from None


def _unconstrained(model: Model, rvs: list[Variable], group: xr.DataTree) -> list[np.ndarray]:
    """Each variable's draws as its value variable takes them, with a row per draw."""
    transforms = [model.rvs_to_transforms.get(rv) for rv in rvs]
    forward = [
        pt.as_tensor(
            transform.forward(rv, *rv.owner.inputs) if transform else rv,
            allow_xtensor_conversion=True,
        )
        for rv, transform in zip(rvs, transforms, strict=True)
    ]
    try:
        flat = features_of(model, forward, group)
    except ValueError as error:
        raise UnusableDrawsError(str(error)) from None
    flat, draws = flat.reshape(len(flat), -1), []
    for rv, shape in zip(rvs, _shapes(model, forward), strict=True):
        own, flat = np.split(flat, [int(np.prod(shape))])
        draws.append(own.T.reshape(flat.shape[1], *shape).astype(model.rvs_to_values[rv].dtype))
    return draws


def _shapes(model: Model, tensors: list[Variable]) -> list[tuple[int, ...]]:
    reached = set(ancestors(tensors))
    rvs = [rv for rv in model.free_RVs if rv in reached]
    ones = {
        rv: rv.type.filter_variable(pt.ones(shape, dtype=rv.dtype))
        for rv, shape in zip(rvs, shapes_of(rvs), strict=True)
    }
    return shapes_of(substitute(tensors, ones))
