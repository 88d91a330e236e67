"""A tilted scalar distribution as a function of one flat vector, solved outside any graph."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors, vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.distributions import trapezoid
from pymc_maxent.distributions.cdf_table import CdfTable
from pymc_maxent.distributions.moving_edges import fixed_edges, moves, moving_edges
from pymc_maxent.errors import ConvergenceError, MaxEntError
from pymc_maxent.graph.basic import substitute
from pymc_maxent.graph.batching.vectorize import Vectorized
from pymc_maxent.graph.identity import Identity, parts_of
from pymc_maxent.graph.smoothness import JUMPS, switches_of
from pymc_maxent.graph.threads import EVALUATING
from pymc_maxent.routes.exact.line import Line
from pymc_maxent.routes.exact.survey import Survey
from pymc_maxent.routes.exact.windows import Exact, solve_line, tilt_line
from pymc_maxent.solvers.dual import Array


@dataclass(eq=False)
class TiltedFamily:
    """p0(x) · exp(−λ·f(x)) / Z, where p0, f and λ or its targets may depend on `parameters`.

    Its arguments, packed, are the parameters that p0 and f use, then the `goal`.
    """

    x: TensorVariable
    parameters: list[TensorVariable]
    log_prior: TensorVariable
    features: list[TensorVariable]
    """Each is a scalar."""
    goal: list[TensorVariable]
    """λ; or the lower bounds, the upper bounds and the errors."""
    statement: Statement
    is_normalised: bool
    example: Array | None = None
    """Packed arguments that have a solution, from which solves in a graph start."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def has_targets(self) -> bool:
        return len(self.goal) > len(self.features)

    @cached_property
    def used(self) -> list[TensorVariable]:
        upstream = set(ancestors([self.log_prior, *self.features]))
        return [parameter for parameter in self.parameters if parameter in upstream]

    @property
    def width(self) -> int:
        return sum(prod(parameter.type.shape) for parameter in self.used)

    @cached_property
    def packed(self) -> TensorVariable:
        entries = [p[at] if at else p for p in self.used for at in np.ndindex(p.type.shape)]
        return pt.stack([entry.astype("float64") for entry in entries + self.goal])

    def unpack(self, theta: Any) -> list[Any]:
        """The used parameters, out of an array or a tensor."""
        values, start = [], 0
        for parameter in self.used:
            shape = parameter.type.shape
            part = theta[start : start + prod(shape)].reshape(shape) if shape else theta[start]
            values.append(part.astype(parameter.dtype))
            start += prod(shape)
        return values

    @cached_property
    def key(self) -> str:
        """The same for families that compute the same, so that compiled code is reused."""
        computed = [self.x, self.used, self.log_prior, self.features]
        return Identity(exact=True).of([computed, self.has_targets, self.is_normalised])

    @cached_property
    def line(self) -> Line:
        return Line.of(self.x, self.log_prior, self.features, self.is_normalised, self.used)

    @cached_property
    def _survey(self) -> Callable[[bytes], Survey]:
        @lru_cache(4)
        def survey(theta: bytes) -> Survey:
            result = Survey(self.line.at(self.unpack(np.frombuffer(theta))), self.x.name)
            result.require_usable(self.statement)
            return result

        return survey

    def solve(self, packed: Array) -> Exact:
        """The adaptive solve. Raises where there is no solution."""
        return self._solved(np.asarray(packed, dtype=float).tobytes())[0]

    @property
    def fixed(self) -> Exact:
        """The solve at the example, which is the only one if there are no parameters."""
        return self.solve(np.asarray(self.example))

    def table(self, packed: Array) -> CdfTable:
        solved = self._solved(np.asarray(packed, dtype=float).tobytes())
        solved[1] = solved[1] or CdfTable(solved[0])
        return solved[1]

    @cached_property
    def _solved(self) -> Callable[[bytes], list]:
        @lru_cache(128)
        def solved(packed: bytes) -> list:
            theta, goal = np.split(np.frombuffer(packed), [self.width])
            with EVALUATING, np.errstate(all="ignore"):
                survey = self._survey(theta.tobytes())
                if not self.has_targets:
                    return [tilt_line(survey, self.statement, goal, goal != goal), None]
                lower, upper, sigma = np.split(goal, 3)
                if not np.all((lower <= upper) & (sigma >= 0)):
                    raise ValueError(f"The targets of {self.x.name} are NaN or out of order.")
                statement = replace(self.statement, lower=lower, upper=upper, sigma=sigma)
                return [solve_line(survey, statement), None]

        return solved

    def normalise(self, arguments: Array) -> Array:
        """λ and log Z, beside their derivatives by the packed arguments and the moving jumps.

        log Z is infinite where no solution exists, and NaN where none could be vouched for.
        """
        size, m = self.width + len(self.goal), len(self.features)
        packed, jumps = arguments[:size], arguments[size : size + len(self.edges[0])]
        out = np.zeros((m + 1, 1 + len(arguments)))
        try:
            exact = self.solve(packed)
        except (MaxEntError, ValueError) as error:
            out[m, 0] = np.nan if isinstance(error, ConvergenceError) else np.inf
            return out
        out[:, 0] = np.append(exact.lam, exact.integral.log_z)
        kept, sides = exact.integral.weights > 1e-20, np.empty(2 * len(jumps))
        trapezoid.beside(jumps, sides)
        theta, goal, panels = packed[: self.width], packed[self.width :], exact.panels
        with EVALUATING, np.errstate(all="ignore"):
            rows = np.hstack(
                [np.moveaxis(panels.cells.rows, 1, 0)[:, kept], panels.line.evaluate(sides)[0]]
            )
            x, weights = np.append(panels.cells.x[kept], sides), exact.integral.weights[kept]
            points, cotangents, direct = trapezoid.sensitivities(
                x, rows, weights, jumps, goal, out[:, 0].copy(), exact.whitener
            )
            for row, cotangent in zip(out, cotangents, strict=True) if self.width else ():
                row[1 : 1 + self.width] = self._pull(1, points, theta, cotangent)[0][0]
        out[:, 1 + self.width : 1 + size] = direct[:, len(jumps) :]
        out[:, 1 + size : 1 + size + len(jumps)] = direct[:, : len(jumps)]
        return out

    @cached_property
    def graphs(self) -> tuple[list[Variable], Variable, Variable]:
        """For inputs x, θ and cotangents: the log prior above the features, and its pullback."""
        x, theta, cotangents = pt.dvector("x"), pt.dvector("theta"), pt.dmatrix("cotangents")
        point = x.astype("int64") if self.line.is_discrete else x
        new = {self.x: point, **dict(zip(self.used, self.unpack(theta), strict=True))}
        parts = vectorize_graph([self.log_prior, *self.features], new)
        rows = pt.stack([pt.broadcast_arrays(part.astype("float64"), x)[0] for part in parts])
        pull = pytensor.gradient.pullback(rows, theta, cotangents, disconnected_inputs="ignore")
        return [x, theta, cotangents], rows, pull

    @cached_property
    def _pull(self) -> Vectorized:
        return Vectorized(self.graphs[2:], self.graphs[0], [False] * 3)

    @cached_property
    def edges(self) -> tuple[list[TensorVariable], list[TensorVariable]]:
        """The jumps that move with the parameters, and the other places to cut at."""
        if self.line.is_discrete:
            return [], []
        outputs = [self.log_prior, *self.features]
        jumps, others = moving_edges(outputs, self.x, self.used)
        fixed = fixed_edges(outputs, self.x, self.used, self.line.knots)
        return jumps, others + [pt.constant(edge, dtype="float64") for edge in fixed]

    def start(self, edges: Array) -> Array:
        """The first λ, and what `trapezoid.begin` takes, from the example and the edges there."""
        frames, lam = np.tile([0.0, 2.0], (len(edges) + 1, 1)), np.zeros(len(self.features))
        bounds = np.array([-np.inf, np.inf])
        if self.example is not None:
            exact = self.fixed
            lam, x, weights = (
                exact.lam,
                exact.panels.cells.x.ravel(),
                exact.integral.weights.ravel(),
            )
            if not any(moves(s, self.used) for s in switches_of([self.log_prior], self.x, JUMPS)):
                support = x[exact.panels.in_support.ravel()]
                cuts = np.concatenate([[-np.inf], edges, [np.inf]])
                bounds[:] = cuts[cuts <= support.min()].max(), cuts[cuts >= support.max()].min()
                if self.line.is_discrete and support.min() > -1e15:
                    bounds[0] = support.min()
            cuts = np.unique([*bounds, *edges[(bounds[0] < edges) & (edges < bounds[1])]])
            for frame, low, high in zip(frames, cuts[:-1], cuts[1:], strict=False):
                inside = (weights > 0) & ((low < x) & (x < high) | self.line.is_discrete)
                if inside.any():
                    u = x[inside] if self.line.is_discrete else _freed(x[inside], low, high)
                    order = np.argsort(u)
                    mass = np.cumsum(weights[inside][order]) - weights[inside][order] / 2
                    marks = np.interp(
                        np.array([0.16, 0.5, 0.84]) * weights[inside].sum(), mass, u[order]
                    )
                    frame[:] = marks[1], max(1.1 * (marks[2] - marks[0]), 1e-300)
        return np.concatenate([lam, bounds, [self.line.is_discrete], frames.ravel()])

    def one_tail(self, upper: bool) -> "TiltedFamily":
        """The family with λ given, cut off at a value: its log Z is a log tail probability.

        λ's entries and the value are its last parameters.
        """
        lam, value = [pt.dscalar(f"lam{j}") for j in range(len(self.features))], pt.dscalar("value")
        inside = self.x > value if upper else self.x <= value
        log_prior = pt.where(inside, self.log_prior, -np.inf)
        parameters = [*self.parameters, *lam, value]
        tail = TiltedFamily(
            self.x, parameters, log_prior, self.features, lam, self.statement, False
        )
        if self.example is not None:
            middle = self.table(self.example).quantile(np.array([0.3]))
            parts = (self.example[: self.width], middle, self.fixed.lam)
            tail.example = np.concatenate(parts)
        return tail

    def bind(self, outputs: Iterable[Variable], values: Iterable[Variable], x: Any = None) -> list:
        """Core graphs at values of the parameters, and of x, that may have batch axes."""
        new = dict(zip(self.parameters, values, strict=True)) | ({} if x is None else {self.x: x})
        if all(old.type.is_super(value.type) for old, value in new.items()):
            return substitute(list(outputs), new)
        return vectorize_graph(list(outputs), new)


@parts_of.register
def _(family: TiltedFamily) -> list:
    return [family.x, family.parameters, family.log_prior, family.features, family.goal]


def _freed(x: Array, low: float, high: float) -> Array:
    """The inverse of `trapezoid.to_x`."""
    if np.isinf(low):
        return x if np.isinf(high) else np.log(high - x)
    return np.log(x - low) - (0 if np.isinf(high) else np.log(high - x))
