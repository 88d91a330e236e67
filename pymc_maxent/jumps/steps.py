"""The operations in a graph whose values move in steps."""

from collections.abc import Sequence
from typing import NamedTuple

from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.printing import operation_name
from pymc_maxent.measures.smoothing import COMPARISONS, is_float

LEAST_JUMP = 1e-4  # in the log density
ROUNDINGS = {"floor", "ceil", "trunc", "roundhalftoeven", "roundhalfawayfromzero", "intdiv", "mod"}
NOT_STEPS = {"eq", "neq", "isnan", "isinf"}  # they flip on sets of measure zero


class Step(NamedTuple):
    """A value that is constant between edges, in a space of continuous variables."""

    value: TensorVariable
    gap: TensorVariable | None
    """What is 0 on the edge, where one expression is."""


def steps_of(
    output: Variable, sources: Sequence[Variable], blockers: Sequence[Variable] = ()
) -> list[Step]:
    """Where `output` may jump as `sources` vary."""
    smooth, found = set(sources), []
    for node in toposort([output], blockers=[*sources, *blockers]):
        name, inputs, value = operation_name(node.op), node.inputs, node.outputs[0]
        if smooth.isdisjoint(inputs) or name.startswith("shape") or name in NOT_STEPS:
            continue
        smooth.update(x for x in node.outputs if is_float(x) and name != "sign")
        if name in COMPARISONS:
            found.append(Step(value, inputs[0].astype("float64") - inputs[1]))
        elif name == "sign":
            found.append(Step(value, inputs[0]))
        elif name in ROUNDINGS:
            found.append(Step(inputs[0] // inputs[1] if name == "mod" else value, None))
        elif hasattr(value.type, "dtype") and not is_float(value) and name != "second":
            found.append(Step(value, None))  # such as argmax, searchsorted or a cast
    return found
