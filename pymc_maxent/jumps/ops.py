"""Two identity Ops: one hands a transform other variables, and one steers a gradient."""

from collections.abc import Sequence
from typing import Any

from pytensor.compile import optdb
from pytensor.gradient import disconnected_type, grad_undefined
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.graph.rewriting.basic import out2in

from pymc_maxent.internals import vectorize_node
from pymc_maxent.solvers.backends import LazyBackends


class _PassesOnFirst(Op):
    __props__ = ()

    def make_node(self, value: Variable, *others: Variable) -> Apply:
        return Apply(self, [value, *others], [value.type()])

    def perform(self, node: Apply, inputs: list, outputs: list[list]) -> None:
        outputs[0][0] = inputs[0].copy()

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]


class Carry(_PassesOnFirst):
    """Passes on a parameter, with other variables attached.

    A transform sees only its variable's inputs. Whatever else it needs travels on one of them,
    and so follows the model through every copy. The Op is gone once a graph is compiled.
    """

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] for i in range(len(node.inputs))]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        return [*cotangents, *(disconnected_type() for _ in inputs[1:])]


class Steer(_PassesOnFirst, LazyBackends):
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


@vectorize_node.register(_PassesOnFirst)
def _vectorize_first(op: Op, node: Apply, value: Variable, *_: Any) -> list[Variable]:
    return [value]


@node_rewriter([Carry])
def drop_carried(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return node.inputs[:1]


optdb.register(
    "drop_carried",
    out2in(drop_carried),
    "minimum_compile",
    "fast_compile",
    "fast_run",
    position=-0.6,
)
