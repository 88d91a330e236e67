"""Python loops for the nodes that no array expression can batch."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.exceptions import TruncationError
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph import Apply, Op, Variable
from pytensor.tensor.random.basic import integers
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_maxent.graph.batching.random_batches import fresh

# compile_batched(outputs, inputs, is_batched) gives a function of (n, *values) with a `seed`.
type CompileBatched = Callable[[Sequence[Variable], Sequence[Variable], Sequence[bool]], Callable]

# The work of one row, in array cells.
DRAW_BY_DRAW_COST, SCAN_COST, REJECTION_COST = 5000, 300, 30


class Loop(Op):
    """Calls `run(n, seed, *values)`, which returns each output of a node with a batch axis."""

    def __init__(self, run: Callable, node: Apply, cost: int) -> None:
        self.run, self.cost = run, cost
        self.core_types = [output.type for output in without_rngs(node.outputs)]

    def make_node(self, *inputs: Variable) -> Apply:
        outputs = [pt.tensor(dtype=t.dtype, shape=(None, *t.shape)) for t in self.core_types]
        return Apply(self, inputs, outputs)

    def perform(self, node: Apply, inputs: list, outputs: list[list]) -> None:
        n, seed, *values = inputs
        for output, value in zip(outputs, self.run(int(n), int(seed), *values), strict=True):
            output[0] = value

    def apply(self, n: Variable, inputs: Sequence[Variable]) -> list[Variable]:
        return self(n, fresh(integers, 2**62), *without_rngs(inputs), return_list=True)


def draw_by_draw(node: Apply, is_batched: Sequence[bool]) -> Loop:
    """Any node at all, run once per row."""
    inputs = [pt.random.shared_rng(seed=None) if is_rng(x) else x.type() for x in node.inputs]
    outputs = without_rngs(node.clone_with_new_inputs(inputs).outputs)
    function = compile_graph(
        without_rngs(inputs),
        outputs,
        mode="FAST_COMPILE" if isinstance(node.op, RandomVariable) else "NUMBA",
        on_unused_input="ignore",
        allow_input_downcast=True,
    )

    def run(n: int, seed: int, *values: np.ndarray) -> list[np.ndarray]:
        reseed_rngs(find_rng_nodes(outputs), seed)
        rows = [function(*_rows(values, is_batched, i)) for i in range(n)]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    return Loop(run, node, DRAW_BY_DRAW_COST)


def rejection(node: Apply, is_batched: Sequence[bool], compile_batched: CompileBatched) -> Loop:
    """A truncated variable: rows are redrawn until every element has fallen within bounds."""
    *base_inputs, lower, upper = inputs = [x.type() for x in node.inputs]
    base = node.op.base_rv_op.make_node(*base_inputs).default_output()
    inside = (lower <= base) & (base <= upper)
    propose = compile_batched([base, inside], without_rngs(inputs), is_batched)

    def run(n: int, seed: int, *values: np.ndarray) -> list[np.ndarray]:
        propose.seed(seed)  # type: ignore[attr-defined]
        draws, done = map(np.array, propose(n, *values))
        for _ in range(node.op.max_n_steps):
            rows = np.flatnonzero(~done.reshape(n, -1).all(axis=1))
            if len(rows) == 0:
                return [draws]
            proposal, accepted = propose(len(rows), *_rows(values, is_batched, rows))
            draws[rows] = np.where(done[rows], draws[rows], proposal)
            done[rows] |= accepted
        raise TruncationError(f"Truncation did not converge in {node.op.max_n_steps} steps")

    return Loop(run, node, REJECTION_COST)


def stepwise(node: Apply, is_batched: Sequence[bool], compile_batched: CompileBatched) -> Loop:
    """A `Scan` with a fixed number of steps, each of which advances all rows together."""
    op, info = node.op, node.op.info
    taps = info.mit_sot_in_slices + info.sit_sot_in_slices
    # Outer inputs, generators aside: steps, sequences, buffers, carries, lengths, fixed values.
    n_carried = len(without_rngs(op.outer_untraced_sit_sot(node.inputs)))
    edges = np.cumsum([1, info.n_seqs, len(taps), n_carried, info.n_nit_sot])
    groups = [group.tolist() for group in np.split(np.arange(len(is_batched)), edges)[1:]]
    at_sequences, at_buffers, at_carried, _, at_fixed = groups

    inner = [x.type() for x in op.inner_inputs]
    state_is_batched = [True] * (sum(map(len, taps)) + n_carried)
    step = compile_batched(
        without_rngs(op.fgraph.bind(inner)),
        without_rngs(inner),
        [*(is_batched[i] for i in at_sequences), *state_is_batched]
        + [is_batched[i] for i in at_fixed],
    )

    def run(n: int, seed: int, *values: np.ndarray) -> list[np.ndarray]:
        def with_batch(i: int) -> np.ndarray:
            return values[i] if is_batched[i] else np.broadcast_to(values[i], (n, *values[i].shape))

        step.seed(seed)  # type: ignore[attr-defined]
        starts = [-min(lags) for lags in taps]
        series = [
            list(with_batch(i).swapaxes(0, 1)[:k]) for i, k in zip(at_buffers, starts, strict=True)
        ]
        series += [[] for _ in range(info.n_nit_sot)]
        carried = [with_batch(i) for i in at_carried]
        for t in range(int(values[0])):
            results = step(
                n,
                *(values[i][:, t] if is_batched[i] else values[i][t] for i in at_sequences),
                *(past[lag] for past, lags in zip(series, taps, strict=False) for lag in lags),
                *carried,
                *(values[i] for i in at_fixed),
            )
            for past, result in zip(series, results, strict=False):
                past.append(result)
            carried = results[len(series) :]
        return [np.stack(past, axis=1) for past in series] + carried

    return Loop(run, node, SCAN_COST)


def _rows(values: Sequence[np.ndarray], is_batched: Sequence[bool], rows: int | np.ndarray) -> list:
    return [x[rows] if batched else x for x, batched in zip(values, is_batched, strict=True)]


def is_rng(variable: Variable) -> bool:
    return isinstance(variable.type, RandomType)


def without_rngs(variables: Sequence[Variable]) -> list[Variable]:
    return [variable for variable in variables if not is_rng(variable)]
