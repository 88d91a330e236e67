"""A measure's variables as one flat, unconstrained vector, with its log density there."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import (
    depends_on_chance,
    evaluate,
    in_terms_of,
    lower_dims,
    plain_like,
    shapes_of,
    substitute,
)
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.model.measure import Measure
from pymc_maxent.solvers.dual import Array

START_TRIES = 64

type Evaluator = Callable[[Array], list[np.ndarray]]


class RandomDensityError(ValueError):
    """A log density depends on a generator."""


class FlatDensity:
    """Positions have a row per point. Graphs are plain tensors, in terms of `inputs`.

    Attributes
    ----------
    terms
        The log density, elementwise, of each variable, observation and Potential in `names`.
    expressions
        The measure's expressions.
    owner
        For each coordinate, which variable it belongs to.
    """

    def __init__(self, measure: Measure) -> None:
        self.measure, model = measure, measure.model
        sources = [*measure.variables, *measure.factors]
        self.names = [source.name for source in sources]
        self.values = [model.rvs_to_values[rv] for rv in measure.variables]
        self._unconstrained = [_unconstrained(measure, rv) for rv in measure.variables]
        self.shapes = shapes_of(self._unconstrained)
        self.inputs = list(map(plain_like, self.values))
        self._stand_ins = dict(zip(self.values, self.inputs, strict=True))
        sizes = [prod(shape) for shape in self.shapes]
        self._edges = np.cumsum([0, *sizes])
        self.owner = np.repeat(range(len(sizes)), sizes)
        self.dimension = len(self.owner)
        self._example: Array | None = None
        self.is_discrete = np.array(["float" not in x.dtype for x in self.inputs])[self.owner]

        transforms = (model.rvs_to_transforms[rv] for rv in measure.variables)
        self.is_angle = np.array([getattr(t, "name", "") == "circular" for t in transforms])[
            self.owner
        ]

    @cached_property
    def terms(self) -> list[TensorVariable]:
        measure = self.measure
        rvs = measure.model.logp([*measure.variables, *measure.observed], sum=False)
        terms = [*in_terms_of(rvs, self._stand_ins), *self.graphs(measure.potentials)]
        if measure.factors and depends_on_chance(terms):
            raise RandomDensityError(
                "pm.Minibatch and pm.Simulator make the model's density random, so it has no one "
                'posterior to update. Give it all of its data and a likelihood, or use on="prior".'
            )
        return terms

    @cached_property
    def expressions(self) -> list[TensorVariable]:
        return self.graphs(self.measure.expressions)

    def graphs(self, outputs: Sequence[Variable]) -> list[TensorVariable]:
        """Any expressions of the measure's variables, in terms of `inputs`."""
        return in_terms_of(self.measure.model.replace_rvs_by_values(list(outputs)), self._stand_ins)

    @property
    def labels(self) -> list[str]:
        """The name of each coordinate."""
        pairs = zip(self.names, self.shapes, strict=False)
        return [element_name(name, at) for name, shape in pairs for at in np.ndindex(shape)]

    # PyMC's DictToArrayBijection takes one point at a time, and no symbolic one.
    def split(self, position: Array) -> list[np.ndarray]:
        """Each variable's part of some positions, or of a symbolic one."""
        return [
            position[..., start:stop].reshape((*position.shape[:-1], *shape))
            for start, stop, shape in zip(self._edges, self._edges[1:], self.shapes, strict=False)
        ]

    def evaluator(self, outputs: Sequence[Variable]) -> Evaluator:
        """A function from positions to `outputs` at each of them."""
        function = self.function(outputs)
        return lambda position: function(len(position), *self.typed(position))

    def function(self, outputs: Sequence[Variable]) -> BatchFunction:
        examples = self.typed(self.centre[None] if self._example is None else self._example)
        return BatchFunction(outputs, dict(zip(self.inputs, examples, strict=True)))

    def shape_of(self, graph: TensorVariable) -> tuple[int, ...]:
        zeros = {x: pt.zeros(s, x.dtype) for x, s in zip(self.inputs, self.shapes, strict=True)}
        return shapes_of([graph], zeros)[0]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Forward draws of the variables, with no regard to Potentials or observations."""
        position = stack_rows(BatchFunction(self._unconstrained)(count, rng=rng)).T
        return self._noting(position[np.isfinite(position).all(axis=1)])

    def locate(self, draws: Sequence[np.ndarray]) -> Array:
        """The positions of some draws of the variables."""
        function = BatchFunction(
            self._unconstrained, dict(zip(self.measure.variables, draws, strict=True))
        )
        return self._noting(stack_rows(function(len(draws[0]), *draws)).T)

    def _noting(self, position: Array) -> Array:
        """Any point serves to find a graph's shapes, and saves building the initial one."""
        if self._example is None and len(position) and np.isfinite(position[0]).all():
            self._example = position[:1].copy()
        return position

    def draws_at(self, position: Array) -> list[np.ndarray]:
        """The inverse of `locate`."""
        return self.constrain(self.typed(position))

    def constrain(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The variables, from rows of their unconstrained values."""
        return self._constrain(len(values[0]), *values)

    @cached_property
    def _constrain(self) -> BatchFunction:
        return self.function(self.graphs(self.measure.variables))

    def logp(self, position: Array) -> Array:
        return self._logp(position)[0]

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """Points around the model's initial one, in opposite pairs so as to find mirrored modes."""
        jitter = rng.uniform(0.5, 2, (START_TRIES, count, self.dimension)) * ~self.is_discrete
        jitter *= rng.choice([-1, 1], jitter.shape)
        jitter[:, 1::2] = -jitter[:, ::2]
        starts, found = np.empty((count, self.dimension)), np.zeros(count, dtype=bool)
        for attempt, offset in enumerate(jitter):
            trial = self.centre + offset * (attempt < START_TRIES - 1) * 0.95**attempt
            usable = np.isfinite(self.logp(trial)) & ~found
            starts[usable], found = trial[usable], found | usable
            if found.all():
                return starts
        if found.any():
            return starts[np.resize(np.flatnonzero(found), count)]
        raise ConvergenceError(
            "The model's log density is not finite at its initial point, or near it. "
            "Give its variables an initval where it is; model.debug() shows which need one."
        )

    @cached_property
    def centre(self) -> Array:
        """The model's initial point."""
        model = self.measure.model
        point = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        own = lower_dims([point[model.free_RVs.index(rv)] for rv in self.measure.variables])
        # An initval may be a draw, which must neither vary nor advance the model's generators.
        generators = {rng: pt.random.shared_rng(seed=None) for rng in find_rng_nodes(own)}
        reseed_rngs(list(generators.values()), 0)
        return stack_rows([value[None] for value in evaluate(substitute(own, generators))])[:, 0]

    @cached_property
    def _logp(self) -> Evaluator:
        return self.evaluator([pt.add(0.0, *(term.sum() for term in self.terms))])

    def typed(self, position: Array) -> list[np.ndarray]:
        parts = zip(self.split(position), self.inputs, strict=True)
        return [part.astype(x.dtype, copy=False) for part, x in parts]


def element_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _unconstrained(measure: Measure, rv: Variable) -> Variable:
    transform = measure.model.rvs_to_transforms[rv]
    return rv if transform is None else transform.forward(rv, *rv.owner.inputs)
