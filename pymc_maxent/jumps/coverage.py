"""Proof that a warp covers an event: its thresholds are all of its edges, each with one jump.

A warp that is wrong in some region leaves the distribution as it is, but can squeeze that region
until no chain finds it. Draws cannot show that, as they never go there.
"""

from collections.abc import Iterator, Sequence

from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations
from pytensor.tensor.elemwise import Elemwise

from pymc_maxent.graph.basic import is_float, moved_by, operation_name, value_inputs
from pymc_maxent.graph.inversion import directions
from pymc_maxent.graph.ranges import REARRANGEMENTS
from pymc_maxent.graph.smoothness import SUMS, poles_of
from pymc_maxent.jumps.crossings import TiltGraph
from pymc_maxent.jumps.steps import Step


def has_one_jump(tilts: TiltGraph, step: Step) -> bool:
    """Whether the tilt changes by the same amount all along each edge, and has no other edge."""
    sources = list(tilts.inputs.values())
    if step.gap is None or step.is_pole or poles_of(step.gap, sources, tilts.ranges):
        return False
    moving = moved_by([tilts.total], sources)
    output, known = step.node.outputs[0], [step.node.outputs[0]]
    sides = [x for x in step.node.inputs if x in moving]
    if len(sides) == 1:  # a threshold on one quantity, which then has one value along the edge
        known.append(_innermost(sides[0], moving))
    terms = set(_terms(tilts.total, moving)) & moved_by([tilts.total], [output])
    return all(_is_function_of(term, known, moving) for term in terms)


def keeps_direction(tilts: TiltGraph, gap: Variable, along: Variable, rest: Variable) -> bool:
    """Whether the event stays on one side of each threshold, as a·b > 1 does not when a < 0.

    `gap` is in terms of the coordinate `along` the pivot, the `rest` of it, and other variables.
    """
    factors = directions(gap, along)
    moving = moved_by(factors, [rest, *tilts.inputs.values()])
    return all(tilts.ranges.keeps_sign(factor, moving) for factor in factors)


def _terms(total: Variable, moving: set[Variable]) -> Iterator[Variable]:
    """The parts of which `total` is a sum with fixed coefficients."""
    inputs = value_inputs(total.owner) if total.owner else []
    places = [i for i, x in enumerate(inputs) if x in moving]
    name = operation_name(total.owner.op) if total.owner else ""
    if (
        name in SUMS
        or (name in ("truediv", *REARRANGEMENTS) and places == [0])
        or (name in ("mul", "dot", "second") and len(places) == 1)
        or (name == "cast" and is_float(total))
    ):
        for place in places:
            yield from _terms(inputs[place], moving)
    else:
        yield total


def _is_elementwise(variable: Variable) -> bool:
    op = getattr(variable.owner, "op", None)
    return isinstance(op, Elemwise) or getattr(op, "is_left_expand_dims", False)


def _innermost(quantity: Variable, moving: set[Variable]) -> Variable:
    """What a quantity is an elementwise function of, with fixed parameters."""
    while _is_elementwise(quantity):
        first, *others = {x for x in value_inputs(quantity.owner) if x in moving}
        if others:
            break
        quantity = first
    return quantity


def _is_function_of(term: Variable, known: Sequence[Variable], moving: set[Variable]) -> bool:
    if term not in moving or any(equal_computations([term], [x]) for x in known):
        return True
    parts = value_inputs(term.owner) if _is_elementwise(term) else None
    return parts is not None and all(_is_function_of(x, known, moving) for x in parts)
