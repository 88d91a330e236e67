"""`Normalise` and `Tabulate` under JAX, as callbacks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.link.jax.dispatch import jax_funcify

from pymc_maxent.distributions.tilted_ops import Normalise, Tabulate
from pymc_maxent.graph.threads import EVALUATING


def _callback(function: Callable, shapes: list[tuple], *inputs: jax.Array) -> list[jax.Array]:
    dtype = jnp.result_type(float)

    def on_host(*values: jax.Array) -> list[np.ndarray]:
        with EVALUATING:
            results = function(*(np.array(value, dtype=np.float64) for value in values))
            return [np.array(result, dtype=dtype) for result in results]

    structs = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return jax.pure_callback(on_host, structs, *inputs, vmap_method="sequential")


@jax_funcify.register(Normalise)
def jax_normalise(op: Normalise, **kwargs: Any) -> Callable:
    inputs, k = [pt.dvector(), pt.dvector()], len(op.family.features) + 1
    compiled = pytensor.function(inputs, op(*inputs), mode="NUMBA", trust_input=True)

    @jax.custom_jvp
    def normalise(arguments: jax.Array, start: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(_callback(compiled, [(k,), (k, len(arguments))], arguments, start))

    @normalise.defjvp
    def tangents(primals: tuple, moves: tuple) -> tuple[tuple, tuple]:
        answer, jacobian = normalise(*primals)
        # A second derivative must not pass as 0.
        return (answer, jacobian), (jacobian @ moves[0], jnp.nan * jacobian * moves[0])

    return lambda *values: normalise(*map(jnp.asarray, values))


@jax_funcify.register(Tabulate)
def jax_tabulate(op: Tabulate, **kwargs: Any) -> Callable:
    def tabulate(packed: jax.Array, values: jax.Array) -> jax.Array:
        inputs = jax.lax.stop_gradient((packed, values))
        return _callback(lambda *given: [op.compute(*given)], [jnp.shape(values)], *inputs)[0]

    return tabulate
