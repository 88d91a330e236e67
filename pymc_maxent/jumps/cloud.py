"""Rough draws from a model, to show where its edges are and how wide it is around them.

Nothing exact rests on them: they only decide how efficient a reparameterisation is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable, ancestors

from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.batching.vectorize import UNCOMPILED
from pymc_maxent.graph.threads import without_compiler
from pymc_maxent.measures.prior import Prior

FORWARD_DRAWS, LEAST_FORWARD_DRAWS = 4000, 200
LEAST_WORTH = 200  # of reweighted forward draws, below which NUTS takes over
MAX_WORK = 2e7  # array cells for one pass over the cloud
PILOT: dict[str, Any] = {"tune": 150, "draws": 400, "maxdepth": 5}

type Rows = list[np.ndarray]  # an array per variable, with a row per point


@dataclass(frozen=True)
class Cloud:
    """Points in the unconstrained space of the variables that a tilt depends on."""

    variables: list[Variable]
    rows: Rows
    constrain: Callable[[Rows], Rows]

    def __len__(self) -> int:
        return len(self.rows[0])

    def take(self, index: np.ndarray | slice) -> Rows:
        return [values[index] for values in self.rows]

    def inflated(self, factor: float, count: int) -> Rows:
        """Some of the points, `factor` times as far from the median."""
        return [
            _stretch(values, factor)[:count] if values.dtype.kind == "f" else values[:count]
            for values in self.rows
        ]


def prior_cloud(model: pm.Model, tilts: Sequence[Variable], rng: np.random.Generator) -> Cloud:
    """Forward draws, or else points scattered about the model's starting point."""
    upstream = set(ancestors(tilts))
    variables = [rv for rv in model.free_RVs if rv in upstream]
    values = [model.rvs_to_values[rv] for rv in variables]
    try:
        transforms = [model.rvs_to_transforms[rv] for rv in variables]
        function = BatchFunction(
            [
                rv if transform is None else transform.forward(rv, *rv.owner.inputs)
                for rv, transform in zip(variables, transforms, strict=True)
            ]
        )
        count = int(np.clip(MAX_WORK / function.cost, LEAST_FORWARD_DRAWS, FORWARD_DRAWS))
        rows = function(count, rng=rng)
        kept = np.all([np.isfinite(x).reshape(count, -1).all(axis=1) for x in rows], axis=0)
    except NotImplementedError:  # an improper prior, or a CustomDist that cannot draw
        kept = np.zeros(0, dtype=bool)
    if kept.sum() >= LEAST_FORWARD_DRAWS // 2:
        rows = [x[kept] for x in rows]
    else:
        point = model.initial_point(random_seed=int(rng.integers(2**30)))
        rows = [np.repeat(point[value.name][None], 1000, axis=0) for value in values]
        rows = [x + rng.normal(size=x.shape) if x.dtype.kind == "f" else x for x in rows]
    rows = [x.astype(value.dtype) for x, value in zip(rows, values, strict=True)]
    inputs = dict(zip(values, rows, strict=True))
    backward = BatchFunction(model.replace_rvs_by_values(variables), inputs)
    return Cloud(variables, rows, lambda points: backward(len(points[0]), *points))


def posterior_cloud(
    model: pm.Model, prior: Cloud, potentials: Sequence[Variable], rng: np.random.Generator
) -> Cloud:
    """Draws from the model with `potentials` in place of its own."""
    log_weight = sum(pt.as_tensor(p, allow_xtensor_conversion=True).sum() for p in potentials)
    needed = set(ancestors([log_weight])).intersection(model.basic_RVs)
    is_enough = not model.observed_RVs and needed <= set(prior.variables)
    if is_enough and Prior(model, prior.variables, []).can_draw:
        points = prior.constrain(prior.rows)
        function = BatchFunction([log_weight], dict(zip(prior.variables, points, strict=True)))
        log_w = np.nan_to_num(function(len(prior), *points)[0], nan=-1e300, neginf=-1e300)
        w = np.exp(log_w - log_w.max())
        if w.sum() ** 2 / (w @ w) >= min(LEAST_WORTH, len(prior) / 2):
            grid = (np.arange(len(w)) + 0.5) / len(w)
            picks = rng.permutation(np.searchsorted(np.cumsum(w) / w.sum(), grid))
            return replace(prior, rows=prior.take(picks))
    try:
        point = _pilot(model, log_weight, rng)
    except (NullTypeGradError, NotImplementedError, RuntimeError):
        # pm.sample meets the same trouble later, and explains it better.
        return prior
    return replace(prior, rows=[point[model.rvs_to_values[rv].name] for rv in prior.variables])


def _pilot(
    model: pm.Model, log_weight: Variable, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """A short run of NUTS, uncompiled, with discrete variables left at their starting values."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    start = model.initial_point(random_seed=int(rng.integers(2**30)))
    moving = model.continuous_value_vars
    logp = model.logp(model.basic_RVs) + model.replace_rvs_by_values([log_weight])[0]
    plain = [
        pt.as_tensor(x, allow_xtensor_conversion=True)
        for x in pt.grad(logp, moving, disconnected_inputs="ignore")
    ]
    inputs = [*moving, *model.discrete_value_vars]
    with without_compiler():
        function = compile_graph(
            inputs,
            [logp, pt.concatenate([x.ravel() for x in plain])],
            mode=UNCOMPILED.including("lower_xtensor"),
            on_unused_input="ignore",
            allow_input_downcast=True,
        )
    shapes = [start[value.name].shape for value in moving]
    ends = np.cumsum([start[value.name].size for value in moving])
    fixed = [start[value.name] for value in model.discrete_value_vars]
    centre = np.concatenate([start[value.name].ravel() for value in moving])

    def split(flat: np.ndarray) -> Rows:
        parts = zip(np.split(flat, ends[:-1], axis=-1), shapes, strict=True)
        return [part.reshape((*flat.shape[:-1], *shape)) for part, shape in parts]

    def density(flat: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            try:
                value, gradient = function(*split(flat), *fixed)
            except np.linalg.LinAlgError:
                return -np.inf, np.zeros(len(flat))
        return float(value), np.array(gradient, dtype="float64")

    target = from_pyfunc(
        len(centre),
        lambda: density,
        lambda *_: lambda flat: {"flat": np.array(flat)},
        [np.dtype("float64")],
        [centre.shape],
        ["flat"],
        make_initial_point_fn=lambda s: (
            centre + np.random.default_rng(s).uniform(-1, 1, len(centre))
        ),
    )
    seed = int(rng.integers(2**30))
    trace = nutpie.sample(target, chains=1, seed=seed, progress_bar=False, **PILOT)
    flat = rng.permutation(trace["posterior"]["flat"].values[0])
    rows = [*split(flat), *(np.repeat(x[None], len(flat), axis=0) for x in fixed)]
    return {value.name: x.astype(value.dtype) for value, x in zip(inputs, rows, strict=True)}


def spread(values: np.ndarray) -> np.ndarray:
    """The standard deviation over rows, but no more than heavy tails would leave a normal."""
    low, high = np.nanquantile(values, [0.1, 0.9], axis=0)
    return np.minimum(np.nanstd(values, axis=0), (high - low) / 2.3)


def _stretch(values: np.ndarray, factor: float) -> np.ndarray:
    centre = np.median(values, axis=0)
    return (centre + factor * (values - centre)).astype(values.dtype)
