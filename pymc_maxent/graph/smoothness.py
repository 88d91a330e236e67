"""What each Op does to smoothness: the one table, and the walk that applies it to a graph.

An Op that is not in the table may jump anywhere.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.blockwise import Blockwise

from pymc_maxent.graph.basic import (
    is_float,
    is_random,
    moved_by,
    operation_name,
    substitute,
    value_inputs,
)
from pymc_maxent.graph.markers import Smooth
from pymc_maxent.graph.ranges import REARRANGEMENTS, Ranges

type Flaw = Literal["step", "wrap", "pole", "tie", "bend", "peak", "unknown"]
"""step: the output is constant between edges. wrap: it varies between them, as a remainder does.
pole: it is infinite at the edge. tie: it differs on the edge alone. bend: it is continuous, but its
slope is not. peak: it is smooth, but may turn there faster than any grid can follow."""


class Behaviour(NamedTuple):
    """A row of the table. The functions take the Op's inputs."""

    flaw: Flaw | None = None
    switches: Callable[..., list[TensorVariable]] | None = None
    """What changes sign at the flaw, unless no finite list of expressions does."""
    piece: Callable[..., TensorVariable] | None = None
    """What is constant between the edges of a wrap."""


def _gap(a: TensorVariable, b: TensorVariable) -> list[TensorVariable]:
    return [a - b]


def _first(a: TensorVariable, *_: TensorVariable) -> list[TensorVariable]:
    return [a]


def _from_knots(knots: TensorVariable, x: TensorVariable, *_: Variable) -> list[TensorVariable]:
    return [x[..., None] - knots]


# The sign that makes left − right positive where the comparison holds.
COMPARISONS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}
# Linear in all of their inputs together, but for indices and shapes.
SUMS = {"add", "sub", "neg", "sum", "join", "makevector", "incsubtensor", "advancedincsubtensor"}
SMOOTH = {
    *SUMS, *REARRANGEMENTS, "mul", "dot", "batcheddot", "einsum", "prod", "prodwithoutzeros",
    "cumop", "second", "cast", "allocdiag", "filldiagonal", "pad", "convolve1d", "convolve2d",
    "arange",
    "exp", "exp2", "expm1", "sin", "cos", "sinh", "arcsin", "arccos", "arccosh", "arctanh",
    "log1mexp", "logaddexp", "logsumexp", "softmax", "logsoftmax", "xlogy", "xlog1py",
    "erfcx", "erfinv", "erfcinv", "ndtriexp", "owens_t", "gammaln", "psi", "trigamma", "polygamma",
    "gammainc", "gammaincc", "gammaincinv", "gammainccinv", "betainc", "betaincinv", "hyp2f1",
    "i0", "i1", "i0e", "i1e", "ive", "kve", "j0", "j1", "jv", "real", "conj",
    # Their conditions jump, and they do not.
    "switch", "ifelse", "choose", "and", "or", "xor", "invert", "all", "any", "isnan", "isinf",
    # This package's own.
    "normalise", "solvemultipliers", "steer", "smooth",
}  # fmt: skip
ROUNDINGS = {"floor", "ceil", "trunc", "roundhalftoeven", "roundhalfawayfromzero", "intdiv"}
SATURATING = {"sigmoid", "tanh", "erf", "erfc", "arctan", "softplus", "arcsinh", "cosh"}
OPS: dict[str, Behaviour] = {
    **dict.fromkeys(SMOOTH, Behaviour()),
    **dict.fromkeys(COMPARISONS, Behaviour("step", _gap)),
    "sign": Behaviour("step", _first),
    "searchsortedop": Behaviour("step", _from_knots),
    **dict.fromkeys((*ROUNDINGS, "argmax", "argsortop"), Behaviour("step")),
    "mod": Behaviour("wrap", piece=lambda a, b: pt.floor(a / b)),
    "arctan2": Behaviour("wrap", _first, lambda y, _: y > 0),
    "truediv": Behaviour("pole", lambda _, b: [b]),
    "tan": Behaviour("pole", lambda a: [pt.cos(a)]),
    "gamma": Behaviour("pole", _first),
    "reciprocal": Behaviour("pole", _first),
    **dict.fromkeys(("eq", "neq"), Behaviour("tie", _gap)),
    **dict.fromkeys(("maximum", "minimum"), Behaviour("bend", _gap)),
    **dict.fromkeys(("abs", "log", "log2", "log10", "sqrt"), Behaviour("bend", _first)),
    "log1p": Behaviour("bend", lambda a: [a + 1]),
    "clip": Behaviour("bend", lambda a, low, high: [a - low, a - high]),
    **dict.fromkeys(("max", "min", "sortop", "splinewrapper"), Behaviour("bend")),
    **dict.fromkeys(("sqr", "pow", *SATURATING), Behaviour("peak", _first)),
}
SMOOTH_MODULES = ("pytensor.tensor.linalg", "pytensor.tensor.blas")
JUMPS: tuple[Flaw, ...] = ("step", "wrap", "unknown")


class Singularity(NamedTuple):
    """One node's flaw."""

    flaw: Flaw
    node: Apply
    behaviour: Behaviour

    @property
    def switches(self) -> list[TensorVariable] | None:
        """Expressions that change sign there, if any are known."""
        if self.behaviour.switches is None or isinstance(self.node.op, Blockwise):
            return None
        return self.behaviour.switches(
            *(pt.as_tensor(x).astype("float64") for x in self.node.inputs)
        )

    @property
    def piece(self) -> TensorVariable | None:
        """A value that is constant between the edges of a jump or a pole, if one is known."""
        if self.flaw == "step":
            return pt.as_tensor(self.node.outputs[0])
        if self.flaw == "pole":
            return switches[0] > 0 if (switches := self.switches) else None
        return self.behaviour.piece and self.behaviour.piece(*self.node.inputs)


def singularities(
    outputs: Sequence[Variable],
    sources: Sequence[Variable],
    blockers: Sequence[Variable] = (),
    continuous_only: bool = False,
) -> Iterator[Singularity]:
    """Every flaw that the sources reach on their way to the outputs.

    With `continuous_only`, flaws in what is already constant between edges are left out.
    """
    moving = set(sources)
    stops = [*sources, *blockers]
    vouched = (node for node in toposort(outputs, blockers=stops) if isinstance(node.op, Smooth))
    for node in toposort(outputs, blockers=[*stops, *(node.inputs[0] for node in vouched)]):
        reached = [x for x in value_inputs(node) if x in moving]
        if not reached or any(map(is_random, node.outputs)):
            continue
        behaviour = _behaviour(node, reached)
        if _is_transparent(node.op):
            inner = node.op.fgraph.bind(node.inputs)
            yield from singularities(inner, reached, node.inputs, continuous_only)
        elif behaviour.flaw is not None:
            yield Singularity(behaviour.flaw, node, behaviour)
        if not continuous_only:
            moving.update(node.outputs)
        elif behaviour.flaw != "step":
            moving.update(filter(is_float, node.outputs))


def _behaviour(node: Apply, reached: list[Variable]) -> Behaviour:
    name, inputs = operation_name(node.op), node.inputs
    if name == "cast" and is_float(inputs[0]) and not is_float(node.outputs[0]):
        return Behaviour("step")
    if name == "truediv" and inputs[1] not in reached:
        return Behaviour()
    if name == "mul" and len(reached) > 1:  # a square, or a product of two that cross together
        return Behaviour("peak", lambda *factors: list(factors))
    if name == "pow" and inputs[0] in reached and Ranges()[inputs[1]].low < 0:
        return Behaviour("pole", _first)
    return _row(node.op)


def _row(op: Op) -> Behaviour:
    core = getattr(op, "scalar_op", None) or getattr(op, "core_op", op)
    if _is_known(op):
        return OPS.get(operation_name(op), Behaviour())
    if inner := getattr(core, "fgraph", None):
        found = singularities(inner.outputs, list(filter(is_float, inner.inputs)), (), True)
        flaws = {own.flaw for own in found}
        if flaws.isdisjoint(JUMPS):
            return Behaviour("bend" if flaws else None)
    return Behaviour("unknown")


def _is_known(op: Op) -> bool:
    """By module too, since a user's own Op may share a name with one in the table."""
    module = type(
        op.core_op if isinstance(op, Blockwise) else getattr(op, "scalar_op", op)
    ).__module__
    is_library = module.split(".")[0] in ("pytensor", "pymc", "pymc_maxent")
    return is_library and (operation_name(op) in OPS or module.startswith(SMOOTH_MODULES))


def _is_transparent(op: Op) -> bool:
    return isinstance(op, OpFromGraph) and not _is_known(op)


def inlined(outputs: Sequence[Variable], blockers: Sequence[Variable] = ()) -> list[Variable]:
    """The same graphs, with any flaws that an `OpFromGraph` hides in the open."""
    outputs = list(outputs)
    while nodes := [
        node
        for node in toposort(outputs, blockers=blockers)
        if _is_transparent(node.op) and not any(map(is_random, node.outputs))
    ]:
        opened = [(node.outputs, node.op.fgraph.bind(node.inputs)) for node in nodes]
        outputs = substitute(outputs, {a: b for pair in opened for a, b in zip(*pair, strict=True)})
    return outputs


def switches_of(
    outputs: Sequence[Variable], x: Variable, flaws: Sequence[Flaw] | None = None
) -> list[TensorVariable]:
    """Expressions of `x` that change sign at some kinds of flaw, or at any."""
    chosen = (own for own in singularities(outputs, [x]) if flaws is None or own.flaw in flaws)
    found = [switch for own in chosen for switch in own.switches or ()]
    moving = moved_by(found, [x])
    return [switch for switch in dict.fromkeys(found) if switch in moving]


def poles_of(
    output: Variable, sources: Sequence[Variable], ranges: Ranges, blockers: Sequence[Variable] = ()
) -> list[Singularity]:
    """The poles whose denominators are not known to keep one sign."""
    found = [own for own in singularities([output], sources, blockers, True) if own.flaw == "pole"]
    denominators = [(own.switches or own.node.inputs)[0] for own in found]
    moving = moved_by(denominators, sources)
    pairs = zip(found, denominators, strict=True)
    return [own for own, denominator in pairs if not ranges.keeps_sign(denominator, moving)]


def jumps_of(
    output: Variable, sources: Sequence[Variable], ranges: Ranges, blockers: Sequence[Variable] = ()
) -> list[Singularity]:
    """Where `output` may jump as continuous `sources` vary.

    A pole is a jump once something bounded, such as a comparison or tanh, has absorbed it.
    """
    found = [own for own in singularities([output], sources, blockers, True) if own.flaw in JUMPS]
    poles = poles_of(output, sources, ranges, blockers)
    return found + [pole for pole in poles if not is_exposed(pole, output, ranges)]


def is_exposed(pole: Singularity, output: Variable, ranges: Ranges) -> bool:
    """Whether a pole's infinite values may reach the output."""
    infinite = set(pole.node.outputs)
    for node in toposort([output], blockers=pole.node.outputs):
        if not infinite.isdisjoint(value_inputs(node)):
            infinite.update(x for x in node.outputs if not ranges[x].is_bounded)
    return output in infinite


def is_piecewise_constant(output: Variable, sources: Sequence[Variable]) -> bool:
    """Whether continuous sources reach the output only through steps and ties, if at all."""
    flat = [
        own.node.outputs[0]
        for own in singularities([output], sources, continuous_only=True)
        if own.flaw in ("step", "tie")
    ]
    (without,) = substitute([output], {x: x.type() for x in flat})
    return without not in moved_by([without], sources)
