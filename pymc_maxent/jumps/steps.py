"""The jumps of a graph, in the form that warps and slopes need."""

from collections.abc import Sequence
from typing import NamedTuple

from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorVariable

from pymc_maxent.graph.ranges import Ranges
from pymc_maxent.graph.smoothness import jumps_of

LEAST_JUMP = 1e-4  # in the log density


class Step(NamedTuple):
    """A value that is constant between edges, in a space of continuous variables."""

    node: Apply
    value: TensorVariable
    gap: TensorVariable | None
    """What is 0 on the edge, element by element, where one expression is."""
    is_pole: bool


def steps_of(
    output: Variable,
    sources: Sequence[Variable],
    blockers: Sequence[Variable] = (),
    ranges: Ranges | None = None,
) -> list[Step]:
    """Where `output` may jump as `sources` vary. An unknown Op's jumps cannot be located."""
    found = []
    for jump in jumps_of(output, sources, ranges or Ranges(), blockers):
        if (value := jump.piece) is not None:
            gap = next((x for x in jump.switches or () if x.ndim == value.ndim), None)
            found.append(Step(jump.node, value, gap, jump.flaw == "pole"))
    return found
