"""The exact routes: constraints on one variable whose parameters are fixed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc import logp
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable
from pytensor.tensor import TensorType, TensorVariable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.distributions.template import one_element
from pymc_maxent.distributions.tilted import tilted_scalar
from pymc_maxent.errors import MaxEntError
from pymc_maxent.graph.basic import evaluate, is_float, shapes_of, substitute
from pymc_maxent.graph.parameters import map_parameters
from pymc_maxent.model.measure import Measure
from pymc_maxent.model.standalone import Standalone, require_fixed_parameters, variable_for
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.exact.analytic import Affine, recognise, solve_closed_form, tilt_family
from pymc_maxent.routes.exact.exponential_families import FAMILIES
from pymc_maxent.routes.exact.line import Line
from pymc_maxent.routes.exact.quadrature import is_normalised, solve_standalone, solve_survey
from pymc_maxent.routes.exact.survey import Survey
from pymc_maxent.solvers.dual import Array
from pymc_maxent.update.groups import joined


class Replacement(NamedTuple):
    """A variable's new distribution, and the log Z that is inside it."""

    dist: TensorVariable
    log_z: float


def exact_route(prior: Measure, statement: Statement) -> "ClosedFormRoute | QuadratureRoute | None":
    """For a scalar, an array of independent scalars, or a vector with a closed form."""
    if len(prior.variables) > 1 or prior.is_weighted:
        return None
    (rv,) = prior.variables
    if not isinstance(rv.type, TensorType):
        return None
    try:
        is_single = rv.ndim == rv.owner.op.ndim_supp
        is_vector = rv.owner.op.ndim_supp > 0
        if (is_vector and rv.owner.op.name not in FAMILIES) or not (
            is_single or _is_elementwise(rv, statement)
        ):
            return None
        dist = map_parameters(rv, _present)
        require_fixed_parameters(dist)
        if is_single:
            x = variable_for(dist, rv.name)
            own = statement.in_terms_of({rv: x.astype(rv.dtype) if x.ndim else x})
            if affine := recognise(problem := Standalone(dist, x, own)):
                return ClosedFormRoute(rv, problem, affine)
        return None if is_vector else QuadratureRoute(rv, dist, statement)
    except NotImplementedError:  # no density, or none that can be rebuilt
        return None


def _is_elementwise(rv: Variable, statement: Statement) -> bool:
    scalar, (shape,) = pt.scalar(dtype=rv.dtype), shapes_of([rv])
    return (
        rv.owner.op.ndim_supp == 0
        and all(block.shape == shape for block in statement.blocks)
        and all(one_element(e, rv, lambda v: v, scalar) is not None for e in statement.expressions)
    )


@dataclass(frozen=True)
class ClosedFormRoute:
    """The features are proved to be sufficient statistics, so the update stays in a family."""

    rv: Variable
    problem: Standalone
    affine: Affine

    def solve(self) -> Solution:
        try:
            return solve_closed_form(self.affine, self.problem.statement).solution
        except MaxEntError:
            if self.rv.ndim:
                raise
        return solve_standalone(self.problem)  # which tells better why a scalar has no answer

    def replacement(self, lam: Array, theta: Array) -> Replacement:
        log_z, eta = tilt_family(self.affine, lam)
        return Replacement(self.affine.family.dist(eta), float(log_z - lam @ self.affine.offset))


@dataclass(frozen=True)
class QuadratureRoute:
    """Each element is solved on its own line, and the variable becomes a `Tilted` one."""

    rv: Variable
    dist: TensorVariable
    statement: Statement

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return shapes_of([self.rv])[0]

    def solve(self) -> Solution:
        if self.shape:
            return joined(self.statement, list(self._solve_elements()))
        x = variable_for(self.dist, self.rv.name)
        return solve_standalone(Standalone(self.dist, x, self.statement.in_terms_of({self.rv: x})))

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

        x = pt.scalar(dtype="float64" if is_float(self.rv) else self.rv.dtype)
        prior = map_parameters(self.dist, lift)
        expressions = [one_element(e, self.rv, lift, x) for e in self.statement.expressions]
        log_prior = logp(prior, x, warn_rvs=False)
        line = Line.of(x, log_prior, expressions, is_normalised(prior), list(columns))
        return line, list(columns.values())

    def replacement(self, lam: Array, theta: Array) -> Replacement | None:
        """None for a prior that `Tilted` does not take."""
        x = pt.tensor("x", dtype="float64" if is_float(self.rv) else "int64", shape=())
        features = self.statement.tensors(theta)
        if self.shape:
            features = [one_element(feature, self.rv, _present, x) for feature in features]
        multipliers = [lam[block.rows].reshape(block.shape) for block in self.statement.blocks]
        try:
            prior = change_dist_size(self.dist, self.shape) if self.shape else self.dist
            own = substitute(features, {self.rv: x})
            dist = tilted_scalar(prior, x, own, multipliers, self.shape or None)
        except NotImplementedError:
            return None
        log_z = dist.owner.op.log_z(*dist.owner.inputs[2:], shape=self.shape)
        return Replacement(dist, float(log_z.sum()))


def _present(value: Variable, core_ndim: int = 0) -> Variable:
    """A constant, without the leading axes that were added only to broadcast it."""
    (data,) = evaluate([value])
    while data.ndim > core_ndim and len(data) == 1:
        data = data[0]
    return pt.constant(data, dtype=value.dtype)
