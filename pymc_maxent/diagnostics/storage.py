"""What an update adds to its draws, and whether a stored solution may be used again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.diagnostics.fingerprint import SCHEME
from pymc_maxent.errors import MaxEntError, StaleUpdateError
from pymc_maxent.solvers.solution import GROUP, Solution

if TYPE_CHECKING:
    from pymc_maxent.diagnostics.record import Record

AGREEMENT = 4.0  # standard errors
DIFFERENCES = {
    "on": "for the other value of `on`",
    "constraints": "for other constraints (their expressions, their order or their targets)",
    "model": "for another model (its priors, its variables' names, or data that λ depends on)",
}


def reused(solution: Solution, fingerprint: str, solve: Callable[[], Solution]) -> Solution:
    """The stored solution, unless it was made for anything but the update with this fingerprint."""
    then, now = (_parts(text) for text in (solution.fingerprint, fingerprint))
    changed = [key for key in DIFFERENCES if then.get(key) != now[key]]
    if not then:
        cause = "does not say which model it is for, as only a ConstraintUpdate's does"
    elif then.get("scheme") not in ("1", SCHEME):
        cause = "was stored by a release that identifies models in another way"
    elif not changed or (
        then["scheme"] == "1" and "on" not in changed and _agrees(solution, solve)
    ):
        return replace(solution, fingerprint=fingerprint)
    else:
        # The timing decides how much of the model counts, so it alone explains a changed model.
        changed = [key for key in changed if key != "model" or "on" not in changed]
        cause = "was solved " + " and ".join(DIFFERENCES[key] for key in changed)
    stated = [
        f"{label} {target}" for label, target in zip(solution.labels, solution.targets, strict=True)
    ]
    quoted = ", ".join(stated[:3]) + (", ..." if len(stated) > 3 else "")
    raise StaleUpdateError(f"The solution of {quoted} {cause}. Leave out solution= to solve again.")


def _agrees(stored: Solution, solve: Callable[[], Solution]) -> bool:
    """Whether a solution that its older digests cannot vouch for is what a new solve gives."""
    try:
        new = solve()
    except MaxEntError:
        return False
    if (len(new.lam), len(new.nuisance)) != (len(stored.lam), len(stored.nuisance)):
        return False
    pairs = zip(new.targets, stored.targets, strict=True)
    if any(now != then for now, then in pairs if now.startswith("=")):
        return False
    unit = np.where((new.sd > 0) & (new.sd < np.inf), new.sd, 1.0)
    gaps: list[tuple] = [
        (stored.lam - new.lam, np.hypot(stored.lam_se, new.lam_se), 1 / unit),
        (stored.log_z - new.log_z, np.hypot(stored.log_z_se, new.log_z_se), 1 + abs(new.log_z)),
    ]
    return all(np.all(abs(gap) <= AGREEMENT * se + 1e-6 * size) for gap, se, size in gaps)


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
