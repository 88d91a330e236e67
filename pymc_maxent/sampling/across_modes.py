"""`pm.sample`, with jumps between modes where its chains turn out to miss some."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable, ancestors

from pymc_maxent.graph.internals import model_view
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.model.drawable import without_warp
from pymc_maxent.model.flat_density import FlatDensity, RandomDensityError
from pymc_maxent.model.measure import Measure
from pymc_maxent.model.stored_draws import as_rows
from pymc_maxent.sampling.compound import default_steps
from pymc_maxent.sampling.modes import ModeJump, Modes, find_modes
from pymc_maxent.sampling.tilted_density import TiltedDensity

# With these the user has chosen where or how to sample.
OWN_CHOICES = ("step", "trace", "callback", "initvals", "nuts_sampler")
NUTS_OPTIONS = ("target_accept", "max_treedepth")

_log = logging.getLogger("pymc")


def sample_across_modes(
    model: pm.Model, constrained: Sequence[Variable], draws: int, **kwargs: Any
) -> xr.DataTree:
    """Only modes in which the `constrained` variables differ are the update's concern."""
    idata = pm.sample(draws, model=model, **kwargs)
    if not constrained or any(kwargs.get(key) is not None for key in OWN_CHOICES):
        return idata
    # A warp's graph is slow to build, and only the jumps between modes need it.
    plain = {rv: without_warp(transform) for rv, transform in model.rvs_to_transforms.items()}
    missed = _missed_modes(model_view(model, rvs_to_transforms=plain), constrained, idata)
    if missed is not None and plain != model.rvs_to_transforms:
        missed = _missed_modes(model, constrained, idata)
    if missed is None:
        return idata
    values, modes, start = missed
    _log.info("The chains did not cover the updated model's modes. Sampling again.")
    if len(modes) == 1:
        return pm.sample(draws, model=model, initvals=start, **kwargs)
    options = {key: kwargs.pop(key) for key in NUTS_OPTIONS if key in kwargs}
    options |= {
        key: x for key, x in (kwargs.pop("nuts", None) or {}).items() if key in NUTS_OPTIONS
    }
    steps = default_steps(model, model.initial_point(random_seed=0), **options)
    steps.append(ModeJump(values, model=model, modes=modes))
    return pm.sample(draws, model=model, step=steps, initvals=start, **kwargs)


@one_at_a_time
def _missed_modes(
    model: pm.Model, constrained: Sequence[Variable], idata: Any
) -> tuple[list[Variable], Modes, dict[str, np.ndarray]] | None:
    """The value variables, their modes, and a point in the heaviest."""
    prior = Measure.of(model, constrained, model.potentials, model.observed_RVs)
    posterior = getattr(idata, "children", {}).get("posterior", {})
    if not all(rv.name in posterior for rv in prior.variables) or not posterior.sizes["draw"]:
        return None
    try:
        tilt = TiltedDensity(space := FlatDensity(prior))
    except (RandomDensityError, NotImplementedError):
        return None
    position = space.locate([as_rows(model, rv, posterior[rv.name]) for rv in prior.variables])
    position = np.nan_to_num(position, posinf=700, neginf=-700)
    # A mode that would get under ten of the draws is no loss.
    rng = np.random.default_rng(0)
    modes = find_modes(tilt, tilt.first_setting(rng, position), position, rng, 10 / len(position))
    if modes is None:
        return None
    if len(modes) > 1:
        upstream = set(ancestors(constrained))
        is_own = np.array([rv in upstream for rv in prior.variables])[space.owner]
        differs = np.ptp(modes.centres, axis=0) > np.linalg.norm(modes.roots[0], axis=0) / 2
        if not (differs & is_own).any() or modes.are_crossed(position, posterior.sizes["chain"]):
            return None
    start = zip(prior.variables, space.draws_at(modes.centres[:1]), strict=True)
    return space.values, modes, {rv.name: rows[0] for rv, rows in start}
