"""What the constraints themselves say about a statistic's nuisance θ."""

from typing import Any

from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations

from pymc_maxent.constraints.kinds import MEAN, SD, VAR, Kind
from pymc_maxent.constraints.language import Statistic

type Exact = list[tuple[Statistic, Any]]  # statistics that are stated exactly, and their values


def stated_entry(entry: str, statistic: Statistic, exact: Exact) -> Any:
    """The value of an entry of θ, such as "mean 0", if another constraint states it."""
    role, _, index = entry.partition(" ")
    if not index:
        return None

    def stated(kind: Kind) -> Any:
        argument = statistic.arguments[int(index)]
        values = (v for s, v in exact if s.kind is kind and _same(s.arguments[0], argument))
        return next(values, None)

    if role == "mean":
        return stated(MEAN)
    return stated(SD) if (variance := stated(VAR)) is None else variance**0.5


def _same(a: Any, b: Any) -> bool:
    both_tensors = isinstance(a, Variable) and isinstance(b, Variable)
    return a is b or (both_tensors and equal_computations([a], [b]))
