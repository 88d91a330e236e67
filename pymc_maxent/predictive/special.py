"""Incomplete beta and gamma functions that every backend can differentiate.

JAX has no derivative of the incomplete beta function in its shapes, and PyTensor's own are series
that only some backends run. Central differences of the function itself serve all of them.
"""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_maxent.graph.basic import is_constant
from pymc_maxent.jumps.steer import Steer

STEP = 1e-5


def betainc(a: TensorVariable, b: TensorVariable, x: TensorVariable) -> TensorVariable:
    # At 0 and 1 the slope in x may be infinite.
    return _by_differences(pt.betainc, [a, b], pt.clip(x, 1e-300, 1 - np.finfo(float).epsneg))


def gammainc(a: TensorVariable, x: TensorVariable, upper: bool) -> TensorVariable:
    return _by_differences(pt.gammaincc if upper else pt.gammainc, [a], pt.clip(x, 1e-300, 1e300))


def _by_differences(
    function: Callable[..., TensorVariable], shapes: list[TensorVariable], x: TensorVariable
) -> TensorVariable:
    shapes = [pt.as_tensor(shape).astype("float64") for shape in shapes]
    moving = [i for i, shape in enumerate(shapes) if not is_constant(shape)]
    held = [_held(shape) if i in moving else shape for i, shape in enumerate(shapes)]
    value = guide = function(*held, x)
    for i in moving:
        # The function changes over a range of √a once a is large.
        h = STEP * held[i] / pt.sqrt(1 + held[i])
        below, above = (function(*held[:i], held[i] + d, *held[i + 1 :], _held(x)) for d in (-h, h))
        guide += (above - below) / (2 * h) * (shapes[i] - held[i])
    return Steer()(value, guide) if moving else value


def _held(x: TensorVariable) -> TensorVariable:
    # Unlike disconnected_grad, this also stops the gradients that JAX takes itself.
    return x if is_constant(x) else Steer()(x, pt.constant(0.0, dtype="float64"))
