"""Copy a model, and put the tilt into the copy."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc import Model, Potential
from pymc.distributions.censored import CensoredRV
from pymc.logprob.transforms import Transform
from pymc.model.fgraph import (
    fgraph_from_model,
    model_deterministic,
    model_free_rv,
    model_from_fgraph,
)
from pymc.pytensorf import find_rng_nodes
from pymc.util import get_transformed_name
from pytensor.compile import SharedVariable
from pytensor.graph import FunctionGraph, Variable, ancestors
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.type import XTensorType, as_xtensor

from pymc_maxent.constraints.language import Constraint
from pymc_maxent.constraints.lowering import arguments_of, symbolic_parts
from pymc_maxent.graph.basic import is_float, lower_dims, substitute
from pymc_maxent.graph.internals import default_transform, model_view
from pymc_maxent.model.roles import Role
from pymc_maxent.solvers.dual import Array
from pymc_maxent.update.guards import NoForwardDraws, solved_for

TILT_NAME = "maxent_tilt"

type Memo = dict[Variable, Variable]  # from a model's variables to their copies


class TiltTerm(NamedTuple):
    """What a Potential has to add: −λ·f − log Z."""

    features: Sequence[Variable]
    lam: Sequence[Array]
    log_z: float
    solved_from: Sequence[Variable]
    """Whatever else λ depends on."""


def shared_inputs(outputs: Sequence[Variable]) -> list[SharedVariable]:
    inputs = (v for v in ancestors(outputs) if isinstance(v, SharedVariable))
    return [variable for variable in inputs if not isinstance(variable.type, RandomType)]


def unused_tilt_name(model: Model) -> str:
    names = (TILT_NAME + (f"_{i}" if i > 1 else "") for i in count(1))
    return next(name for name in names if name not in model)


def copy_with_tilt(
    model: Model,
    swaps: Mapping[Variable, Variable],
    tilt: TiltTerm | None,
    roles: Mapping[str, Role],
    carried: Sequence[Variable],
) -> tuple[Model, list[Variable]]:
    """A new model with some variables' distributions swapped, and a Potential for any other tilt.

    Also returns the `carried` expressions in terms of the new model.
    """
    if tilt is None:
        return _copy(model, partial(_swap_all, swaps), [], carried)
    constants = pt.constant(
        np.concatenate([*map(np.ravel, tilt.lam), [tilt.log_z]]), dtype="float64"
    )
    data = shared_inputs([*tilt.features, *tilt.solved_from])
    constants = solved_for(constants, data, list(roles.items()))
    term, start = -constants[-1], 0
    for feature, lam in zip(lower_dims(tilt.features, model.basic_RVs), tilt.lam, strict=True):
        if lam.any():
            own = (
                constants[start : start + lam.size].reshape(lam.shape)
                if lam.ndim
                else constants[start]
            )
            term -= (own * feature).sum()
        start += lam.size
    new_model, (term, *results) = _copy(model, partial(_swap_all, swaps), [term], carried)
    Potential(unused_tilt_name(model), term, model=new_model)
    for rv, transform in new_model.rvs_to_transforms.items():
        if transform is not None and isinstance(rv.type, XTensorType):
            new_model.rvs_to_transforms[rv] = _with_gradient(transform)
    return new_model, results


def _with_gradient(transform: Transform) -> Transform:
    """A transform of `pymc.dims` that a Potential can be differentiated through."""
    lowered = copy(transform)
    lowered.backward = partial(_lowered_backward, transform)
    return lowered


def _lowered_backward(transform: Transform, value: Variable, *inputs: Variable) -> Variable:
    result = transform.backward(value, *inputs)
    return as_xtensor(lower_dims([result], [value])[0], dims=result.type.dims)


def uncensored(model: Model, constraints: list[Constraint]) -> tuple[Model, list[Constraint]]:
    """The same model and constraints, with each latent `Censored` variable as a clipped one.

    Its point masses are then regions of a continuous variable, which a Markov chain can reach.
    """
    censored = [rv for rv in model.free_RVs if isinstance(rv.owner.op, CensoredRV) and is_float(rv)]
    if not censored:
        return model, constraints
    given = [(c.lower, c.upper, c.sigma) for c in constraints]
    old = [*arguments_of(constraints), *symbolic_parts(given)]
    new_model, results = _copy(model, partial(_uncensor, censored), [], old)
    return new_model, [c.in_terms_of(dict(zip(old, results, strict=True))) for c in constraints]


def _uncensor(variables: Sequence[Variable], fgraph: FunctionGraph, memo: Memo) -> None:
    for variable in (memo[rv] for rv in variables):
        op, (dist, low, high) = variable.owner.op, variable.owner.inputs[0].owner.inputs
        name, transform = f"{op.name}_uncensored", default_transform(dist.owner.op, dist)
        latent = model_free_rv(dist, _value_for(dist, name, transform), transform, name, *op.dims)
        clipped = model_deterministic(
            pt.clip(latent, low, high).astype(variable.dtype), op.name, *op.dims
        )
        fgraph.replace(variable, clipped, import_missing=True)


def _copy(
    model: Model,
    edit: Callable[[FunctionGraph, Memo], None],
    guarded: Sequence[Variable],
    carried: Sequence[Variable],
) -> tuple[Model, list[Variable]]:
    """Copy a model and expressions of it, and bar forward draws of what `guarded` depend on."""
    # fgraph_from_model refuses initial values, so it gets a view of the model without them.
    view = model_view(model, rvs_to_initial_values={})
    fgraph, memo = fgraph_from_model(view, inlined_views=True)

    initvals = {rv.name: v for rv, v in model.rvs_to_initial_values.items() if v is not None}
    symbolic = {name: v for name, v in initvals.items() if isinstance(v, Variable)}
    shared = [v for v in memo if isinstance(v, SharedVariable)]
    copied = {variable: memo[variable] for variable in (*shared, *model.named_vars.values())}
    first, expressions = len(fgraph.outputs), [*guarded, *carried]
    for expression in substitute([*expressions, *symbolic.values()], copied):
        fgraph.add_output(expression, import_missing=True)
    edit(fgraph, memo)
    for rng in find_rng_nodes(fgraph.outputs[first : first + len(guarded)]):
        if not any(isinstance(node.op, NoForwardDraws) for node, _ in fgraph.clients[rng]):
            fgraph.replace(rng, NoForwardDraws()(rng))

    new_model = model_from_fgraph(fgraph, mutate_fgraph=True)
    new_model.name, new_model.check_bounds = model.name, model.check_bounds
    results = fgraph.outputs[first:]
    initvals |= dict(zip(symbolic, results[len(expressions) :], strict=True))
    for name, initval in initvals.items():
        free = name if new_model[name] in new_model.free_RVs else f"{name}_uncensored"
        new_model.set_initval(new_model[free], initval)
    return new_model, results[: len(expressions)]


def _swap_all(swaps: Mapping[Variable, Variable], fgraph: FunctionGraph, memo: Memo) -> None:
    for rv, dist in swaps.items():
        _swap(fgraph, memo[rv], dist)


def _value_for(like: Variable, name: str, transform: Transform | None) -> Variable:
    value = like.type(name=name if transform is None else get_transformed_name(name, transform))
    value.tag.transform = transform
    return value


def _swap(fgraph: FunctionGraph, variable: Variable, dist: Variable) -> None:
    """Give a free variable another distribution. A transform that the user chose stays."""
    op, (old, value) = variable.owner.op, variable.owner.inputs
    transform = op.transform
    if type(transform) is type(default_transform(old.owner.op, old)):
        transform = default_transform(dist.owner.op, dist)
        renamed = _value_for(value, op.name, transform)
        value = value if renamed.name == value.name else renamed
        value.tag.transform = transform
    new = model_free_rv(dist, value, transform, op.name, *op.dims)
    fgraph.replace(variable, new, import_missing=True)
