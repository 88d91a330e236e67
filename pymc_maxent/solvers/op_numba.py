"""`SolveMultipliers` under Numba: the NumPy solver, compiled once and cached by PyTensor."""

import inspect
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from numba.extending import register_jitable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pymc_maxent.solvers import dual, newton
from pymc_maxent.solvers.dual import Array
from pymc_maxent.solvers.op import SolveMultipliers, solve_arrays

KERNEL = [solve_arrays] + [
    function
    for module in (dual, newton)
    for _, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__
]
for _function in KERNEL:
    # The solver relies on NaN and infinity, so it must not inherit fast maths.
    register_jitable(error_model="numpy", fastmath=False)(_function)


@register_funcify_and_cache_key(SolveMultipliers)
def numba_solve_multipliers(op: SolveMultipliers, **kwargs: Any) -> tuple[Callable, str]:
    @numba_njit(fastmath=False)
    def solve(
        f: Array, log_weights: Array, lower: Array, upper: Array, sigma: Array
    ) -> tuple[Array, Array]:
        # Copies have one layout, so one compiled kernel serves every graph.
        return solve_arrays(f.copy(), log_weights.copy(), lower.copy(), upper.copy(), sigma.copy())

    source = "".join(inspect.getsource(part) for part in (dual, newton, solve_arrays))
    return solve, sha256(source.encode()).hexdigest()
