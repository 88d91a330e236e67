"""Replace the jumps in a graph by steep slopes, which gradient-based samplers can climb."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from pymc_maxent.constraints.printing import operation_name
from pymc_maxent.graphs import is_random

# The sign that makes left − right positive where the comparison holds.
COMPARISONS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}
# Logic on numbers between 0 and 1.
LOGIC: dict[str, Callable[..., TensorVariable]] = {
    "and": lambda a, b: a * b,
    "or": lambda a, b: a + b - a * b,
    "xor": lambda a, b: a + b - 2 * a * b,
    "invert": lambda a: 1 - a,
    "cast": lambda a: a,
}
ARITHMETIC = {"add", "sub", "mul", "neg", "truediv", "sqr", "pow", "abs", "identity", "second"}
ARITHMETIC |= {"maximum", "minimum", "dot", "join", "exp", "log", "sigmoid"}
# These move or repeat their first input. Any others are shapes and indices, which must stay exact.
REARRANGEMENTS = {"dimshuffle", "reshape", "alloc", "specifyshape", "subtensor"}
REARRANGEMENTS |= {"advancedsubtensor", "advancedsubtensor1"}


def smoothed(feature: TensorVariable, width_of: Callable[[TensorVariable], Any]) -> TensorVariable:
    """`feature`, with each comparison of continuous variables made a sigmoid of margin / width.

    The margin is positive where the comparison holds. `width_of` gives its width, or None to
    leave it sharp. The slopes pass through logic, casts, switches, sums and arithmetic; whatever
    else uses a comparison keeps the jump. A feature with nothing to smooth is returned as it is.
    """
    random = [v for v in ancestors([feature]) if is_random(v)]
    varying = {v for v in ancestors([feature], blockers=random) if _is_continuous_source(v)}
    soft: dict[Variable, TensorVariable] = {}
    for node in toposort([feature], blockers=random):
        name, output = operation_name(node.op), node.outputs[0]
        if varying.intersection(node.inputs):
            varying.update(x for x in node.outputs if is_float(x))
            if name in COMPARISONS and not any(map(_is_infinite, node.inputs)):
                left, right = (soft.get(x, x) for x in node.inputs)
                margin = left - right if COMPARISONS[name] > 0 else right - left
                if (width := width_of(margin)) is not None:
                    soft[output] = pt.sigmoid(margin / width)
                continue
        if any(x in soft for x in node.inputs) and (result := _rebuilt(node, soft)) is not None:
            soft[output] = result
    return soft.get(feature, feature)


def _rebuilt(node: Apply, soft: dict[Variable, TensorVariable]) -> TensorVariable | None:
    """The node's output from smoothed inputs, or None where it needs exact ones."""
    name, is_bool = operation_name(node.op), getattr(node.outputs[0], "dtype", "") == "bool"
    inputs = [soft.get(x, x) for x in node.inputs]
    if name in ("all", "any"):
        (x,), axis = inputs, node.op.axis
        return x.prod(axis) if name == "all" else 1 - (1 - x).prod(axis)
    if name == "sum":
        return inputs[0].sum(node.op.axis)
    if name == "switch":
        return _blend(node, inputs)
    if name == "cast" and is_float(node.inputs[0]) and not is_float(node.outputs[0]):
        return None
    if name in LOGIC and (is_bool or name == "cast"):
        return LOGIC[name](*(x if is_float(x) else x.astype("float64") for x in inputs))
    if name == "makevector":
        return pt.stack(inputs)
    if name in ARITHMETIC and not (is_bool and name == "add"):
        return node.op(*inputs)
    if name in REARRANGEMENTS and node.inputs[0] in soft:
        return node.op(inputs[0], *node.inputs[1:])
    if isinstance(node.op, Elemwise) and all(is_float(x) for x in node.inputs if x in soft):
        return node.op(*inputs) if is_float(node.outputs[0]) else None
    return None


def _blend(node: Apply, inputs: list[TensorVariable]) -> TensorVariable:
    condition, (share, *branches) = node.inputs[0], inputs
    sharp = pt.switch(condition, *branches)
    if share is condition or condition.dtype != "bool" or any(map(_is_infinite, branches)):
        return sharp
    # A branch may be undefined on the side where it is not taken.
    gap = branches[0] - 1.0 * branches[1]
    defined = ~(pt.isnan(gap) | pt.isinf(gap))
    first, second = (pt.switch(defined, branch, 0.0) for branch in branches)
    return pt.switch(defined, share * first + (1 - share) * second, sharp)


def is_float(variable: Variable) -> bool:
    return getattr(variable, "dtype", "").startswith("float")


def _is_continuous_source(variable: Variable) -> bool:
    is_free = variable.owner is None and not isinstance(variable, Constant | SharedVariable)
    return is_float(variable) and (is_free or is_random(variable))


def _is_infinite(variable: Variable) -> bool:
    while variable.owner and operation_name(variable.owner.op) in ("dimshuffle", "cast"):
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and bool(np.isinf(variable.data).all())
