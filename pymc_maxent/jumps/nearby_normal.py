"""A normal close to a density, as a graph of that density's parameters."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable


def nearby_normal(
    prior: TensorVariable,
    base: Transform,
    inputs: list[Variable],
    ndim: int,
    rounds: int,
    log_factor: Callable[[TensorVariable, TensorVariable], TensorVariable] | None = None,
) -> tuple[TensorVariable, TensorVariable]:
    """A location and scale in the unconstrained space u, from parabolas through three points.

    Unlike quantiles, these exist for every prior and are differentiable in its parameters.
    `log_factor(u, x)` is added to the prior's log density, and `inputs` are those of `base`.
    """
    try:
        loc = base.forward(support_point(prior), *inputs)
    except NotImplementedError:
        loc = pt.zeros(())
    loc = pt.atleast_Nd(pt.where(pt.isnan(loc) | pt.isinf(loc), 0.0, loc), n=ndim)
    scale = pt.ones_like(loc)
    for _ in range(rounds):
        h = np.sqrt(3) * scale
        u = (loc + h * np.reshape([-1.0, 0, 1], (3,) + (1,) * ndim)).astype(prior.dtype)
        x = base.backward(u, *inputs)
        y = pm.logp(prior, x, warn_rvs=False) + base.log_jac_det(u, *inputs)
        y += 0 if log_factor is None else log_factor(u, x)
        bend = 2 * y[1] - y[0] - y[2]
        is_peak = (bend > 0) & (bend < np.inf)
        bend, rise = pt.where(is_peak, bend, 3.0), pt.where(is_peak, y[2] - y[0], 0.0)
        scale = h / pt.sqrt(bend)
        loc = loc + pt.clip(h * rise / (2 * bend), -10 * scale, 10 * scale)
    return loc, scale
