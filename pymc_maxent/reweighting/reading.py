"""Read draws from whatever holds them, without copying where that can be avoided."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from numpy.lib.stride_tricks import as_strided
from pytensor.graph import Variable

from pymc_maxent.constraints.axes import Axis
from pymc_maxent.constraints.labels import column_names
from pymc_maxent.reweighting.layout import Layout, layout_of

# By how pandas' name for a kind of value starts.
NOT_NUMBERS = {
    ("date", "period"): 'Count from some day, as in (dates - dates.min()) / np.timedelta64(1, "D")',
    "timedelta": 'Divide by a unit, as in durations / np.timedelta64(1, "D")',
    "time": "Give the hours or seconds since midnight",
    "complex": "Constrain the real and imaginary parts apart",
    "": "For the shares of categories, pass pd.get_dummies(column)",
}


@dataclass(frozen=True)
class Columns:
    """The columns of a DataFrame that are not one array in memory, left where they are."""

    arrays: list[np.ndarray]

    def stacked(self) -> np.ndarray:
        return np.array(self.arrays).T

    def __getitem__(self, index: tuple[np.ndarray]) -> "Columns":
        return Columns([self.arrays[i] for i in index[0]])


class Draws(NamedTuple):
    """One input: a NumPy, Dask or sparse array of real numbers with the draws on its first axis."""

    values: Any
    layout: Layout
    axes: list[Axis]


def is_lazy(values: Any) -> bool:
    dask = sys.modules.get("dask.array")
    return dask is not None and isinstance(values, dask.Array)


def read(data: Any, name: str) -> Draws:
    """Take the numbers and the labels of one input apart."""
    if isinstance(data, Variable):
        raise TypeError(
            f"{name} is a PyTensor expression, but reweight needs draws, such as "
            "idata.posterior['x']. To update a model, use ConstraintUpdate."
        )
    if isinstance(data, xr.Dataset | xr.DataTree | Mapping):
        raise TypeError(f"{name} holds several variables. Give each its own constraint.")
    if isinstance(data, xr.DataArray) and data.ndim:
        draws = _read_xarray(data, name)
    elif isinstance(data, pd.Series | pd.DataFrame):
        axes = [Axis(len(index), index.name, index) for index in data.axes[1:]]
        draws = Draws(_read_pandas(data, name), Layout((len(data),), (data.index,)), axes)
    else:
        values = _real(data, name)
        if values.ndim == 0:
            raise ValueError(f"{name} is a single number. It needs one value for each draw.")
        draws = Draws(values, Layout(values.shape[:1]), [Axis(n) for n in values.shape[1:]])
        if values.ndim == 2 and (names := column_names(data)) is not None:
            draws = draws._replace(axes=[Axis(len(names), None, names)])
    if draws.layout.size == 0:
        raise ValueError(f"{name} is empty: it has no rows to reweight.")
    return draws


def _read_xarray(data: xr.DataArray, name: str) -> Draws:
    layout = layout_of(data)
    data = data.transpose(*layout.dims, ...)
    others = data.dims[len(layout.dims) :]
    axes = [Axis(data.sizes[dim], str(dim), data.indexes.get(dim)) for dim in others]
    values = _real(data.data, name).reshape(layout.size, *(axis.length for axis in axes))
    return Draws(values, layout, axes)


def _read_pandas(data: pd.Series | pd.DataFrame, name: str) -> Any:
    if isinstance(data, pd.Series):
        if data.dtype == object or isinstance(data.dtype, pd.CategoricalDtype):
            data = pd.Series(data.to_numpy(object)).convert_dtypes()
        if data.dtype.kind == "O" and _holds_numbers(data):  # such as Decimals or Fractions
            data = data.astype(object).fillna(np.nan).astype(np.float64)
        if data.dtype.kind not in "biuf" and len(data):
            raise _not_numbers(name, data)
        is_plain = isinstance(data.dtype, np.dtype)
        return data.to_numpy() if is_plain else data.to_numpy(np.float64, na_value=np.nan)
    dtypes = set(data.dtypes)
    if dtypes and all(isinstance(x, pd.SparseDtype) and x.fill_value == 0 for x in dtypes):
        return _real(data.sparse.to_coo(), name)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf":
        # Only a frame that is one array in memory gives the same view twice.
        head = data.iloc[:1]
        if np.may_share_memory(head.to_numpy(), head.to_numpy()):
            return data.to_numpy()
    return Columns([_read_pandas(x, f"Column {label!r} of {name}") for label, x in data.items()])


def _real(values: Any, name: str) -> Any:
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array(lengths=True)
    if is_lazy(values):
        values = values.copy().compute_chunk_sizes() if np.isnan(values.size) else values
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    elif not scipy.sparse.issparse(values):
        values = np.asarray(values)
    if values.dtype == object and not is_lazy(values):
        return _read_pandas(pd.Series(values.ravel()), name).reshape(values.shape)
    if values.dtype.kind not in "biuf":
        raise _not_numbers(name, np.empty(0, values.dtype))
    if scipy.sparse.issparse(values):
        values = (scipy.sparse.csc_array if values.format == "csc" else scipy.sparse.csr_array)(
            values
        )
        if not values.has_canonical_format:  # SciPy would otherwise tidy the user's own arrays
            (values := values.copy()).sum_duplicates()
    return values


def _holds_numbers(column: pd.Series) -> bool:
    return all(isinstance(value, Real | Decimal) for value in column.dropna())


def _not_numbers(name: str, values: Any) -> TypeError:
    kind = pd.api.types.infer_dtype(values)
    advice = next((text for start, text in NOT_NUMBERS.items() if kind.startswith(start)))
    return TypeError(f"{name} holds {kind} values, not real numbers. {advice}.")


def joined(parts: list[Any]) -> list[Any]:
    """Matrices, with neighbouring columns of one array put back together as a single view."""
    result = parts[:1]
    for part in parts[1:]:
        last = result[-1]
        if (step := _column_step(last, part)) is None:
            result.append(part)
        else:
            shape = (len(last), last.shape[1] + 1)
            result[-1] = as_strided(last, shape, (last.strides[0], step), writeable=False)
    return result


def _column_step(last: Any, column: Any) -> int | None:
    """The bytes from one column to the next, if `column` carries on where `last` ends."""
    if not (isinstance(last, np.ndarray) and isinstance(column, np.ndarray)):
        return None
    if (column.shape[1], column.dtype, column.strides[0]) != (1, last.dtype, last.strides[0]):
        return None
    step = column.ctypes.data - last[:, -1].ctypes.data
    is_even = last.shape[1] == 1 or step == last.strides[1]
    return step if step > 0 and is_even and _owner(last) is _owner(column) else None


def _owner(array: Any) -> Any:
    return array if getattr(array, "base", None) is None else _owner(array.base)
