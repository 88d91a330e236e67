"""The solver as a differentiable PyTensor Op."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, pullback
from pytensor.graph import Apply
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.blockwise import Blockwise

from pymc_maxent.graph.backends import LazyBackends
from pymc_maxent.solvers.dual import Array, Targets, weighted_nodes, write
from pymc_maxent.solvers.newton import CONVERGED, inverse_hessian, minimise_on_nodes


def solve_arrays(
    f: Array, log_weights: Array, lower: Array, upper: Array, sigma: Array
) -> tuple[Array, Array]:
    """Return λ and the inverse Hessian, both NaN unless the solve converged."""
    n, m = f.shape
    if len(log_weights) != n or not len(lower) == len(upper) == len(sigma) == m:
        raise ValueError("solve_multipliers needs a log weight per row and a target per column.")
    lam, inverse = np.zeros(m), np.zeros((m, m))
    nodes, solvable = weighted_nodes(f, log_weights), True
    for j in range(m):
        solvable = solvable and lower[j] <= upper[j] and len(nodes.log_weights) > 0
    if solvable:
        end = minimise_on_nodes(nodes, Targets(lower, upper, sigma, np.zeros(m)), lam)
        if end.status == CONVERGED:
            return end.lam, inverse_hessian(end.whitener)
    write(lam, np.nan, lam, 0.0)
    for j in range(m):
        write(inverse[j], np.nan, lam, 0.0)
    return lam, inverse


def tilted_deviations(xp: Any, f: Any, log_weights: Any, lam: Any) -> tuple[Any, Any]:
    """The tilted weights and f − ⟨f⟩, with `xp` either `pytensor.tensor` or `jax.numpy`."""
    f = xp.where(xp.isneginf(log_weights)[:, None], 0.0, f)
    exponent = log_weights - (f * lam).sum(axis=1)
    weights = xp.exp(exponent - exponent.max())
    weights = weights / weights.sum()
    return weights, f - (weights[:, None] * f).sum(axis=0)


def implicit_cotangents(xp: Any, inputs: Sequence[Any], lam: Any, v: Any) -> list[Any]:
    """The inputs' cotangents, by the implicit function theorem on ⟨f⟩ = F + σ²λ.

    `v` is the inverse Hessian times λ's cotangent.
    """
    f, log_weights, _, _, sigma = inputs
    weights, deviation = tilted_deviations(xp, f, log_weights, lam)
    u = weights * (deviation * v).sum(axis=1)
    return [
        weights[:, None] * v - u[:, None] * lam,
        u,
        xp.where(lam > 0, 0.0, -v),
        xp.where(lam > 0, -v, 0.0),
        -2 * sigma * lam * v,
    ]


class SolveMultipliers(LazyBackends):
    """Minimises the dual on weighted nodes; outputs λ and the inverse Hessian."""

    __props__ = ()
    backends = __name__
    gufunc_signature = "(n,m),(n),(m),(m),(m)->(m),(m,m)"

    def make_node(self, *inputs: TensorLike) -> Apply:
        tensors = [pt.as_tensor(value).astype("float64") for value in inputs]
        if [tensor.ndim for tensor in tensors] != [2, 1, 1, 1, 1]:
            raise TypeError(f"{self} has the signature {self.gufunc_signature}.")
        m = tensors[0].type.shape[1]
        outputs = [pt.tensor(dtype="float64", shape=shape) for shape in ((m,), (m, m))]
        return Apply(self, tensors, outputs)

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        with np.errstate(all="ignore"):
            outputs[0][0], outputs[1][0] = solve_arrays(*inputs)

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        m = shapes[0][1]
        return [(m,), (m, m)]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[TensorVariable]:
        (lam, inverse), (lam_bar, inverse_bar) = outputs, cotangents
        if isinstance(lam_bar.type, DisconnectedType):
            lam_bar = pt.zeros_like(lam)
        if isinstance(inverse_bar.type, DisconnectedType):
            return implicit_cotangents(pt, inputs, lam, (inverse * lam_bar).sum(axis=1))

        # Second derivatives also pass through the inverse Hessian.
        f, log_weights, sigma, at = (x.copy() for x in (inputs[0], inputs[1], inputs[4], lam))
        weights, deviation = tilted_deviations(pt, f, log_weights, at)
        hessian = (deviation.T * weights) @ deviation + pt.diag(sigma**2)
        *direct, at_bar = pullback(
            hessian,
            [f, log_weights, sigma, at],
            -inverse @ inverse_bar @ inverse,
            consider_constant=[f, log_weights, sigma, at],
        )
        total = implicit_cotangents(pt, inputs, lam, inverse @ (lam_bar + at_bar))
        for index, term in zip((0, 1, 4), direct, strict=True):
            total[index] += term
        return total


def solve_multipliers(
    f: TensorLike,
    log_weights: TensorLike,
    lower: TensorLike,
    upper: TensorLike | None = None,
    sigma: TensorLike = 0.0,
) -> TensorVariable:
    """Solve, inside a graph, for the λ that tilts weighted nodes to meet targets.

    The weights become ``exp(log_weights − f @ λ)``, normalised. The result is differentiable in
    every argument, runs under Numba and JAX, and broadcasts over leading dimensions.

    Parameters
    ----------
    f : (..., n, m)
        The value of each of m features at each of n nodes.
    log_weights : (..., n)
        The nodes' log weights, up to a constant; ``-inf`` leaves a node out.
    lower, upper : (..., m)
        Bounds on ⟨f⟩, which may be infinite. Without `upper`, ⟨f⟩ equals `lower`.
    sigma : (..., m)
        The targets' Gaussian errors.

    Returns
    -------
    lam : (..., m)
        The multipliers, or NaN where there are none: a graph cannot raise on every backend.

    Examples
    --------
    >>> faces = np.arange(1.0, 7)[:, None]
    >>> solve_multipliers(faces, np.zeros(6), [4.5]).eval(mode="FAST_COMPILE").round(6)
    array([-0.371049])
    """
    f = pt.as_tensor(f)
    columns = pt.zeros((f.shape[-1],))
    bounds = (columns + value for value in (lower, lower if upper is None else upper, sigma))
    inputs = [pt.as_tensor(value).astype("float64") for value in (f, log_weights, *bounds)]
    return Blockwise(SolveMultipliers())(*inputs)[0]
