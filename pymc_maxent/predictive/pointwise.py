"""The expectation of g(y), where each element of g depends on one element of y."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise, zip_longest

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from pymc_maxent.graph.basic import evaluate, is_constant, moved_by, operation_name, substitute
from pymc_maxent.graph.inversion import guarded_roots
from pymc_maxent.graph.markers import Smooth
from pymc_maxent.graph.smoothness import Flaw, is_piecewise_constant, singularities, switches_of
from pymc_maxent.predictive.laws import (
    CannotIntegrate,
    Finite,
    Joint,
    Law,
    Mapped,
    Mixed,
    Simple,
    model_variables,
)
from pymc_maxent.predictive.outcome_rules import Integrand, Level, OutcomeIntegral, integrate

MAX_KINKS = 6  # each adds a piece to the rule

type Polynomial = list[TensorVariable]  # coefficients of powers of y − E[y]


@dataclass
class Audit:
    """How finely to integrate, and what must be checked on draws of the parameters afterwards."""

    level: Level
    integrals: list[OutcomeIntegral] = field(default_factory=list)
    conditions: list[tuple[TensorVariable, str]] = field(default_factory=list)


def expect_pointwise(
    g: TensorVariable, y: TensorVariable, law: Law, audit: Audit
) -> TensorVariable:
    """`y` is a float scalar that stands for every element."""

    def at(value: TensorVariable) -> TensorVariable:
        value = value.astype("float64")
        return substitute([g], {y: value})[0] if value.ndim == 0 else _broadcast_at(g, y, value)

    match law:
        case Finite(values, chances):
            return sum(chance * at(value) for value, chance in zip(values, chances, strict=True))
        case Mixed(components, weights):
            pairs = zip(components, weights, strict=True)
            return sum(weight * expect_pointwise(g, y, part, audit) for part, weight in pairs)
        case Mapped(inner, function, parameters):
            x = pt.dscalar("x")
            return expect_pointwise(at(function(x, *parameters)), x, inner, audit)
        case Joint(mean, tail_indices):
            coefficients = _polynomial(g, y, mean)
            if coefficients is None or len(coefficients) > 2:
                raise CannotIntegrate(
                    "its elements are drawn jointly, so only their means are known"
                )
            audit.conditions += [_has_moments(index, 1) for index in tail_indices]
            return coefficients[0]
    return _expect_simple(g, y, at, law, audit)


def _expect_simple(
    g: TensorVariable, y: TensorVariable, at: Integrand, law: Simple, audit: Audit
) -> TensorVariable:
    """The first method that fits is used."""
    polynomial = _polynomial(g, y, pt.dscalar())
    if (
        polynomial is not None
        and (value := _by_moments(g, y, len(polynomial) - 1, law, audit)) is not None
    ):
        return value
    cuts, is_complete = _cuts(g, y, law, [] if polynomial else ["peak"])
    if (
        is_complete
        and is_piecewise_constant(g, [y])
        and (value := _by_cdf(at, cuts, law)) is not None
    ):
        return value
    if not is_complete and not law.is_discrete:
        raise CannotIntegrate(
            "it jumps at values of the observation that cannot be solved for. Write each event as "
            "a threshold on a monotone function of it"
        )
    ndim = max(x.ndim for x in (g, *law.arrays))
    integral = integrate(law, at, _sorted([*cuts, *_kinks(law)]), ndim, audit.level)
    audit.integrals.append(integral)
    if law.is_discrete and (model_variables(cuts) or not is_complete):
        return integral.value  # which jumps as a threshold passes a count
    moving = moved_by([g], [y])
    inputs = [
        x for node in toposort([g], blockers=[y]) if node.outputs[0] in moving for x in node.inputs
    ]
    inputs += [*law.rv.owner.inputs, *(bound for bound in law.bounds if bound is not None)]
    return Smooth()(
        integral.value,
        *(x for x in dict.fromkeys(inputs) if x not in moving and model_variables([x])),
    )


def _kinks(law: Simple) -> list[TensorVariable]:
    """Where the density itself is not smooth: from the table, or else from its graph."""
    if law.row or law.is_discrete:
        return law.formula("kinks") or []
    x = pt.dscalar()
    switches = switches_of([law.logp(x)], x, ["step", "bend"])
    found = [root.value for switch in switches for root in guarded_roots(switch, x) or ()]
    distinct: list[TensorVariable] = []
    for kink in (kink for kink in found if kink.ndim <= law.unsized.ndim):
        distinct += [] if any(equal_computations([kink], [k]) for k in distinct) else [kink]
    return distinct[:MAX_KINKS]


def _has_moments(tail_index: TensorVariable, degree: int) -> tuple[TensorVariable, str]:
    return tail_index > degree, (
        f"it needs moments of order {degree}, and the likelihood's tail is too heavy for those. "
        f"Bound its nu or its shape so that they exist, or state a quantile or a probability"
    )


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
    g: TensorVariable, y: TensorVariable, degree: int, law: Simple, audit: Audit
) -> TensorVariable | None:
    if degree == 0:
        return _polynomial(g, y, pt.constant(0.0))[0]  # type: ignore[index]
    if law.is_truncated:
        return None
    if (tail_index := law.formula("tail_index")) is not None:
        audit.conditions.append(_has_moments(tail_index, degree))
    if degree > 2 or (mean := law.moment("mean")) is None:
        return None
    constant, *others = _polynomial(g, y, mean) or []
    return constant + others[1] * law.moment("var") if degree == 2 else constant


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


def _cuts(
    g: TensorVariable, y: TensorVariable, law: Simple, also: list[Flaw]
) -> tuple[list[TensorVariable], bool]:
    """Where g may jump or bend, and whether that is every such place.

    For counts they lie halfway between integers.
    """
    flaws = singularities([g], [y], model_variables([g]), continuous_only=True)
    is_complete, cuts = all(own.behaviour.switches is not None for own in flaws), []
    sharp = switches_of([g], y, ["step", "wrap", "tie", "bend", "pole"])
    for switch in [*sharp, *([] if law.is_discrete else switches_of([g], y, also))]:
        found = guarded_roots(switch, y)
        is_complete &= found is not None or not any(switch is own for own in sharp)
        for value, _ in found or ():  # a root that does not exist is a harmless extra cut
            nearest = pt.floor(value + 0.5)
            cuts += [nearest - 0.5, nearest + 0.5] if law.is_discrete else [value]
    return cuts, is_complete


def _sorted(cuts: list[TensorVariable]) -> list[TensorVariable]:
    cuts = list(cuts)
    if cuts and is_constant(*cuts):
        table = np.sort(np.broadcast_arrays(*evaluate(cuts)), axis=0)
        distinct = [row for k, row in enumerate(table) if k == 0 or np.any(row != table[k - 1])]
        return [pt.constant(row, dtype="float64") for row in distinct]
    for end in range(len(cuts) - 1, 0, -1):
        for k in range(end):
            # A tie must hand each gradient on once, which minimum and maximum would not.
            a, b = cuts[k : k + 2]
            cuts[k : k + 2] = pt.where(a <= b, a, b), pt.where(a <= b, b, a)
    return cuts


def _by_cdf(
    at: Callable[[TensorVariable], TensorVariable], cuts: list[TensorVariable], law: Simple
) -> TensorVariable | None:
    """The first piece's value, plus each later change times the chance of getting past its cut."""
    if not (cuts := _sorted(cuts)):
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
