"""Copying and evaluating graphs, without touching them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.mode import get_mode
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, ancestors, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from pymc_maxent.graph.threads import without_compiler


def operation_name(op: Any) -> str:
    """The lower-case name of what an Op computes, looking inside Elemwise and Blockwise."""
    if type(op).__name__ in ("Elemwise", "XElemwise", "Blockwise"):
        op = getattr(op, "scalar_op", None) or op.core_op
    return type(op).__name__.lower()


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


def is_float(variable: Variable) -> bool:
    return getattr(variable, "dtype", "").startswith("float")


def value_inputs(node: Apply) -> list[Variable]:
    """The inputs whose values a node uses, and not just their shapes."""
    name = operation_name(node.op)
    return [] if name in ("shape", "shape_i") else node.inputs[name == "second" :]


def moved_by(outputs: Sequence[Variable], sources: Sequence[Variable]) -> set[Variable]:
    """The variables of a graph whose values, not just shapes, depend on `sources`."""
    moving = set(sources)
    for node in toposort(outputs, blockers=sources):
        if not moving.isdisjoint(value_inputs(node)):
            moving.update(node.outputs)
    return moving


def lower_dims(outputs: Sequence[Variable], leaves: Sequence[Variable] = ()) -> list[Variable]:
    """Graphs from `pymc.dims` as plain tensor graphs of the same `leaves` and inputs.

    Only then do they have gradients, and batches.
    """
    outputs = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
    if not any(hasattr(x.type, "dims") for x in ancestors(outputs, blockers=leaves)):
        return outputs
    dummies = {leaf: leaf.type() for leaf in leaves}
    fgraph = FunctionGraph(outputs=substitute(outputs, dummies), copy_inputs=False)
    lowered = rewrite_graph(fgraph, include=("lower_xtensor",)).outputs
    return substitute(lowered, {dummy: leaf for leaf, dummy in dummies.items()})


def plain_like(variable: Variable) -> Variable:
    """A plain tensor to stand in for a variable."""
    # As a first argument, a name such as "1|sigma" would be tried as a dtype.
    stand_in = pt.tensor(dtype=variable.dtype, shape=variable.type.shape)
    stand_in.name = variable.name
    return stand_in


def in_terms_of(outputs: Sequence[Variable], plain: Mapping[Variable, Variable]) -> list[Variable]:
    """Plain tensor graphs, with `plain` tensors in place of some variables."""
    stand_ins = {x: x.type.filter_variable(y) for x, y in plain.items()}
    return lower_dims(substitute(outputs, stand_ins))


def is_random(variable: Variable) -> bool:
    node = variable.owner
    # A censored variable's generator belongs to its input.
    is_drawn = node is not None and (
        isinstance(node.op, RNGConsumerOp)
        or any(isinstance(x.type, RandomType) for x in node.inputs)
    )
    return is_drawn and not isinstance(variable.type, RandomType)


def continuous_sources(output: Variable) -> tuple[list[Variable], list[Variable]]:
    """The real-valued random variables and free inputs nearest an output; and all random ones."""
    random = [v for v in ancestors([output]) if is_random(v)]
    leaves = (v for v in ancestors([output], blockers=random) if v.owner is None or is_random(v))
    return [
        v for v in leaves if is_float(v) and not isinstance(v, Constant | SharedVariable)
    ], random


def depends_on_chance(outputs: Sequence[Variable]) -> bool:
    """Whether values depend on a generator. A mixture's logp holds one for its shape alone."""
    shapes = [v for v in ancestors(outputs) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    return any(isinstance(v.type, RandomType) for v in ancestors(outputs, blockers=shapes))


def evaluate(outputs: Sequence[Variable]) -> list[np.ndarray]:
    """The present values of graphs that have no free inputs, found without compiling."""
    if all(isinstance(output, Constant) for output in outputs):
        return [output.data for output in outputs]
    mode = get_mode("FAST_COMPILE").including("ShapeOpt", "canonicalize")
    with np.errstate(all="ignore"), without_compiler():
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
    value = list(value.values()) if isinstance(value, Mapping) else value
    return pt.constant(np.asarray(value, dtype=float), dtype="float64")


def as_generator(seed: Any) -> np.random.Generator:
    """A generator that can spawn others, from any seed that PyMC takes."""
    rng = np.random.default_rng(seed)
    can_spawn = isinstance(rng.bit_generator.seed_seq, np.random.SeedSequence)
    return rng if can_spawn else np.random.default_rng(rng.integers(2**62, size=2))
