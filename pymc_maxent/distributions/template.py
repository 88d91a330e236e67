"""Reduce a prior and a lambda, with their batches and closures, to one scalar's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable

from pymc_maxent.graphs import as_tensor, evaluate, is_constant, shapes_of, substitute
from pymc_maxent.internals import MixtureOp, distribution_name

type Mapper = Callable[[TensorVariable, int], TensorVariable]


def map_parameters(rv: TensorVariable, mapper: Mapper, mixed: int = 0) -> TensorVariable:
    """Rebuild a distribution, without its size, from mapper(parameter, core dimensions).

    With `mixed`, the last axis lists that many components of a mixture, and stays.
    """
    op, inputs, extra = rv.owner.op, rv.owner.inputs, int(mixed > 0)
    size = (mixed,) if mixed else None
    if isinstance(op, MixtureOp):
        _, weights, *parts = inputs
        count = shapes_of([weights])[0][-1] if len(parts) == 1 else 0
        return op.rv_op(mapper(weights, 1), *(map_parameters(x, mapper, count) for x in parts))
    if isinstance(op, TruncatedRV | CensoredRV):
        bounds = [mapper(bound, extra) for bound in inputs[-2:]]
        if isinstance(op, CensoredRV):
            return op.rv_op(map_parameters(inputs[0], mapper, mixed), *bounds)
        base = op.base_rv_op.make_node(*inputs[:-2]).default_output()
        return op.rv_op(map_parameters(base, mapper, mixed), *bounds, op.max_n_steps)
    if isinstance(op, RandomVariable) or hasattr(op, "rv_op") or hasattr(op, "family"):
        pairs = zip(op.dist_params(rv.owner), op.ndims_params, strict=True)
        parameters = [mapper(parameter, ndim + extra) for parameter, ndim in pairs]
        if isinstance(op, RandomVariable):
            return op.make_node(pt.random.shared_rng(seed=None), size, *parameters).outputs[1]
        return op.rebuild_rv(*parameters, size=size)
    if rv.ndim > extra:
        raise NotImplementedError(
            f"A batched {distribution_name(op)} cannot be a prior here. Give it scalar parameters, "
            "and pass the shape to MaxEnt or Tilted."
        )
    mapped = [mapper(x, x.ndim) if isinstance(x.type, TensorType) else x for x in inputs]
    return rv.owner.clone_with_new_inputs(mapped, strict=False).outputs[rv.index]


def one_element(
    expression: TensorVariable,
    x: Variable,
    pick: Callable[[Variable], Variable],
    scalar: Variable | None = None,
) -> TensorVariable | None:
    """An elementwise expression of `x` as a scalar, with `pick` applied to all else it uses.

    `scalar` stands in for `x`, if that is an array itself.
    """
    if expression is x:
        return x if scalar is None else scalar
    if x not in ancestors([expression]):
        return pick(expression)
    op, inputs = expression.owner.op, expression.owner.inputs
    if isinstance(op, DimShuffle) and op.is_left_expand_dims:
        return one_element(inputs[0], x, pick, scalar)
    if not isinstance(op, Elemwise):
        return None if expression.ndim or scalar is not None else expression
    parts = [one_element(value, x, pick, scalar) for value in inputs]
    return None if any(part is None for part in parts) else op(*parts)


class Lifter:
    """Swaps whatever is not a fixed scalar's constant for an input, and records the original."""

    def __init__(self, x: TensorVariable) -> None:
        self.x = x
        self.inputs: dict[tuple[Variable, int], TensorVariable] = {}

    def __call__(self, value: Any, core_ndim: int = 0) -> TensorVariable:
        value = pt.as_tensor(np.asarray(value, float) if np.isscalar(value) else value)
        while isinstance(getattr(value.owner, "op", 0), DimShuffle) and value.ndim > core_ndim:
            if not value.owner.op.is_left_expand_dims:
                break
            value = value.owner.inputs[0]
        value = pt.atleast_Nd(value, n=core_ndim)
        batch_ndim = value.ndim - core_ndim
        if is_constant(value):
            (data,) = evaluate([value])
            if np.prod(data.shape[:batch_ndim]) == 1:
                return pt.constant(data.reshape(data.shape[batch_ndim:]), dtype=value.dtype)
            value = pt.constant(data, dtype=value.dtype)
        if (value, core_ndim) not in self.inputs:
            core = shapes_of([value])[0][batch_ndim:] if core_ndim else ()
            self.inputs[value, core_ndim] = pt.tensor(value.name, dtype=value.dtype, shape=core)
        return self.inputs[value, core_ndim]

    def closures(self, expression: TensorVariable) -> TensorVariable:
        """The expression, with each part that `x` does not enter lifted whole."""
        moving, lifted = {self.x}, set()
        for node in toposort([expression], blockers=[self.x]):
            if not moving.isdisjoint(node.inputs):
                moving.update(node.outputs)
                for value in set(node.inputs) - moving - set(self.inputs.values()):
                    if not is_constant(value):
                        lifted.add(value)
        ordered = (v for v in ancestors([expression], blockers=list(lifted)) if v in lifted)
        return substitute([expression], {v: self(v, v.ndim) for v in ordered})[0]

    def term(
        self, feature: TensorVariable, goals: Sequence[Any], batch: tuple, size: tuple
    ) -> tuple[TensorVariable, list[TensorVariable]]:
        """One feature, and its targets or multipliers, for a single member of the batch.

        An array-valued feature is one constraint per element. But where it is elementwise in x,
        and its shape is that of the batch, each member of the batch gets its own element.
        """
        goals = [as_tensor(goal) for goal in goals]
        (shape,) = shapes_of([feature], {self.x: pt.zeros((), self.x.dtype)})
        is_fixed = is_constant(
            substitute([feature], {self.x: pt.constant(0, dtype=self.x.dtype)})[0]
        )
        fits = [batch, size] if not is_fixed or not any(g.ndim for g in goals) else [batch]
        element = one_element(feature, self.x, lambda v: pt.scalar(dtype=v.dtype))
        if shape and element is not None and any(_broadcasts_into(shape, full) for full in fits):
            return self.closures(one_element(feature, self.x, self)), list(map(self, goals))
        lifted = [self(goal, len(shape)) for goal in goals]
        if not all(_broadcasts_into(goal.type.shape, shape) for goal in lifted if shape):
            raise ValueError(
                f"An expression has shape {shape}, but its target has shape "
                f"{shapes_of(goals)[0]}. Give one number, or one for each element."
            )
        feature = (
            pt.specify_shape(self.closures(feature), shape) if shape else self.closures(feature)
        )
        return feature, [pt.broadcast_to(goal, shape) for goal in lifted]


def _broadcasts_into(shape: tuple, full: tuple) -> bool:
    pairs = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(own in (1, other) for own, other in pairs)
