"""Solving an expression for one of its inputs, symbolically."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType, TensorVariable

from pymc_maxent.graph.basic import moved_by, operation_name, substitute

INF = np.inf

# Each operation's open range, and the arguments at which it takes a value t in that range.
INVERSES: dict[str, tuple[float, float, Callable[[TensorVariable], list[TensorVariable]]]] = {
    "neg": (-INF, INF, lambda t: [-t]),
    "exp": (0, INF, lambda t: [pt.log(t)]),
    "exp2": (0, INF, lambda t: [pt.log2(t)]),
    "expm1": (-1, INF, lambda t: [pt.log1p(t)]),
    "log": (-INF, INF, lambda t: [pt.exp(t)]),
    "log2": (-INF, INF, lambda t: [pt.exp2(t)]),
    "log10": (-INF, INF, lambda t: [10.0**t]),
    "log1p": (-INF, INF, lambda t: [pt.expm1(t)]),
    "log1mexp": (-INF, 0, lambda t: [pt.log1mexp(t)]),
    "softplus": (0, INF, lambda t: [t + pt.log1mexp(-t)]),
    "sigmoid": (0, 1, lambda t: [pt.log(t) - pt.log1p(-t)]),
    "tanh": (-1, 1, lambda t: [pt.arctanh(t)]),
    "arctanh": (-INF, INF, lambda t: [pt.tanh(t)]),
    "sinh": (-INF, INF, lambda t: [pt.arcsinh(t)]),
    "arcsinh": (-INF, INF, lambda t: [pt.sinh(t)]),
    "arctan": (-np.pi / 2, np.pi / 2, lambda t: [pt.tan(t)]),
    "erf": (-1, 1, lambda t: [pt.erfinv(t)]),
    "erfc": (0, 2, lambda t: [pt.erfcinv(t)]),
    "sqrt": (0, INF, lambda t: [t * t]),
    "abs": (0, INF, lambda t: [-t, t]),
    "sqr": (0, INF, lambda t: [-pt.sqrt(t), pt.sqrt(t)]),
    "cosh": (1, INF, lambda t: [-pt.arccosh(t), pt.arccosh(t)]),
}
# These also reach the lower end of their range, at an argument of 0.
TOUCHING = {"sqrt", "abs", "sqr", "cosh"}
UNCHANGED = {"cast", "identity", "viewop", "deepcopyop", "specifyshape", "dimshuffle"}
# Linear in the first input, where the others are indices or shapes.
SELECTING = {"dimshuffle", "subtensor", "advancedsubtensor", "reshape", "alloc"}
REARRANGING = UNCHANGED | SELECTING | {"neg", "sum", "cumop"}
PRODUCTS = {"mul", "dot"}

type View = Callable[..., TensorVariable] | None


class Root(NamedTuple):
    """A solution that is finite, with a finite gradient, even where it does not exist."""

    value: TensorVariable
    exists: TensorVariable


class _NoInverse(Exception):
    pass


def roots(expression: TensorVariable, x: TensorVariable) -> list[TensorVariable] | None:
    """The values of the scalar `x` at which `expression` is 0, element by element.

    Other inputs stay symbolic. A root is NaN where it does not exist, and the result is None if
    the expression cannot be inverted.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> from pymc_maxent.graph.basic import evaluate
    >>> x = pt.dscalar("x")
    >>> [float(root) for root in evaluate(roots(abs(2 * x - 1) - 3, x))]
    [-1.0, 2.0]
    """
    found = guarded_roots(expression, x)
    return None if found is None else [pt.where(exists, value, np.nan) for value, exists in found]


def guarded_roots(expression: TensorVariable, x: TensorVariable) -> list[Root] | None:
    """`roots` without the NaNs, which would spoil a gradient even on a branch not taken."""
    try:
        return _Inverter(expression, x).solve(expression, _float(0), pt.constant(True))
    except _NoInverse:
        return None


def directions(expression: TensorVariable, x: TensorVariable) -> list[TensorVariable]:
    """The factors whose signs say which way an invertible `expression` crosses 0 at its roots."""
    inverter = _Inverter(expression, x)
    inverter.solve(expression, _float(0), pt.constant(True))
    return inverter.directions


class _Inverter:
    """Peels operations off an expression until what is left is affine in x."""

    def __init__(self, expression: TensorVariable, x: TensorVariable) -> None:
        self.x, self.moving = x, moved_by([expression], [x])
        self.directions: list[TensorVariable] = []
        self.slopes: dict[Variable, TensorVariable] = {x: _float(1)}
        for node in toposort([expression], blockers=[x]):
            if node.outputs[0] in self.moving and (slope := self._slope(node)) is not None:
                self.slopes[node.outputs[0]] = slope

    def at(self, expression: Variable, value: TensorVariable) -> TensorVariable:
        return substitute([expression], {self.x: value.astype(self.x.dtype)})[0]

    def _slope(self, node: Apply) -> TensorVariable | None:
        name, inputs = operation_name(node.op), node.inputs
        places = [i for i, variable in enumerate(inputs) if variable in self.moving]
        if any(inputs[i] not in self.slopes for i in places) or _truncates(node):
            return None
        if name == "cast":
            return self.slopes[inputs[0]]
        data = {"add": 0, "sub": 0, "makevector": 0, "join": 0, "switch": 1, "second": 1}.get(name)
        if data is not None and places[0] >= data:
            zeros = [pt.zeros_like(v, dtype="float64") for v in inputs]
            slopes = [self.slopes.get(v, zero) for v, zero in zip(inputs, zeros, strict=True)]
            build = (lambda *items: pt.stack(items)) if name == "makevector" else node.op
            return build(*inputs[:data], *slopes[data:])
        is_first = places == [0] and (name in REARRANGING or name == "truediv")
        if name == "cumop" and node.op.mode != "add":
            return None
        if is_first or (name in PRODUCTS and len(places) == 1):
            return node.op(*(self.slopes.get(variable, variable) for variable in inputs))
        return None

    def solve(
        self, expression: Variable, t: TensorVariable, exists: TensorVariable, view: View = None
    ) -> list[Root]:
        """Where `expression` equals t. `view` lays an array of its shape out as t is."""
        if expression not in self.moving:
            return []
        if expression in self.slopes:
            offset, slope = self._line(expression, view)
            return [self._linear(offset - t, slope, exists)]
        node = expression.owner
        name, inputs = operation_name(node.op), node.inputs
        moving = [variable for variable in inputs if variable in self.moving]
        if name in ("join", "makevector") or (name in SELECTING and moving == inputs[:1]):
            return self._parts(node, t, exists, view)
        view = view and _through(view, lambda a: pt.broadcast_to(a, expression.shape))
        if name == "switch":
            return self._branches(inputs, t, exists, view)
        if name == "truediv" and len(moving) == 2 and all(v in self.slopes for v in inputs):
            (a, da), (b, db) = (self._line(variable, view) for variable in inputs)
            return [self._linear(a - t * b, da - t * db, exists)]
        if name == "mul" and len(inputs) == 2 and inputs[0] is inputs[1]:
            name, moving = "sqr", moving[:1]
        if len(moving) > 1 or _truncates(node) or not isinstance(expression.type, TensorType):
            raise _NoInverse
        others = [_seen(_float(v), view) for v in inputs if v is not moving[0]]
        if name in ("mul", "truediv", "pow"):
            is_exponent = name == "pow" and inputs[1] is moving[0]
            self.directions += [other - 1 if is_exponent else other for other in others]
        steps = _undo(name, inputs.index(moving[0]), others, t)
        return [root for u, ok in steps for root in self.solve(moving[0], u, exists & ok, view)]

    def _line(self, expression: Variable, view: View) -> tuple[TensorVariable, TensorVariable]:
        return _seen(self.at(expression, _float(0)), view), _seen(self.slopes[expression], view)

    def _linear(self, offset: TensorVariable, slope: TensorVariable, ok: TensorVariable) -> Root:
        self.directions.append(slope)
        ok = ok & pt.neq(slope, 0) & ~pt.isinf(offset)
        value = pt.where(ok, -offset, 0.0) / pt.where(ok, slope, 1.0)
        # Shapes may still mention x.
        return Root(*substitute([value, ok], {self.x: pt.zeros((), dtype=self.x.dtype)}))

    def _parts(self, node: Apply, t: TensorVariable, ok: TensorVariable, view: View) -> list[Root]:
        """Look through an operation that only moves elements about."""
        name, found = operation_name(node.op), []
        if name in SELECTING:
            inner = _through(view, lambda a: node.op(a, *node.inputs[1:]))
            return self.solve(node.inputs[0], t, ok, inner)
        build = node.op if name == "join" else lambda *items: pt.stack(items)
        zeros = [pt.zeros_like(part, dtype="float64") for part in node.inputs]
        for i, part in enumerate(node.inputs):
            inner = _through(view, lambda a, i=i: build(*zeros[:i], _float(a), *zeros[i + 1 :]))
            found += self.solve(part, t, ok & pt.neq(inner(pt.ones_like(part)), 0), inner)
        return found

    def _branches(
        self, inputs: list[Variable], t: TensorVariable, ok: TensorVariable, view: View
    ) -> list[Root]:
        found = []
        condition = _seen(inputs[0], view)
        for branch, is_taken in zip(inputs[1:], (pt.neq, pt.eq), strict=True):
            for value, exists in self.solve(branch, t, ok, view):
                if inputs[0] in self.moving and not all(value.type.broadcastable):
                    raise _NoInverse
                at = value.sum() if inputs[0] in self.moving else _float(0)
                found.append(Root(value, exists & is_taken(self.at(condition, at), 0)))
        return found


def _through(view: View, first: Callable[..., TensorVariable]) -> Callable[..., TensorVariable]:
    return lambda a: _seen(first(a), view)


def _seen(a: TensorVariable, view: View) -> TensorVariable:
    return a if view is None else view(a)


def _undo(name: str, place: int, others: list[TensorVariable], t: TensorVariable) -> list[Root]:
    """The values of an operation's input at `place` that make its output t."""
    always = pt.constant(True)
    if name in UNCHANGED or name == "second":
        return [Root(t, always)]
    if name in INVERSES:
        return _tabulated(name, t)
    if name == "add":
        return [Root(t - sum(others), always)]
    if name == "sub":
        return [Root(others[0] - t if place else t + others[0], always)]
    if name == "mul":
        return [_quotient(t, pt.mul(*others) if len(others) > 1 else others[0])]
    if name == "truediv":
        return [_quotient(others[0], t) if place else Root(t * others[0], always)]
    if name == "reciprocal":
        return [_quotient(_float(1), t)]
    if name in ("maximum", "minimum"):
        return [Root(t, t >= others[0] if name == "maximum" else t <= others[0])]
    if name == "clip" and place == 0:
        return [Root(t, (others[0] <= t) & (t <= others[1]))]
    if name == "pow" and place == 0:
        return _bases(t, others[0])
    if name == "pow":
        (log_t, reached), (log_base, is_positive) = (_tabulated("exp", v)[0] for v in (t, *others))
        exponent, is_defined = _quotient(log_t, log_base)
        return [Root(exponent, reached & is_positive & is_defined)]
    raise _NoInverse


def _tabulated(name: str, t: TensorVariable) -> list[Root]:
    low, high, inverse = INVERSES[name]
    inside = (t > low) & (t < high)
    values = inverse(pt.where(inside, t, float(np.clip(0, low + 0.5, high - 0.5))))
    found = [Root(value, inside) for value in values]
    if name in TOUCHING:
        found[-1] = Root(pt.where(inside, values[-1], 0.0), inside | pt.eq(t, low))
    return found


def _quotient(a: TensorVariable, b: TensorVariable) -> Root:
    return Root(a / pt.where(pt.neq(b, 0), b, 1.0), pt.neq(b, 0))


def _bases(t: TensorVariable, power: TensorVariable) -> list[Root]:
    """The solutions of u**power = t. A negative u needs a whole power."""
    exponent, is_defined = _quotient(_float(1), power)
    is_zero = pt.eq(t, 0)
    size = pt.where(is_zero, 0.0, pt.where(is_zero, 1.0, abs(t)) ** exponent)
    positive = Root(size, is_defined & ((t > 0) | (is_zero & (power > 0))))
    is_even, is_odd = pt.eq(power % 2, 0), pt.eq(power % 2, 1)
    known = _constant(power)
    if known is not None and np.all(known % 2 == 1):
        return [Root(pt.sign(t) * size, ~is_zero | (power > 0))]
    if known is not None and np.all(known % 1 != 0):
        return [positive]
    return [Root(-size, is_defined & ((is_even & (t > 0)) | (is_odd & (t < 0)))), positive]


def _constant(variable: Variable) -> np.ndarray | None:
    while variable.owner and operation_name(variable.owner.op) in UNCHANGED:
        variable = variable.owner.inputs[0]
    return variable.data if isinstance(variable, Constant) else None


def _truncates(node: Apply) -> bool:
    kinds = [np.dtype(getattr(v, "dtype", "O")).kind for v in (node.inputs[0], node.outputs[0])]
    is_lossy = kinds[1] == "b" or (kinds[0] == "f" and kinds[1] != "f")
    return operation_name(node.op) == "cast" and is_lossy


def _float(value: Variable | float) -> TensorVariable:
    return pt.as_tensor(value).astype("float64")
