"""Which products of x, log x and the like an expression is a linear combination of.

This is the proof that a feature lies in a family. It follows the graph, and evaluates only
constants and straight lines. For a vector, x stands for any one of its elements.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np
from pytensor.graph import Variable

from pymc_maxent.graph.basic import evaluate, is_float, moved_by, operation_name, value_inputs
from pymc_maxent.graph.ranges import REARRANGEMENTS
from pymc_maxent.graph.smoothness import SUMS, inlined

type Monomial = frozenset[tuple[str, float]]
type Span = frozenset[Monomial]


def span(*terms: str | tuple[str, float]) -> Span:
    """A constant and these terms, each a name or a name with its power."""
    powers = ((term, 1) if isinstance(term, str) else term for term in terms)
    return frozenset([frozenset(), *(frozenset([power]) for power in powers)])


CONSTANT, LINEAR = span(), span("x")
MAX_DEGREE = 2  # of any family


class _Unknown(Exception):
    pass


class Expansion:
    """The span of some features. `evaluator` gives a function from points to expressions' values.

    Attributes
    ----------
    span
        None if they are not known to have one.
    centres
        The c of each term "abs", which is |x − c|.
    """

    def __init__(self, features: Sequence[Variable], x: Variable, evaluator: Callable) -> None:
        features = inlined(features)
        self._x, self._evaluator, self._moving = x, evaluator, moved_by(features, [x])
        self._of, self.centres = cache(self._expand), set[float]()
        try:
            self.span: Span | None = CONSTANT.union(*map(self._of, features))
        except _Unknown:
            self.span = None

    def _expand(self, variable: Variable) -> Span:
        if variable not in self._moving:
            return CONSTANT
        if variable is self._x:
            return LINEAR - CONSTANT
        name, inputs = operation_name(variable.owner.op), variable.owner.inputs
        if parts := self._summands(variable):
            return frozenset().union(*map(self._of, parts))
        if name in ("mul", "dot"):
            return reduce(_product, map(self._of, inputs))
        if name == "truediv":
            return _product(self._of(inputs[0]), self._power(inputs[1], -1))
        if powers := self._exponents(variable):
            return frozenset().union(*(self._power(inputs[0], power) for power in powers))
        if name in ("log", "log2", "log10"):
            return self._log(inputs[0])
        if name == "log1p":
            return self._log_of_line(inputs[0], shift=1.0)
        if name in ("sin", "cos") and np.all(abs(self._line(inputs[0])[1]) == 1):
            return span("cos", "sin")
        if name == "abs":
            offset, slope = self._line(inputs[0])
            self.centres.update((-offset / slope).tolist())
            return span("abs")
        raise _Unknown

    def _summands(self, variable: Variable) -> list[Variable]:
        """The inputs that a node adds up or rearranges, if that is all it does."""
        node = variable.owner
        name, inputs = operation_name(node.op), value_inputs(node)
        if name in REARRANGEMENTS:
            count = 1
        elif name.endswith("incsubtensor"):
            count = 2
        elif name == "switch":
            return [] if inputs[0] in self._moving else inputs[1:]
        elif name in (*SUMS, "second") or getattr(node.op, "mode", None) == "add":
            count = len(inputs)
        else:
            return inputs if name == "cast" and is_float(variable) else []
        return inputs[:count] if self._moving.isdisjoint(inputs[count:]) else []

    def _exponents(self, variable: Variable) -> list[float]:
        name, inputs = operation_name(variable.owner.op), variable.owner.inputs
        if name == "pow" and inputs[1] not in self._moving:
            return np.unique(evaluate(inputs[1:])[0]).tolist()
        return {"sqr": [2.0], "sqrt": [0.5], "reciprocal": [-1.0]}.get(name, [])

    def _power(self, base: Variable, power: float) -> Span:
        terms = self._of(base)
        if terms == CONSTANT or power in range(MAX_DEGREE + 1):
            return reduce(_product, [terms] * int(max(power, 0)), CONSTANT)
        # Any other power is of a single term. A root could hide a sign, as √x² does.
        if len(terms) > 1 or self._x.ndim or power % 1:
            raise _Unknown
        return frozenset([frozenset((atom, own * power) for atom, own in next(iter(terms)))])

    def _log(self, argument: Variable) -> Span:
        """The log of a product is a sum of logs."""
        if argument not in self._moving:
            return CONSTANT
        if argument is self._x:
            return span("log")
        name = operation_name(argument.owner.op)
        is_moved = name in (*REARRANGEMENTS, "cast", "join", "makevector")
        if name in ("mul", "truediv", "prod"):
            factors = argument.owner.inputs
        elif self._exponents(argument):
            factors = argument.owner.inputs[:1]
        elif not (is_moved and (factors := self._summands(argument))):
            return self._log_of_line(argument)
        return CONSTANT.union(*map(self._log, factors))

    def _log_of_line(self, argument: Variable, shift: float = 0.0) -> Span:
        offset, slope = self._line(argument)
        terms = {0.0: "log", 1.0: "log1m"}
        roots = np.unique(-(offset + shift) / slope).tolist()
        if not set(roots) <= set(terms):
            raise _Unknown
        return span(*(terms[root] for root in roots))

    def _line(self, argument: Variable) -> tuple[np.ndarray, np.ndarray]:
        """The offset and the slope of what is known to be a straight line in a scalar x."""
        if self._x.ndim or not self._of(argument) <= LINEAR:
            raise _Unknown
        at_0, at_1 = self._evaluator([argument])(np.array([0.0, 1.0])).T
        slope = at_1 - at_0
        if not slope.all():
            raise _Unknown
        # The difference rounds, as (1 + 0.3) − 0.3 does.
        return at_0, np.where(abs(abs(slope) - 1) < 1e-12, np.sign(slope), slope)


def _product(a: Span, b: Span) -> Span:
    products = set()
    for first in a:
        for second in b:
            powers: Counter = Counter(dict(first))
            powers.update(dict(second))
            products.add(frozenset(item for item in powers.items() if item[1]))
    return frozenset(products)
