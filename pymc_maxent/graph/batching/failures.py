"""Linear algebra that gives NaN for a singular or overflowed matrix, and keeps the other rows."""

from contextlib import suppress

import numpy as np
from pytensor.graph import Apply, FunctionGraph, Variable, node_rewriter
from pytensor.tensor.blockwise import Blockwise


class NanOnFailure(Blockwise):
    def perform(self, node: Apply, inputs: list, outputs: list[list]) -> None:
        with suppress(ValueError):  # as LinAlgError is
            return super().perform(node, inputs, outputs)
        rows: list[list | None] = [None] * max(map(len, inputs))
        for i in range(len(rows)):
            own = [[None] for _ in outputs]
            with suppress(ValueError):
                super().perform(node, [x[[min(i, len(x) - 1)]] for x in inputs], own)
                rows[i] = [cell[0] for cell in own]
        example = next(filter(None, rows), None)
        if example is None:
            return super().perform(node, inputs, outputs)
        missing = [np.full_like(x, np.nan) for x in example]
        for k, output in enumerate(outputs):
            output[0] = np.concatenate([(row or missing)[k] for row in rows])
        return None


@node_rewriter([Blockwise])
def keep_other_rows(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    op = node.op
    if isinstance(op, NanOnFailure) or "linalg" not in type(op.core_op).__module__:
        return None
    return (
        NanOnFailure(op.core_op, op.signature, op.name, op.gufunc_spec)
        .make_node(*node.inputs)
        .outputs
    )
