"""Copying and evaluating graphs, without touching them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph import Constant, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i


def substitute(outputs: Sequence[Variable], new: Mapping[Variable, Variable]) -> list[Variable]:
    """Copy `outputs` with some variables replaced, sharing every node that is not affected.

    Unlike `graph_replace`, this never looks inside a replacement, which may belong to another
    graph or contain the variable that it replaces.
    """
    mapped = dict(new)
    for node in toposort(outputs, blockers=list(new)):
        if any(variable in mapped for variable in node.inputs):
            inputs = [mapped.get(x, x) for x in node.inputs]
            # A double may stand in for a single, and then widens what follows.
            copy = node.clone_with_new_inputs(inputs, _dtypes(inputs) == _dtypes(node.inputs))
            for output, copied in zip(node.outputs, copy.outputs, strict=True):
                mapped.setdefault(output, copied)
    return [mapped.get(output, output) for output in outputs]


def _dtypes(variables: Sequence[Variable]) -> list[str | None]:
    return [getattr(variable.type, "dtype", None) for variable in variables]


def is_constant(*variables: Variable) -> bool:
    return all(v.owner or isinstance(v, Constant) for v in ancestors(variables))


def is_random(variable: Variable) -> bool:
    has_rng = variable.owner and any(isinstance(x.type, RandomType) for x in variable.owner.inputs)
    return bool(has_rng) and not isinstance(variable.type, RandomType)


def depends_on_chance(outputs: Sequence[Variable]) -> bool:
    """Whether values depend on a generator. A mixture's logp holds one for its shape alone."""
    shapes = [v for v in ancestors(outputs) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    return any(isinstance(v.type, RandomType) for v in ancestors(outputs, blockers=shapes))


def evaluate(outputs: Sequence[Variable]) -> list[np.ndarray]:
    """The present values of graphs that have no free inputs, found without compiling."""
    if all(isinstance(output, Constant) for output in outputs):
        return [output.data for output in outputs]
    mode = get_mode("FAST_COMPILE").including("ShapeOpt", "canonicalize")
    with np.errstate(all="ignore"), pytensor.config.change_flags(cxx=""):
        return pytensor.function([], list(outputs), mode=mode)()


def shapes_of(
    variables: Sequence[Variable], inputs: Mapping[Variable, Variable] | None = None
) -> list[tuple[int, ...]]:
    """The present shapes of variables, given stand-ins for any free inputs that they have."""
    tensors = [pt.as_tensor(variable, allow_xtensor_conversion=True) for variable in variables]
    unknown = [tensor for tensor in tensors if None in tensor.type.shape]
    found = {}
    if unknown:
        shapes = substitute([tensor.shape for tensor in unknown], inputs or {})
        found = dict(zip(unknown, evaluate(shapes), strict=True))
    return [tuple(map(int, found.get(tensor, tensor.type.shape))) for tensor in tensors]


def as_tensor(value: Any) -> Variable:
    """A target or multiplier, however it was written, in double precision."""
    if isinstance(value, Variable) or (isinstance(value, list | tuple) and value):
        return pt.as_tensor(value).astype("float64")
    return pt.constant(np.asarray(value, dtype=float), dtype="float64")
