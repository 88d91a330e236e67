"""What the constraints themselves say about a statistic's nuisance θ."""

from dataclasses import replace
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations
from pytensor.tensor.subtensor import Subtensor

from pymc_maxent.constraints.kinds import MEAN, SD, VAR, Kind
from pymc_maxent.constraints.language import Constraint, Statistic
from pymc_maxent.constraints.lowering import is_bounded
from pymc_maxent.graph.basic import as_tensor

type Exact = list[tuple[Statistic, Any]]  # statistics that are stated exactly, and their values


def stated_entry(entry: str, statistic: Statistic, exact: Exact) -> Any:
    """The value of an entry of θ, such as "mean 0", if another constraint states it."""
    role, _, index = entry.partition(" ")
    if not index:
        return None

    def stated(kind: Kind) -> Any:
        argument = statistic.arguments[int(index)]
        values = (_part(v, s.arguments[0], argument) for s, v in exact if s.kind is kind)
        return next((value for value in values if value is not None), None)

    if role == "mean":
        return stated(MEAN)
    return stated(SD) if (variance := stated(VAR)) is None else variance**0.5


def _part(value: Any, whole: Any, argument: Any) -> Any:
    """What a value stated for `whole` says of `argument`, if that is it or one of its elements."""
    if _same(whole, argument):
        return value
    node: Any = getattr(argument, "owner", None)
    is_element = node and isinstance(node.op, Subtensor) and _same(whole, node.inputs[0])
    if is_element and isinstance(value, Variable) and None not in whole.type.shape:
        return node.op(pt.broadcast_to(value, whole.type.shape), *node.inputs[1:])
    return None


def _same(a: Any, b: Any) -> bool:
    both_tensors = isinstance(a, Variable) and isinstance(b, Variable)
    return a is b or (both_tensors and equal_computations([a], [b]))


def as_expectation(constraint: Constraint, others: list[Constraint]) -> Constraint:
    """A constraint on any statistic as one on a plain expectation, from what else is stated."""
    statistic, kind = constraint.statistic, constraint.statistic.kind
    if kind is MEAN:
        return constraint
    is_hard = [c for c in others if isinstance(c.sigma, int | float) and c.sigma == 0]
    exact = [(c.statistic, as_tensor(c.lower)) for c in is_hard if c.lower is c.upper]
    bounds = {id(b): b for b in (constraint.lower, constraint.upper) if is_bounded(b)}
    is_single = len(bounds) == 1 and any(c is constraint for c in is_hard)
    theta = [as_tensor(*bounds.values()) if is_single else None]
    for entry in kind.entries[1:]:
        # A stated mean absorbs the skew's term, and the event's chance only scales λ.
        known = None if kind.is_conditional else stated_entry(entry, statistic, exact)
        theta.append({"skew": 0.0, "chance": 1.0}.get(entry, known))
    try:
        feature = kind.feature(theta, *statistic.tensors)
    except (TypeError, NotImplementedError):
        raise NotImplementedError(
            f"In a closed form, or with symbolic arguments, {statistic} needs one exact or "
            "one-sided target, and the mean (for Skew and Kurtosis, the Sd too) stated with ==. "
            "That mean may be a variable of the model."
        ) from None
    return replace(constraint, statistic=Statistic(MEAN, (feature,), statistic.name))
