"""Evaluate features on draws as ArviZ stores them."""

from collections.abc import Sequence

import xarray as xr
from pymc import Model
from pytensor.graph import Variable, ancestors

from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.model.stored_draws import as_rows
from pymc_maxent.solvers.dual import Array


def features_of(model: Model, features: Sequence[Variable], group: xr.DataTree) -> Array:
    """The features at each draw of `group`, with shape (feature, chain, draw)."""
    dataset = group.to_dataset()
    dataset = dataset.expand_dims([dim for dim in ("chain",) if dim not in dataset.dims])
    stored = [variable for variable in model.unobserved_RVs if variable.name in dataset]
    # A Deterministic stands in for free variables only where those were not kept.
    free = [rv for rv in model.free_RVs if rv in stored]
    stand_ins = [v for v in stored if _missing(model, [v], free)]
    if missing := _missing(model, features, free + stand_ins):
        raise ValueError(f"The {group.name} group lacks {missing}, which the constraints need.")

    upstream = set(ancestors(features, blockers=free + stand_ins))
    rows = {v: as_rows(model, v, dataset[v.name]) for v in free + stand_ins if v in upstream}
    chains, draws = dataset.sizes["chain"], dataset.sizes["draw"]
    values = BatchFunction(features, rows)(chains * draws, *rows.values())
    return stack_rows(values).reshape(-1, chains, draws)


def _missing(model: Model, outputs: Sequence[Variable], given: list[Variable]) -> list[str]:
    upstream = set(ancestors(outputs, blockers=given)).difference(given)
    return [rv.name for rv in model.free_RVs if rv in upstream]
