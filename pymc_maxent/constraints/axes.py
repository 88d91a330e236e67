"""The labels along an expression's axes, traced from the model's named variables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pymc import Model
from pytensor.graph import Apply, Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.subtensor import get_idx_list
from pytensor.xtensor.type import XTensorType

from pymc_maxent.graph.basic import depends_on_chance, evaluate, operation_name

KEEPS_AXES = {
    "viewop", "specifyshape", "softmax", "logsoftmax", "cumop", "tensorfromxtensor", "incsubtensor",
    "advancedincsubtensor", "checkandraise", "assert",
}  # fmt: skip


class Axis(NamedTuple):
    """One axis of an expression or a target, with as much as is known of it."""

    length: int
    dim: str | None = None
    labels: pd.Index | None = None

    def take(self, index: np.ndarray) -> "Axis":
        return Axis(len(index), self.dim, None if self.labels is None else self.labels[index])


class Ticks(NamedTuple):
    """An `Axis` whose length is not needed."""

    dim: str | None = None
    labels: pd.Index | None = None


type Traced = tuple[Ticks, ...]


class Labelling(NamedTuple):
    """What a model knows about axes: each named variable's dims, and each dim's labels."""

    dims: Mapping[Variable, Sequence[str | None]]
    coords: Mapping[str, Sequence | None]

    @classmethod
    def of(cls, model: Model) -> "Labelling":
        return cls({model[name]: d for name, d in model.named_vars_to_dims.items()}, model.coords)

    def ticks(self, dim: str | None) -> Ticks:
        labels = self.coords.get(dim) if dim else None
        return Ticks(dim, None if labels is None else pd.Index(labels))

    def axes(self, expression: Variable, shape: tuple[int, ...]) -> list[Axis]:
        @cache
        def trace(variable: Variable) -> Traced:
            is_named = isinstance(variable.type, XTensorType)
            dims = self.dims.get(variable, ())
            if len(dims) == variable.ndim and None not in dims:
                return tuple(map(self.ticks, variable.type.dims if is_named else dims))
            if is_named:
                return tuple(self._by_name(variable, dim, trace) for dim in variable.type.dims)
            found = _by_position(variable, trace) or (Ticks(),) * variable.ndim
            stated = (*dims, *[None] * variable.ndim)
            return tuple(self.ticks(d) if d else own for own, d in zip(found, stated, strict=False))

        return [
            Axis(length, dim, labels if labels is not None and len(labels) == length else None)
            for (dim, labels), length in zip(trace(expression), shape, strict=True)
        ]

    def _by_name(self, variable: Variable, dim: str, trace: Callable[[Variable], Traced]) -> Ticks:
        """One dim of a variable of `pymc.dims`."""
        node = variable.owner
        name = operation_name(node.op) if node else ""
        if name in ("xtensorfromtensor", "rename"):
            old = trace(node.inputs[0])[variable.type.dims.index(dim)]
            return old if old.dim == dim else self.ticks(dim)
        inputs = [x for x in (node.inputs if node else ()) if dim in getattr(x.type, "dims", ())]
        found = [trace(x)[x.type.dims.index(dim)] for x in inputs]
        if name == "index" and inputs and inputs[0] is node.inputs[0]:
            place = 1 + inputs[0].type.dims.index(dim)
            if place < len(node.inputs):
                return _indexed(found[0], node.inputs[place])
        if name == "concat" and node.op.dim == dim:
            return _joined(found) if len(found) == len(node.inputs) else Ticks(dim)
        return Ticks(dim, _agreed(found).labels) if found else self.ticks(dim)


def _by_position(variable: Variable, trace: Callable[[Variable], Traced]) -> Traced | None:
    node = variable.owner
    if node is None or not hasattr(node.inputs[0].type if node.inputs else None, "ndim"):
        return None
    op, inputs, name = node.op, node.inputs, operation_name(node.op)
    if name in KEEPS_AXES and inputs[0].ndim == variable.ndim:
        return trace(inputs[0])
    if isinstance(op, DimShuffle):
        return tuple(Ticks() if i == "x" else trace(inputs[0])[i] for i in op.new_order)
    if isinstance(op, CAReduce):
        return tuple(own for i, own in enumerate(trace(inputs[0])) if i not in op.axis)
    if isinstance(op, Elemwise):
        return tuple(map(_agreed, zip(*map(trace, inputs), strict=True)))
    if name == "alloc":
        return (Ticks(),) * (variable.ndim - inputs[0].ndim) + trace(inputs[0])
    if name == "dot" and variable.ndim == 2:
        return trace(inputs[0])[0], trace(inputs[1])[1]
    if name == "join":
        columns = enumerate(zip(*map(trace, inputs), strict=True))
        return tuple(_joined(own) if i == op.axis else _agreed(own) for i, own in columns)
    if name in ("subtensor", "advancedsubtensor"):
        return _of_subtensor(node, trace)
    return None


def _of_subtensor(node: Apply, trace: Callable[[Variable], Traced]) -> Traced | None:
    """For scalars, slices and at most one vector, which leave the axes in their order."""
    old, indices = trace(node.inputs[0]), get_idx_list(node.inputs, node.op.idx_list)
    ranks = [getattr(index, "ndim", 0) for index in indices if not isinstance(index, slice)]
    arrays = [i for i, index in enumerate(indices) if not isinstance(index, slice)]
    if sum(ranks) > 1 or (any(ranks) and arrays[-1] - arrays[0] >= len(arrays)):
        return None
    new = []
    for ticks, index in zip(old, indices, strict=False):
        if isinstance(index, slice):
            new.append(_indexed(ticks, index))
        elif getattr(index, "ndim", 0):
            (own,) = trace(index)
            is_lookup = own.dim not in (None, ticks.dim) and index.dtype != "bool"
            new.append(own if is_lookup else _indexed(ticks, index))
    return (*new, *old[len(indices) :])


def _indexed(ticks: Ticks, index: Any) -> Ticks:
    """Labels that repeat, as a group's do on its rows, name nothing."""
    if (
        isinstance(index, Variable)
        and index.owner
        and operation_name(index.owner.op) == "makeslice"
    ):
        index = slice(*index.owner.inputs)
    parts = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
    symbolic = [part for part in parts if isinstance(part, Variable)]
    if ticks.labels is None or depends_on_chance(symbolic):
        return Ticks(ticks.dim if index == slice(None) else None)
    known = dict(zip(symbolic, evaluate(symbolic), strict=True))
    values = [known.get(part, part) for part in parts]
    if isinstance(index, slice):
        values = [slice(*(None if value is None else int(value) for value in values))]
    try:
        labels = ticks.labels[values[0]]
    except (IndexError, ValueError):  # the variable is not as long as its dim
        return Ticks()
    return Ticks(ticks.dim, labels) if labels.is_unique else Ticks()


def _joined(parts: Sequence[Ticks]) -> Ticks:
    if any(part.labels is None for part in parts):
        return Ticks()
    first, *rest = (part.labels for part in parts)
    labels = first.append(rest)  # type: ignore[union-attr]
    return Ticks(parts[0].dim, labels) if labels.is_unique else Ticks()


def _agreed(candidates: Iterable[Ticks]) -> Ticks:
    """What the operands of an elementwise operation say of one axis, unless they differ."""
    first, *others = [own for own in candidates if own.dim is not None] or [Ticks()]
    if any(other.dim != first.dim for other in others):
        return Ticks()
    is_same = first.labels is not None and all(first.labels.equals(x.labels) for x in others)
    return first if is_same else Ticks(first.dim)
