"""`SolveMultipliers` under Numba."""

from collections.abc import Callable
from typing import Any

from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pymc_maxent.solvers import solve_op
from pymc_maxent.solvers.compiled import MATRIX, VECTOR, kernel
from pymc_maxent.solvers.dual import Array


@register_funcify_and_cache_key(solve_op.SolveMultipliers)
def numba_solve_multipliers(*args: Any, **kwargs: Any) -> tuple[Callable, str]:
    solve_arrays, key = kernel(solve_op.solve_arrays, MATRIX, VECTOR, VECTOR, VECTOR, VECTOR)

    @numba_njit
    def solve(
        f: Array, log_weights: Array, lower: Array, upper: Array, sigma: Array
    ) -> tuple[Array, Array]:
        # Copies have one layout, so one compiled kernel serves every graph.
        return solve_arrays(
            (f.copy(), log_weights.copy(), lower.copy(), upper.copy(), sigma.copy())
        )

    return solve, key
