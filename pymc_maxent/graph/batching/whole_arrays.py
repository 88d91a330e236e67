"""Whole-array forms of the elementwise Ops that uncompiled PyTensor runs an element at a time."""

from collections.abc import Callable

import numpy as np
import pytensor.scalar as ps
import scipy
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.tensor.elemwise import Elemwise

MAX_OPERANDS = 30  # of a NumPy ufunc
ON_ARRAYS: dict[type, Callable[..., np.ndarray]] = {
    ps.Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.Second: lambda like, value: np.broadcast_arrays(like, value)[1].copy(),
    ps.Identity: np.copy,
    ps.TriGamma: lambda x: scipy.special.polygamma(1, x),
}


class OnArrays(Op):
    """Stands in for an `Elemwise` of the table's."""

    __props__ = ("elemwise",)

    def __init__(self, elemwise: Elemwise) -> None:
        self.elemwise = elemwise

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [self.elemwise(*inputs).type()])

    def perform(self, node: Apply, inputs: list, outputs: list[list]) -> None:
        dtype = node.outputs[0].dtype
        with np.errstate(all="ignore"):
            arguments = (np.asarray(x, dtype) if len(inputs) == 1 else x for x in inputs)
            outputs[0][0] = np.asarray(ON_ARRAYS[type(self.elemwise.scalar_op)](*arguments), dtype)


@node_rewriter([Elemwise])
def use_arrays(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    if len(node.inputs) > MAX_OPERANDS:  # a long sum or product
        return [node.op(node.op(*node.inputs[:MAX_OPERANDS]), *node.inputs[MAX_OPERANDS:])]
    if type(node.op.scalar_op) not in ON_ARRAYS:
        return None
    return [OnArrays(node.op)(*node.inputs)]
