"""The statistics that a user can constrain: `E`, `P`, `Var`, `Quantile` and the rest."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.xtensor.type import XTensorType

from pymc_maxent.constraints import kinds
from pymc_maxent.constraints.kinds import Kind
from pymc_maxent.constraints.language import Constraint, Statistic, paired
from pymc_maxent.constraints.printing import describe

PYTHON_EQUALITY = (
    "`==` and `!=` on a PyTensor variable give Python's True or False, not an event. "
    "Write pm.math.eq(k, 0) or pm.math.neq(k, 0)."
)


def E(g: Any, *, given: Any = None, name: str | None = None) -> Statistic:
    """The expected value of an expression of random variables, or of draws.

    State what is known with ``==``, ``<=``, ``>=``, ``.between(lo, hi)`` or
    ``.near(target, sigma)``, or rank it against another statistic. An array-valued argument is
    one constraint per element. Every other statistic takes the same options and comparisons.

    Parameters
    ----------
    g : tensor or draws
        Any PyTensor expression of a model's free variables. For `reweight`, an array or table
        with a row per draw, or a DataArray with `chain` and `draw`.
    given : event, optional
        Makes the statistic conditional on this event, whose own probability stays free.
    name : str, optional
        The label in tables and errors. By default the expression is printed.

    Examples
    --------
    >>> with pm.Model():
    ...     rate = pm.Beta("rate", 1, 1)
    >>> E(rate) == 0.2
    E[rate] = 0.2
    >>> E(pm.math.log(rate), given=rate < 0.5).between(-3, -2)
    E[log(rate) | rate < 0.5] in [-3, -2]
    """
    return _statistic("E", kinds.MEAN, [g], given, name)


def P(event: Any, *, given: Any = None, name: str | None = None) -> Statistic:
    """The probability of an event: `E` of its indicator.

    Combine events with ``&``, ``|`` and ``~``, and test equality with ``pm.math.eq``.

    Examples
    --------
    >>> with pm.Model():
    ...     count = pm.Poisson("count", 4)
    >>> P(count > 10) <= 0.05
    P[count > 10] <= 0.05
    """
    return replace(_statistic("P", kinds.MEAN, [event], given, name), is_probability=True)


def Quantile(g: Any, q: float, *, given: Any = None, name: str | None = None) -> Statistic:
    """The value that `g` falls below with probability `q`.

    ``Quantile(g, q) == v`` is solved and reported as ``P(g > v) == 1 - q``. Where `g` can equal
    v, and with ``.between``, it takes two bounds on probabilities, and so two rows of the table.
    """
    return replace(_statistic("Quantile", kinds.MEAN, [g], given, name, _level(q)), quantile=q)


def CVaR(g: Any, q: float, *, given: Any = None, name: str | None = None) -> Statistic:
    """The mean of `g` above its q-quantile. The quantile itself stays free."""
    return _statistic("CVaR", kinds.tail_mean(_level(q)), [g], given, name, q)


def Var(g: Any, *, given: Any = None, name: str | None = None) -> Statistic:
    """The variance. The mean stays free, unless another constraint states it."""
    return _statistic("Var", kinds.VAR, [g], given, name)


def Sd(g: Any, *, given: Any = None, name: str | None = None) -> Statistic:
    """The standard deviation. The mean stays free, unless another constraint states it."""
    return _statistic("Sd", kinds.SD, [g], given, name)


def Cov(g: Any, h: Any, *, given: Any = None, name: str | None = None) -> Statistic:
    """The covariance, element by element. The means stay free."""
    return _statistic("Cov", kinds.COV, [g, h], given, name)


def Corr(g: Any, h: Any, *, given: Any = None, name: str | None = None) -> Statistic:
    """Pearson's correlation, element by element. The means and spreads stay free."""
    return _statistic("Corr", kinds.CORR, [g, h], given, name)


def Skew(g: Any, *, given: Any = None, name: str | None = None) -> Statistic:
    """The third standardised moment."""
    return _statistic("Skew", kinds.SKEW, [g], given, name)


def Kurtosis(g: Any, *, given: Any = None, name: str | None = None) -> Statistic:
    """The fourth standardised moment, which is 3 for a normal."""
    return _statistic("Kurtosis", kinds.KURTOSIS, [g], given, name)


def _level(q: float) -> float:
    if not (isinstance(q, Real) and 0 < q < 1):
        raise ValueError(
            f"q must be one number strictly between 0 and 1, not {q!r}. For several levels, "
            "state a constraint for each."
        )
    return float(q)


def _statistic(
    title: str, kind: Kind, values: list, given: Any, name: str | None, q: float | None = None
) -> Statistic:
    arguments = [_as_argument(value) for value in values]
    text = ", ".join([*map(describe, arguments), *([f"{q:g}"] if q else [])])
    if given is not None:
        arguments.append(event := _as_argument(given))
        kind, text = kinds.conditional(kind), f"{text} | {describe(event)}"
    if any(isinstance(argument, Variable) for argument in arguments):
        arguments = [x if isinstance(x, Variable) else pt.as_tensor(x) for x in arguments]
        if len(arguments) > 1:
            arguments = paired(arguments)
        if given is not None:
            # Outside the event a value may be undefined, as log(x) is outside x > 0.
            arguments[:-1] = [pt.where(arguments[-1], x, x.zeros_like()) for x in arguments[:-1]]
    return Statistic(kind, tuple(arguments), name or f"{title}[{text}]")


def _as_argument(value: Any) -> Any:
    is_list = isinstance(value, list | tuple)
    is_symbolic = isinstance(value, Variable) or (is_list and _holds_a_tensor(value))
    if isinstance(value, bool | np.bool_):
        raise TypeError(PYTHON_EQUALITY)
    if isinstance(value, Statistic | Constraint):
        raise TypeError(f"A statistic takes an expression of random variables, not {value}.")
    if isinstance(value, str):
        raise TypeError(f"A statistic takes a variable, not its name: write E(model[{value!r}]).")
    if not is_symbolic:
        return np.asarray(value) if is_list or np.isscalar(value) else value
    if is_list and any(isinstance(item, bool) for item in value):
        raise TypeError(PYTHON_EQUALITY)
    if not isinstance(getattr(value, "type", None), XTensorType):
        value = pt.as_tensor(value)
    if value.dtype.startswith("complex"):
        raise TypeError("Constrain the real and imaginary parts of a complex expression apart.")
    return value


def _holds_a_tensor(items: list | tuple) -> bool:
    return any(
        isinstance(x, Variable) or (isinstance(x, list | tuple) and _holds_a_tensor(x))
        for x in items
    )
