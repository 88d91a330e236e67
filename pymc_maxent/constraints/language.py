"""`E` and `P`, and the constraints that comparing them makes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable, ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.xtensor.type import XTensorType

from pymc_maxent.constraints.printing import describe, describe_number

PYTHON_EQUALITY = (
    "`==` and `!=` on a PyTensor variable give Python's True or False, not an event. "
    "Write pm.math.eq(k, 0) or pm.math.neq(k, 0)."
)
STATISTIC_ON_THE_LEFT = "Put E(...) or P(...) on the left of the comparison: E(x) <= target."


@dataclass(frozen=True, eq=False, repr=False)
class Expectation:
    """The expected value of an expression. Compare it with a target to state a constraint."""

    expression: Variable
    name: str
    is_probability: bool = False

    # NumPy and pandas then leave `array == E(x)` to the reflected method here.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @property
    def feature(self) -> TensorVariable:
        """The expression as a plain tensor, without named dimensions."""
        return pt.as_tensor(self.expression, allow_xtensor_conversion=True)

    def __eq__(self, target: Any) -> "Constraint":  # type: ignore[override]
        if isinstance(target, Expectation):
            return self._minus(target) == 0
        return Constraint(self, lower=(target := _snapshot(target)), upper=target)

    def __le__(self, bound: Any) -> "Constraint":
        if isinstance(bound, Expectation):
            return self._minus(bound) <= 0
        return Constraint(self, upper=_snapshot(bound))

    def __ge__(self, bound: Any) -> "Constraint":
        if isinstance(bound, Expectation):
            return self._minus(bound) >= 0
        return Constraint(self, lower=_snapshot(bound))

    def between(self, lower: Any, upper: Any) -> "Constraint":
        """The expectation lies in [lower, upper]."""
        return Constraint(self, _snapshot(lower), _snapshot(upper))

    def near(self, target: Any, sigma: Any) -> "Constraint":
        """The expectation was measured as `target`, with Gaussian error `sigma`."""
        return Constraint(self, (target := _snapshot(target)), target, _snapshot(sigma))

    def _minus(self, other: "Expectation") -> "Expectation":
        difference = self.expression.astype("float64") - other.expression
        return Expectation(difference, f"{self.name} - {other.name}")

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


@pt._as_tensor_variable.register(Expectation)
def _refuse_as_tensor(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(STATISTIC_ON_THE_LEFT)


@dataclass(frozen=True, eq=False, repr=False)
class Constraint:
    """An expectation lies in [lower, upper], up to a Gaussian error. Made by `E` and `P`."""

    statistic: Expectation
    lower: Any = -np.inf
    upper: Any = np.inf
    sigma: Any = 0.0

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A constraint is neither true nor false. Write E(x).between(lo, hi) for "
            "lo <= E(x) <= hi, and put several constraints in a list."
        )

    def __repr__(self) -> str:
        return f"{self.statistic} {describe_target(self.lower, self.upper, self.sigma)}"


def describe_target(lower: Any, upper: Any, sigma: Any) -> str:
    """What is asked of an expectation, as in "<= 3"."""
    low, high, error = (describe_number(value) for value in (lower, upper, sigma))
    if error != "0":
        return f"= {low} ± {error}"
    if lower is upper or (isinstance(lower, float) and isinstance(upper, float) and lower == upper):
        return f"= {low}"
    if low == "-inf":
        return f"<= {high}"
    return f">= {low}" if high == "inf" else f"in [{low}, {high}]"


def E(expression: Any, *, name: str | None = None) -> Expectation:
    """The expected value of an expression of random variables.

    State what is known with ``==``, ``<=``, ``>=``, ``.between(lo, hi)`` or
    ``.near(target, sigma)``. An array-valued expression is one constraint per element.

    Parameters
    ----------
    expression : tensor
        Any PyTensor expression of a model's free variables.
    name : str, optional
        The label in tables and errors. By default the expression is printed.

    Examples
    --------
    >>> with pm.Model():
    ...     rate = pm.Beta("rate", 1, 1)
    >>> E(rate) == 0.2
    E[rate] = 0.2
    >>> E(pm.math.log(rate)).between(-3, -2)
    E[log(rate)] in [-3, -2]
    """
    expression = _as_expression(expression)
    return Expectation(expression, name or f"E[{describe(expression)}]")


def P(event: Any, *, name: str | None = None) -> Expectation:
    """The probability of an event: `E` of its indicator.

    Combine events with ``&``, ``|`` and ``~``, and test equality with ``pm.math.eq``.

    Examples
    --------
    >>> with pm.Model():
    ...     count = pm.Poisson("count", 4)
    >>> P(count > 10) <= 0.05
    P[count > 10] <= 0.05
    """
    event = _as_expression(event)
    return Expectation(event, name or f"P[{describe(event)}]", is_probability=True)


def as_constraints(constraints: Constraint | Iterable[Constraint]) -> list[Constraint]:
    """The user's constraint, or collection of them, as a checked list."""
    if callable(constraints):
        raise TypeError("Pass a list of constraints, such as [E(x) == 1], not a function.")
    single = isinstance(constraints, Variable | Mapping) or not isinstance(constraints, Iterable)
    items: list[Any] = [constraints] if single else list(constraints)  # type: ignore[arg-type]
    if not items:
        raise ValueError("There are no constraints. State one, such as [E(x) == 1].")
    for item in items:
        if isinstance(item, Expectation):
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
        return pd.Series(target)
    return target.copy() if hasattr(target, "copy") and not isinstance(target, Variable) else target


def _as_expression(value: Any) -> Variable:
    if isinstance(value, bool | np.bool_):
        raise TypeError(PYTHON_EQUALITY)
    if isinstance(value, Expectation | Constraint):
        raise TypeError(f"E and P take an expression of random variables, not {value}.")
    if isinstance(value, str):
        raise TypeError(f"E and P take a variable, not its name: write E(model[{value!r}]).")
    if isinstance(value, list | tuple) and any(isinstance(item, bool) for item in value):
        raise TypeError(PYTHON_EQUALITY)
    if not isinstance(getattr(value, "type", None), XTensorType):
        value = pt.as_tensor(value)
    if value.dtype.startswith("complex"):
        raise TypeError("Constrain the real and imaginary parts of a complex expression apart.")
    if _combines_a_python_bool(value):
        raise TypeError(PYTHON_EQUALITY)
    return value


def _combines_a_python_bool(expression: Variable) -> bool:
    """Whether the graph has the likes of `(k == 0) & (x > 1)`, which is always false."""
    named = [variable for variable in ancestors([expression]) if variable.name]
    for variable in ancestors([expression], blockers=named):
        if variable.name or variable.owner is None:
            continue
        scalar_op = getattr(variable.owner.op, "scalar_op", None)
        if not isinstance(scalar_op, ps.AND | ps.OR | ps.Add | ps.Mul | ps.Switch):
            continue
        operands = variable.owner.inputs[: 1 if isinstance(scalar_op, ps.Switch) else None]
        for operand in operands:
            while operand.owner and isinstance(operand.owner.op, DimShuffle):
                operand = operand.owner.inputs[0]
            if isinstance(operand, Constant) and operand.dtype == "bool" and operand.ndim == 0:
                return True
    return False
