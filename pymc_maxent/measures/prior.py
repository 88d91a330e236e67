"""The part of a model's prior that some expressions depend on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import ICARRV
from pytensor.graph import Variable, ancestors

from pymc_maxent.batching import BatchFunction
from pymc_maxent.errors import ConvergenceError

IMPROPER = (FlatRV, HalfFlatRV, ICARRV)


@dataclass(frozen=True)
class Prior:
    """A model's free variables, reweighted by the Potentials that belong to its prior."""

    model: Model
    expressions: Sequence[Variable]
    potentials: Sequence[Variable]

    @classmethod
    def of(
        cls, model: Model, expressions: Sequence[Variable], potentials: Sequence[Variable]
    ) -> "Prior":
        """Keep only the Potentials linked to `expressions`: the rest would just add noise."""
        prior = cls(model, expressions, [])
        while True:
            known = set(prior.variables)
            linked = [p for p in potentials if known.intersection(ancestors([p]))]
            if len(linked) == len(prior.potentials):
                return prior
            prior = cls(model, expressions, linked)

    @cached_property
    def variables(self) -> list[Variable]:
        upstream = set(ancestors([*self.expressions, *self.potentials]))
        return [rv for rv in self.model.free_RVs if rv in upstream]

    @property
    def log_weight(self) -> Variable:
        terms = (pt.as_tensor(p, allow_xtensor_conversion=True).sum() for p in self.potentials)
        return sum(terms, pt.constant(0.0, dtype="float64"))

    def sampler(self, outputs: Sequence[Variable]) -> BatchFunction:
        """Draws the log weight, and then `outputs`."""
        for rv in self.variables:
            if isinstance(getattr(rv.owner.op, "core_op", rv.owner.op), IMPROPER):
                raise ConvergenceError(
                    f"{rv.name} has an improper prior, so it cannot be drawn from. Give it a "
                    "proper one, or use pymc_maxent.analytic for a flat prior's closed forms."
                )
        return BatchFunction([self.log_weight, *outputs])

    def require_usable(self, log_weights: np.ndarray) -> None:
        if not np.all(log_weights < np.inf):
            names = ", ".join(potential.name for potential in self.potentials)
            raise ValueError(
                f"The prior's Potentials ({names}) are NaN or +inf on part of the prior. "
                "Make them finite, or -inf where a value is ruled out."
            )
