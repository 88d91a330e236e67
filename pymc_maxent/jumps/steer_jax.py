"""`Steer` under JAX, whose samplers take their own gradients."""

from collections.abc import Callable
from typing import Any

import jax
from pytensor.link.jax.dispatch import jax_funcify

from pymc_maxent.jumps.steer import Steer


@jax_funcify.register(Steer)
def jax_steer(op: Steer, **kwargs: Any) -> Callable:
    def steer(value: jax.Array, guide: jax.Array, *others: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(value) + (guide - jax.lax.stop_gradient(guide))

    return steer
