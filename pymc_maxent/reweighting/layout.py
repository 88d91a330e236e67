"""How draws are arranged and labelled, so that inputs line up and weights go back the same way."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

CHAINS = ("chain", "draw")


class Layout(NamedTuple):
    """The axes that run over draws: one for a table, and `chain` and `draw` for a posterior."""

    shape: tuple[int, ...]
    indexes: tuple[pd.Index | None, ...] = (None,)
    dims: tuple[str, ...] = ()
    """Empty unless the draws came from xarray."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def holds_chains(self) -> bool:
        """Whether these are the draws of a sampler, rather than the rows of a table."""
        return "draw" in self.dims or self._stacked_index() is not None

    def label(self, values: Any) -> Any:
        """One value per draw, in the container that the draws came in."""
        if not self.dims:
            if (index := self.indexes[0]) is None:
                return values
            return pd.Series(np.asarray(values), index, name="weight", copy=False)
        labelled = xr.DataArray(values.reshape(self.shape), dims=self.dims, name="weight")
        for dim, index in zip(self.dims, self.indexes, strict=True):
            if isinstance(index, pd.MultiIndex):
                labelled = labelled.assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))
            elif index is not None:
                labelled = labelled.assign_coords({dim: index.rename(dim)})
        return labelled

    def describe(self, row: int) -> str:
        """A draw as the user would look it up, such as "chain 1, draw 20"."""
        places = zip(self.indexes, np.unravel_index(row, self.shape), strict=True)
        ticks = [at if index is None else index[at] for index, at in places]
        return ", ".join(f"{dim} {at}" for dim, at in zip(self.dims or ["row"], ticks, strict=True))

    def order_of(self, other: "Layout", name: str, own_name: str) -> np.ndarray | None:
        """Where `other` keeps each of these draws, or None if it has them in the same order."""
        same_rank = len(other.shape) == len(self.shape)
        if other.size != self.size or (same_rank and other.shape != self.shape):
            mine, theirs = (" × ".join(f"{n:,}" for n in x.shape) for x in (self, other))
            raise ValueError(
                f"{name} has {theirs} rows, but {own_name} has {mine}. "
                "Every input needs one row for each draw, along its first axis."
            )
        if not same_rank:
            return self._order_of_stacked(other, name, own_name)
        dims = self.dims or ("row",)
        orders = [
            _order(own, index, f"{name} and {own_name} are labelled differently", dim)
            for own, index, dim in zip(self.indexes, other.indexes, dims, strict=True)
        ]
        if all(order is None for order in orders):
            return None
        full = (np.arange(n) if x is None else x for x, n in zip(orders, self.shape, strict=True))
        return np.ravel_multi_index(np.ix_(*full), self.shape).ravel()

    def _order_of_stacked(self, other: "Layout", name: str, own_name: str) -> np.ndarray | None:
        own, theirs = self._stacked_index(), other._stacked_index()
        return _order(own, theirs, f"{name} and {own_name} are labelled differently", "draw")

    def _stacked_index(self) -> pd.Index | None:
        """The (chain, draw) of each row, if that is known."""
        index = self.indexes[0]
        if self.dims == CHAINS and all(x is not None for x in self.indexes):
            return pd.MultiIndex.from_product(self.indexes)
        if isinstance(index, pd.MultiIndex) and set(index.names) == set(CHAINS):
            return index.reorder_levels(CHAINS)
        return None


def _order(own: pd.Index | None, other: pd.Index | None, fault: str, dim: str) -> np.ndarray | None:
    if own is None or other is None or own.equals(other):
        return None
    missing = ~own.isin(other)
    if missing.any():
        raise ValueError(
            f"{fault}: only one has {dim} {own[missing][0]}. "
            "Select the same draws from both, or pass plain arrays to pair them by position."
        )
    if not (own.is_unique and other.is_unique):
        repeated = own.append(other)[np.append(own.duplicated(), other.duplicated())][0]
        raise ValueError(f"{fault}, and {dim} {repeated} is repeated, so they cannot be paired.")
    return other.get_indexer(own)


def layout_of(data: xr.DataArray | xr.Dataset) -> Layout:
    """The draws of an xarray object: `chain` and `draw`, `sample`, or else its first dimension."""
    candidates = (CHAINS, ("sample",), ("draw",), tuple(map(str, data.dims))[:1])
    dims = next(dims for dims in candidates if set(dims) <= set(data.dims))
    return Layout(tuple(data.sizes[d] for d in dims), tuple(map(data.indexes.get, dims)), dims)
