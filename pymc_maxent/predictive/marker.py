"""`predictive`, and the node that stands for a new observation until it is integrated out."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Op, Variable, ancestors, graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.type import as_xtensor

from pymc_maxent.graph.basic import is_random, shapes_of, substitute
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.predictive.laws import (
    CannotIntegrate,
    Law,
    law_of,
    model_variables,
    plain_variable,
)


class NewObservation(Op):
    """A draw from `law`, which is that of the observed variable `source` at some data."""

    def __init__(self, source: Variable, law: Law, shape: tuple[int, ...], key: Any) -> None:
        self.source, self.law, self.shape, self.key = source, law, shape, key

    # Two mentions of one variable at the same data are the same observation.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, NewObservation) and (other.source, other.key) == (
            self.source,
            self.key,
        )

    def __hash__(self) -> int:
        return hash(self.source)

    def make_node(self, rv: Variable) -> Apply:
        return Apply(self, [rv], [pt.tensor(dtype=rv.dtype, shape=self.shape)])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [tuple(map(pt.constant, self.shape))]

    def do_constant_folding(self, *_: Any) -> bool:
        return False

    def perform(self, *_: Any) -> NoReturn:
        raise TypeError(
            f"predictive({self.source.name}) has a meaning only inside a constraint given to "
            "ConstraintUpdate. To draw new data, use pm.sample_posterior_predictive."
        )


@one_at_a_time
def predictive(y: Variable, *, data: Mapping[str | Variable, Any] | None = None) -> TensorVariable:
    """A new observation of the observed variable `y`, for use inside a constraint.

    `ConstraintUpdate` integrates it out, so that the tilt falls on the parameters: the feature of
    ``E(g(predictive(y)))`` is ∫ g(y)·p(y | θ) dy.

    Parameters
    ----------
    y : observed variable
        The result has its shape, with one new observation for each row.
    data : dict, optional
        New values for `pm.Data` that `y` depends on, by name. The result then has a row for each
        of their rows. The model's own data stay as they are.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     x = pm.Data("x", [0.0, 1.0, 2.0])
    ...     y = pm.Poisson("y", pm.math.exp(pm.Normal("b") * x), observed=[1, 2, 4])
    >>> P(predictive(y)[2] > 10) <= 0.05
    P[predictive(y)[2] > 10] <= 0.05
    >>> E(predictive(y, data={"x": [3.0, 4.0]}).mean(), name="later") == 9
    later = 9
    """
    if isinstance(y, str):
        raise TypeError(
            f"predictive takes a variable, not its name: write predictive(model[{y!r}])."
        )
    if not (isinstance(y, Variable) and y.name and is_random(y)):
        raise TypeError(
            "predictive takes an observed variable itself, such as y = pm.Normal('y', ..., "
            "observed=...). Do arithmetic outside it: predictive(y) * 2. If y has missing values, "
            "take its observed part, model['y_observed']."
        )
    new = _new_data(y, data or {})
    rv = plain_variable(substitute([y], new)[0])
    try:
        law = law_of(rv)
    except CannotIntegrate as reason:
        raise NotImplementedError(f"A new {y.name} cannot be integrated out: {reason}.") from None
    # With new data, the parameters give the shape, whatever that of the old observations.
    shape = np.broadcast_shapes(*shapes_of(law.arrays)) if new else shapes_of([y])[0]
    key = sorted((id(old), value.data.shape, value.data.tobytes()) for old, value in new.items())
    result = NewObservation(y, law, shape, key)(rv)
    if hasattr(y.type, "dims") and not new:
        result = as_xtensor(result, dims=y.type.dims)
    result.name = f"predictive({y.name}{', new data' if new else ''})"
    return result


def observations_in(outputs: Sequence[Variable]) -> list[TensorVariable]:
    return [x for x in ancestors(outputs) if x.owner and isinstance(x.owner.op, NewObservation)]


def _new_data(y: Variable, data: Mapping[str | Variable, Any]) -> dict[Variable, Variable]:
    upstream = model_variables(y.owner.inputs)
    known = {
        x.name: x
        for x in graph_inputs([y], blockers=upstream)
        if isinstance(x, SharedVariable) and x.name and not isinstance(x.type, RandomType)
    }
    in_priors, new = set(graph_inputs(upstream)), {}
    for key, value in data.items():
        name = key if isinstance(key, str) else key.name
        if name not in known:
            raise ValueError(
                f"The likelihood of {y.name!r} uses no pm.Data named {name!r}, only {list(known)}."
            )
        old, value = known[name], np.array(value, ndmin=known[name].ndim)
        if old in in_priors:
            raise ValueError(
                f"{name!r} also sets the shape or the prior of a free variable, which new data "
                f"cannot change. Give the likelihood of {y.name!r} a pm.Data of its own."
            )
        cast = value.astype(old.dtype)
        if value.ndim != old.ndim or not np.allclose(cast, value, rtol=1e-6, atol=0):
            raise ValueError(
                f"The new value of {name!r} must be finite, with {old.ndim} dimensions and values "
                f"that fit {old.dtype}, as the old one has."
            )
        constant = pt.constant(cast)
        new[old] = constant if isinstance(old, TensorVariable) else old.type.filter_variable(cast)
    return new
