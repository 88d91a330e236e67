"""The labels along an expression's axes, and lining targets up with them."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.xtensor.type import XTensorType

from pymc_maxent.constraints.printing import operation_name

type Dims = tuple[str | None, ...]

KEEPS_AXES = {"viewop", "specifyshape", "softmax", "logsoftmax", "cumop", "tensorfromxtensor"}


class Axis(NamedTuple):
    """One axis of an expression or a target, with as much as is known of it."""

    length: int
    dim: str | None = None
    labels: pd.Index | None = None


class Labelling(NamedTuple):
    """What a model knows about axes: each named variable's dims, and each dim's labels."""

    dims: Mapping[Variable, Sequence[str | None]]
    coords: Mapping[str, Sequence | None]

    def axes(self, expression: Variable, shape: tuple[int, ...]) -> list[Axis]:
        axes = []
        for dim, length in zip(self._infer_dims(expression), shape, strict=True):
            labels = self.coords.get(dim) if dim else None
            known = labels is not None and len(labels) == length
            axes.append(Axis(length, dim, pd.Index(labels) if known else None))
        return axes

    def _infer_dims(self, expression: Variable) -> Dims:
        """Follow dims from the named variables through the operations that plainly keep them."""

        @cache
        def dims_of(variable: Variable) -> Dims:
            unknown = (None,) * variable.ndim
            if isinstance(variable.type, XTensorType):
                return variable.type.dims
            if variable in self.dims:
                return (*self.dims[variable], *unknown)[: variable.ndim]
            if variable.owner is None or variable.ndim == 0:
                return unknown
            op, inputs = variable.owner.op, variable.owner.inputs
            if operation_name(op) in KEEPS_AXES and inputs[0].ndim == variable.ndim:
                return dims_of(inputs[0])
            if isinstance(op, DimShuffle):
                return tuple(None if i == "x" else dims_of(inputs[0])[i] for i in op.new_order)
            if isinstance(op, CAReduce):
                return tuple(d for i, d in enumerate(dims_of(inputs[0])) if i not in op.axis)
            if isinstance(op, Elemwise):
                named = (set(column) - {None} for column in zip(*map(dims_of, inputs), strict=True))
                return tuple(names.pop() if len(names) == 1 else None for names in named)
            if operation_name(op) == "dot" and variable.ndim == 2:
                return dims_of(inputs[0])[0], dims_of(inputs[1])[1]
            return unknown

        return dims_of(expression)

    def align(self, target: Any, axes: list[Axis], name: str) -> np.ndarray:
        """Broadcast a target to an expression's axes, by label where both have labels."""
        shape = tuple(axis.length for axis in axes)
        values = _as_floats(target, name)
        own_axes = _axes_of(target)
        if own_axes and len(own_axes) <= len(axes):
            places = _match_axes(own_axes, axes)
            for i, (own, place) in enumerate(zip(own_axes, places, strict=True)):
                values = values.take(self._order(own, axes[place], name), axis=i)
            values = values.reshape(values.shape + (1,) * (len(axes) - len(places)))
            values = np.moveaxis(values, range(len(places)), places)
        try:
            return np.broadcast_to(values, shape)
        except ValueError:
            raise ValueError(
                f"{name} has shape {shape}, but its target has shape {np.shape(target)}. "
                "Give one number, or one for each element."
            ) from None

    def _order(self, own: Axis, axis: Axis, name: str) -> np.ndarray:
        """Where to find, along a target's axis, the value for each element along `axis`."""
        if own.labels is None:
            return np.arange(own.length)
        if axis.labels is None:
            for dim, labels in self.coords.items():
                index = pd.Index(labels or ())
                if _same_labels(own.labels, index) and not own.labels.equals(index):
                    raise ValueError(
                        f"The target of {name} has the labels of {dim!r} in another order, but the "
                        "expression has no dims to match them to. Wrap it in "
                        f"pm.Deterministic(..., dims={dim!r}), or pass a plain array."
                    )
            return np.arange(own.length)
        if _same_labels(own.labels, axis.labels):
            same_order = own.labels.equals(axis.labels)
            return np.arange(own.length) if same_order else own.labels.get_indexer(axis.labels)
        if own.labels.equals(pd.RangeIndex(axis.length)):  # pandas' way of saying "no labels"
            return np.arange(own.length)
        missing = [label for label in axis.labels if label not in own.labels]
        unknown = [label for label in own.labels if label not in axis.labels]
        raise ValueError(
            f"The target of {name} needs each label of {axis.dim!r} once: it lacks {missing[:5]} "
            f"and adds {unknown[:5]}. Index the expression to constrain only some elements."
        )


def _as_floats(target: Any, name: str) -> np.ndarray:
    try:
        if isinstance(target, pd.Series | pd.DataFrame):
            return target.to_numpy(dtype=np.float64, na_value=np.nan)
        return np.ma.filled(np.ma.asarray(target, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise TypeError(f"The target of {name} must be real numbers: {error}") from None


def _axes_of(target: Any) -> list[Axis]:
    if isinstance(target, xr.DataArray):
        return [Axis(n, str(dim), target.indexes.get(dim)) for dim, n in target.sizes.items()]
    if isinstance(target, pd.Series | pd.DataFrame):
        return [Axis(len(index), index.name, index) for index in target.axes]
    return []


def _same_labels(a: pd.Index | None, b: pd.Index | None) -> bool:
    if a is None or b is None or len(a) != len(b):
        return False
    return a.equals(b) or (a.is_unique and b.is_unique and bool(a.isin(b).all()))


def _match_axes(own_axes: list[Axis], axes: list[Axis]) -> list[int]:
    """The expression's axis for each of a target's: by name, then by labels, then by position."""
    usual = range(len(axes) - len(own_axes), len(axes))
    places: list[int | None] = [None] * len(own_axes)
    for matches in (
        lambda own, axis: own.dim is not None and own.dim == axis.dim,
        lambda own, axis: (
            not isinstance(own.labels, pd.RangeIndex) and _same_labels(own.labels, axis.labels)
        ),
        lambda own, axis: True,
    ):
        for i, own in enumerate(own_axes):
            if places[i] is None:
                free = (k for k in (usual[i], *reversed(range(len(axes)))) if k not in places)
                places[i] = next((k for k in free if matches(own, axes[k])), None)
    return [place for place in places if place is not None]
