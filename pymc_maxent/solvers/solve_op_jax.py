"""`SolveMultipliers` under JAX: a callback to the NumPy solver, with its implicit gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.link.jax.dispatch import jax_funcify

from pymc_maxent.solvers.solve_op import SolveMultipliers, implicit_cotangents, solve_arrays


def _solve_on_host(*inputs: jax.Array) -> tuple[np.ndarray, ...]:
    with np.errstate(all="ignore"):
        outputs = solve_arrays(*(np.asarray(value, dtype=np.float64) for value in inputs))
    return tuple(value.astype(inputs[0].dtype) for value in outputs)


@jax.custom_vjp
def _solve(*inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    m, dtype = inputs[0].shape[1], inputs[0].dtype
    shapes = jax.ShapeDtypeStruct((m,), dtype), jax.ShapeDtypeStruct((m, m), dtype)
    return jax.pure_callback(_solve_on_host, shapes, *inputs, vmap_method="sequential")


def _forward(*inputs: jax.Array) -> tuple[tuple, tuple]:
    outputs = _solve(*inputs)
    return outputs, (inputs, *outputs)


def _backward(saved: tuple, cotangents: tuple) -> tuple[jax.Array, ...]:
    inputs, lam, inverse = saved
    # Only λ is differentiated here, so a derivative through the inverse Hessian must not pass as 0.
    unsupported = jnp.where(jnp.any(cotangents[1] != 0), jnp.nan, 0.0)
    return tuple(implicit_cotangents(jnp, inputs, lam, inverse @ cotangents[0] + unsupported))


_solve.defvjp(_forward, _backward)


@jax_funcify.register(SolveMultipliers)
def jax_solve_multipliers(op: SolveMultipliers, **kwargs: Any) -> Callable:
    def solve(*inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _solve(*map(jnp.asarray, inputs))

    return solve
