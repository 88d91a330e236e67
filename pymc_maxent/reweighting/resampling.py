"""Turn weighted draws into equally weighted ones, as a DataTree that ArviZ can use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_maxent.reweighting.layout import CHAINS, Layout, layout_of
from pymc_maxent.solvers.dual import Array

BEYOND_CHANCE, MAX_COMPARED = 6.5, 1000  # standard errors, and elements of one variable


def as_groups(data: Any, layout: Layout) -> dict[str, xr.Dataset]:
    """Any container of draws, as the groups of a DataTree."""
    if isinstance(data, xr.DataTree):
        if data.children:
            return {node.relative_to(data): node.to_dataset() for node in data.subtree}
        return {data.name or "posterior": data.to_dataset()}
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "x")
    elif isinstance(data, pd.Series):
        data = data.to_frame("x" if data.name is None else data.name)
    elif not isinstance(data, xr.Dataset | pd.DataFrame | Mapping):
        data = {"x": data}
    if isinstance(data, pd.DataFrame):
        columns = {str(name): ("row", column.to_numpy()) for name, column in data.items()}
        index = xr.Coordinates({"row": data.index.to_flat_index().rename("row")})
        data = xr.Dataset(columns, index)
    elif not isinstance(data, xr.Dataset):
        data = xr.Dataset({name: _variable(x, name, layout) for name, x in data.items()})
    return {"posterior": data}


def _variable(values: Any, name: str, layout: Layout) -> xr.DataArray:
    if isinstance(values, xr.DataArray):
        return values
    if isinstance(values, pd.Series):
        return as_groups(values, layout)["posterior"].to_dataarray().squeeze("variable", drop=True)
    if scipy.sparse.issparse(values):
        raise TypeError("ArviZ cannot hold sparse draws. Resample row numbers: np.arange(n).")
    shape = np.shape(values)
    own = CHAINS if layout.dims == CHAINS and shape[:2] == layout.shape else ("row",)
    others = (f"{name}_dim_{i}" for i in range(len(shape) - len(own)))
    return xr.DataArray(values, dims=[*own, *others])


def weighted_groups(
    groups: dict[str, xr.Dataset], layout: Layout, weights: Array, group: str | None
) -> list[str]:
    """The names of the groups that hold the weighted draws, the one they came from first."""
    if group is None:
        present = [x for x in ("posterior", "prior") if x in groups] or list(groups)[-1:]
        fitting = [x for x in present if layout_of(groups[x]).size == layout.size] or present[:1]
        is_prior = len(fitting) > 1 and _depend_on(weights, groups["prior"])
        group = "prior" if is_prior else fitting[0]
    if group not in groups:
        raise ValueError(f"The data has no group {group!r}. It has {sorted(set(groups) - {'.'})}.")
    dims = set(layout_of(groups[group]).dims)
    if not dims:
        raise ValueError(f"The group {group!r} holds no draws to resample.")
    others = (name for name in groups if name != group and _run(name) == _run(group))
    return [group, *(name for name in others if dims <= set(groups[name].dims))]


def _depend_on(weights: Array, prior: xr.Dataset) -> bool:
    """Whether weights move some prior draws. Those are independent, so others' weights cannot."""
    dims, change = layout_of(prior).dims, weights - weights.mean()
    for variable in prior.data_vars.values():
        if set(dims) <= set(variable.dims) and variable.dtype.kind in "biuf":
            draws = variable.transpose(*dims, ...).to_numpy().reshape(len(weights), -1)
            ranks = scipy.stats.rankdata(draws[:, :MAX_COMPARED], axis=0) - (len(weights) + 1) / 2
            scores = np.hstack([ranks, abs(ranks)])
            if np.any(
                abs(change @ scores)
                > BEYOND_CHANCE * np.linalg.norm(change) * (scores.std(axis=0) + 1e-9)
            ):
                return True
    return False


def _run(group: str) -> tuple[bool, bool]:
    """Which run of a sampler an ArviZ group belongs to. `log_prior` is of the posterior's draws."""
    return "prior" in group.split("_") and group != "log_prior", group.startswith("warmup")


def take(dataset: xr.Dataset, name: str, layout: Layout, rows: np.ndarray) -> xr.Dataset:
    """A group at the weighted draws `rows`, whose shape is the new (chain, draw)."""
    own = layout_of(dataset)
    order = layout.order_of(own, f"The data's {name}", "the reweighted input")
    places = np.unravel_index(rows if order is None else order[rows], own.shape)
    labels = [key for key, x in dataset.coords.items() if set(x.dims) & set(own.dims)]
    indexers = {
        d: xr.Variable(("_chain", "_draw"), x) for d, x in zip(own.dims, places, strict=True)
    }
    taken = dataset.drop_vars([*labels, *CHAINS], errors="ignore").isel(indexers)
    taken = taken.rename(_chain="chain", _draw="draw").transpose(*CHAINS, ...)
    return taken.assign_coords(chain=np.arange(rows.shape[0]), draw=np.arange(rows.shape[1]))
