"""Reduce a prior and a lambda, with their batches and closures, to one scalar's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_maxent.graph.basic import as_tensor, evaluate, is_constant, shapes_of, substitute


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
            self.inputs[value, core_ndim] = TensorType(value.dtype, core)(value.name)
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
