"""Each statistic of a new observation, in terms of its moments given the parameters.

Var[y] = E[(m − μ)² + v], for example, where m and v are the mean and variance given θ. The new
`Kind` takes such moments as its arguments, and its feature is the old one integrated over y.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints import kinds
from pymc_maxent.constraints.kinds import Kind
from pymc_maxent.constraints.noisy import Noisy, Powers
from pymc_maxent.graph.basic import operation_name, substitute
from pymc_maxent.predictive.laws import CannotIntegrate

type Expect = Callable[[TensorVariable], TensorVariable]

LEAST_CHANCE = 1e-12  # below which an event's conditional moments are rounding error


# Each statistic, and the central moments that follow the means of its arguments.
PAIR = ((0, 1), (0, 0), (1, 1))
NEEDED: dict[Kind, tuple[Powers, ...]] = {
    kinds.MEAN: (),
    kinds.VAR: ((0, 0),),
    kinds.SD: ((0, 0),),
    kinds.COV: PAIR,
    kinds.CORR: PAIR,
    kinds.SKEW: ((0, 0), (0, 0, 0)),
    kinds.KURTOSIS: ((0, 0), (0, 0, 0), (0, 0, 0, 0)),
}


def of_moments(kind: Kind) -> Kind:
    """The same row of the table of statistics, run on arguments that are known by their moments."""
    needed = NEEDED[kind]
    if not needed:
        return kind

    def noisy(given: Sequence[Any]) -> list[Noisy]:
        moments = dict(zip(needed, given[kind.arity :], strict=True))
        return [Noisy({(): m, (i,): 1.0}, moments) for i, m in enumerate(given[: kind.arity])]

    return replace(
        kind,
        # The first argument is now a mean, whose stated Sd is not that of the observation.
        entries=tuple("sd" if entry.startswith("sd") else entry for entry in kind.entries),
        feature=lambda theta, *given: kind.feature(theta, *noisy(given)).expected,
        plug_in=lambda w, previous, *given: kind.plug_in(w, previous, *noisy(given)),
        arity=kind.arity + len(needed),
        made_by=(of_moments, (kind,)),
    )


def averaged(
    kind: Kind, arguments: Sequence[TensorVariable], expect: Expect, is_new: Callable[..., bool]
) -> tuple[Kind, list[TensorVariable]]:
    """The same statistic as a function of the parameters alone, and its new arguments."""
    if not any(map(is_new, arguments)):
        return kind, list(arguments)
    if kind in NEEDED:
        return of_moments(kind), _moments(arguments, NEEDED[kind], expect, is_new)
    maker, parts = kind.made_by or (None, ())
    if maker is kinds.difference:
        left, right = parts
        a, first = averaged(left, arguments[: left.arity], expect, is_new)
        b, second = averaged(right, arguments[left.arity :], expect, is_new)
        return kinds.difference(a, b), first + second
    if maker is not kinds.conditional or parts[0] not in NEEDED:
        raise CannotIntegrate(
            "its quantile would have to be found inside the integral. State the quantile, "
            "Quantile(new, q) == v, and then E(new, given=new > v)"
        )

    *values, event = arguments
    values = [_unmasked(value, event) for value in values]
    chance = expect(event).astype("float64")

    def given(g: TensorVariable) -> TensorVariable:
        if not is_new(event):
            return pt.where(event, expect(g), 0.0)
        if not is_new(g):
            return pt.where(chance > 0, g, 0.0)
        return expect(pt.where(event, g, 0.0)) / pt.maximum(chance, LEAST_CHANCE)

    moments = _moments(values, NEEDED[parts[0]], given, is_new)
    return kinds.conditional(of_moments(parts[0])), [*moments, chance]


def _moments(
    values: Sequence[TensorVariable],
    products: Sequence[Powers],
    expect: Expect,
    is_new: Callable[..., bool],
) -> list[TensorVariable]:
    means = [expect(value) for value in values]
    centred = [value - own for value, own in zip(values, means, strict=True)]
    return means + [
        expect(pt.mul(*(centred[i] for i in factors)))
        if all(is_new(values[i]) for i in factors)
        else pt.zeros_like(means[factors[0]], dtype="float64")
        for factors in products
    ]


def _unmasked(value: TensorVariable, event: TensorVariable) -> TensorVariable:
    """Take off the mask that `given=` puts on a value. It goes back on around each moment."""

    def is_event(x: TensorVariable) -> bool:
        return x is event or (
            x.owner and operation_name(x.owner.op) == "dimshuffle" and x.owner.inputs[0] is event
        )

    masks = (
        x
        for x in ancestors([value], blockers=[event])
        if x.owner and operation_name(x.owner.op) == "switch"
    )
    return substitute(
        [value], {x: x.owner.inputs[1] for x in masks if is_event(x.owner.inputs[0])}
    )[0]
