"""The exact route: constraints on one variable whose parameters are fixed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np
import pytensor.tensor as pt
from pymc import logp
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorType, TensorVariable

from pymc_maxent.closed_forms.analytic import Affine, recognise, solve_closed_form, tilt_family
from pymc_maxent.closed_forms.families import FAMILIES
from pymc_maxent.constraints.language import Constraint
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.distributions.template import map_parameters, one_element
from pymc_maxent.distributions.tilted import Tilted
from pymc_maxent.errors import MaxEntError
from pymc_maxent.graphs import evaluate, shapes_of, substitute
from pymc_maxent.measures.prior import Prior
from pymc_maxent.measures.standalone import Standalone, require_fixed_parameters
from pymc_maxent.quadrature.line import Line
from pymc_maxent.quadrature.solve import is_normalised, solve_standalone, solve_survey
from pymc_maxent.quadrature.survey import Survey
from pymc_maxent.solvers.dual import Array
from pymc_maxent.solvers.solution import Solution
from pymc_maxent.update.groups import joined


class OneVariable:
    """A scalar, an array of independent scalars, or a vector with a closed form."""

    def __init__(self, prior: Prior, statement: Statement) -> None:
        (self.rv,), self.statement = prior.variables, statement
        (self.shape,) = shapes_of([self.rv])

    @classmethod
    def of(cls, prior: Prior, statement: Statement) -> "OneVariable | None":
        if len(prior.variables) > 1 or prior.is_weighted:
            return None
        if not isinstance(prior.variables[0].type, TensorType):
            return None
        try:
            route = cls(prior, statement)
            is_exact = route.rv.ndim == 0 or route._is_elementwise or route._affine is not None
            return route if is_exact and route._dist is not None else None
        except NotImplementedError:  # no density, or none that can be rebuilt
            return None

    @cached_property
    def _dist(self) -> TensorVariable:
        return map_parameters(self.rv, _present)

    @cached_property
    def _is_elementwise(self) -> bool:
        scalar = pt.scalar(dtype=self.rv.dtype)
        return (
            self.rv.owner.op.ndim_supp == 0
            and self.rv.ndim > 0
            and all(block.shape == self.shape for block in self.statement.blocks)
            and all(
                one_element(expression, self.rv, lambda v: v, scalar) is not None
                for expression in self.statement.expressions
            )
        )

    @cached_property
    def _problem(self) -> Standalone:
        def constraints(x: Variable) -> list[Constraint]:
            new = {self.rv: x.astype(self.rv.dtype) if x.ndim else x}
            statistics = (c.statistic for c in self.statement.constraints)
            return [
                Constraint(replace(s, arguments=tuple(substitute(s.tensors, new))))
                for s in statistics
            ]

        problem = Standalone(self._dist, constraints, self.rv.name)
        problem.statement = replace(self.statement, constraints=problem.statement.constraints)
        return problem

    @cached_property
    def _affine(self) -> Affine | None:
        op = self.rv.owner.op
        is_one = self.rv.ndim == op.ndim_supp and op.name in FAMILIES
        return recognise(self._problem) if is_one else None

    def solve(self) -> Solution:
        if self._is_elementwise:
            return joined(self.statement, list(self._solve_elements()))
        if self._affine is not None:
            try:
                return solve_closed_form(self._affine, self.statement).solution
            except MaxEntError:
                if self.rv.ndim:
                    raise
                # Quadrature tells better why a scalar has no answer.
        return solve_standalone(self._problem)

    def _solve_elements(self) -> Iterator[tuple[np.ndarray, np.ndarray, Solution]]:
        """Each element's rows, entries of θ and solution. All share one graph."""
        whole, size = self.statement, prod(self.shape)
        line, columns = self._element_line()
        for index, at in enumerate(np.ndindex(self.shape)):
            if columns or not index:
                with np.errstate(all="ignore"):
                    survey = Survey(line.at([column[at] for column in columns]), self.rv.name)
            rows = np.arange(index, len(whole.labels), size)
            own = Statement(
                whole.constraints,
                [[()] * len(shapes) for shapes in whole.argument_shapes],
                [whole.labels[j] for j in rows],
                *(column[rows] for column in (whole.lower, whole.upper, whole.sigma)),
            )
            entries = np.arange(index, whole.blocks[-1].nuisance.stop, size)
            yield rows, entries, solve_survey(survey, own)

    def _element_line(self) -> tuple[Line, list[np.ndarray]]:
        """One element's line, and the values that its parameters take for every element."""
        columns = {}

        def lift(value: Variable, core_ndim: int = 0) -> Variable:
            constant = _present(value, core_ndim)
            if constant.ndim <= core_ndim:
                return constant
            core = constant.data.shape[constant.ndim - core_ndim :]
            parameter = pt.tensor(dtype=value.dtype, shape=core)
            columns[parameter] = np.broadcast_to(constant.data, self.shape + core)
            return parameter

        require_fixed_parameters(self._dist)
        x = pt.scalar(dtype="float64" if "float" in self.rv.dtype else self.rv.dtype)
        prior = map_parameters(self._dist, lift)
        expressions = [one_element(e, self.rv, lift, x) for e in self.statement.expressions]
        log_prior = logp(prior, x, warn_rvs=False)
        line = Line.of(x, log_prior, expressions, is_normalised(prior), list(columns))
        return line, list(columns.values())

    def closed_form(self, lam: Array) -> TensorVariable | None:
        affine = self._affine
        return None if affine is None else affine.family.dist(tilt_family(affine, lam)[1])

    def tilted(self, lam: Array, theta: Array) -> tuple[TensorVariable, float]:
        """The variable's new distribution, and the log Z that is inside it."""
        if (affine := self._affine) is not None:
            return self.closed_form(lam), float(tilt_family(affine, lam)[0] - lam @ affine.offset)
        features = self.statement.tensors(theta)

        def f(x: Variable) -> list:
            if self.rv.ndim:
                return [one_element(feature, self.rv, _present, x) for feature in features]
            return substitute(features, {self.rv: x})

        multipliers = [lam[block.rows].reshape(block.shape) for block in self.statement.blocks]
        prior = change_dist_size(self._dist, self.shape) if self.shape else self._dist
        dist = Tilted.dist(prior, f, multipliers, shape=self.shape or None)
        return dist, float(dist.owner.op.log_z(*dist.owner.inputs[2:], shape=self.shape).sum())

    def uses(self, data: set[SharedVariable]) -> bool:
        """Whether the variable, or what is said of it, depends on any of these data."""
        return not data.isdisjoint(ancestors(self.statement.expressions))


def _present(value: Variable, core_ndim: int = 0) -> Variable:
    """A constant, without the leading axes that were added only to broadcast it."""
    (data,) = evaluate([value])
    while data.ndim > core_ndim and len(data) == 1:
        data = data[0]
    return pt.constant(data, dtype=value.dtype)
