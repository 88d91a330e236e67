"""A likelihood taken apart: mixtures, truncations and functions of simple distributions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.moments.means import mean
from pymc.distributions.truncated import TruncatedRV
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from pymc_maxent.graph.basic import (
    evaluate,
    is_constant,
    is_float,
    is_random,
    lower_dims,
    moved_by,
    operation_name,
    shapes_of,
)
from pymc_maxent.graph.internals import MixtureOp, default_transform, op_logp
from pymc_maxent.graph.parameters import map_parameters
from pymc_maxent.model.drawable import has_atoms
from pymc_maxent.predictive.likelihoods import LIKELIHOODS, Likelihood

type Pick = Callable[[TensorVariable], TensorVariable]
"""Takes the same rows from any array that broadcasts against the observation."""
type Law = Simple | Finite | Mixed | Mapped | Joint
type End = TensorVariable | None


class CannotIntegrate(Exception):
    """Says why. It reaches the user with the constraint's name."""


@dataclass(frozen=True, eq=False)
class Simple:
    """One distribution, perhaps truncated. Methods give None for what has no closed form."""

    rv: TensorVariable
    bounds: tuple[End, End] = (None, None)

    @cached_property
    def row(self) -> Likelihood | None:
        op = self.rv.owner.op
        is_standard = type(op).__module__.startswith(("pymc.distributions", "pytensor"))
        return LIKELIHOODS.get(getattr(op, "name", "")) if is_standard else None

    @cached_property
    def parameters(self) -> list[TensorVariable]:
        return [p.astype("float64") for p in self.rv.owner.op.dist_params(self.rv.owner)]

    @property
    def arrays(self) -> list[TensorVariable]:
        """What gives the observation its shape."""
        return [self.unsized, *(bound for bound in self.bounds if bound is not None)]

    @cached_property
    def unsized(self) -> TensorVariable:
        try:
            return self.picked(lambda array: array).rv
        except NotImplementedError:
            return self.rv

    @property
    def is_discrete(self) -> bool:
        return not is_float(self.rv)

    @property
    def is_truncated(self) -> bool:
        return any(bound is not None for bound in self.bounds)

    def picked(self, pick: Pick) -> "Simple":
        rv = map_parameters(self.rv, lambda p, core_ndim: _picked_rows(p, pick, core_ndim))
        low, high = (None if bound is None else pick(bound) for bound in self.bounds)
        return Simple(rv, (low, high))

    def formula(self, name: str, *first: TensorVariable) -> Any:
        """An entry of the table, for the distribution before any truncation."""
        function = getattr(self.row, name, None)
        return None if function is None else function(*first, *self.parameters)

    def moment(self, name: str) -> TensorVariable | None:
        """The "mean" or the "var", before any truncation."""
        return self.row(name, *self.parameters) if self.row and self.row.module else None

    @cached_property
    def support(self) -> tuple[End, End]:
        ends = self.formula("support")
        if ends is None:
            transform = default_transform(self.rv.owner.op, self.rv)
            transform = getattr(transform, "base", transform)
            ends = SUPPORTS.get(getattr(transform, "name", ""), (None, None))
            if getattr(transform, "name", "") == "interval":
                ends = transform.args_fn(*self.unsized.owner.inputs)
        low, high = (None if end is None else _finite(pt.as_tensor(end)) for end in ends)
        return low, high

    def above(self, c: TensorVariable) -> TensorVariable | None:
        """P(y > c) for any c, which is whole if y is."""
        if self.is_truncated or (self.row and not (self.row.above or self.row.is_elementary)):
            return None
        if self.row is None:
            try:
                return -pt.expm1(pm.logcdf(self.unsized, c.astype(self.rv.dtype), warn_rvs=False))
            except NotImplementedError:
                return None
        low, high = self.support
        is_under = is_over = pt.constant(False)
        if low is not None:
            is_under = c < low if self.is_discrete else c <= low
        if high is not None:
            is_over = c >= high
        if low is not None:  # outside the support, the formula's gradient may be NaN
            inside = low if self.is_discrete else low + 1 if high is None else (low + high) / 2
            c = pt.where(is_under | is_over, inside, c)
        chance = (
            self.formula("above", c)
            if self.row.above
            else self.row("sf", *self.parameters, first=(c,))
        )
        return chance if low is None else pt.where(is_under | is_over, is_under, chance)

    def logp(self, x: TensorVariable) -> TensorVariable:
        """The log density before any truncation. For counts it extends between the integers."""
        if self.row:
            own = self.unsized.owner
            return op_logp(own.op, (x,), *own.inputs)
        try:
            return pm.logp(self.unsized, x.astype(self.rv.dtype), warn_rvs=False)
        except NotImplementedError:
            raise CannotIntegrate("its likelihood has no logp") from None


SUPPORTS = {"log": (0.0, None), "logodds": (0.0, 1.0), "circular": (-np.pi, np.pi)}


@dataclass(frozen=True, eq=False)
class Finite:
    """Some values, each with its chance."""

    values: Sequence[TensorVariable]
    chances: Sequence[TensorVariable]

    @property
    def arrays(self) -> list[TensorVariable]:
        return [*self.values, *self.chances]

    def picked(self, pick: Pick) -> "Finite":
        return Finite(list(map(pick, self.values)), list(map(pick, self.chances)))


@dataclass(frozen=True, eq=False)
class Mixed:
    components: Sequence[Law]
    weights: Sequence[TensorVariable]

    @property
    def arrays(self) -> list[TensorVariable]:
        return [*self.weights, *(x for law in self.components for x in law.arrays)]

    def picked(self, pick: Pick) -> "Mixed":
        return Mixed([law.picked(pick) for law in self.components], list(map(pick, self.weights)))


@dataclass(frozen=True, eq=False)
class Mapped:
    """function(x, *parameters), element by element, where x follows `inner`."""

    inner: Law
    function: Callable[..., TensorVariable]
    parameters: Sequence[TensorVariable]

    @property
    def arrays(self) -> list[TensorVariable]:
        return [*self.parameters, *self.inner.arrays]

    def picked(self, pick: Pick) -> "Mapped":
        return Mapped(self.inner.picked(pick), self.function, list(map(pick, self.parameters)))


@dataclass(frozen=True, eq=False)
class Joint:
    """Elements that are drawn together, of which only the means are known."""

    mean: TensorVariable
    tail_indices: Sequence[TensorVariable]

    @property
    def arrays(self) -> list[TensorVariable]:
        return [self.mean]

    def picked(self, pick: Pick) -> "Joint":
        return replace(self, mean=pick(self.mean))


def is_joint(law: Law) -> bool:
    """Whether the elements of one draw may depend on each other, given the parameters."""
    if isinstance(law, Mixed):
        return any(map(is_joint, law.components))
    return is_joint(law.inner) if isinstance(law, Mapped) else isinstance(law, Joint)


def law_of(rv: TensorVariable) -> Law:
    op, inputs, name = rv.owner.op, rv.owner.inputs, getattr(rv.owner.op, "name", None)
    is_pymc = type(op).__module__.startswith(("pymc.distributions", "pytensor"))
    if getattr(op, "ndim_supp", 1) != 0:
        return _joint(rv)
    if isinstance(op, MixtureOp):
        return _mixed(*inputs[1:])
    if isinstance(op, CensoredRV):
        return _censored(law_of(inputs[0]), *inputs[1:])
    if isinstance(op, TruncatedRV):
        base = op.base_rv_op.make_node(*inputs[:-2]).default_output()
        return _truncated(law_of(base), _finite(inputs[-2]), _finite(inputs[-1]), rv)
    if is_pymc and name in BUILT:
        return BUILT[name](rv, *op.dist_params(rv.owner))
    if type(op).__module__ == "abc" and hasattr(op, "fgraph"):  # a CustomDist with a graph
        return _custom(rv)
    if has_atoms(rv):
        raise CannotIntegrate("its likelihood mixes a density with a point mass")
    return Simple(rv)


def _categorical(_: Variable, p: TensorVariable) -> Finite:
    count = shapes_of([p])[0][-1]
    return Finite([pt.constant(float(k)) for k in range(count)], [p[..., k] for k in range(count)])


def _wald(rv: TensorVariable, mu: Variable, lam: Variable, shift: TensorVariable) -> Mapped:
    return Mapped(Simple(pm.Wald.dist(mu=mu, lam=lam)), pt.add, [shift])


BUILT: dict[str, Callable[..., Law]] = {
    "bernoulli": lambda _, p: Finite([pt.constant(0.0), pt.constant(1.0)], [1 - p, p]),
    "categorical": _categorical,
    "diracdelta": lambda _, c: Finite([c], [pt.constant(1.0)]),
    "truncated_normal": lambda _, mu, sigma, low, high: Simple(
        pm.Normal.dist(mu, sigma), (_finite(low), _finite(high))
    ),
    "wald": _wald,
}


def _finite(bound: TensorVariable) -> End:
    """None for a bound that is infinite throughout."""
    is_absent = is_constant(bound) and np.isinf(evaluate([bound])[0]).all()
    return None if is_absent else bound.astype("float64")


def _mixed(weights: TensorVariable, *parts: TensorVariable) -> Mixed:
    count = shapes_of([weights])[0][-1]
    components = list(map(law_of, parts))
    if len(parts) == 1:  # the last axis lists the components
        components = [components[0].picked(lambda a, k=k: _component(a, k)) for k in range(count)]  # type: ignore[misc]
    return Mixed(components, [weights[..., k] for k in range(count)])


def _component(array: TensorVariable, k: int) -> TensorVariable:
    return array[..., 0 if array.type.broadcastable[-1] else k] if array.ndim else array


def _censored(inner: Law, low: TensorVariable, high: TensorVariable) -> Law:
    for function, bound in ((pt.maximum, _finite(low)), (pt.minimum, _finite(high))):
        inner = inner if bound is None else Mapped(inner, function, [bound])
    return inner


def _truncated(inner: Law, low: End, high: End, whole: TensorVariable) -> Law:
    if isinstance(inner, Simple) and not inner.is_truncated:
        return Simple(inner.rv, (low, high))
    if isinstance(inner, Finite):
        ends = (-np.inf if low is None else low), (np.inf if high is None else high)
        pairs = zip(inner.values, inner.chances, strict=True)
        kept = [chance * ((ends[0] <= value) & (value <= ends[1])) for value, chance in pairs]
        return Finite(inner.values, [chance / sum(kept) for chance in kept])
    return Simple(whole)


def _custom(rv: TensorVariable) -> Law:
    """An elementwise function of one draw, or else whatever its logp describes."""
    node = rv.owner
    output = node.op.fgraph.bind(node.inputs)[rv.index]
    outer = set(ancestors(node.inputs))
    draws = [x for x in ancestors([output]) if is_random(x) and x not in outer]
    nested = set(ancestors([x for draw in draws for x in draw.owner.inputs]))
    draws = [x for x in draws if x not in nested]
    if len(draws) != 1:
        return Simple(rv)
    moving, parameters = moved_by([output], draws), list[TensorVariable]()

    def rebuilt(x: Variable) -> Callable[[Variable, Sequence[Variable]], Variable]:
        if x not in moving:
            place = len(parameters)
            parameters.append(x)
            return lambda _, given: given[place]
        if x is draws[0]:
            return lambda y, _: y
        op = x.owner.op
        if operation_name(op) in ("specifyshape", "viewop") or getattr(
            op, "is_left_expand_dims", False
        ):
            return rebuilt(x.owner.inputs[0])
        if not isinstance(op, Elemwise):
            raise NotImplementedError
        parts = list(map(rebuilt, x.owner.inputs))
        return lambda y, given: op(*(part(y, given) for part in parts))

    try:
        function = rebuilt(output)
    except NotImplementedError:
        return Simple(rv)
    return Mapped(law_of(draws[0]), lambda y, *given: function(y, given), parameters)


def _joint(rv: TensorVariable) -> Joint:
    parts = [x for x in (rv, *rv.owner.inputs) if x.owner and (x is rv or not x.name)]
    students = [x for x in parts if getattr(x.owner.op, "name", "") == "multivariate_studentt"]
    try:
        return Joint(mean(rv), [x.owner.op.dist_params(x.owner)[0] for x in students])
    except (NotImplementedError, UndefinedMomentException):
        raise CannotIntegrate("its elements are drawn jointly, with no known mean") from None


def _picked_rows(parameter: TensorVariable, pick: Pick, core_ndim: int) -> TensorVariable:
    if not core_ndim:
        return pick(parameter)
    if not all(parameter.type.broadcastable[:-core_ndim]):
        raise NotImplementedError
    while parameter.ndim > core_ndim:  # Interpolated reads its points from a bare constant
        is_padded = getattr(getattr(parameter.owner, "op", None), "is_left_expand_dims", False)
        parameter = parameter.owner.inputs[0] if is_padded else parameter[0]
    return parameter


def plain_variable(rv: Variable) -> TensorVariable:
    """A variable of `pymc.dims` as the plain random variable that it stands for."""
    if isinstance(rv, TensorVariable):
        return rv
    copy = rv.owner.clone().outputs[rv.index]
    (result,) = lower_dims([copy], model_variables(rv.owner.inputs))
    while not is_random(result):
        result = result.owner.inputs[0]
    return result


def model_variables(outputs: Sequence[Variable]) -> list[Variable]:
    """The random variables of a graph that belong to a model, unlike a mixture's components."""
    return [x for x in ancestors(outputs) if x.name and is_random(x)]
