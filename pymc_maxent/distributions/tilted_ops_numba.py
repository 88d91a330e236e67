"""`Normalise` and `Tabulate` under Numba."""

import inspect
import sys
from collections.abc import Callable
from hashlib import sha256
from typing import Any

import numpy as np
import pytensor
from numba import typeof
from pytensor.compile.mode import get_mode
from pytensor.graph import Apply, Variable
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_ensure_cache,
    numba_njit,
    register_funcify_and_cache_key,
)

from pymc_maxent.distributions import trapezoid
from pymc_maxent.distributions.tilted_ops import Normalise, Tabulate
from pymc_maxent.solvers.compiled import MATRIX, VECTOR, host_call, kernel, make_callable
from pymc_maxent.solvers.dual import Array

MAX_ROUNDS = 24
SOURCE = inspect.getsource(sys.modules[__name__])
make_callable(trapezoid)


def _compiled(inputs: list[Variable], output: Variable) -> tuple[Callable, str | None]:
    mode = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch").excluding("inplace")
    fgraph = pytensor.function(inputs, output, mode=mode, on_unused_input="ignore").maker.fgraph
    return numba_funcify_ensure_cache(fgraph, squeeze_output=True)


@register_funcify_and_cache_key(Normalise)
def numba_normalise(op: Normalise, **kwargs: Any) -> tuple[Callable, str | None]:
    family, rule_type = op.family, typeof(trapezoid.Trapezoid(np.zeros((1, 4)), np.zeros(3)))
    m, width, n_jumps = len(family.features), family.width, len(family.edges[0])
    size, has_targets = width + len(family.goal), family.has_targets
    begin, _ = kernel(trapezoid.begin, VECTOR, VECTOR)
    lay, _ = kernel(trapezoid.lay, rule_type, VECTOR)
    review, _ = kernel(trapezoid.review, rule_type, MATRIX, MATRIX, VECTOR, VECTOR)
    arguments = (VECTOR, MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, MATRIX)
    sensitivities, kernel_key = kernel(trapezoid.sensitivities, *arguments)
    inputs, rows_graph, pull_graph = family.graphs
    evaluate, evaluate_key = _compiled(inputs[:2], rows_graph)
    pull, pull_key = _compiled(inputs, pull_graph) if width else (None, "")
    adaptive = host_call(f"normalise_{family.key}", family.normalise, 2)

    @numba_njit(fastmath=False)
    def normalise(arguments: Array, start: Array) -> tuple[Array, Array]:
        arguments, start = arguments.copy(), start.copy()
        theta, goal = arguments[:width], arguments[width:size]
        jumps, lam = arguments[size : size + n_jumps], start[:m] if has_targets else goal
        rule = begin((start[m:], arguments[size:]))
        answer, jacobian = np.zeros(m + 1), np.zeros((m + 1, len(arguments)))
        for _ in range(MAX_ROUNDS):
            laid = lay((rule, jumps))
            rows = evaluate(laid[0], theta).copy()
            verdict, answer[m], weights, whitener = review((rule, laid, rows, goal, lam))
            if verdict == trapezoid.FAILED:
                break
            if verdict == trapezoid.DONE:
                for j in range(m):
                    answer[j] = lam[j]
                given = (laid[0], rows, weights, jumps, goal, answer, whitener)
                points, cotangents, direct = sensitivities(given)
                for r in range(m + 1):
                    if width > 0:
                        pulled = pull(points, theta, cotangents[r])  # type: ignore[misc]
                        for i in range(width):
                            jacobian[r, i] = pulled[i]
                    for i in range(direct.shape[1]):
                        jacobian[r, size + i if i < n_jumps else width + i - n_jumps] = direct[r, i]
                return answer, jacobian

        out = adaptive((arguments,))
        for r in range(m + 1):
            answer[r] = out[r, 0]
            for i in range(len(arguments)):
                jacobian[r, i] = out[r, 1 + i]
        return answer, jacobian

    parts = (SOURCE, kernel_key, evaluate_key, pull_key, family.key, n_jumps)
    return normalise, None if None in parts else sha256(str(parts).encode()).hexdigest()


@register_funcify_and_cache_key(Tabulate)
def numba_tabulate(op: Tabulate, node: Apply, **kwargs: Any) -> tuple[Callable, str]:
    ndim = node.inputs[0].ndim

    name = f"{op.job}_{ndim}_{op.family.key}"
    on_host = host_call(name, op.compute, ndim - 1)

    @numba_njit
    def tabulate(packed: Array, values: Array) -> Array:
        return on_host((packed, values))

    return tabulate, sha256((SOURCE + name).encode()).hexdigest()
