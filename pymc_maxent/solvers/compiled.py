"""The solver under Numba, compiled once per machine and shared by every graph.

Kernels are compiled alone and reached by symbol, as a C library's functions are. Numba's own means
cost too much: it optimises an ordinary callee again inside each caller, which doubles the compile
time of every new model, and it cannot cache a caller that holds the address of a `cfunc`.
"""

import inspect
import sys
from collections.abc import Callable
from hashlib import sha256
from types import ModuleType
from typing import Any

import numpy as np
import pytensor
from llvmlite import binding
from numba import njit, objmode, types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable
from pytensor.link.numba.cache import compile_numba_function_src

from pymc_maxent.solvers import dual, newton
from pymc_maxent.solvers.dual import Array, Nodes

# The solver relies on NaN and infinity, so it must not inherit fast maths.
OPTIONS = {"error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
VECTOR, MATRIX = types.float64[::1], types.float64[:, ::1]

_replaced: set[Callable] = set()
_alive: dict[str, Any] = {}


def instead_of(function: Callable) -> Callable[[Callable], Callable]:
    """Give a NumPy function a version in plain loops, which compiles several times faster."""

    def register(loops: Callable) -> Callable:
        _replaced.add(function)
        overload(function, jit_options=OPTIONS, strict=False)(lambda *_: loops)
        return loops

    return register


def make_callable(*modules: ModuleType) -> None:
    """Let compiled code call every function of these modules."""
    for module in modules:
        for _, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and function not in _replaced:
                register_jitable(**OPTIONS)(function)


def kernel(function: Callable, *arguments: types.Type) -> tuple[Callable, str]:
    """Compile or load `function`. Returns a stand-in for compiled callers, and its cache key."""
    modules = (dual, newton, sys.modules[__name__], sys.modules[function.__module__])
    source = "".join(map(inspect.getsource, modules))
    name = f"{function.__name__}_{sha256(source.encode()).hexdigest()}"
    if name not in _alive:
        names = ", ".join(inspect.signature(function).parameters)
        cached = compile_numba_function_src(
            f"def kernel({names}): return function({names})",
            "kernel",
            {"function": njit(inline="always", **OPTIONS)(function), "__name__": __name__},
            cache_key=name,
        )
        options = {**OPTIONS, "cache": pytensor.config.numba__cache, "no_cpython_wrapper": True}
        dispatcher = njit(arguments, **options)(cached)
        (result,) = dispatcher.overloads.values()
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        binding.add_symbol(name, address)
        _alive[name] = dispatcher, _by_symbol(name, result.signature)
    return _alive[name][1], name


def _by_symbol(name: str, signature: Any) -> Callable:
    @intrinsic
    def call(typing_context: Any, packed: Any) -> tuple:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            convention, returns, takes = context.call_conv, signature.return_type, signature.args
            kind = convention.get_function_type(returns, takes)
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            given = cgutils.unpack_tuple(builder, values[0])
            status, result = convention.call_function(builder, function, returns, takes, given)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        return signature.return_type(types.Tuple(signature.args)), generate

    return call


def host_call(name: str, function: Callable[..., Array], ndim: int) -> Callable:
    """Let compiled code call a Python function, with a tuple of its arguments.

    Cached code holds only the name, so it need not pickle the function.
    """
    _alive[name], returned = function, types.Array(types.float64, ndim, "C")

    @register_jitable
    def call(arguments: tuple) -> Array:
        with objmode(result=returned):
            result = _call_by_name(name, arguments)
        return result  # noqa: RET504, as object mode cannot return

    return call


def _call_by_name(name: str, arguments: tuple) -> Array:
    return np.array(_alive[name](*arguments), dtype=float, order="C")


@overload(dual.dot, jit_options=OPTIONS | {"fastmath": {"reassoc", "contract"}}, strict=False)
def _dot(a: Any, b: Any) -> Callable:
    def inner(a: Array, b: Array) -> float:
        total = 0.0
        for i in range(len(a)):
            total += a[i] * b[i]
        return total

    def by_rows(a: Array, b: Array) -> Array:
        out = np.zeros(len(a))
        for j in range(len(a)):
            out[j] = dual.dot(a[j], b)
        return out

    def by_columns(a: Array, b: Array) -> Array:
        out = np.zeros(b.shape[1])
        for j in range(len(a)):
            for i in range(len(out)):
                out[i] += a[j] * b[j, i]
        return out

    return {(1, 1): inner, (2, 1): by_rows, (1, 2): by_columns}[a.ndim, b.ndim]


@instead_of(dual.add)
def _add(a: Array, scale: float, b: Array) -> Array:
    out = np.zeros(len(a))
    for i in range(len(a)):
        out[i] = a[i] + scale * b[i]
    return out


@instead_of(dual.write)
def _write(row: Array, scale: float, source: Array, shift: float) -> None:
    for i in range(len(row)):
        row[i] = scale * source[i] + shift


@instead_of(dual.extremes)
def _extremes(values: Array) -> tuple[int, int]:
    low = high = len(values) - 1
    for i in range(len(values)):
        low = i if values[i] < values[low] else low
        high = i if values[i] > values[high] else high
    return low, high


@instead_of(dual.weighted_nodes)
def _weighted_nodes(rows: Array, log_weights: Array) -> Nodes:
    n = 0
    for i in range(len(rows)):
        n += log_weights[i] != -np.inf
    nodes = Nodes(np.zeros((rows.shape[1], n)), np.zeros(n))
    for i in range(len(rows) - 1, -1, -1):
        if log_weights[i] != -np.inf:
            n -= 1
            nodes.log_weights[n] = log_weights[i]
            for j in range(rows.shape[1]):
                nodes.f[j, n] = rows[i, j]
    return nodes


@instead_of(dual.tilt_nodes)
def _tilt_nodes(nodes: Nodes, lam: Array) -> tuple[float, Array]:
    weights, peak, total = dual.dot(lam, nodes.f), -np.inf, 0.0
    for i in range(len(weights)):
        weights[i] = nodes.log_weights[i] - weights[i]
        peak = max(peak, weights[i])
    for i in range(len(weights)):
        weights[i] = 0.0 if weights[i] - peak < -700 else np.exp(weights[i] - peak)
        total += weights[i]
    dual.write(weights, 1 / total, weights, 0.0)
    return peak + np.log(total), weights


@instead_of(dual.node_moments)
def _node_moments(nodes: Nodes, weights: Array) -> tuple[Array, Array]:
    f, mean = nodes.f, dual.dot(nodes.f, weights)
    cov = np.zeros((len(f), len(f)))
    for j in range(len(f)):
        for k in range(j + 1):
            total = 0.0
            for i in range(len(weights)):
                total += weights[i] * (f[j, i] - mean[j]) * (f[k, i] - mean[k])
            cov[j, k] = cov[k, j] = total
    return mean, cov


@instead_of(newton.blur)
def _blur(combination: Array, rounding: Array) -> float:
    total = 0.0
    for j in range(len(rounding)):
        total += (combination[j] * rounding[j]) ** 2
    return total


@instead_of(newton.inverse_hessian)
def _inverse_hessian(whitener: Array) -> Array:
    m = len(whitener)
    inverse = np.zeros((m, m))
    for i in range(m):
        for j in range(m):
            for k in range(m):
                inverse[j, k] += whitener[i, j] * whitener[i, k]
    return inverse


instead_of(newton.whiten)(newton.gram_schmidt)
_replaced.add(dual.dot)
make_callable(dual, newton)
