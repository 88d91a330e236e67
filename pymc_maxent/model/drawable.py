"""Which variables' forward draws do not follow the density that `pm.sample` gives them."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc import Model, logp
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.multivariate import CARRV, ICARRV
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable, ancestors
from pytensor.graph.basic import equal_computations
from pytensor.tensor import TensorType

from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import (
    depends_on_chance,
    is_float,
    is_random,
    operation_name,
    shapes_of,
)
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.batching.vectorize import AS_WRITTEN
from pymc_maxent.graph.internals import default_transform
from pymc_maxent.graph.parameters import ReweightedRV

CLIPS = {"clip", "maximum", "minimum", "switch"}
PROBES = np.outer([-1, 1], np.geomspace(1e-9, 1e9, 181)).ravel()


def is_improper(rv: Variable) -> bool:
    return isinstance(getattr(rv.owner.op, "core_op", rv.owner.op), FlatRV | HalfFlatRV | ICARRV)


def has_draws(rv: Variable) -> bool:
    """False for an improper prior, or a `CustomDist` with only a logp."""
    if type(rv.owner.op).__module__.startswith("pytensor.tensor.random"):
        return True
    if isinstance(rv.owner.op, CARRV):  # PyMC's draws have another covariance than its logp
        return False
    try:
        BatchFunction([rv], mode=AS_WRITTEN)
    except NotImplementedError:
        return False
    return True


def has_atoms(rv: Variable) -> bool:
    """Whether it is censored or has a hurdle, so that its logp mixes masses with a density."""
    op = rv.owner.op
    parts = [x for x in rv.owner.inputs if is_random(x) and not x.name]
    parts += [op.prior(*rv.owner.inputs)] if isinstance(op, ReweightedRV) else []
    if type(op).__name__.startswith("Custom") and hasattr(op, "fgraph"):
        inner = [x for x in ancestors(op.fgraph.outputs) if x.owner]
        if any(operation_name(x.owner.op) in CLIPS and _clips_a_draw(x) for x in inner):
            return True
        parts += filter(is_random, inner)
    is_atomic = isinstance(op, CensoredRV | DiracDeltaRV) or any(map(has_atoms, parts))
    return is_float(rv) and is_atomic


def _clips_a_draw(x: Variable) -> bool:
    is_drawn = [depends_on_chance([own]) for own in x.owner.inputs[-2:]]
    return depends_on_chance([x]) and not all(is_drawn)


def require_no_atoms(variables: Sequence[Variable]) -> None:
    """Markov chains move continuously, and never land on a point mass."""
    for rv in filter(has_atoms, variables):
        if not isinstance(rv.owner.op, DiracDeltaRV):
            raise ConvergenceError(
                f"{rv.name} has a point mass, which NUTS never lands on, so its draws would follow "
                "another distribution. Build it from variables that have none: a Bernoulli times "
                "the continuous part for a hurdle, or pm.math.clip of one for a bound."
            )


def chosen_transform(model: Model, rv: Variable) -> Transform | None:
    """The variable's transform, unless it is its distribution's default."""
    transform = without_warp(model.rvs_to_transforms[rv])
    return None if transform is None or _is_default(rv, transform) else transform


def without_warp(transform: Transform | None) -> Transform | None:
    """A warp is a bijection on top of its base."""
    while getattr(transform, "name", None) == "jumps":
        transform = transform.base  # type: ignore[union-attr]
    return None if getattr(transform, "name", None) == "unchanged" else transform


def is_confined(model: Model, rv: Variable) -> bool:
    """Whether the user's transform rules out values of the prior, as `ordered` does."""
    if (transform := chosen_transform(model, rv)) is None:
        return False
    point, points = pt.scalar(dtype=rv.dtype), PROBES.astype(rv.dtype)
    lost = [is_lost(rv, rv, transform)] if has_draws(rv) else []
    try:
        if isinstance(rv.type, TensorType) and getattr(transform, "ndim_supp", 1) == 0:
            x = pt.full(shapes_of([rv])[0], point)
            is_possible = (logp(rv, x, warn_rvs=False) > -np.inf).all()
            lost.append(is_possible & is_lost(x, rv, transform))
        # What cannot be tried counts as confined, which costs time and never accuracy.
        function = BatchFunction(lost or [pt.constant(True)], {point: points})
    except NotImplementedError:
        return True
    return bool(np.any(function(len(points), points, rng=np.random.default_rng(0))))


def _is_default(rv: Variable, transform: Transform) -> bool:
    default = default_transform(rv.owner.op, rv)
    if type(default) is not type(transform):
        return False
    if transform.name != "interval":
        return transform.name not in ("zerosum", "chain") or vars(transform) == vars(default)
    pairs = zip(*(t.args_fn(*rv.owner.inputs) for t in (default, transform)), strict=True)
    return all(
        a is b
        or (
            a is not None
            and b is not None
            and equal_computations(*([pt.as_tensor(x)] for x in (a, b)))
        )
        for a, b in pairs
    )


def is_lost(x: Variable, rv: Variable, transform: Transform) -> Variable:
    """Whether no unconstrained value leads to x."""
    u = transform.forward(x, *rv.owner.inputs)
    x, u, back = (
        pt.as_tensor(value, allow_xtensor_conversion=True)
        for value in (x, u, transform.backward(u, *rv.owner.inputs))
    )
    return pt.isnan(u).any() | (abs(back - x) > 1e-3 * abs(x).max()).any()
