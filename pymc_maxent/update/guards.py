"""Identity Ops that stop an updated model from being used where it would be wrong.

Both are resolved when a graph is compiled, so every sampler reports them as a plain exception
and neither slows a gradient.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import initial_point_rewrites_db
from pytensor.compile import SharedVariable, optdb
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Constant, FunctionGraph, Op, Variable, ancestors, node_rewriter
from pytensor.graph.rewriting.basic import GraphRewriter, get_active_mode, out2in
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import Shape, Shape_i

from pymc_maxent.errors import ForwardSamplingError, StaleUpdateError
from pymc_maxent.graph.markers import MarksTilt


class SolvedFor(MarksTilt):
    """Passes on the multipliers, as long as the data are those that they were solved for.

    Its inputs are the multipliers, then each datum followed by its value at the time.
    """

    __props__ = ("names", "roles")

    def __init__(self, names: Sequence[str], roles: Sequence[tuple[str, Any]]) -> None:
        self.names, self.roles = tuple(names), tuple(roles)

    def perform(self, node: Apply, inputs: list, outputs: list[list]) -> None:
        for name, now, then in zip(self.names, inputs[1::2], inputs[2::2], strict=True):
            if not np.array_equal(now, then, equal_nan=True):
                raise StaleUpdateError(_stale_message(name))
        super().perform(node, inputs, outputs)

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False


def solved_for(
    value: Variable, data: Sequence[SharedVariable], roles: Sequence[tuple[str, Any]]
) -> Variable:
    """Tie `value` to the present contents of `data`."""
    inputs = []
    for datum in data:
        now = pt.as_tensor(datum, allow_xtensor_conversion=True)
        inputs += [now, pt.constant(datum.get_value(), dtype=datum.dtype)]
    return SolvedFor([datum.name or "a shared variable" for datum in data], roles)(value, *inputs)


def _stale_message(name: str) -> str:
    return (
        f"The multipliers were solved for another value of {name!r}. Set the new data on the "
        "original model and call ConstraintUpdate again, or set the old data back. "
        "Predicting from an existing fit needs neither."
    )


class NoForwardDraws(Op):
    """Stands between a tilted variable and its generator, which knows nothing of the tilt."""

    __props__ = ()

    def make_node(self, rng: Variable) -> Apply:
        return Apply(self, [rng], [rng.type()])

    def perform(self, *_: Any) -> None:
        raise ForwardSamplingError(
            "Forward sampling ignores the constraints on this model's variables, so it would "
            "return the prior from before the update. Call update.sample_prior_predictive() for "
            "the updated prior, or update.sample() for the posterior."
        )

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False


class ResolveGuards(GraphRewriter):
    """Raises for each guard that a graph's values depend on and that fails; removes the rest."""

    def apply(self, fgraph: FunctionGraph) -> None:
        guards = [n for n in fgraph.apply_nodes if isinstance(n.op, SolvedFor | NoForwardDraws)]
        if not guards:
            return
        shapes = [n.outputs[0] for n in fgraph.apply_nodes if isinstance(n.op, Shape | Shape_i)]
        needed = set(ancestors(fgraph.outputs, blockers=shapes))
        for node in guards:
            replacement = node.inputs[0]
            if node.outputs[0] in needed and isinstance(node.op, NoForwardDraws):
                node.op.perform()
            elif node.outputs[0] in needed:
                replacement = _checked(node, can_raise="JAX" not in _linker_name(fgraph))
            fgraph.replace(node.outputs[0], replacement, reason="resolve_maxent_guards")


def _checked(node: Apply, can_raise: bool) -> Variable:
    """Check the data now, and again on each call where they can change after compiling."""
    value, *data = node.inputs
    for name, datum, then in zip(node.op.names, data[::2], data[1::2], strict=True):
        if not isinstance(_compare_now(name, datum, then), Constant):
            same = _equal(datum, then)
            if can_raise:
                value = CheckAndRaise(StaleUpdateError, _stale_message(name))(value, same)
            else:
                value = pt.where(same, value, np.nan).astype(value.dtype)
    return value


def require_fresh(outputs: Sequence[Variable]) -> None:
    """Raise if any multipliers in a graph were solved for other data than it has now."""
    for node in {
        v.owner for v in ancestors(outputs) if v.owner and isinstance(v.owner.op, SolvedFor)
    }:
        _checked(node, can_raise=True)


def _compare_now(name: str, datum: Variable, then: Constant) -> Variable:
    """Raise if a datum's value is known and has changed. Returns the variable that holds it."""
    while datum.owner and isinstance(datum.owner.op, TypeCastingOp):
        datum = datum.owner.inputs[0]
    if isinstance(datum, SharedVariable | Constant):
        now = datum.data if isinstance(datum, Constant) else datum.get_value(borrow=True)
        if not np.array_equal(now, then.data, equal_nan=True):
            raise StaleUpdateError(_stale_message(name))
    return datum


def _equal(datum: Variable, then: Constant) -> Variable:
    # Slicing both sides to one size keeps a resized datum from raising a shape error instead.
    size = pt.minimum(datum.size, then.data.size)
    now, before = datum.ravel()[:size], then.ravel()[:size]
    same = pt.eq(now, before)
    if np.isnan(then.data).any():
        same |= pt.isnan(now) & pt.isnan(before)
    return same.all() & pt.eq(datum.shape, then.data.shape).all()


def _linker_name(fgraph: FunctionGraph) -> str:
    return type(get_active_mode(fgraph).linker).__name__


@node_rewriter([NoForwardDraws])
def allow_forward_draws(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return node.inputs


optdb.register(
    "resolve_maxent_guards",
    ResolveGuards(),
    "minimum_compile",
    "fast_compile",
    "fast_run",
    position=-0.5,
)
# A starting point may come from the old prior. So may sample_smc's first population,
# since it tempers the tilt in along with the likelihood.
initial_point_rewrites_db.register("allow_forward_draws", out2in(allow_forward_draws), "basic")
