"""Replace the jumps in a graph by steep slopes, which gradient-based samplers can climb."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from pymc_maxent.graph.basic import (
    continuous_sources,
    is_float,
    operation_name,
    substitute,
)
from pymc_maxent.graph.ranges import REARRANGEMENTS, Ranges
from pymc_maxent.graph.smoothness import COMPARISONS, Singularity, jumps_of

# Logic on numbers between 0 and 1.
LOGIC: dict[str, Callable[..., TensorVariable]] = {
    "and": lambda a, b: a * b,
    "or": lambda a, b: a + b - a * b,
    "xor": lambda a, b: a + b - 2 * a * b,
    "invert": lambda a: 1 - a,
    "cast": lambda a: a,
}
ARITHMETIC = {"add", "sub", "mul", "neg", "truediv", "sqr", "pow", "abs", "second"}
ARITHMETIC |= {"maximum", "minimum", "dot", "join", "exp", "log", "sigmoid"}
MAX_POLES = 3  # each doubles the graph


def smoothed(
    feature: TensorVariable,
    width_of: Callable[[Apply, TensorVariable], Any],
    ranges: Ranges | None = None,
) -> TensorVariable:
    """`feature`, with each comparison of continuous variables made a sigmoid of margin / width.

    The margin is positive where the comparison holds. `width_of(node, margin)` gives its width, or
    None to leave it sharp. The slopes pass through logic, casts, switches, sums and arithmetic;
    whatever else uses a comparison keeps the jump. A division that jumps where its denominator
    changes sign gets a slope too. A feature with nothing to smooth is returned as it is.
    """
    sources, random = continuous_sources(feature)
    jumps = jumps_of(feature, sources, ranges or Ranges(), random)
    comparisons = {own.node for own in jumps if operation_name(own.node.op) in COMPARISONS}
    soft: dict[Variable, TensorVariable] = {}
    quotients = [own.node for own in jumps if _is_scalar_division(own)]
    for node in toposort([feature], blockers=random):
        output = node.outputs[0]
        if node in comparisons and not any(map(_is_infinite, node.inputs)):
            left, right = (soft.get(x, x) for x in node.inputs)
            margin = left - right if COMPARISONS[operation_name(node.op)] > 0 else right - left
            if (width := width_of(node, margin)) is not None:
                soft[output] = pt.sigmoid(margin / width)
        elif any(x in soft for x in node.inputs) and (result := _rebuilt(node, soft)) is not None:
            soft[output] = result
    return _across_poles(soft.get(feature, feature), quotients, width_of)


def _is_scalar_division(jump: Singularity) -> bool:
    is_division = jump.flaw == "pole" and operation_name(jump.node.op) == "truediv"
    return is_division and all(jump.node.inputs[1].type.broadcastable)


def _across_poles(
    feature: TensorVariable, quotients: list[Apply], width_of: Callable[..., Any]
) -> TensorVariable:
    """Blend the feature's values on the two sides of each pole, both taken a width away from it."""
    groups: list[tuple[TensorVariable, list[Apply]]] = []
    for node in quotients:
        denominator = node.inputs[1].squeeze()
        same = (nodes for other, nodes in groups if equal_computations([other], [denominator]))
        if (nodes := next(same, None)) is None:
            groups.append((denominator, nodes := []))
        nodes.append(node)
    sides: list[tuple[Any, dict[Variable, Variable]]] = [(1.0, {})]
    for denominator, nodes in groups[:MAX_POLES]:
        if (width := width_of(nodes[0], denominator)) is None:
            continue
        size = pt.sqrt(denominator**2 + width**2)
        sides = [
            (
                share * pt.sigmoid(sign * denominator / width),
                new | {node.outputs[0]: sign * node.inputs[0] / size for node in nodes},
            )
            for share, new in sides
            for sign in (1, -1)
        ]
    if len(sides) == 1:
        return feature
    return sum(share * substitute([feature], new)[0] for share, new in sides)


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
    # Any further inputs are shapes and indices, which must stay exact.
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


def _is_infinite(variable: Variable) -> bool:
    while variable.owner and operation_name(variable.owner.op) in ("dimshuffle", "cast"):
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and bool(np.isinf(variable.data).all())
