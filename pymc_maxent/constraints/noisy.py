"""An argument of a statistic that has noise about its value, of which only moments are known."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

type Powers = tuple[int, ...]  # which arguments' noises are multiplied: (0, 0, 1) is ε₀²·ε₁


class Noisy:
    """A polynomial in the noises. Arithmetic on it is exact, and `expected` averages them out."""

    __array_ufunc__ = None  # so that `array * noisy` comes here

    def __init__(self, terms: Mapping[Powers, Any], moments: Mapping[Powers, Any]) -> None:
        self._terms, self._moments = terms, moments

    @property
    def expected(self) -> Any:
        """A noise has mean 0, so terms of the first degree drop out."""
        higher = (c * self._moments[powers] for powers, c in self._terms.items() if len(powers) > 1)
        return sum(higher, self._terms[()])

    def each(self, function: Any) -> "Noisy":
        return Noisy({powers: function(c) for powers, c in self._terms.items()}, self._moments)

    def __add__(self, other: Any) -> "Noisy":
        terms = dict(self._terms)
        for powers, c in other._terms.items() if isinstance(other, Noisy) else [((), other)]:
            terms[powers] = terms[powers] + c if powers in terms else c
        return Noisy(terms, self._moments)

    def __mul__(self, other: Any) -> "Noisy":
        if not isinstance(other, Noisy):
            return self.each(lambda c: c * other)
        products = defaultdict(list)
        for first, a in self._terms.items():
            for second, b in other._terms.items():
                products[tuple(sorted(first + second))].append(a * b)
        return Noisy({key: sum(rest, one) for key, (one, *rest) in products.items()}, self._moments)

    def __sub__(self, other: Any) -> "Noisy":
        return self + -1.0 * other

    def __truediv__(self, other: Any) -> "Noisy":
        return self.each(lambda c: c / other)

    def __pow__(self, power: int) -> "Noisy":
        return self if power == 1 else self * self ** (power - 1)

    __radd__, __rmul__ = __add__, __mul__
