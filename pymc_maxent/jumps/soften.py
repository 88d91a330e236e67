"""Make an updated model easy for NUTS, without changing its distribution."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorType

from pymc_maxent.graph.basic import substitute
from pymc_maxent.graph.internals import replace_potential
from pymc_maxent.graph.markers import Carry
from pymc_maxent.jumps.along_lines import JumpsAlongLines
from pymc_maxent.jumps.crossings import TiltGraph, find_crossings
from pymc_maxent.jumps.elementwise import ElementwiseJumps, Unchanged
from pymc_maxent.jumps.guides import Smoothing, smooth_the_rest
from pymc_maxent.jumps.pilot import Pilot, posterior_pilot, prior_pilot, spread
from pymc_maxent.jumps.pivots import Pivot, Planner
from pymc_maxent.jumps.steer import Steer, carrier
from pymc_maxent.jumps.steps import steps_of
from pymc_maxent.jumps.warp import Warp

# How far the density without jumps may rise above the true one, which keeps it proper.
MAX_EXCESS = 30.0
# Jumps of this size cost NUTS under a tenth of its acceptance rate.
CROSSABLE = 0.5


def soften_jumps(model: pm.Model, tilt_name: str, rng: np.random.Generator) -> None:
    """Cancel each jump of a tilt by a transform, and keep NUTS from any that has none.

    The model is changed in place, so it must be the update's own copy. Its variables
    stay the same objects, and their joint density is unchanged. Only the Potential is replaced.
    """
    continuous = [rv for rv in model.free_RVs if rv.dtype.startswith("float")]
    if not steps_of(_unsteered(model[tilt_name]), continuous, model.basic_RVs):
        return
    # Events of an earlier update may share a pivot with these, so all are planned afresh.
    names = list(dict.fromkeys([*_restore(model), model[tilt_name].name]))
    pilot = prior_pilot(model, [model[name] for name in names], rng)
    tilts = TiltGraph.of([model[name] for name in names], pilot.variables)
    live = find_crossings(tilts, pilot, rng).live_steps if tilts.steps else []
    if not live:
        return

    pilot = _pilot_without_jumps(model, names, tilts, live, pilot, rng)
    crossings = find_crossings(tilts, pilot, rng)
    planner = Planner(model, tilts, pilot, crossings, names)
    for pivot in planner.pivots():
        _install(model, pivot)
    rest = smooth_the_rest(tilts, planner.left(), pilot, crossings)
    if rest.steps:
        _steer(model, names, tilts, rest)


def fit_to_data(model: pm.Model, rng: np.random.Generator) -> None:
    """Refit each tilted variable's warp to the posterior, which may be far narrower than its prior.

    This too changes the update's own copy in place.
    """
    informed = set(ancestors(model.observed_RVs))
    transforms = {
        rv: transform
        for rv, transform in model.rvs_to_transforms.items()
        if rv in informed and isinstance(transform, ElementwiseJumps) and transform.fixed_edges
    }
    if not transforms:
        return
    undone = []
    for rv, transform in transforms.items():
        _set_transform(model, rv, transform.base)
        u = transform.base.forward(rv, *rv.owner.inputs)
        undone += [-jump * (u > threshold) for threshold, jump in transform.fixed_edges]
    potentials = [*model.potentials, *undone]
    pilot = posterior_pilot(model, prior_pilot(model, undone, rng), potentials, rng)
    for rv, rows in zip(pilot.variables, pilot.rows, strict=True):
        if rv not in transforms:
            continue
        transform = transforms[rv]
        if np.all((scale := spread(rows)) > 0):
            edges = map(list, zip(*transform.fixed_edges, strict=True))
            warp = Warp.of(pt.constant(np.median(rows, axis=0)), pt.constant(scale), *edges)
            fixed = partial(_always, warp.evaluated())
            transform = ElementwiseJumps(transform.base, fixed, transform.fixed_edges)
        _set_transform(model, rv, transform)


def _always(warp: Warp, *_: Variable) -> Warp:
    return warp


def _steer(model: pm.Model, names: Sequence[str], tilts: TiltGraph, rest: Smoothing) -> None:
    """Keep NUTS only where it can cross the jumps. Elsewhere its step size would collapse."""
    rough = []
    if rest.guides is None or rest.size > CROSSABLE:
        variables = tilts.variables_of([tilts.steps[i].value for i in rest.steps])
        plain = (pt.as_tensor(rv, allow_xtensor_conversion=True) for rv in variables)
        rough = [x for x in plain if x.dtype.startswith("float")]
    guides = tilts.in_model(rest.guides) if rest.guides else [model[name] for name in names]
    for name, guide in zip(names, guides, strict=True):
        tilt = model[name]
        replace_potential(model, name, Steer()(tilt, guide.astype(tilt.dtype), *rough))


def _pilot_without_jumps(
    model: pm.Model,
    names: Sequence[str],
    tilts: TiltGraph,
    live: Sequence[int],
    prior: Pilot,
    rng: np.random.Generator,
) -> Pilot:
    outputs = [tilts.steps[i].node.outputs[0] for i in live]
    off = {x: x.type.filter_variable(pt.zeros_like(pt.as_tensor(x))) for x in outputs}
    (level,) = substitute([tilts.total], off)
    potentials = [_unsteered(p) for p in model.potentials if p.name not in names]
    potentials += tilts.in_model([pt.minimum(level, tilts.total + MAX_EXCESS)])
    return posterior_pilot(model, prior, potentials, rng)


def _install(model: pm.Model, pivot: Pivot) -> None:
    if pivot.others:
        inputs = pivot.rv.owner.inputs
        at = max(i for i, x in enumerate(inputs) if isinstance(x.type, TensorType))
        inputs[at] = Carry()(inputs[at], *pivot.others)
    _set_transform(model, pivot.rv, pivot.transform)


def _restore(model: pm.Model) -> list[str]:
    """Undo what this module did to a model before. Returns the tilts that it was done for."""
    names: list[str] = []
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        if isinstance(transform, JumpsAlongLines):
            names += transform.tilt_names
            if node := carrier(rv.owner.inputs):
                rv.owner.inputs[rv.owner.inputs.index(node.outputs[0])] = node.inputs[0]
            _set_transform(model, rv, transform.base)
    for potential in steered(model):
        names.append(potential.name)
        replace_potential(model, potential.name, _unsteered(potential))
    return [name for name in names if name in model]


def steered(model: pm.Model) -> list[Variable]:
    """The model's Potentials that still jump."""
    return [p for p in model.potentials if p.owner and isinstance(p.owner.op, Steer)]


def _unsteered(potential: Variable) -> Variable:
    is_steered = potential.owner and isinstance(potential.owner.op, Steer)
    return potential.owner.inputs[0] if is_steered else potential


def _set_transform(model: pm.Model, rv: Variable, transform: object) -> None:
    transform = None if isinstance(transform, Unchanged) else transform
    del model.values_to_rvs[model.rvs_to_values[rv]]
    model.create_value_var(rv, default_transform=transform, transform=pm.util.UNSET)
