"""Lining targets up with the labels of an expression's axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_maxent.constraints.axes import Axis

type Coords = Mapping[str, Sequence | None]


def align(target: Any, axes: list[Axis], coords: Coords, name: str, unnamed: float) -> np.ndarray:
    """Broadcast a target to an expression's axes, by label where both have labels.

    Elements whose labels the target leaves out get the value `unnamed`.
    """
    shape, is_keyed = tuple(axis.length for axis in axes), isinstance(target, Mapping)
    target = _labelled(target)
    values, own_axes = _as_floats(target, name), _axes_of(target)
    if own_axes and len(own_axes) <= len(axes):
        places = _match_axes(own_axes, axes)
        for i, (own, place) in enumerate(zip(own_axes, places, strict=True)):
            order = _order(own, axes[place], coords, name, is_keyed)
            if order is not None:  # −1 picks the padding
                padding = [(0, int(k == i)) for k in range(values.ndim)]
                values = np.pad(values, padding, constant_values=unnamed).take(order, axis=i)
        values = values.reshape(values.shape + (1,) * (len(axes) - len(places)))
        values = np.moveaxis(values, range(len(places)), places)
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {shape}, but its target has shape {np.shape(target)}. "
            "Give one number, or one for each element."
        ) from None


def has_labels(target: Any) -> bool:
    return not isinstance(target, float | int | np.ndarray) and bool(_axes_of(_labelled(target)))


def has_model_labels(target: Any, coords: Coords) -> bool:
    return any(_coordinate_of(own.labels, coords) for own in _axes_of(_labelled(target)))


def column_names(table: Any) -> pd.Index | None:
    """Those of a polars or Dask DataFrame, or of an Arrow table."""
    names = getattr(table, "column_names", getattr(table, "columns", None))
    return None if names is None else pd.Index(names)


def _labelled(target: Any) -> Any:
    """Any target that has labels, as pandas or xarray holds it."""
    if isinstance(target, Mapping):
        return pd.Series(target)
    if isinstance(target, pd.Series | pd.DataFrame | xr.DataArray):
        return target
    if (names := column_names(target)) is None:
        return target
    table = pd.DataFrame(np.asarray(target), columns=names)
    return table.iloc[0] if len(table) == 1 else table  # polars gives column means as one row


def _order(own: Axis, axis: Axis, coords: Coords, name: str, is_keyed: bool) -> np.ndarray | None:
    """Where to find, along a target's axis, the value for each element along `axis`.

    None pairs them by position.
    """
    labels, known = own.labels, axis.labels
    if labels is None or labels.equals(known):
        return None
    # A default index is pandas' way of saying "no labels".
    is_default = not is_keyed and labels.equals(pd.RangeIndex(own.length))
    if is_default and not _same_labels(labels, known):
        return None
    if known is None:
        if dim := _coordinate_of(labels, coords):
            raise ValueError(
                f"The target of {name} has labels of {dim!r}, but they cannot be traced through "
                "the expression. Give it dims of its own with pm.Deterministic(..., dims=...), or "
                "pass a plain array in its order."
            )
        if not (is_keyed and labels.isin(range(axis.length)).all()):
            return None
        known = pd.RangeIndex(axis.length)  # a dict's whole numbers are positions
    where = "its columns" if axis.dim is None else repr(axis.dim)
    if len(unknown := labels[~labels.isin(known)]):
        missing = known[~known.isin(labels)][:5].tolist()
        raise ValueError(
            f"The target of {name} {f'lacks {missing} and ' * bool(missing)}adds "
            f"{unknown[:5].tolist()}. It may leave labels out, but can name only those that the "
            f"expression has along {where}."
        )
    if not labels.is_unique:
        repeated = labels[labels.duplicated()].tolist()
        raise ValueError(f"The target of {name} names {repeated[0]!r} twice. Give it one value.")
    return labels.get_indexer(known)


def _coordinate_of(labels: pd.Index | None, coords: Coords) -> str | None:
    """The model's dim that some labels seem to come from."""
    if labels is None or labels.equals(pd.RangeIndex(len(labels))):
        return None
    for dim, values in coords.items():
        shared = labels.isin(values or ())
        # Numbers meet by chance, as a table's row numbers and a model's do.
        if shared.all() or (shared.any() and not pd.api.types.is_numeric_dtype(labels)):
            return dim
    return None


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


def _is_among(labels: pd.Index | None, known: pd.Index | None) -> bool:
    return labels is not None and known is not None and bool(labels.isin(known).all())


def _match_axes(own_axes: list[Axis], axes: list[Axis]) -> list[int]:
    """The expression's axis for each of a target's: by name, then by labels, then by position."""
    usual = range(len(axes) - len(own_axes), len(axes))
    places: list[int | None] = [None] * len(own_axes)
    for matches in (
        lambda own, axis: own.dim is not None and own.dim == axis.dim,
        lambda own, axis: (
            not isinstance(own.labels, pd.RangeIndex) and _same_labels(own.labels, axis.labels)
        ),
        lambda own, axis: (
            not isinstance(own.labels, pd.RangeIndex) and _is_among(own.labels, axis.labels)
        ),
        lambda own, axis: True,
    ):
        for i, own in enumerate(own_axes):
            if places[i] is None:
                free = (k for k in (usual[i], *reversed(range(len(axes)))) if k not in places)
                places[i] = next((k for k in free if matches(own, axes[k])), None)
    return [place for place in places if place is not None]
