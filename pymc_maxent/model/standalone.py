"""One prior from `.dist()`, with constraints written as a function of its variable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc import logp
from pymc.logprob.utils import ParameterValueError
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_maxent.constraints.language import Constraint, as_constraints
from pymc_maxent.constraints.lowering import arguments_of, lower, symbolic_parts, tensor_axes
from pymc_maxent.constraints.statement import Statement, stack_rows
from pymc_maxent.graph.basic import evaluate, is_float, shapes_of
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.internals import distribution_name
from pymc_maxent.solvers.dual import Array


@dataclass(frozen=True, eq=False)
class Standalone:
    """A prior and a statement about `x`, with nothing random but the prior's own variable."""

    prior: TensorVariable
    x: TensorVariable
    statement: Statement

    @classmethod
    def of(
        cls, prior: TensorVariable, constraints: Callable[[TensorVariable], Any]
    ) -> "Standalone":
        require_distribution(prior)
        x = variable_for(prior, "x")
        stated = trace(constraints, x)
        for constraint in stated:
            targets = symbolic_parts((constraint.lower, constraint.upper, constraint.sigma))
            if rvs_in_graph([*constraint.statistic.arguments, *targets]):
                raise ValueError(
                    f"{constraint} involves a random variable besides the lambda's argument. "
                    "Use MaxEnt or ConstraintUpdate inside a model."
                )
        require_fixed_parameters(prior)
        arguments = arguments_of(stated)
        shapes = shapes_of(arguments, {x: pt.zeros_like(prior, dtype=x.dtype)})
        return cls(prior, x, lower(stated, tensor_axes(arguments, shapes)))

    @property
    def family_name(self) -> str:
        return distribution_name(self.prior.owner.op)

    @cached_property
    def parameters(self) -> list[Array]:
        parameters = self.prior.owner.op.dist_params(self.prior.owner)
        return [np.asarray(value, dtype=float)[()] for value in evaluate(parameters)]

    def evaluator(self, expressions: Sequence[Variable]) -> Callable[[np.ndarray], Array]:
        """A function from points to the expressions' values, one row per element."""
        example = np.ones((1, *self.x.type.shape), dtype=self.x.dtype)
        function = BatchFunction(expressions, {self.x: example})
        return lambda points: stack_rows(function(len(points), points.astype(self.x.dtype)))


def variable_for(prior: TensorVariable, name: str) -> TensorVariable:
    """What stands for a draw of a prior, in double precision."""
    dtype = "float64" if is_float(prior) else prior.dtype
    return pt.TensorType(dtype, shapes_of([prior])[0])(name)


def require_distribution(prior: Any) -> None:
    if not isinstance(getattr(getattr(prior, "owner", None), "op", None), RNGConsumerOp):
        raise TypeError("The prior must be a distribution, such as pm.Gamma.dist(2, 1).")


def trace(constraints: Callable[[TensorVariable], Any], x: TensorVariable) -> list[Constraint]:
    """Call the user's `lambda x: [...]`, and check that each constraint is about x."""
    if not callable(constraints):
        raise TypeError("Write the constraints as a function: lambda x: [E(x) == 1].")
    stated = as_constraints(constraints(x))
    for constraint in stated:
        statistic = constraint.statistic
        if not statistic.is_symbolic or x not in ancestors(statistic.arguments):
            raise ValueError(
                f"{statistic} has no random variable in it, so no update can change it. "
                "Write it in terms of the lambda's argument."
            )
        if x in ancestors(symbolic_parts((constraint.lower, constraint.upper, constraint.sigma))):
            raise ValueError(f"The target in {constraint} is random. Move it inside {statistic}.")
    return stated


def require_fixed_parameters(prior: TensorVariable) -> None:
    """Run PyMC's own checks on a distribution's parameters, which only its logp makes."""
    density = logp(prior, pt.ones(shapes_of([prior])[0], dtype=prior.dtype), warn_rvs=False)
    if rvs_in_graph([density]):
        raise ValueError(
            "The prior's parameters are random. Use MaxEnt or ConstraintUpdate inside a model."
        )
    try:
        evaluate([density])
    except ParameterValueError as error:
        raise ValueError(f"The prior's parameters must satisfy: {error}") from None
