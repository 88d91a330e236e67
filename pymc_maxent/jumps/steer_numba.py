"""`Steer` under Numba, where its gradient is already part of the graph."""

from collections.abc import Callable
from typing import Any

from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_maxent.jumps.steer import Steer


@register_funcify_default_op_cache_key(Steer)
def numba_steer(*args: Any, **kwargs: Any) -> Callable:
    @numba_njit
    def steer(value: Any, *others: Any) -> Any:
        return value.copy()

    return steer
