"""Where a graph of x jumps or bends, as expressions of its parameters."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.graph.basic import equal_computations
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.printing import describe
from pymc_maxent.distributions.template import one_element
from pymc_maxent.graph.basic import shapes_of
from pymc_maxent.graph.inversion import roots
from pymc_maxent.graph.smoothness import JUMPS, switches_of
from pymc_maxent.routes.exact.landmarks import find_landmarks
from pymc_maxent.routes.exact.line import Curve, Line
from pymc_maxent.solvers.dual import Array


def _cuts(outputs: Sequence[Variable], x: Variable) -> list[TensorVariable]:
    """Switches that need a cut but carry no jump. A mixture's centres may be narrow peaks."""
    is_mixture = any("logsumexp" in str(v.owner.op).lower() for v in ancestors(outputs) if v.owner)
    return switches_of(
        outputs, x, ["tie", "bend", "pole", "peak"] if is_mixture else ["tie", "bend", "pole"]
    )


def moves(switch: Variable, parameters: Sequence[Variable]) -> bool:
    return not set(parameters).isdisjoint(ancestors([switch]))


def fixed_edges(
    outputs: Sequence[Variable], x: TensorVariable, parameters: Sequence[Variable], knots: Array
) -> Array:
    switches = [*switches_of(outputs, x, JUMPS), *_cuts(outputs, x)]
    switches = [switch for switch in switches if not moves(switch, parameters)]
    blank = Curve([pt.zeros_like(x)], x, [], [])
    found = find_landmarks(
        Line(Curve([pt.zeros_like(x)], x, [], switches), blank, False, False, knots)
    )
    return found if switches or len(knots) else np.empty(0)


def moving_edges(
    outputs: Sequence[Variable], x: TensorVariable, parameters: Sequence[Variable]
) -> tuple[list[TensorVariable], list[TensorVariable]]:
    """The places of the jumps that depend on parameters, and of the other such cuts."""
    found: tuple[list, list] = [], []
    for own, switches in zip(
        found, (switches_of(outputs, x, JUMPS), _cuts(outputs, x)), strict=True
    ):
        for switch in (switch for switch in switches if moves(switch, parameters)):
            places = _roots_of_elements(switch, x, parameters)
            if places is None and own is found[0]:
                raise NotImplementedError(
                    f"The root of {describe(switch)} moves with a parameter, and cannot be "
                    "solved for. Compare a monotone function of x, or its abs, with the threshold."
                )
            for place in places or []:
                if not any(equal_computations([place], [known]) for known in found[0] + found[1]):
                    own.append(place)
    return found


def _roots_of_elements(
    switch: TensorVariable, x: TensorVariable, parameters: Sequence[Variable]
) -> list[TensorVariable] | None:
    zeros = {value: pt.zeros(value.type.shape, value.dtype) for value in (x, *parameters)}
    (shape,), found = shapes_of([switch], zeros), []
    for at in np.ndindex(shape):
        element = one_element(
            switch,
            x,
            lambda v, at=at: pt.broadcast_to(v, shape)[at] if v.ndim else v,  # type: ignore[misc]
        )
        places = None if element is None else roots(element, x)
        if places is None:
            return None
        found += [place.astype("float64") for place in places]
    return found
