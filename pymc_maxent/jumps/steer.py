"""The identity Op that steers a gradient."""

from collections.abc import Sequence

from pytensor.gradient import disconnected_type, grad_undefined
from pytensor.graph import Apply, Variable

from pymc_maxent.graph.backends import LazyBackends
from pymc_maxent.graph.internals import vectorize_node
from pymc_maxent.graph.markers import Carry, PassesOnFirst, vectorize_first


class Steer(PassesOnFirst, LazyBackends):
    """Has the value of its first input and the gradient of its second.

    Leapfrog steps are reversible and keep volume under any gradient, and NUTS weighs their points
    by the true density, so its draws stay exact. Any further inputs get no gradient, which makes
    `pm.sample` give them a step method that needs none.
    """

    backends = __name__

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        reason = (
            "A constraint makes the density jump in this variable, which would stall NUTS. Call "
            "update.sample(), or let pm.sample choose the step method."
        )
        undefined = (grad_undefined(self, i, x, reason) for i, x in enumerate(inputs[2:], start=2))
        return [disconnected_type(), *cotangents, *undefined]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i > 0] for i in range(len(node.inputs))]


def carrier(inputs: Sequence[Variable]) -> Apply | None:
    """The node among a variable's inputs that carries other variables."""
    return next((x.owner for x in inputs if x.owner and isinstance(x.owner.op, Carry)), None)


vectorize_node.register(Steer)(vectorize_first)
