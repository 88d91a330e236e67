"""Interval arithmetic: bounds that hold for every element of an expression, on the whole support.

The bounds are proved, and may be far wider than the true range.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple
from warnings import catch_warnings

import numpy as np
import scipy
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort

from pymc_maxent.graph.basic import is_random, operation_name, value_inputs
from pymc_maxent.graph.internals import default_transform

INF = np.inf
MOST_TERMS = 1e12  # stands for the unknown length of a sum


class Range(NamedTuple):
    low: float = -INF
    high: float = INF

    @property
    def is_bounded(self) -> bool:
        return self.low > -INF and self.high < INF

    @property
    def has_one_sign(self) -> bool:
        return self.low >= 0 or self.high <= 0


ANY, POSITIVE, UNIT = Range(), Range(0.0), Range(0.0, 1.0)
# These only move or repeat the elements of their first input.
REARRANGEMENTS = {
    "dimshuffle", "reshape", "joindims", "splitdims", "alloc", "repeat", "split", "extractdiag",
    "subtensor", "advancedsubtensor", "specifyshape", "specifyassumptions", "identity", "viewop",
    "deepcopyop", "scalarfromtensor", "tensorfromscalar", "tensorfromxtensor", "xtensorfromtensor",
    "checkandraise", "checkparametervalue", "assert", "disconnectedgrad", "zerograd", "solvedfor",
    "carry",
}  # fmt: skip
BY_TRANSFORM = {
    "log": POSITIVE,
    "log_exp_m1": POSITIVE,
    "logodds": UNIT,
    "simplex": UNIT,
    "circular": Range(-np.pi, np.pi),
}
COUNTS = {
    "binomial", "poisson", "negative_binomial", "geometric", "beta_binomial", "hypergeometric",
    "categorical", "multinomial", "discrete_weibull",
}  # fmt: skip


def _hull(*ranges: Range) -> Range:
    return Range(min(r.low for r in ranges), max(r.high for r in ranges))


def _plus(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high)


def _negated(a: Range) -> Range:
    return Range(-a.high, -a.low)


def _times(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return Range(min(corners), max(corners))


def _size(a: Range) -> Range:
    return Range(max(a.low, -a.high, 0.0), max(-a.low, a.high))


def _inverse(a: Range) -> Range:
    if not a.has_one_sign:
        return ANY
    return Range(1 / a.high if a.high else -INF, 1 / a.low if a.low else INF)


def _summed(a: Range) -> Range:
    return _times(a, Range(1.0, MOST_TERMS))


def _power(base: Range, exponent: Range) -> Range:
    is_whole = exponent.low == exponent.high and exponent.low % 1 == 0
    if base.low < 0 and not (is_whole and exponent.low % 2 == 0):
        return ANY
    corners = np.power.outer(np.array(_size(base)), np.array(exponent))
    return Range(corners.min(), corners.max())


def _rising(function: Callable, least: float = -INF) -> Callable[[Range], Range]:
    return lambda a: Range(function(max(a.low, least)), function(max(a.high, least)))


RULES: dict[str, Callable[..., Range]] = {
    "add": lambda *terms: reduce(_plus, terms),
    "sub": lambda a, b: _plus(a, _negated(b)),
    "mul": lambda *factors: reduce(_times, factors),
    "truediv": lambda a, b: _times(a, _inverse(b)),
    "neg": _negated,
    "reciprocal": _inverse,
    "abs": _size,
    "sqr": lambda a: _times(_size(a), _size(a)),
    "pow": _power,
    "exp": _rising(np.exp),
    "exp2": _rising(np.exp2),
    "expm1": _rising(np.expm1),
    "log": _rising(np.log, 0.0),
    "log1p": _rising(np.log1p, -1.0),
    "sqrt": _rising(np.sqrt, 0.0),
    "tanh": _rising(np.tanh),
    "arctan": _rising(np.arctan),
    "sigmoid": _rising(lambda x: scipy.special.expit(x)),
    "erf": _rising(lambda x: scipy.special.erf(x)),
    "softplus": _rising(lambda x: np.logaddexp(0, x)),
    "erfc": lambda _: Range(0.0, 2.0),
    "cosh": lambda _: Range(1.0),
    "arctan2": lambda *_: Range(-np.pi, np.pi),
    "maximum": lambda a, b: Range(max(a.low, b.low), max(a.high, b.high)),
    "minimum": lambda a, b: Range(min(a.low, b.low), min(a.high, b.high)),
    "clip": lambda a, low, high: RULES["minimum"](RULES["maximum"](a, low), high),
    "cast": lambda a: a,
    "switch": lambda _, a, b: _hull(a, b),
    "second": lambda _, value: value,
    **dict.fromkeys(("steer", "smooth"), lambda value, *_: value),
    "prod": lambda a: POSITIVE if a.low >= 0 else ANY,
    "dot": lambda a, b: _summed(_times(a, b)),
    "sum": _summed,
    **dict.fromkeys(("join", "makevector", "max", "min", "sortop"), _hull),
    **dict.fromkeys(("sin", "cos", "sign"), lambda _: Range(-1.0, 1.0)),
    **dict.fromkeys(("softmax", "betainc", "gammainc", "gammaincc"), lambda *_: UNIT),
    **dict.fromkeys(("shape", "shape_i"), lambda _: Range(1.0, MOST_TERMS)),
    **dict.fromkeys(REARRANGEMENTS, lambda a, *_: a),
}
SIGN_KEEPING = {"mul", "truediv", "neg", "reciprocal", "cast", *REARRANGEMENTS}


class Ranges:
    """The range of any expression. `stand_ins` maps inputs to the variables they stand for."""

    def __init__(self, stand_ins: Mapping[Variable, Variable] | None = None) -> None:
        self._known: dict[Variable, Range] = {}
        for stand_in, variable in (stand_ins or {}).items():
            self._known[stand_in] = self[variable]

    def __getitem__(self, variable: Variable) -> Range:
        if variable not in self._known:
            for node in toposort([variable], blockers=list(self._known)):
                for output in node.outputs:
                    self._known.setdefault(output, self._of_output(node, output))
        return self._get(variable)

    def keeps_sign(self, variable: Variable, moving: set[Variable]) -> bool:
        """Whether no element changes sign as the `moving` variables vary."""
        if variable not in moving or self[variable].has_one_sign:
            return True
        node = variable.owner
        is_product = node is not None and operation_name(node.op) in SIGN_KEEPING
        return is_product and all(self.keeps_sign(x, moving) for x in value_inputs(node))

    def _get(self, variable: Variable) -> Range:
        if variable not in self._known:
            self._known[variable] = _of_leaf(variable)
        return self._known[variable]

    def _of_output(self, node: Apply, output: Variable) -> Range:
        name = operation_name(node.op)
        if getattr(output.type, "dtype", None) == "bool":
            return UNIT
        if is_random(output):
            return self._support(output)
        if name == "mul" and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]:
            return RULES["sqr"](self._get(node.inputs[0]))
        if name not in RULES:
            return ANY
        with np.errstate(all="ignore"):
            low, high = RULES[name](*map(self._get, node.inputs))
        if name == "cast" and not output.dtype.startswith("float"):
            low, high = np.trunc([low, high])
        return Range(float(np.fmax(low, -INF)), float(np.fmin(high, INF)))

    def _support(self, rv: Variable) -> Range:
        op = getattr(rv.owner.op, "core_op", rv.owner.op)
        if getattr(op, "name", None) in ("bernoulli", *COUNTS):
            return UNIT if op.name == "bernoulli" else POSITIVE
        if not rv.dtype.startswith("float"):
            return ANY
        with catch_warnings(action="ignore"):  # that a mixture has none
            transform = default_transform(op, rv)
        transform = getattr(transform, "base", transform)
        if getattr(transform, "name", None) == "interval" and op is rv.owner.op:
            if not hasattr(transform, "args_fn"):
                return ANY
            low, high = transform.args_fn(*rv.owner.inputs)
            return Range(self._end(low, 0), self._end(high, 1))
        return BY_TRANSFORM.get(getattr(transform, "name", ""), ANY)

    def _end(self, bound: Variable | float | None, side: int) -> float:
        if isinstance(bound, Variable):
            return self[bound][side]
        return ANY[side] if bound is None else float(bound)


def _of_leaf(variable: Variable) -> Range:
    if not isinstance(variable, Constant | SharedVariable):
        return ANY
    is_constant = isinstance(variable, Constant)
    values = np.asarray(variable.data if is_constant else variable.get_value(borrow=True))
    if values.dtype.kind not in "biuf" or not values.size or np.isnan(values).any():
        return ANY
    return Range(float(values.min()), float(values.max()))
