"""One prior from `.dist()`, with constraints written as a function of its variable."""

from collections.abc import Callable, Sequence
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

from pymc_maxent.batching import BatchFunction
from pymc_maxent.constraints.language import as_constraints
from pymc_maxent.constraints.lowering import lower, stack_features, symbolic_parts
from pymc_maxent.graphs import evaluate
from pymc_maxent.solvers.dual import Array


class Standalone:
    """A prior and constraints on it, with nothing random but the prior's own variable."""

    def __init__(self, prior: TensorVariable, constraints: Callable[[TensorVariable], Any]) -> None:
        if not (isinstance(prior, Variable) and isinstance(getattr(prior.owner, "op", 0), RNGConsumerOp)):
            raise TypeError("The prior must be a distribution, such as pm.Gamma.dist(2, 1).")
        if not callable(constraints):
            raise TypeError("Write the constraints as a function: lambda x: [E(x) == 1].")
        self.prior = prior
        self.x = prior.type(name="x")
        stated = as_constraints(constraints(self.x))
        self.features = [constraint.statistic.feature for constraint in stated]
        for constraint, feature in zip(stated, self.features, strict=True):
            targets = symbolic_parts((constraint.lower, constraint.upper, constraint.sigma))
            if rvs_in_graph([feature, *targets]) or self.x in ancestors(targets):
                raise ValueError(
                    f"{constraint} involves a random variable besides the lambda's argument, or in "
                    "its target. Put the variables in a model and use ConstraintUpdate."
                )
            if self.x not in ancestors([feature]):
                raise ValueError(
                    f"{constraint.statistic} has no random variable in it, so no update can change "
                    "it. Write it in terms of the lambda's argument."
                )
        self._example = np.ones((1, *evaluate([prior.shape])[0]), dtype=prior.dtype)
        self._function = BatchFunction(self.features, {self.x: self._example})
        self.statement = lower(stated, self._function.shapes)

    @property
    def family_name(self) -> str:
        return self.prior.owner.op._print_name[0]

    @cached_property
    def parameters(self) -> list[Array]:
        parameters = self.prior.owner.op.dist_params(self.prior.owner)
        if rvs_in_graph(parameters):
            raise ValueError(
                "The prior's parameters are random. Put it in a model and use ConstraintUpdate."
            )
        require_valid_parameters(self.prior)
        return [np.asarray(value, dtype=float)[()] for value in evaluate(parameters)]

    def evaluate(self, points: np.ndarray) -> Array:
        """The features at each point, one row per feature."""
        return stack_features(self._function(len(points), points.astype(self.x.dtype)))

    def evaluator(self, expressions: Sequence[Variable]) -> Callable[[np.ndarray], Array]:
        function = BatchFunction(expressions, {self.x: self._example})
        return lambda points: stack_features(function(len(points), points.astype(self.x.dtype)))


def require_valid_parameters(prior: TensorVariable) -> None:
    """Run PyMC's own checks on a distribution's parameters, which only its logp makes."""
    try:
        evaluate([logp(prior, pt.ones(prior.shape, dtype=prior.dtype), warn_rvs=False)])
    except ParameterValueError as error:
        raise ValueError(f"The prior's parameters must satisfy: {error}") from None
