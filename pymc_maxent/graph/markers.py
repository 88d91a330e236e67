"""Identity Ops that say something about a value, and are gone once a graph is compiled."""

from typing import Any

from pytensor.compile import optdb
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.graph.rewriting.basic import out2in

from pymc_maxent.graph.internals import vectorize_node


class PassesOnFirst(Op):
    __props__: tuple[str, ...] = ()

    def make_node(self, value: Variable, *others: Variable) -> Apply:
        return Apply(self, [value, *others], [value.type()])

    def perform(self, node: Apply, inputs: list, outputs: list[list]) -> None:
        outputs[0][0] = inputs[0].copy()

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] for i in range(len(node.inputs))]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        return [*cotangents, *(disconnected_type() for _ in inputs[1:])]


class Carry(PassesOnFirst):
    """Passes on a parameter, with other variables attached.

    A transform sees only its variable's inputs. Whatever else it needs travels on one of them,
    and so follows the model through every copy.
    """


class Smooth(PassesOnFirst):
    """Passes on a value that is smooth in the other inputs, whatever its graph holds.

    An integral is, though each of its nodes may cross a threshold.
    """


@vectorize_node.register(Carry | Smooth)
def vectorize_first(op: Op, node: Apply, value: Variable, *_: Any) -> list[Variable]:
    return [value]


@node_rewriter([Carry, Smooth])
def drop_marker(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return node.inputs[:1]


optdb.register(
    "drop_maxent_markers",
    out2in(drop_marker),
    "minimum_compile",
    "fast_compile",
    "fast_run",
    position=-0.6,
)


class MarksTilt(PassesOnFirst):
    """Marks a Potential as a tilt, and remembers what the model's other Potentials are."""

    roles: tuple[tuple[str, Any], ...]
