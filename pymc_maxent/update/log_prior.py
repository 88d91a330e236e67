"""Make PyMC's own `compute_log_prior` count a tilt, which it would leave out as a Potential."""

import xarray as xr
from pymc import Model

from pymc_maxent.diagnostics.storage import with_potentials
from pymc_maxent.graph.internals import extend_log_prior
from pymc_maxent.update.roles import marks_of


def _with_tilts(terms: xr.Dataset, model: Model, posterior: xr.DataTree) -> xr.Dataset:
    """Other models are left as they are."""
    names = []
    for potential in model.potentials:
        for mark in marks_of(model, potential):
            names += [potential.name, *(name for name, role in mark.roles if role == "prior")]
    return with_potentials(terms, model, [n for n in dict.fromkeys(names) if n in model], posterior)


extend_log_prior(_with_tilts)
