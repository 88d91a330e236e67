"""The log prior of an updated model, in which the tilt is a term."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.graph.internals import extend_log_prior
from pymc_maxent.model.roles import marks_of
from pymc_maxent.results.record import Record
from pymc_maxent.results.solution import GROUP


def annotate(record: Record, idata: xr.DataTree, kwargs: Mapping[str, Any]) -> xr.DataTree:
    """Add the solution to what `pm.sample(**kwargs)` returned, and the tilt to any log prior."""
    if not isinstance(idata, xr.DataTree):
        return idata
    idata[GROUP] = record.solution.to_datatree()[GROUP]
    if "log_prior" in idata.children or (kwargs.get("idata_kwargs") or {}).get("log_prior"):
        compute_log_prior(record, idata)
    return idata


def compute_log_prior(record: Record, idata: xr.DataTree) -> xr.DataTree:
    """Add the group `log_prior` to `idata`, with the tilt and the prior's other Potentials.

    PyMC's function of this name leaves out the Potentials of a model that holds no tilt.
    """
    if "posterior" not in getattr(idata, "children", ()):
        raise ValueError("compute_log_prior takes a DataTree with a posterior group.")
    model = record.model
    idata["log_prior"] = with_potentials(
        pm.stats.compute_log_prior(
            idata, model=model, extend_inferencedata=False, progressbar=False
        ),
        model,
        prior_potential_names(record),
        idata.children["posterior"],
    )
    return idata


def with_potentials(
    terms: xr.Dataset, model: pm.Model, names: list[str], posterior: xr.DataTree
) -> xr.Dataset:
    """The terms of a log prior, and those of some Potentials that it lacks."""
    if names := [name for name in names if name not in terms]:
        totals = [pt.as_tensor(model[name], allow_xtensor_conversion=True).sum() for name in names]
        values = features_of(model, totals, posterior)
        terms = terms.assign(
            {n: (("chain", "draw"), x) for n, x in zip(names, values, strict=True)}
        )
    return terms


def prior_potential_names(record: Record) -> list[str]:
    """The updated model's Potentials that belong to its prior, the tilt among them."""
    return [
        potential.name
        for potential in record.model.potentials
        if potential.name == record.tilt_name or record.roles.get(potential.name) == "prior"
    ]


def _with_tilts(terms: xr.Dataset, model: pm.Model, posterior: xr.DataTree) -> xr.Dataset:
    """For PyMC's own `compute_log_prior`. A model that holds no tilt is left as it is."""
    names = []
    for potential in model.potentials:
        for mark in marks_of(model, potential):
            names += [potential.name, *(name for name, role in mark.roles if role == "prior")]
    return with_potentials(terms, model, [n for n in dict.fromkeys(names) if n in model], posterior)


extend_log_prior(_with_tilts)
