"""Rebuild a graph with a leading batch axis, along which every random variable is redrawn.

`pytensor.graph.vectorize_graph` shares one draw among all rows unless a variable's parameters
are batched, and stops at the symbolic distributions that make up much of PyMC.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.rewriting.basic import out2in
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import toposort
from pytensor.link.vm import VMLinker
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType
from pytensor.tensor.math import Prod, Sum
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_maxent.graph.batching.failures import keep_other_rows
from pymc_maxent.graph.batching.loops import draw_by_draw, is_rng, rejection, stepwise, without_rngs
from pymc_maxent.graph.batching.random_batches import draw_batch, draws_in_batches
from pymc_maxent.graph.batching.whole_arrays import use_arrays
from pymc_maxent.graph.internals import vectorize_node
from pymc_maxent.graph.threads import without_compiler

# These graphs run a few times on long arrays, where NumPy is as quick as code
# that takes seconds to compile.
UNCOMPILED = Mode(
    VMLinker(use_cloop=False, c_thunks=False, allow_gc=False),
    RewriteDatabaseQuery(
        include=[
            "fast_compile",
            "canonicalize",
            "stabilize",
            "local_check_parameter_to_ninf_switch",
        ]
    ),
).register((out2in(use_arrays, keep_other_rows), 100))


# For a graph that runs once on a few rows, where rewriting would be most of the work.
AS_WRITTEN = Mode(
    UNCOMPILED.linker,
    RewriteDatabaseQuery(
        include=["fast_compile", "local_check_parameter_to_ninf_switch"],
        exclude=["canonicalize", "useless"],
    ),
).register((out2in(use_arrays, keep_other_rows), 100))


class Vectorized:
    """`outputs` as a function of a row count and of `inputs`, of which some have that many rows.

    It shares no random generator with the original graph.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        inputs: Sequence[Variable],
        is_batched: Sequence[bool],
        dtypes: Sequence[str] | None = None,
        mode: Mode = UNCOMPILED,
    ) -> None:
        n = pt.lscalar("n")
        dtypes = dtypes or [x.type.dtype for x in inputs]
        arguments = [
            pt.tensor(dtype=dtype, shape=(None, *x.type.shape)) if batched else x.type()
            for x, batched, dtype in zip(inputs, is_batched, dtypes, strict=True)
        ]
        results = _walk(outputs, dict(zip(inputs, arguments, strict=True)), n)
        results = [
            result if _has_batch(output, result) else pt.broadcast_to(result, (n, *result.shape))
            for output, result in zip(outputs, results, strict=True)
        ]
        updates = collect_default_updates(results)
        self._rngs = list(updates)
        with without_compiler():
            self.function = pytensor.function(
                [n, *arguments], results, updates=updates, mode=mode, on_unused_input="ignore"
            )

    @property
    def cells(self) -> int:
        """How many array cells the last call filled."""
        stored = (cell[0] for cell in self.function.vm.storage_map.values())
        return sum(array.size for array in stored if isinstance(array, np.ndarray))

    def seed(self, seed: int) -> None:
        reseed_rngs(self._rngs, seed)

    def __call__(self, n: int, *values: np.ndarray) -> list[np.ndarray]:
        # Callers check for NaN and infinity themselves, and can say which constraint has them.
        with np.errstate(all="ignore"):
            return self.function(n, *map(np.asarray, values))


def _walk(
    outputs: Sequence[Variable], new: dict[Variable, Variable], n: Variable
) -> list[Variable]:
    for node in toposort(outputs, blockers=list(new)):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        if without_rngs(node.outputs) and (any(map(is_rng, inputs)) or inputs != list(node.inputs)):
            results = _vectorize(node, inputs, n)
            for output, result in zip(without_rngs(node.outputs), results, strict=True):
                new.setdefault(output, result)
    return [new.get(output, output) for output in outputs]


def _vectorize(node: Apply, inputs: list[Variable], n: Variable) -> Sequence[Variable]:
    """The node's outputs, generators aside, for inputs of which some may be batched."""
    op = node.op
    is_random = any(map(is_rng, inputs))
    is_batched = list(map(_has_batch, without_rngs(node.inputs), without_rngs(inputs)))
    if isinstance(op, TruncatedRV) and any(isinstance(x.op, Scan) for x in op.fgraph.toposort()):
        return rejection(node, is_batched, Vectorized).apply(n, inputs)
    if isinstance(op, OpFromGraph):
        inner = [x if isinstance(x, Constant) else x.type() for x in node.inputs]
        given = {x: new for x, new in zip(inner, inputs, strict=True) if not is_rng(x)}
        return _walk(without_rngs(op.fgraph.bind(inner)), given, n)
    if isinstance(op, Sum | Prod) and (
        inputs[0].dtype != node.inputs[0].dtype or not node.inputs[0].ndim
    ):
        # Counts may have become floats, and PyTensor cannot batch a scalar's sum over axis 0.
        op = type(op)(axis=op.axis if node.inputs[0].ndim else None)
    if not is_random and not any(is_batched):
        return op.make_node(*inputs).outputs
    if isinstance(op, RandomVariable) and draws_in_batches(op) and not is_batched[0]:
        return [draw_batch(node, inputs, n)]
    if isinstance(op, Scan) and not (op.info.as_while or op.info.n_mit_mot or is_batched[0]):
        return stepwise(node, is_batched, Vectorized).apply(n, inputs)
    if is_random or isinstance(op, Scan):
        return draw_by_draw(node, is_batched).apply(n, inputs)
    if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf and any(is_batched[1:]):
        return [_checked_by_row(node, inputs)]
    if isinstance(op, Shape | Shape_i):
        return [inputs[0].shape[1:] if isinstance(op, Shape) else inputs[0].shape[op.i + 1]]
    if isinstance(op, Subtensor | AdvancedSubtensor) and _indexes_by_batch(node, is_batched):
        return [_gather(node, inputs, n)]
    result = vectorize_node(op, node, *inputs)
    return result.outputs if isinstance(result, Apply) else result


def _checked_by_row(node: Apply, inputs: list[Variable]) -> Variable:
    """PyTensor's own batched check would give every row −inf when one of them fails."""
    value, *conditions = map(pt.as_tensor, inputs)
    holds = reduce(pt.and_, (condition.astype("bool") for condition in conditions))
    return pt.where(pt.shape_padright(holds, node.inputs[0].ndim), value, -np.inf).astype(
        value.dtype
    )


def _indexed_axes(node: Apply) -> list[int]:
    return [axis for axis, index in enumerate(node.op.idx_list) if index != slice(None)]


def _indexes_by_batch(node: Apply, is_batched: list[bool]) -> bool:
    """Whether this is the likes of `mu[:, z]`, with `z` random, as in every mixture."""
    axes = _indexed_axes(node)
    return (
        any(is_batched[1:])
        and axes == list(range(axes[0], axes[0] + len(axes)))
        and not any(isinstance(node.op.idx_list[axis], slice) for axis in axes)
        and len(axes) == len(node.inputs) - 1
        and all(index.type.dtype != "bool" for index in node.inputs[1:])
    )


def _gather(node: Apply, inputs: list[Variable], n: Variable) -> Variable:
    x, *indices = (
        pt.as_tensor(new) if _has_batch(old, new) else pt.as_tensor(new)[None]
        for old, new in zip(node.inputs, inputs, strict=True)
    )
    axes = _indexed_axes(node)
    ndim = max(index.ndim for index in indices)
    rows = pt.arange(n) if _has_batch(node.inputs[0], inputs[0]) else pt.zeros(1, dtype=int)
    indices = [pt.expand_dims(i, tuple(range(1, 1 + ndim - i.ndim))) for i in (rows, *indices)]
    picked = pt.moveaxis(x, [axis + 1 for axis in axes], range(1, len(axes) + 1))[tuple(indices)]
    return pt.moveaxis(picked, range(1, ndim), range(axes[0] + 1, axes[0] + ndim))


def _has_batch(old: Variable, new: Variable) -> bool:
    return isinstance(new.type, TensorType) and new.type.ndim > getattr(old.type, "ndim", 0)
