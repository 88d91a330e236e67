"""Sample a model whose density still jumps: NUTS on a smooth stand-in, and then a correction."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import treedict, treelist
from pytensor.graph import Variable

from pymc_maxent.graph.internals import model_view
from pymc_maxent.jumps.soften import steered
from pymc_maxent.results.monte_carlo import systematic
from pymc_maxent.sampling.across_modes import sample_across_modes

LOG_WEIGHT = "maxent_log_weight"
OVERSAMPLING = 3
LEAST_ESS = 0.25  # of the reweighted draws, per draw asked for
# These ask for a sampler or a result that cannot be corrected afterwards.
UNCORRECTABLE = ("step", "trace", "callback")

_log = logging.getLogger("pymc")


def sample_with_jumps(
    model: pm.Model, constrained: Sequence[Variable], draws: int, **kwargs: Any
) -> xr.DataTree:
    """`pm.sample`, but where jumps are left it samples with slopes in their place.

    Those draws are then resampled by their exact importance weights. Each chain keeps its order,
    so a draw that is picked twice shows in the effective sample size as autocorrelation.
    """
    tilts = [p for p in steered(model) if len(p.owner.inputs) > 2]
    has_guides = tilts and all(p.owner.inputs[1] is not p.owner.inputs[0] for p in tilts)
    is_custom = any(kwargs.get(key) is not None for key in UNCORRECTABLE)
    if not has_guides or is_custom or not kwargs.get("return_inferencedata", True) or draws < 1:
        return sample_across_modes(model, constrained, draws, **kwargs)

    own = dict(kwargs)
    if own.get("var_names") is not None:
        own["var_names"] = [*own["var_names"], LOG_WEIGHT]
    idata = sample_across_modes(
        _with_guides(model, tilts), constrained, OVERSAMPLING * draws, **own
    )
    log_w = np.asarray(idata["posterior"][LOG_WEIGHT])
    w = np.exp(log_w - log_w.max(axis=1, keepdims=True))
    if not np.all(w.sum(axis=1) ** 2 / (w * w).sum(axis=1) >= LEAST_ESS * draws):
        _log.info("Smoothing the tilt gave uneven weights. Sampling without gradients instead.")
        return sample_across_modes(model, constrained, draws, **kwargs)
    return _resampled(idata, w, draws)


def _with_guides(model: pm.Model, tilts: list[Variable]) -> pm.Model:
    """A view of the model with smooth tilts, which records the log weight that undoes them."""
    log_weight = pm.math.sum([p.owner.inputs[0] - p.owner.inputs[1] for p in tilts]).copy(
        name=LOG_WEIGHT
    )
    guides = {p: p.owner.inputs[1].copy(name=p.name) for p in tilts}
    return model_view(
        model,
        potentials=treelist(guides.get(p, p) for p in model.potentials),
        deterministics=treelist([*model.deterministics, log_weight]),
        named_vars=treedict(
            {**model.named_vars, **{x.name: x for x in (*guides.values(), log_weight)}}
        ),
    )


def _resampled(idata: xr.DataTree, w: np.ndarray, draws: int) -> xr.DataTree:
    """Systematic resampling within each chain."""
    index = xr.DataArray([systematic(own, draws) for own in w], dims=("chain", "pick"))
    log_w = idata["posterior"][LOG_WEIGHT]
    for name, group in list(idata.children.items()):
        data = group.to_dataset().drop_vars(LOG_WEIGHT, errors="ignore")
        if "draw" in data.dims and not name.startswith("warmup"):
            data = data.assign(
                {
                    key: data[key] + log_w
                    for key in ("lp", "logp")
                    if key in data and name == "sample_stats"
                }
            )
            data = data.as_numpy().drop_vars("draw").isel(draw=index).rename(pick="draw")
            data = data.assign_coords(draw=np.arange(draws))
        idata[name] = xr.DataTree(data)
    return idata
