"""The expectation of g(y), where each element of g depends on one element of y."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise, zip_longest

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.printing import operation_name
from pymc_maxent.graphs import evaluate, is_constant, substitute
from pymc_maxent.inversion import guarded_roots, moved_by
from pymc_maxent.jumps.steps import steps_of
from pymc_maxent.measures.smoothing import COMPARISONS
from pymc_maxent.predictive.families import CannotIntegrate, Law, model_variables
from pymc_maxent.predictive.rules import Level, integrate

type Polynomial = list[TensorVariable]  # coefficients of powers of y − E[y]

# What is 0 where an operation jumps, bends or changes sign through a pole.
SHARP: dict[str, Callable[..., list[TensorVariable]]] = {
    **dict.fromkeys((*COMPARISONS, "eq", "neq", "maximum", "minimum"), lambda a, b: [a - b]),
    **dict.fromkeys(("abs", "sign", "log", "sqrt", "reciprocal"), lambda a: [a]),
    "clip": lambda a, low, high: [a - low, a - high],
    "truediv": lambda _, b: [b],
}


@dataclass
class Ledger:
    """How finely to integrate, and what must be checked on draws of the parameters afterwards."""

    level: Level
    masses: list[TensorVariable] = field(default_factory=list)
    conditions: list[tuple[TensorVariable, str]] = field(default_factory=list)


def expect_pointwise(
    g: TensorVariable, y: TensorVariable, law: Law, ledger: Ledger
) -> TensorVariable:
    """`y` is a float scalar that stands for every element. The first method that fits is used."""

    def at(value: TensorVariable) -> TensorVariable:
        return substitute([g], {y: value})[0] if value.ndim == 0 else _broadcast_at(g, y, value)

    if law.op_name == "bernoulli" and law.family:
        zero, one = (at(pt.constant(k, dtype="float64")).astype("float64") for k in (0, 1))
        return zero + (one - zero) * law.mean()
    if (value := _by_moments(g, y, law, ledger)) is not None:
        return value
    law.require_univariate()
    cuts, is_complete = _cuts(g, y, law)
    if (
        is_complete
        and _is_piecewise_constant(g, y)
        and (value := _by_cdf(at, cuts, law)) is not None
    ):
        return value
    if not is_complete and not law.is_discrete:
        raise CannotIntegrate(
            "it jumps at values of the observation that cannot be solved for. Write each event as "
            "a threshold on a monotone function of it"
        )
    value, mass = integrate(law, at, cuts, max(g.ndim, law.rv.ndim), ledger.level)
    ledger.masses.append(mass)
    return value


def _broadcast_at(g: TensorVariable, y: TensorVariable, value: TensorVariable) -> TensorVariable:
    """g at an array. Only elementwise operations and their added axes lie between g and y."""
    new = {y: value}
    for node in toposort([g], blockers=[y]):
        if any(x in new for x in node.inputs):
            inputs = [new.get(x, x) for x in node.inputs]
            is_axis = operation_name(node.op) == "dimshuffle"
            new[node.outputs[0]] = inputs[0] if is_axis else node.op(*inputs)
    return new.get(g, g)


def _by_moments(
    g: TensorVariable, y: TensorVariable, law: Law, ledger: Ledger
) -> TensorVariable | None:
    centre = pt.dscalar()
    coefficients = _polynomial(g, y, centre)
    if coefficients is None:
        return None
    degree, tail_index = len(coefficients) - 1, law.formula("tail_index")
    if tail_index is not None:
        ledger.conditions.append(
            (
                tail_index > degree,
                f"it needs moments of order {degree}, which {law.name!r} has only where nu > "
                f"{degree}. Bound nu above that, or state a quantile or a probability",
            )
        )
    if degree > 2 or (degree == 2 and law.family is None) or (mean := law.mean()) is None:
        return None
    coefficients = _polynomial(g, y, mean) or []
    return (
        coefficients[0] + coefficients[2] * law.formula("variance")
        if degree == 2
        else coefficients[0]
    )


def _polynomial(g: Variable, y: Variable, centre: TensorVariable) -> Polynomial | None:
    known: dict[Variable, Polynomial] = {y: [centre, pt.constant(1.0, dtype="float64")]}
    for node in toposort([g], blockers=[y]):
        if not any(x in known for x in node.inputs):
            continue
        name, parts = operation_name(node.op), [known.get(x, [x]) for x in node.inputs]
        if name in ("dimshuffle", "identity") or (
            name == "cast" and "float" in node.outputs[0].dtype
        ):
            result = parts[0]
        elif name in ("add", "sub", "neg"):
            signed = [*parts[:-1], [-c for c in parts[-1]]] if name != "add" else parts
            result = [
                pt.add(*cs) if len(cs) > 1 else cs[0] for cs in zip_longest(*signed, fillvalue=0.0)
            ]
        elif name in ("mul", "sqr"):
            result = reduce(_product, parts * (2 if name == "sqr" else 1))
        elif name == "truediv" and len(parts[1]) == 1:
            result = [c / parts[1][0] for c in parts[0]]
        elif name == "pow" and len(parts[1]) == 1 and (power := _whole_power(parts[1][0])):
            result = reduce(_product, parts[:1] * power)
        else:
            return None
        known[node.outputs[0]] = result
    return known.get(g, [g])


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    terms = range(len(a) + len(b) - 1)
    return [sum(x * b[k - i] for i, x in enumerate(a) if 0 <= k - i < len(b)) for k in terms]


def _whole_power(power: TensorVariable) -> int:
    values = np.unique(evaluate([power]) if is_constant(power) else [])
    return int(values[0]) if len(values) == 1 and values[0] in range(1, 9) else 0


def _is_piecewise_constant(g: Variable, y: Variable) -> bool:
    nodes = toposort([g], blockers=[y])
    flat = [
        n.outputs[0] for n in nodes if operation_name(n.op) in {*COMPARISONS, "eq", "neq", "sign"}
    ]
    (without,) = substitute([g], {x: x.type() for x in flat})
    return without not in moved_by([without], [y])


def _switches(g: TensorVariable, y: TensorVariable) -> list[TensorVariable]:
    found = []
    for node in toposort([g], blockers=[y, *model_variables([g])]):
        if (sharp := SHARP.get(operation_name(node.op))) is not None:
            found += sharp(*(x.astype("float64") for x in node.inputs))
    moving = moved_by(found, [y])
    return [switch for switch in found if switch in moving]


def _cuts(g: TensorVariable, y: TensorVariable, law: Law) -> tuple[list[TensorVariable], bool]:
    """Where g may jump or bend, in rising order, and whether that is every such place.

    For counts they lie halfway between integers.
    """
    is_complete, cuts = all(step.gap is not None for step in steps_of(g, [y])), []
    for switch in _switches(g, y):
        found = guarded_roots(switch, y)
        is_complete &= found is not None
        for value, _ in found or ():  # a root that does not exist is a harmless extra cut
            nearest = pt.floor(value + 0.5)
            cuts += [nearest - 0.5, nearest + 0.5] if law.is_discrete else [value]
    if cuts and is_constant(*cuts):
        table = np.sort(np.broadcast_arrays(*evaluate(cuts)), axis=0)
        distinct = [row for k, row in enumerate(table) if k == 0 or np.any(row != table[k - 1])]
        return [pt.constant(row, dtype="float64") for row in distinct], is_complete
    for end in range(len(cuts) - 1, 0, -1):
        for k in range(end):
            # A tie must hand each gradient on once, which minimum and maximum would not.
            a, b = cuts[k : k + 2]
            cuts[k : k + 2] = pt.where(a <= b, a, b), pt.where(a <= b, b, a)
    return cuts, is_complete


def _by_cdf(
    at: Callable[[TensorVariable], TensorVariable], cuts: list[TensorVariable], law: Law
) -> TensorVariable | None:
    """The first piece's value, plus each later change times the chance of getting past its cut."""
    if not cuts:
        return None
    if law.is_discrete:
        probes = [cuts[0] - 0.5, *(cut + 0.5 for cut in cuts)]
    else:
        inner = [(a + b) / 2 for a, b in pairwise(cuts)]
        probes = [cuts[0] - 1 - abs(cuts[0]), *inner, cuts[-1] + 1 + abs(cuts[-1])]
    levels = [at(probe).astype("float64") for probe in probes]
    changes = [levels[0], *(b - a for a, b in pairwise(levels))]
    if is_constant(*changes):
        changes = [pt.constant(x) if x.any() else None for x in evaluate(changes)]
    total = changes[0]
    for cut, change in zip(cuts, changes[1:], strict=True):
        if change is not None:
            if (chance := law.above(cut - 0.5 if law.is_discrete else cut)) is None:
                return None
            total = change * chance if total is None else total + change * chance
    return pt.constant(0.0, dtype="float64") if total is None else total
