"""Draws as ArviZ stores them, in a model's own order."""

import numpy as np
import pandas as pd
import xarray as xr
from pymc import Model
from pytensor.graph import Variable


def as_rows(model: Model, variable: Variable, draws: xr.DataArray) -> np.ndarray:
    """One row per draw, with axes and labels in the model's order."""
    dims = [d for d in model.named_vars_to_dims.get(variable.name, ()) if d in draws.dims]
    for dim in dims:
        labels = pd.Index(model.coords.get(dim) or ())
        is_labelled = dim in draws.indexes and labels.is_unique and len(labels)
        if is_labelled and labels.isin(draws.indexes[dim]).all():
            draws = draws.sel({dim: labels})
    complete = len(dims) == variable.ndim
    values = draws.transpose("chain", "draw", *(dims if complete else [...])).to_numpy()
    return values.reshape(-1, *values.shape[2:]).astype(variable.dtype)
