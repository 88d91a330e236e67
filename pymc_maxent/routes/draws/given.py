"""Draws that the user already has, as the first round."""

import warnings
from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_maxent.graph.basic import shapes_of
from pymc_maxent.model.stored_draws import as_rows
from pymc_maxent.sampling.chains import MAX_R_HAT, Round, worst_r_hat
from pymc_maxent.sampling.control_variates import identity_gap
from pymc_maxent.sampling.davis import density_at, identity_table
from pymc_maxent.sampling.discontinuities import Discontinuities
from pymc_maxent.sampling.tilted_density import TiltedDensity

LEAST_DRAWS = 100
FALSE_ALARM_RATE = 0.002  # which costs a new first round
MISMATCH = 7.0  # standard errors in Davis's identity


def given_round(
    tilt: TiltedDensity, idata: xr.DataTree, groups: list[str], rng: np.random.Generator
) -> Round | None:
    """The draws of the first of `groups` that `idata` has, or None if they are not sound."""
    children = getattr(idata, "children", {})
    group = next((name for name in groups if name in children), None)
    if group is None:
        raise ValueError(
            f"The draws to start from must be a DataTree with a {' or '.join(groups)} group, "
            "drawn from this model before the update."
        )
    if "maxent" in children and not tilt.space.measure.potentials:
        raise ValueError("These draws are from an updated model. Pass the original model's draws.")
    dataset = idata[group].to_dataset()
    dataset = dataset if "chain" in dataset.dims else dataset.expand_dims("chain")
    position = _positions(tilt, dataset, group)
    first = Round(None, position, tilt.values(position), dataset.sizes["chain"])

    stats = children.get("sample_stats", {}) if group == "posterior" else {}
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
    worst = worst_r_hat(np.vstack([first.values, tilt.space.logp(position)]), first.chains)
    faults = {
        f"have {divergences} divergences": divergences > 0,
        f"have an R-hat of {worst:.2f}": worst >= MAX_R_HAT,
        "may ignore the model's Potentials": group == "prior" and tilt.space.measure.potentials,
        "ignore the model's transforms": group == "prior" and tilt.space.measure.confined,
    }
    if fault := next((text for text, found in faults.items() if found), None):
        set_aside(fault)
        return None
    space, is_moving = tilt.space, np.ones(tilt.space.dimension, dtype=bool)
    density = density_at(space, position, first.chains, space.expressions, is_moving)
    names = [f"argument {j} of the constraints" for j in range(len(first.values))]
    table = identity_table(density, names, FALSE_ALARM_RATE)
    gap = table["z"].abs().max()
    if tilt.has_gradient and not tilt.changes_base:  # gradients see further in many dimensions
        smooth = ~Discontinuities(tilt).near(tilt.origin, position, rng).is_rough
        first = replace(first, scores=(scores := tilt.scores(tilt.origin, position)))
        gap = max(gap, identity_gap(position[:, smooth], scores[:, smooth]))
    if gap > MISMATCH:
        raise ValueError(
            f"The {group} draws do not follow this model: they miss Davis's identity by "
            f"{gap:.0f} standard errors. Pass draws from this very model, with its present "
            "data and no update, or pass none."
        )
    if not table["ok"].all():
        set_aside(f"seem not to follow this model, by {table.index[~table['ok']][0]}")
        return None
    return first


def set_aside(fault: str) -> None:
    warnings.warn(f"The given draws {fault}, so new ones replace them.", stacklevel=7)


def _positions(tilt: TiltedDensity, dataset: xr.Dataset, group: str) -> np.ndarray:
    space = tilt.space
    variables = space.measure.variables
    if missing := [rv.name for rv in variables if rv.name not in dataset]:
        raise ValueError(f"The {group} group lacks {missing}. Keep every free variable in it.")
    if dataset.sizes["draw"] < LEAST_DRAWS:
        raise ValueError(f"The {group} group needs at least {LEAST_DRAWS} draws a chain.")
    draws = [as_rows(space.measure.model, rv, dataset[rv.name]) for rv in variables]
    for rv, rows, shape in zip(variables, draws, shapes_of(variables), strict=True):
        if rows.shape[1:] != shape:
            raise ValueError(
                f"{rv.name} has shape {rows.shape[1:]} in the {group} group, but {shape} in the "
                "model. Pass draws from this model."
            )
    position = space.locate(draws)
    if not (np.isfinite(position).all() and np.isfinite(space.logp(position)).all()):
        raise ValueError(
            f"Some of the {group} draws are NaN, or have no density in this model. "
            "Pass draws from this model."
        )
    return position
