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
from pymc_maxent.measures.prior import Prior
from pymc_maxent.solvers.dual import Array

START_TRIES = 64

type Evaluator = Callable[[Array], list[np.ndarray]]


class Space:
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

    def __init__(self, prior: Prior) -> None:
        self.prior, model = prior, prior.model
        sources = [*prior.variables, *prior.factors]
        self.names = [source.name for source in sources]
        self.values = [model.rvs_to_values[rv] for rv in prior.variables]
        self._unconstrained = [_unconstrained(prior, rv) for rv in prior.variables]
        self.shapes = shapes_of(self._unconstrained)
        self.inputs = list(map(plain_like, self.values))
        sizes = [prod(shape) for shape in self.shapes]
        self._edges = np.cumsum([0, *sizes])
        self.owner = np.repeat(range(len(sizes)), sizes)
        self.dimension = len(self.owner)
        self.is_discrete = np.array(["float" not in x.dtype for x in self.inputs])[self.owner]

        transforms = (model.rvs_to_transforms[rv] for rv in prior.variables)
        self.is_angle = np.array([getattr(t, "name", "") == "circular" for t in transforms])[
            self.owner
        ]

        graphs = [*model.logp(sources, sum=False), *model.replace_rvs_by_values(prior.expressions)]
        graphs = in_terms_of(graphs, dict(zip(self.values, self.inputs, strict=True)))
        self.terms, self.expressions = graphs[: len(sources)], graphs[len(sources) :]
        if prior.factors and depends_on_chance(graphs):
            raise ValueError(
                "pm.Minibatch and pm.Simulator make the model's density random, so it has no one "
                'posterior to update. Give it all of its data and a likelihood, or use on="prior".'
            )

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
        examples = self.typed(self.centre[None])
        return BatchFunction(outputs, dict(zip(self.inputs, examples, strict=True)))

    def shape_of(self, graph: TensorVariable) -> tuple[int, ...]:
        zeros = {x: pt.zeros(s, x.dtype) for x, s in zip(self.inputs, self.shapes, strict=True)}
        return shapes_of([graph], zeros)[0]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Forward draws of the variables, with no regard to Potentials or observations."""
        position = stack_rows(BatchFunction(self._unconstrained)(count, rng=rng)).T
        return position[np.isfinite(position).all(axis=1)]

    def locate(self, draws: Sequence[np.ndarray]) -> Array:
        """The positions of some draws of the variables."""
        function = BatchFunction(
            self._unconstrained, dict(zip(self.prior.variables, draws, strict=True))
        )
        return stack_rows(function(len(draws[0]), *draws)).T

    def draws_at(self, position: Array) -> list[np.ndarray]:
        """The inverse of `locate`."""
        graphs = self.prior.model.replace_rvs_by_values(self.prior.variables)
        graphs = in_terms_of(graphs, dict(zip(self.values, self.inputs, strict=True)))
        return self.evaluator(graphs)(position)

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
        model = self.prior.model
        point = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        own = lower_dims([point[model.free_RVs.index(rv)] for rv in self.prior.variables])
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


def _unconstrained(prior: Prior, rv: Variable) -> Variable:
    transform = prior.model.rvs_to_transforms[rv]
    return rv if transform is None else transform.forward(rv, *rv.owner.inputs)
