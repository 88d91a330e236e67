"""`TiltedRV`, the one random Op, and what PyMC asks of it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import maybe_resize, rv_size_is_none
from pymc.logprob.transforms import IntervalTransform, Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.gradient import disconnected_grad
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_maxent.distributions.family import TiltedFamily
from pymc_maxent.distributions.tilted_ops import Normalise, Tabulate
from pymc_maxent.errors import MaxEntError
from pymc_maxent.graph.basic import evaluate, is_constant, substitute
from pymc_maxent.graph.internals import (
    default_transform,
    distribution_name,
    op_logp,
    register_icdf,
    register_logccdf,
    register_logcdf,
    register_support_point,
    set_distribution_name,
)
from pymc_maxent.graph.parameters import ReweightedRV, map_parameters
from pymc_maxent.jumps import jump_transform

NO_SOLUTION = CheckAndRaise(MaxEntError, "A tilted variable has no solution at these parameters.")


class Recipe:
    """The graphs of one tilted distribution, in terms of its family's inputs."""

    def __init__(
        self, family: TiltedFamily, prior: TensorVariable, title: str, detail: str
    ) -> None:
        self.family, self.prior, self.title, self.detail = family, prior, title, detail

    @cached_property
    def answer(self) -> TensorVariable:
        """λ and then log Z: constants if nothing is symbolic."""
        return _answer(self.family)

    @cached_property
    def log_tilt(self) -> TensorVariable:
        family = self.family
        lam = [self.answer[j] for j in range(len(family.features))]
        lam = lam if family.has_targets else family.goal
        if not family.parameters:
            lam = list(family.fixed.lam)
        # A slack constraint's feature may be infinite.
        pairs = zip(lam, family.features, strict=True)
        return -sum((own * f for own, f in pairs if isinstance(own, Variable) or own), 0 * family.x)

    @cached_property
    def logp(self) -> TensorVariable:
        family, log_tilt = self.family, self.log_tilt
        inside = family.log_prior > -np.inf
        if family.line.is_discrete:  # outside the support, an index may be out of range
            safe = pt.where(inside, family.x, support_point(self.prior))
            (log_tilt,) = substitute([log_tilt], {family.x: safe})
        return pt.where(inside, family.log_prior + log_tilt - self.answer[-1], -np.inf)

    @cached_property
    def tails(self) -> list[TiltedFamily]:
        return [self.family.one_tail(upper) for upper in (False, True)]

    def tabulate(self, job: Any, value: TensorVariable, parameters: Sequence[Variable]) -> Variable:
        (packed,) = self.family.bind([self.family.packed], parameters)
        return Tabulate(self.family, job)(disconnected_grad(packed), disconnected_grad(value))

    def density(self, value: TensorVariable, parameters: Sequence[Variable]) -> TensorVariable:
        return self.family.bind([self.logp], parameters, value)[0]

    def log_tail(
        self, upper: bool, value: TensorVariable, parameters: Sequence[Variable]
    ) -> Variable:
        family, value = self.family, pt.as_tensor(value).astype("float64")
        if parameters and not is_constant(*parameters):
            (answer,) = family.bind([self.answer], parameters)
            given = [*parameters, *(answer[..., j] for j in range(len(family.features))), value]
            log_mass = self.tails[upper].bind([_answer(self.tails[upper])[-1]], given)[0]
            return pt.where(pt.isinf(log_mass), -np.inf, pt.minimum(log_mass - answer[..., -1], 0))
        result = self.tabulate("logccdf" if upper else "logcdf", value, parameters)
        if family.line.is_discrete or is_constant(value):
            return result
        slope = pt.exp(self.density(value, parameters) - result) * (-1 if upper else 1)
        return _with_slope(result, value, slope)

    def icdf(self, u: TensorVariable, parameters: Sequence[Variable]) -> TensorVariable:
        x = self.tabulate("icdf", pt.as_tensor(u), parameters)
        if self.family.line.is_discrete or is_constant(u, *parameters):
            return x
        slope = pt.exp(-self.density(x, parameters))
        if is_constant(*parameters):
            return _with_slope(x, u, slope)
        return _with_slope(x, u - pt.exp(self.log_tail(False, x, parameters)), slope)


def _answer(family: TiltedFamily) -> TensorVariable:
    if not family.parameters:
        exact = family.fixed
        return pt.constant(np.append(exact.lam, exact.integral.log_z), dtype="float64")
    jumps, others = family.edges
    edges = [*jumps, *map(disconnected_grad, others)]
    example = np.zeros(len(edges))
    if family.example is not None and edges:
        values = map(pt.constant, family.unpack(family.example))
        example = np.array(evaluate(substitute(edges, dict(zip(family.used, values, strict=True)))))
    arguments = pt.stack([*family.packed.owner.inputs, *edges])
    start = pt.constant(family.start(example[~np.isnan(example)]), dtype="float64")
    start = pt.concatenate([start, np.ones(2 * np.isnan(example).sum())])
    return Normalise(family)(arguments, start)[0]


def _with_slope(result: Variable, argument: Variable, slope: Variable) -> Variable:
    """`result`, with the given derivative by `argument`."""
    slope = disconnected_grad(pt.where(pt.isfinite(slope), slope, 0))
    argument = pt.where(pt.isfinite(argument), argument, 0)
    return result + slope * (argument - disconnected_grad(argument))


class TiltedRV(ReweightedRV):
    """A draw by inversion. Its inputs are a generator, a size and the family's parameters."""

    def __init__(self, *args: Any, recipe: Recipe, **kwargs: Any) -> None:
        self.recipe, self.family = recipe, recipe.family
        name = distribution_name(recipe.prior.owner.op)
        set_distribution_name(
            self,
            f"{recipe.title}[{recipe.detail}]",
            rf"\operatorname{{{recipe.title}}}_{{\operatorname{{{name}}}}}",
        )
        super().__init__(*args, name=recipe.title, **kwargs)

    # Constants live in the family, so equal inner graphs say nothing about equal densities.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, TiltedRV) and other.recipe is self.recipe and super().__eq__(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def rebuild_rv(self, *parameters: Any, size: Any = None, rng: Any = None) -> TensorVariable:
        return make_variable(self.recipe, parameters, size, rng)

    def prior(self, rng: Variable, size: Variable, *parameters: Variable) -> TensorVariable:

        return map_parameters(self.recipe.prior, lambda p, _: self.family.bind([p], parameters)[0])

    def log_z(self, *parameters: Variable, shape: tuple) -> np.ndarray:
        """The present value of log Z, for each element of a variable of this shape."""
        (packed,) = evaluate(self.family.bind([self.family.packed], parameters))
        log_z = np.apply_along_axis(lambda row: self.family.solve(row).integral.log_z, -1, packed)
        return np.broadcast_to(log_z, shape)

    def log_tilt(
        self, x: TensorVariable, rng: Variable, size: Variable, *parameters: Variable
    ) -> Any:
        return self.family.bind([self.recipe.log_tilt], parameters, x)[0]


def make_variable(
    recipe: Recipe, parameters: Sequence, size: Any, rng: Any = None
) -> TensorVariable:
    size, rng = normalize_size_param(size), normalize_rng_param(rng)
    parameters = [pt.as_tensor(parameter) for parameter in parameters]
    inner = [parameter.type() for parameter in parameters]
    shape = size
    if rv_size_is_none(size):
        pairs = zip(inner, recipe.family.parameters, strict=True)
        shape = tuple(
            pt.broadcast_shape(pt.zeros(()), *(p[(..., *(0,) * c.ndim)] for p, c in pairs))
        )
    next_rng, uniform = pt.random.uniform(
        size=shape, rng=rng, return_next_rng=True, dtype="float64"
    )
    draws = recipe.tabulate("icdf", uniform, inner)
    if parameters:
        draws = NO_SOLUTION(draws, ~pt.isnan(draws).any())
    names = iter(range(1000))
    cores = (",".join(f"d{next(names)}" for _ in range(p.ndim)) for p in recipe.family.parameters)
    op = TiltedRV(
        inputs=[rng, size, *inner],
        outputs=[next_rng, draws.astype(recipe.prior.dtype)],
        recipe=recipe,
        extended_signature=",".join(["[rng]", "[size]", *(f"({c})" for c in cores)]) + "->[rng],()",
    )
    return op(rng, size, *parameters)


@op_logp.register(TiltedRV)
def _tilted_logp(
    op: TiltedRV, values: list, rng: Any, size: Any, *parameters: Any, **_: Any
) -> Any:
    return maybe_resize(op.recipe.density(values[0], parameters), size)


@register_logcdf(TiltedRV)
def _tilted_logcdf(
    op: TiltedRV, value: Any, rng: Any, size: Any, *parameters: Any, **_: Any
) -> Any:
    return maybe_resize(op.recipe.log_tail(False, value, parameters), size)


@register_logccdf(TiltedRV)
def _tilted_logccdf(
    op: TiltedRV, value: Any, rng: Any, size: Any, *parameters: Any, **_: Any
) -> Any:
    return maybe_resize(op.recipe.log_tail(True, value, parameters), size)


@register_icdf(TiltedRV)
def _tilted_icdf(op: TiltedRV, value: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    return maybe_resize(op.recipe.icdf(value, parameters), size)


@register_support_point(TiltedRV)
def _tilted_median(op: TiltedRV, rv: Any, rng: Any, size: Any, *parameters: Any) -> TensorVariable:
    # Off the very middle, where a stated median would put it on a jump.
    point = op.recipe.tabulate("icdf", pt.constant(0.49, dtype="float64"), parameters)
    if parameters:
        point = pt.where(pt.isnan(point), support_point(op.prior(rng, size, *parameters)), point)
    return point if rv_size_is_none(size) else pt.full(size, point)


@default_transform.register(TiltedRV)
def _tilted_transform(op: TiltedRV, rv: TensorVariable) -> Transform | None:
    if op.family.line.is_discrete:
        return None
    prior = op.prior(*rv.owner.inputs)
    base = default_transform(prior.owner.op, prior)
    if isinstance(base, IntervalTransform):  # it reads its bounds from the prior's own inputs
        bounds_of = base.args_fn
        base = IntervalTransform(lambda *inputs: bounds_of(*op.prior(*inputs).owner.inputs))
    return jump_transform(rv, op.log_tilt, base)
