"""Short, readable names for expressions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.graph import Constant, Variable
from pytensor.tensor.subtensor import Subtensor, get_idx_list

from pymc_maxent.graph.basic import operation_name

MAX_DEPTH = 6

# Operation: symbol, and how tightly it binds.
INFIX = {
    "gt": (">", 1), "lt": ("<", 1), "ge": (">=", 1), "le": ("<=", 1),
    "eq": ("==", 1), "neq": ("!=", 1), "or": ("|", 2), "and": ("&", 2),
    "add": ("+", 3), "sub": ("-", 3), "mul": ("*", 4), "truediv": ("/", 4),
    "dot": ("@", 4), "pow": ("**", 6),
}  # fmt: skip
PREFIX = {"neg": "-", "invert": "~"}
UNSEEN = {"dimshuffle", "cast", "viewop", "identity", "specifyshape", "tensorfromxtensor"}


def describe_number(value: Any, digits: int = 10) -> str:
    """A scalar in a few digits, a tensor by its name, and any other array as [...]."""
    if isinstance(value, Variable):
        return describe(value)
    if isinstance(value, Mapping) or np.ndim(value) > 0:
        return "[...]"
    number = np.asarray(value).item()
    return f"{number:.{digits}g}" if isinstance(number, float) else str(number)


def describe(variable: Any, depth: int = MAX_DEPTH, binding: int = 0) -> str:
    """The expression as a user might have typed it, down to the named variables."""
    if not isinstance(variable, Variable):  # draws; Dask's names are hashes
        name = getattr(variable, "name", None) if hasattr(variable, "to_numpy") else None
        return str(name) if isinstance(name, str | int) else "f"
    if variable.name:
        return variable.name
    if isinstance(variable, Constant):
        return describe_number(variable.data)
    if variable.owner is None or depth == 0:
        return "..."
    op, inputs = variable.owner.op, variable.owner.inputs
    name = operation_name(op)
    if name in UNSEEN:
        return describe(inputs[0], depth, binding)
    if name in INFIX:
        symbol, own = INFIX[name]
        first, *rest = inputs
        terms = [describe(first, depth - 1, own), *(describe(x, depth - 1, own + 1) for x in rest)]
        text = f" {symbol} ".join(terms).replace(" ** ", "**")
        return f"({text})" if own < binding else text
    if name in PREFIX:
        return PREFIX[name] + describe(inputs[0], depth - 1, 5)
    if isinstance(op, Subtensor):
        index = ", ".join(_describe_index(item) for item in get_idx_list(inputs, op.idx_list))
        return f"{describe(inputs[0], depth - 1, 7)}[{index}]"
    return f"{name}({', '.join(describe(x, depth - 1) for x in inputs)})"


def _describe_index(item: Any) -> str:
    if not isinstance(item, slice):
        return describe(item, 2)
    parts = (
        "" if part is None else describe(part, 2) for part in (item.start, item.stop, item.step)
    )
    return ":".join(parts).removesuffix(":")
