"""A vectorised graph, run a cache-sized batch at a time."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pytensor.compile.mode import Mode
from pytensor.graph import Op, Variable
from pytensor.tensor.blockwise import Blockwise

from pymc_maxent.graph.basic import in_terms_of, plain_like
from pymc_maxent.graph.batching.loops import Loop
from pymc_maxent.graph.batching.vectorize import UNCOMPILED, Vectorized

BATCH_CELLS = 2**20
PYTHON_CALL_COST = 300  # in array cells


class BatchFunction:
    """Draws or computes `outputs` for many rows at once, given rows of `inputs`.

    Parameters
    ----------
    outputs
        Any graph of a model, random or not.
    inputs
        Variables in that graph, each with an example batch. Calls must use the same dtypes.

    Attributes
    ----------
    shapes
        Each output's shape for one row.
    cost
        The work for one row, in array cells. Budgets use it, not a clock, to be reproducible.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        inputs: Mapping[Variable, np.ndarray] | None = None,
        mode: Mode = UNCOMPILED,
    ) -> None:
        examples = list((inputs or {}).values())
        plain = {x: plain_like(x) for x in inputs or {}}
        self._vectorized = Vectorized(
            in_terms_of(outputs, plain),
            list(plain.values()),
            is_batched=[True] * len(examples),
            dtypes=[example.dtype.name for example in examples],
            mode=mode,
        )
        self._vectorized.seed(0)
        cells = []
        for rows in ([0], [0, 0]):
            values = self._vectorized(len(rows), *(example[rows] for example in examples))
            cells.append(self._vectorized.cells)
        self.shapes = [value.shape[1:] for value in values]
        cells_per_row = max(1, cells[1] - cells[0])
        nodes = self._vectorized.function.maker.fgraph.apply_nodes
        self.cost = cells_per_row + sum(_loop_cost(node.op) for node in nodes)
        self._batch_rows = max(1, min(BATCH_CELLS // cells_per_row, 30 * BATCH_CELLS // self.cost))

    def batches(
        self, n: int, *values: np.ndarray, rng: np.random.Generator | None = None
    ) -> Iterator[list[np.ndarray]]:
        """Yield the outputs for `n` rows, some rows at a time."""
        if rng is not None:
            self._vectorized.seed(int(rng.integers(2**62)))
        for start in range(0, n, self._batch_rows):
            stop = min(n, start + self._batch_rows)
            yield self._vectorized(stop - start, *(value[start:stop] for value in values))

    def __call__(
        self, n: int, *values: np.ndarray, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        batches = zip(*self.batches(n, *values, rng=rng), strict=True)
        return [np.concatenate(parts) for parts in batches]


def _loop_cost(op: Op) -> int:
    if isinstance(op, Blockwise) and not (op.gufunc_spec or hasattr(op.core_op, "gufunc_spec")):
        return PYTHON_CALL_COST
    return op.cost if isinstance(op, Loop) else 0
