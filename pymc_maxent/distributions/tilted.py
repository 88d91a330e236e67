"""`MaxEnt` and `Tilted`: a prior times exp(−λ·f), as a PyMC distribution."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc import logp, modelcontext
from pymc.distributions.distribution import Distribution, support_point
from pymc.distributions.shape_utils import convert_dims, convert_shape, convert_size, find_size
from pymc.pytensorf import normalize_rng_param, rvs_in_graph
from pymc.util import check_dist_not_registered
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import explicit_graph_inputs, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_maxent.constraints.axes import Axis, Labelling
from pymc_maxent.constraints.labels import align, has_labels, has_model_labels
from pymc_maxent.constraints.language import Constraint
from pymc_maxent.constraints.lowering import (
    as_probabilities,
    lower,
    require_sound_target,
    symbolic_parts,
    tensor_axes,
)
from pymc_maxent.constraints.printing import describe
from pymc_maxent.constraints.stated import as_expectation
from pymc_maxent.constraints.statistics import E
from pymc_maxent.distributions.family import TiltedFamily
from pymc_maxent.distributions.multivariate import maxent_multivariate, tilted_multivariate
from pymc_maxent.distributions.template import Lifter
from pymc_maxent.distributions.variable import Recipe, TiltedRV, make_variable
from pymc_maxent.errors import MaxEntError
from pymc_maxent.graph.basic import as_tensor, evaluate, is_constant, shapes_of, substitute
from pymc_maxent.graph.internals import distribution_name
from pymc_maxent.graph.parameters import map_parameters
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.model.standalone import require_distribution, require_fixed_parameters, trace
from pymc_maxent.routes.exact.quadrature import is_normalised, solve

type Term = tuple[str, TensorVariable, Sequence[Any]]  # a label, a feature, and its goals


class MaxEnt(Distribution):
    r"""The distribution closest to a prior, in KL divergence, that meets some constraints.

    .. math:: p(x) = p_0(x) \, e^{-\lambda \cdot f(x)} / Z

    Targets, thresholds and the prior's parameters may be arrays, `pm.Data` or random variables.
    λ and Z are then solved inside the graph, and logp is −inf where there is no solution.

    Parameters
    ----------
    prior : tensor
        A univariate distribution from ``.dist()``; or MvNormal or Dirichlet, under constraints on
        their sufficient statistics.
    constraints : callable
        ``lambda x: [...]``, giving constraints on the variable x.

    Examples
    --------
    >>> with pm.Model():
    ...     mean = pm.LogNormal("mean", 1, 0.3)
    ...     y = MaxEnt("y", pm.Weibull.dist(1.5, 2), lambda x: [E(x) == mean], observed=[2.5, 4])
    >>> y.str_repr()
    'y ~ MaxEnt[Weibull(1.5, 2) | E[x] = mean](mean)'
    """

    rv_type = TiltedRV

    def __new__(cls, name: str, prior: TensorVariable, constraints: Callable, **kwargs: Any) -> Any:
        by_label = _aligner(name, kwargs.get("dims"))

        def aligned(x: TensorVariable) -> list[Constraint]:
            found = []
            for c in trace(constraints, x):
                low, high = by_label(c.lower, -np.inf), by_label(c.upper, np.inf)
                is_same = c.lower is c.upper and (low is high or np.array_equal(low, high))
                high = low if is_same else high
                sigma = by_label(c.sigma, 0.0)
                found.append(replace(c, lower=low, upper=high, sigma=sigma))
            return found

        return super().__new__(cls, name, prior, aligned, **kwargs)

    @classmethod
    def dist(cls, prior: TensorVariable, constraints: Callable, **kwargs: Any) -> TensorVariable:
        return _with_options(cls._sized, prior, constraints, **kwargs)

    @staticmethod
    def _sized(prior: TensorVariable, constraints: Callable, size: Any) -> TensorVariable:
        if prior.owner.op.ndim_supp:
            return maxent_multivariate(prior, _variable_of(prior), constraints, size)
        x = _variable_of(prior)
        stated = trace(constraints, x)
        detail = ", ".join(map(repr, stated))
        goals = [[as_tensor(goal) for goal in (c.lower, c.upper, c.sigma)] for c in stated]
        zero = {x: pt.zeros((), x.dtype)}
        shapes = [np.broadcast_shapes(*shapes_of(c.statistic.tensors, zero)) for c in stated]
        batch = _batch(prior, shapes, goals)
        arguments = substitute([t for c in stated for t in c.statistic.tensors], zero)
        lifter = Lifter(x)
        core = map_parameters(prior, lifter)
        is_fixed = is_constant(*arguments, *(goal for own in goals for goal in own))
        if is_fixed and not lifter.inputs and not batch and not any(shapes):
            # The nuisance of a statistic such as Var is free to be solved for here.
            solution = solve(core, constraints)
            problem = solution.problem
            features = problem.statement.tensors(np.array(solution.nuisance))
            features = substitute(features, {problem.x: x})
            terms = list(zip(solution.labels, features, solution.lam[:, None], strict=True))
            return _build("MaxEnt", detail, prior, core, lifter, terms, batch, size)

        terms = []
        for constraint in stated:
            parts = [constraint]
            if constraint.statistic.quantile:
                bounds = (
                    as_tensor(b) if has_labels(b) else b
                    for b in (constraint.lower, constraint.upper)
                )
                parts = as_probabilities(constraint, *bounds)
            for part in (as_expectation(part, stated) for part in parts):
                _require_sound(part)
                given = (part.lower, part.upper, part.sigma)
                terms.append((part.statistic.name, part.statistic.tensors[0], given))
        return _build("MaxEnt", detail, prior, core, lifter, terms, batch, size)


class Tilted(Distribution):
    r"""A prior tilted by given multipliers: the exponential family of any statistics.

    .. math:: p(x) = p_0(x) \, e^{-\lambda \cdot f(x)} / Z(\lambda)

    Parameters
    ----------
    prior : tensor
        As for `MaxEnt`.
    f : callable
        ``lambda x: [...]``, giving the statistics.
    lam : tensor_like
        One multiplier per statistic, along the last axis, or a list with one entry for each.

    Examples
    --------
    >>> shifted = Tilted.dist(pm.Normal.dist(0, 1), lambda x: [x], lam=[-2.0])
    >>> round(float(pm.icdf(shifted, 0.5).eval()), 8)
    2.0
    """

    rv_type = TiltedRV

    def __new__(cls, name: str, prior: TensorVariable, f: Callable, lam: Any, **kwargs: Any) -> Any:
        by_label = _aligner(name, kwargs.get("dims"))
        is_list = isinstance(lam, list | tuple)
        lam = [by_label(own, 0.0) for own in lam] if is_list else by_label(lam, 0.0)
        return super().__new__(cls, name, prior, f, lam, **kwargs)

    @classmethod
    def dist(cls, prior: TensorVariable, f: Callable, lam: Any, **kwargs: Any) -> TensorVariable:
        return _with_options(cls._sized, prior, f, lam, **kwargs)

    @staticmethod
    def _sized(prior: TensorVariable, f: Callable, lam: Any, size: Any) -> TensorVariable:
        if not callable(f):
            raise TypeError("Write the statistics as a function: lambda x: [x, x**2].")
        x = _variable_of(prior)
        given = f(x)
        statistics = [E(g) for g in (given if isinstance(given, list | tuple) else [given])]
        trace(lambda _: [statistic == 0 for statistic in statistics], x)
        features = [statistic.tensors[0] for statistic in statistics]
        shapes = shapes_of(features, {x: pt.zeros(x.type.shape, x.dtype)})
        goals = _multipliers(lam, shapes)
        if x.ndim:
            return tilted_multivariate(prior, x, features, goals, size)
        return tilted_scalar(prior, x, features, goals, size)


def tilted_scalar(
    prior: TensorVariable, x: TensorVariable, features: list, lam: list, size: Any
) -> TensorVariable:
    """A `Tilted` distribution, from features of the scalar `x` and a multiplier for each."""
    terms = [(E(g).name, g, [own]) for g, own in zip(features, lam, strict=True)]
    lifter, shapes = Lifter(x), shapes_of(features, {x: pt.zeros((), x.dtype)})
    batch = _batch(prior, shapes, [[as_tensor(own)] for own in lam])
    detail = "f = " + ", ".join(map(describe, features))
    return _build(
        "Tilted", detail, prior, map_parameters(prior, lifter), lifter, terms, batch, size
    )


def _aligner(name: str, dims: Any) -> Callable[[Any, float], Any]:
    """Puts a target that has the model's labels in the order of the variable's dims."""
    model = modelcontext(None)
    ticks = map(Labelling.of(model).ticks, convert_dims(dims) or ())
    axes = [Axis(len(labels), dim, labels) for dim, labels in ticks if labels is not None]

    def by_label(target: Any, unnamed: float) -> Any:
        if not has_model_labels(target, model.coords):
            return target
        if not axes:
            raise ValueError(
                f"A target of {name} has the model's labels. Give {name} their dims, or pass a "
                "plain array."
            )
        return align(target, axes, model.coords, name, unnamed)

    return by_label


@one_at_a_time
def _with_options(
    build: Callable,
    prior: TensorVariable,
    *arguments: Any,
    shape: Any = None,
    size: Any = None,
    rng: Any = None,
    return_next_rng: bool = False,
) -> Any:
    """The options that every `.dist` takes."""
    require_distribution(prior)
    check_dist_not_registered(prior)
    if shape is not None and size is not None:
        raise ValueError("Pass either shape or size, not both.")
    size = find_size(convert_shape(shape), convert_size(size), prior.owner.op.ndim_supp)
    node = build(prior, *arguments, size).owner
    if rng is not None:
        node = node.clone_with_new_inputs([normalize_rng_param(rng), *node.inputs[1:]])
    return tuple(node.outputs) if return_next_rng else node.outputs[1]


def _variable_of(prior: TensorVariable) -> TensorVariable:
    core = shapes_of([prior])[0][prior.ndim - prior.owner.op.ndim_supp :]
    return pt.tensor("x", dtype="float64" if "float" in prior.dtype else "int64", shape=core)


def _batch(prior: TensorVariable, shapes: list[tuple], goals: list[list[Variable]]) -> tuple:
    """The prior's shape, broadcast with whatever axes the goals have beyond their features'."""
    leading = (
        own[: max(0, len(own) - len(shape))]
        for shape, given in zip(shapes, goals, strict=True)
        for own in shapes_of(given)
    )
    try:
        return np.broadcast_shapes(*shapes_of([prior]), *leading)
    except ValueError:
        raise ValueError("The shapes of the prior and of the targets do not broadcast.") from None


def _multipliers(lam: Any, shapes: list[tuple]) -> list[TensorVariable]:
    """One tensor for each statistic."""
    if isinstance(lam, list | tuple) and len(lam) == len(shapes):
        return list(map(as_tensor, lam))
    lam, sizes = as_tensor(lam), [int(np.prod(shape)) for shape in shapes]
    if shapes_of([lam])[0][-1:] != (sum(sizes),):
        if len(shapes) == 1:
            return [lam]
        raise ValueError(f"There are {sum(sizes)} statistics, so lam needs a last axis that long.")
    starts = np.cumsum([0, *sizes])
    return [
        lam[..., start : start + n].reshape((*lam.shape[:-1], *shape)) if shape else lam[..., start]
        for start, n, shape in zip(starts.tolist(), sizes, shapes, strict=False)
    ]


def _require_sound(constraint: Constraint) -> None:
    """Check the numbers in a target as every entry point does."""
    given = (constraint.lower, constraint.upper, constraint.sigma)
    if not symbolic_parts(given):
        require_sound_target(
            constraint, *np.broadcast_arrays(*evaluate(list(map(as_tensor, given))))
        )


def _build(
    title: str,
    detail: str,
    prior: TensorVariable,
    core: TensorVariable,
    lifter: Lifter,
    terms: Sequence[Term],
    batch: tuple,
    size: Any,
) -> TensorVariable:
    asked = () if size is None else tuple(evaluate([pt.as_tensor(size, ndim=1, dtype="int64")])[0])
    named, goals = [], []
    for label, feature, own_goals in terms:
        feature, own = lifter.term(feature, own_goals, batch, asked)
        for at in np.ndindex(feature.type.shape):
            named.append(E(feature[at] if at else feature, name=f"{label}{list(at) if at else ''}"))
            goals.append([goal[at] if at else goal for goal in own])
    features = [statistic.tensors[0] for statistic in named]
    statement = lower([s == 0 for s in named], tensor_axes(features, [()] * len(features)))
    values, inputs = [value for value, _ in lifter.inputs], list(lifter.inputs.values())
    goal = [entry.astype("float64") for column in zip(*goals, strict=True) for entry in column]
    if set(inputs).isdisjoint(ancestors([core])):
        require_fixed_parameters(core)
    log_prior = logp(core, lifter.x, warn_rvs=False)
    family = TiltedFamily(
        lifter.x, inputs, log_prior, features, goal, statement, is_normalised(core)
    )
    family.example = _example(family, values)

    shown = [describe(p) for p in core.owner.inputs[2:] if getattr(p, "ndim", 1) == 0]
    text = f"{distribution_name(core.owner.op)}({', '.join(shown)}) | {detail}"
    if size is None and prior.ndim:
        leading = (v[(..., *(0,) * p.ndim)] for v, p in zip(values, inputs, strict=True))
        size = pt.broadcast_shape(pt.empty(shapes_of([prior])[0]), *leading)
    return make_variable(Recipe(family, core, title, text), values, size)


def _example(family: TiltedFamily, values: list[Variable]) -> np.ndarray | None:
    """Packed arguments that have a solution. All fixed ones must; random ones are tried."""
    (packed,) = family.bind([family.packed], values)
    is_random = bool(rvs_in_graph([packed]))
    for node in reversed(list(toposort([packed]))):
        if isinstance(node.op, RNGConsumerOp) and node.default_output() in ancestors([packed]):
            with suppress(NotImplementedError):
                rv = node.default_output()
                (packed,) = substitute([packed], {rv: support_point(rv)})
    if list(explicit_graph_inputs([packed])):
        return None  # a free input has no value to try
    rows = np.unique(evaluate([packed])[0].reshape(-1, family.packed.type.shape[0]), axis=0)
    if not is_random:
        for row in rows:
            family.solve(row)
    with suppress(MaxEntError, ValueError):
        family.solve(rows[len(rows) // 2])
        return rows[len(rows) // 2]
    return None
