"""Which integer inputs of a graph have to stay integers."""

import pytensor.scalar as ps
from pytensor.graph import Variable, ancestors
from pytensor.tensor.type import discrete_dtypes

from pymc_maxent.graph.basic import operation_name


def integers_needed(outputs: list[Variable], values: list[Variable]) -> set[Variable]:
    """The integer variables that the graph uses as an index, a size or a set of bits."""
    used = []
    for node in {variable.owner for variable in ancestors(outputs) if variable.owner}:
        name = operation_name(node.op)
        if "subtensor" in name or name in ("alloc", "reshape", "arange", "repeat", "scan"):
            used += node.inputs[1:] if "subtensor" in name else node.inputs
        elif isinstance(getattr(node.op, "scalar_op", None), ps.UnaryBitOp | ps.BinaryBitOp):
            used += [x for x in node.inputs if x.type.dtype != "bool"]
    integers = [x for x in used if getattr(x.type, "dtype", "") in discrete_dtypes]
    shapes = [
        x for x in ancestors(integers) if x.owner and "shape" in operation_name(x.owner.op)[:5]
    ]
    upstream = set(ancestors(integers, blockers=shapes))
    return {value for value in values if value in upstream and value.dtype in discrete_dtypes}
