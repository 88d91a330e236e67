"""Statistics, and the constraints that comparing them makes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable
from pytensor.xtensor import broadcast
from pytensor.xtensor.type import XTensorType

from pymc_maxent.constraints.axes import Axis
from pymc_maxent.constraints.kinds import MEAN, Kind, difference
from pymc_maxent.constraints.printing import describe_number
from pymc_maxent.graph.basic import substitute
from pymc_maxent.graph.internals import register_as_tensor

STATISTIC_ON_THE_LEFT = "Put E(...) or P(...) on the left of the comparison: E(x) <= target."


@dataclass(frozen=True, eq=False, repr=False)
class Statistic:
    """A summary of a distribution, such as `E(x)`. Compare it with a target to constrain it."""

    kind: Kind
    arguments: tuple[Any, ...]
    """Tensors, or else draws."""
    name: str
    is_probability: bool = False
    quantile: float | None = None
    is_averaged: bool = False
    """Whether a future observation was integrated out, turning events into probabilities."""
    axes: Sequence[Axis] | None = None
    """Its labels, if the arguments no longer show them."""
    margin: float = 0.0
    """By which its target was tightened. Targets that conflict by no more than this agree."""

    # NumPy and pandas then leave `array == E(x)` to the reflected method here.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @property
    def is_symbolic(self) -> bool:
        return all(isinstance(argument, Variable) for argument in self.arguments)

    @property
    def tensors(self) -> list[TensorVariable]:
        """The arguments as plain tensors, without named dimensions."""
        return [pt.as_tensor(x, allow_xtensor_conversion=True) for x in self.arguments]

    def __eq__(self, target: Any) -> "Constraint":  # type: ignore[override]
        if isinstance(target, Statistic):
            return self._minus(target) == 0
        return Constraint(self, lower=(target := _snapshot(target)), upper=target)

    def __le__(self, bound: Any) -> "Constraint":
        if isinstance(bound, Statistic):
            return self._minus(bound) <= 0
        return Constraint(self, upper=_snapshot(bound))

    def __ge__(self, bound: Any) -> "Constraint":
        if isinstance(bound, Statistic):
            return self._minus(bound) >= 0
        return Constraint(self, lower=_snapshot(bound))

    def between(self, lower: Any, upper: Any) -> "Constraint":
        """The statistic lies in [lower, upper]."""
        return Constraint(self, _snapshot(lower), _snapshot(upper))

    def near(self, target: Any, sigma: Any) -> "Constraint":
        """The statistic was measured as `target`, with Gaussian error `sigma`."""
        return Constraint(self, (target := _snapshot(target)), target, _snapshot(sigma))

    def _minus(self, other: "Statistic") -> "Statistic":
        name = f"{self.name} - {other.name}"
        if self.quantile or other.quantile:
            raise TypeError(f"Quantiles cannot be ranked ({name}). Compare each with a value.")
        if self.kind is other.kind is MEAN and self.is_symbolic and other.is_symbolic:
            return Statistic(
                MEAN, (self.arguments[0].astype("float64") - other.arguments[0],), name
            )
        kind = difference(self.kind, other.kind)
        arguments = self.arguments + other.arguments
        is_symbolic = self.is_symbolic and other.is_symbolic
        return Statistic(kind, tuple(paired(arguments)) if is_symbolic else arguments, name)

    def _strict_comparison(self, _: Any) -> NoReturn:
        raise TypeError(
            f"Compare {self} with ==, <= or >=. An update lands exactly on a bound that binds, "
            "so <, > and != have no answer."
        )

    def _arithmetic(self, *_: Any) -> NoReturn:
        raise TypeError(f"Do arithmetic inside {self}: write E(2 * x - y), not 2 * E(x) - E(y).")

    __lt__ = __gt__ = __ne__ = _strict_comparison
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _arithmetic
    __truediv__ = __rtruediv__ = __pow__ = __neg__ = _arithmetic

    def __repr__(self) -> str:
        return self.name


@register_as_tensor(Statistic)
def _refuse_as_tensor(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(STATISTIC_ON_THE_LEFT)


@dataclass(frozen=True, eq=False, repr=False)
class Constraint:
    """A statistic lies in [lower, upper], up to a Gaussian error. Made by comparing one."""

    statistic: Statistic
    lower: Any = -np.inf
    upper: Any = np.inf
    sigma: Any = 0.0

    def in_terms_of(self, new: Mapping[Variable, Variable]) -> "Constraint":
        """The same constraint, with some variables replaced in its arguments and targets."""

        def mapped(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(map(mapped, value))
            return substitute([value], new)[0] if isinstance(value, Variable) else value

        statistic = replace(self.statistic, arguments=mapped(self.statistic.arguments))
        lower = mapped(self.lower)
        upper = lower if self.upper is self.lower else mapped(self.upper)
        return Constraint(statistic, lower, upper, mapped(self.sigma))

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A constraint is neither true nor false. Write E(x).between(lo, hi) for "
            "lo <= E(x) <= hi, and put several constraints in a list."
        )

    def __repr__(self) -> str:
        return f"{self.statistic} {describe_target(self.lower, self.upper, self.sigma)}"


def paired(arguments: Sequence[Variable]) -> list[TensorVariable]:
    """Plain tensors that broadcast by position as those with named dims do by name."""
    named = [x for x in arguments if isinstance(x.type, XTensorType)]
    same = dict(zip(named, broadcast(*named), strict=True)) if len(named) > 1 else {}
    return [pt.as_tensor(same.get(x, x), allow_xtensor_conversion=True) for x in arguments]


def describe_target(lower: Any, upper: Any, sigma: Any, digits: int = 10) -> str:
    """What is asked of a statistic, as in "<= 3"."""
    low, high, error = (describe_number(value, digits) for value in (lower, upper, sigma))
    if error != "0":
        return f"= {low} ± {error}"
    if lower is upper or (isinstance(lower, float) and isinstance(upper, float) and lower == upper):
        return f"= {low}"
    if low == "-inf":
        return f"<= {high}"
    return f">= {low}" if high == "inf" else f"in [{low}, {high}]"


def as_constraints(constraints: Constraint | Iterable[Constraint]) -> list[Constraint]:
    """The user's constraint, or collection of them, as a checked list."""
    if callable(constraints):
        raise TypeError("Pass a list of constraints, such as [E(x) == 1], not a function.")
    single = isinstance(constraints, Variable | Mapping) or not isinstance(constraints, Iterable)
    items: list[Any] = [constraints] if single else list(constraints)  # type: ignore[arg-type]
    if not items:
        raise ValueError("There are no constraints. State one, such as [E(x) == 1].")
    for item in items:
        if isinstance(item, Statistic):
            raise TypeError(f"{item} has no target. Compare it with one: {item} == 1.")
        if not isinstance(item, Constraint):
            raise TypeError(
                f"Expected a constraint such as E(x) == 1, not a {type(item).__name__}. "
                + STATISTIC_ON_THE_LEFT
            )
    return items


def _snapshot(target: Any) -> Any:
    """A copy, so that a buffer which the user refills cannot change a stated constraint."""
    if isinstance(target, Mapping):
        return dict(target)
    return target.copy() if hasattr(target, "copy") and not isinstance(target, Variable) else target
