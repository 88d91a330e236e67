"""The density that a round samples, as one graph with λ, θ and the smoothing as data."""

from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Apply, FunctionGraph, Variable, ancestors, rewrite_graph
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.kinds import MEAN
from pymc_maxent.constraints.statement import Statement, stack_rows
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.smoothness import inlined
from pymc_maxent.model.flat_density import Evaluator, FlatDensity
from pymc_maxent.model.slopes import smoothed
from pymc_maxent.results.monte_carlo import centre_and_scale
from pymc_maxent.solvers.dual import Array

FIRST_WIDTH = 0.08


class Setting(NamedTuple):
    """What one round is run at."""

    lam: Array
    theta: Array
    widths: Array


class TiltedDensity:
    """A measure times exp(−λ·f), with the jumps in f and in its Potentials smoothed.

    Attributes
    ----------
    origin
        The setting with no tilt.
    parameters
        A `Setting`, flattened.
    potential
        All of the log density but the model's distributions.
    compiled
        nutpie's form of the log density, once a sampler has needed it.
    gradients
        How many times the log density's gradient has been evaluated, by samplers or here.
    """

    def __init__(self, space: FlatDensity, statement: Statement | None = None) -> None:
        self.space, self.statement, self.gradients = space, statement, 0
        self.compiled: Any = None
        m = len(statement.labels) if statement else 0
        self._size = m + (statement.blocks[-1].nuisance.stop if statement else 0)
        theta = np.ones(self._size - m)
        self.parameters = pytensor.shared(np.empty(0), name="maxent_setting")
        self._margins: list[tuple[TensorVariable, TensorVariable]] = []

        cut = len(space.terms) - len(space.measure.potentials)
        sharp = inlined(space.terms[cut:])
        soft = [smoothed(potential, self._width_of) for potential in sharp]
        tilt = _total([-lam * smoothed(f, self._width_of) for lam, f in self._features(m)])
        changed = [(new, old) for new, old in zip(soft, sharp, strict=True) if new is not old]
        self.changes_base = bool(changed)
        self._excess = tilt + _total([new - old for new, old in changed])
        self.terms = [*space.terms[:cut], *soft, tilt]
        self.potential = _total(self.terms[cut:])
        self.logp = _total(self.terms)
        self.is_smoothed = any(w in set(ancestors([self.logp])) for _, w in self._margins)
        self.origin = Setting(np.zeros(m), theta, np.ones(self._size - m - len(theta)))
        self.set(self.origin)

    def set(self, setting: Setting) -> None:
        self.parameters.set_value(np.concatenate(setting))

    def values(self, position: Array) -> Array:
        """The statement's values, with a column per position."""
        return stack_rows(self._values(position)) if self.statement else position.T[:0]

    def log_ratio(self, setting: Setting | None, position: Array, values: Array) -> Array:
        """The log density at a setting, less the measure's own. None stands for the measure."""
        if setting is not None and self.is_smoothed:
            self.set(setting)
            return self._log_ratio(position)[0]
        if setting is None or not self.statement:
            return np.zeros(len(position))
        return -setting.lam @ self.statement.features(values, setting.theta)

    def log_density(self, setting: Setting, position: Array) -> Array:
        self.set(setting)
        return self._log_density(len(position), *self.space.typed(position))[0]

    def spreads(self, setting: Setting, position: Array) -> Array:
        """How much each margin varies over some positions: the unit of its width."""
        self.set(setting._replace(widths=1e-12 * self.origin.widths))
        margins = np.nan_to_num(stack_rows(self._margin_values(position)), posinf=0, neginf=0)
        spread = centre_and_scale(margins, axis=1)[1]
        return np.where(spread > 0, spread, 1e-6 * (1 + np.abs(margins).max(axis=1)))

    def first_setting(self, rng: np.random.Generator, position: Array | None = None) -> Setting:
        """The origin, with any jumps in the Potentials kept steep for want of a better guide."""
        if not self.is_smoothed:
            return self.origin
        position = self.space.starts(32, rng) if position is None else position[:512]
        return self.origin._replace(widths=FIRST_WIDTH * self.spreads(self.origin, position))

    @cached_property
    def cost(self) -> int:
        """The work in one evaluation of the log density, in array cells."""
        return self._log_density.cost

    @property
    def has_gradient(self) -> bool:
        return bool(self._gradient)

    def scores(self, setting: Setting, position: Array) -> Array:
        """The gradient of the log density at each position, and 0 along discrete coordinates."""
        self.set(setting)
        self.gradients += len(position)
        scores = np.zeros(position.shape)
        scores[:, ~self.space.is_discrete] = stack_rows(self._scores(position)).T
        return scores

    def _features(self, m: int) -> list[tuple[TensorVariable, TensorVariable]]:
        """Each constraint's λ and f."""
        if not self.statement:
            return []
        pairs, arguments = [], iter(inlined(self.space.expressions))
        for block in self.statement.blocks:
            size, own = prod(block.shape), [next(arguments) for _ in range(block.kind.arity)]
            starts = range(m + block.nuisance.start, m + block.nuisance.stop, size)
            entries = [self._parameter(start, block.shape) for start in starts]
            own = [pt.as_tensor(x).astype("float64") for x in own]
            f = own[0] if block.kind is MEAN else block.kind.feature(entries, *own)
            pairs.append((self._parameter(block.rows.start, block.shape), f))
        return pairs

    def _parameter(self, start: int, shape: tuple[int, ...]) -> TensorVariable:
        if not shape:
            return self.parameters[start]
        return self.parameters[start : start + prod(shape)].reshape(shape)

    def _width_of(self, _: Apply, margin: TensorVariable) -> TensorVariable:
        self.parameters.set_value(np.ones(self._size))
        shape = self.space.shape_of(margin)
        width = self._parameter(self._size, shape)
        self._size += prod(shape)
        self._margins.append((margin, width))
        return width

    @cached_property
    def _gradient(self) -> list[Variable]:
        continuous = [x for x in self.space.inputs if "float" in x.dtype]
        fgraph = FunctionGraph(outputs=[self.logp], copy_inputs=False)
        (logp,) = rewrite_graph(fgraph, include=("canonicalize", "stabilize")).outputs
        try:
            return pt.grad(logp, continuous, disconnected_inputs="ignore") if continuous else []
        except (NotImplementedError, NullTypeGradError):
            return []

    @cached_property
    def _scores(self) -> Evaluator:
        return self.space.evaluator(self._gradient)

    @cached_property
    def _log_density(self) -> BatchFunction:
        return self.space.function([self.logp])

    @cached_property
    def _values(self) -> Evaluator:
        return self.space.evaluator(self.space.expressions)

    @cached_property
    def _log_ratio(self) -> Evaluator:
        return self.space.evaluator([self._excess])

    @cached_property
    def _margin_values(self) -> Evaluator:
        return self.space.evaluator([margin for margin, _ in self._margins])


def _total(terms: list[TensorVariable]) -> TensorVariable:
    return sum((term.sum() for term in terms), pt.constant(0.0, dtype="float64"))
