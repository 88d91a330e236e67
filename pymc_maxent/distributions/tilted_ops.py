"""The two Ops behind a tilted variable: one normalises it, the other tabulates it."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorVariable

from pymc_maxent.distributions.family import TiltedFamily
from pymc_maxent.errors import MaxEntError
from pymc_maxent.graph.backends import LazyBackends
from pymc_maxent.graph.internals import vectorize_node
from pymc_maxent.graph.threads import EVALUATING
from pymc_maxent.solvers.dual import Array


class Normalise(LazyBackends):
    """From a family's packed arguments and edges, and a start: λ and log Z, and their Jacobian."""

    backends = __name__
    __props__ = ("family",)
    gufunc_signature = "(a),(s)->(k),(k,a)"

    def __init__(self, family: TiltedFamily) -> None:
        self.family = family

    def __str__(self) -> str:
        return "Normalise"

    def make_node(self, arguments: Variable, start: Variable) -> Apply:
        k, a = len(self.family.features) + 1, arguments.type.shape[0]
        outputs = [pt.tensor(dtype="float64", shape=shape) for shape in ((k,), (k, a))]
        return Apply(self, [arguments, start], outputs)

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        out = self.family.normalise(inputs[0])
        outputs[0][0], outputs[1][0] = out[:, 0].copy(), out[:, 1:].copy()

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        k = len(self.family.features) + 1
        return [(k,), (k, shapes[0][0])]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, True], [False, False]]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [
                grad_not_implemented(self, 0, inputs[0], "A second derivative."),
                disconnected_type(),
            ]
        return [(cotangents[0][:, None] * outputs[1]).sum(axis=0), disconnected_type()]


class Tabulate(LazyBackends):
    """A log tail probability or a quantile of each value, for packed arguments (..., a)."""

    backends = __name__
    __props__ = ("family", "job")

    def __init__(self, family: TiltedFamily, job: Literal["logcdf", "logccdf", "icdf"]) -> None:
        self.family, self.job = family, job

    def __str__(self) -> str:
        return f"Tabulate{{{self.job}}}"

    def make_node(self, packed: TensorVariable, values: TensorVariable) -> Apply:
        values = values.astype("float64")
        if not all(packed.type.broadcastable[:-1]) or packed.ndim > values.ndim + 1:
            values = pt.broadcast_arrays(values, packed[..., 0])[0]
        return Apply(self, [pt.atleast_Nd(packed, n=values.ndim + 1), values], [values.type()])

    def compute(self, packed: Array, values: Array) -> Array:
        """NaN where there is no solution. One table serves all values that share arguments."""
        rows = packed.reshape(-1, packed.shape[-1])
        groups: Sequence[Any] = [slice(None)]
        if len(rows) > 1:
            rows, which = np.unique(rows, axis=0, return_inverse=True)
            which = np.broadcast_to(which.reshape(packed.shape[:-1]), values.shape).ravel()
            groups = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
        flat, out = values.ravel(), np.empty(values.size)
        for row, group in zip(rows, groups, strict=True) if values.size else ():
            with EVALUATING, np.errstate(all="ignore"):
                try:
                    table = self.family.table(row)
                except (MaxEntError, ValueError):
                    out[group] = np.nan
                    continue
                if self.job == "icdf":
                    out[group] = table.quantile(flat[group], is_reused=not self.family.parameters)
                else:
                    out[group] = table.log_tail(flat[group], upper=self.job == "logccdf")
        return out.reshape(values.shape)

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        outputs[0][0] = self.compute(*map(np.asarray, inputs))

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return shapes[1:]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        return [grad_not_implemented(self, i, value) for i, value in enumerate(inputs)]


@vectorize_node.register(Tabulate)
def _vectorize_tabulate(op: Tabulate, node: Apply, packed: Variable, values: Variable) -> Apply:
    return op.make_node(packed, values)
