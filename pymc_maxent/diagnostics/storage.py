"""What an update adds to its draws, and whether a stored solution may be used again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.diagnostics.fingerprint import fingerprint
from pymc_maxent.errors import StaleUpdateError
from pymc_maxent.solvers.solution import GROUP, Solution

if TYPE_CHECKING:
    from pymc_maxent.diagnostics.record import Record

__all__ = ["annotate", "compute_log_prior", "fingerprint", "require_match"]

DIFFERENCES = {
    "on": "for the other value of `on`",
    "constraints": "for other constraints (their expressions, their order or their targets)",
    "model": "for another model (its priors, its variables' names, or data that λ depends on)",
}


def require_match(solution: Solution, fingerprint: str) -> None:
    """Refuse a solution that was made for anything but the update with this fingerprint."""
    if solution.fingerprint == fingerprint:
        return
    then, now = (_parts(text) for text in (solution.fingerprint, fingerprint))
    if not then:
        cause = "does not say which model it is for, as only a ConstraintUpdate's does"
    elif then.get("scheme") != now["scheme"]:
        cause = "was stored by a release that identifies models in another way"
    else:
        changed = [key for key in DIFFERENCES if then.get(key) != now[key]]
        # The timing decides how much of the model counts, so it alone explains a changed model.
        changed = [key for key in changed if key != "model" or "on" not in changed]
        cause = "was solved " + " and ".join(DIFFERENCES[key] for key in changed)
    stated = [
        f"{label} {target}" for label, target in zip(solution.labels, solution.targets, strict=True)
    ]
    quoted = ", ".join(stated[:3]) + (", ..." if len(stated) > 3 else "")
    raise StaleUpdateError(f"The solution of {quoted} {cause}. Leave out solution= to solve again.")


def _parts(fingerprint: str) -> dict[str, str]:
    return dict(part.partition("=")[::2] for part in fingerprint.split())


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

    PyMC's function of this name leaves Potentials out, so `psense` would power-scale the prior
    from before the update.
    """
    if "posterior" not in getattr(idata, "children", ()):
        raise ValueError("compute_log_prior takes a DataTree with a posterior group.")
    model, posterior = record.model, idata.children["posterior"]
    log_prior = pm.stats.compute_log_prior(
        idata, model=model, extend_inferencedata=False, progressbar=False
    )
    names = prior_potential_names(record)
    if names:
        totals = [pt.as_tensor(model[name], allow_xtensor_conversion=True).sum() for name in names]
        for name, values in zip(names, features_of(model, totals, posterior), strict=True):
            log_prior[name] = (("chain", "draw"), values)
    idata["log_prior"] = log_prior
    return idata


def prior_potential_names(record: Record) -> list[str]:
    """The updated model's Potentials that belong to its prior, the tilt among them."""
    return [
        potential.name
        for potential in record.model.potentials
        if potential.name == record.tilt_name or record.roles.get(potential.name) == "prior"
    ]
