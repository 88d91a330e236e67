"""The part of a model that some expressions depend on: the measure that an update tilts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pytensor.graph import Variable, ancestors

from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import substitute
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.model.drawable import has_draws, is_confined, is_improper, is_lost

LEAST_KEPT = 0.03  # of forward draws, by the transforms that confine them


@dataclass(frozen=True)
class Measure:
    """A model's free variables, reweighted by some Potentials and observations.

    With observations it is the model's posterior, which is prior to the constraints.
    """

    model: Model
    expressions: Sequence[Variable]
    potentials: Sequence[Variable]
    observed: Sequence[Variable] = ()

    @classmethod
    def of(
        cls,
        model: Model,
        expressions: Sequence[Variable],
        potentials: Sequence[Variable],
        observed: Sequence[Variable] = (),
    ) -> "Measure":
        """Keep only the factors linked to `expressions`: the rest would just add noise."""
        prior = cls(model, expressions, [])
        while True:
            known = set(prior.variables)
            linked = [
                [factor for factor in factors if known.intersection(_upstream(model, [factor]))]
                for factors in (potentials, observed)
            ]
            if sum(map(len, linked)) == len(prior.factors):
                return prior
            prior = cls(model, expressions, *linked)

    @property
    def factors(self) -> list[Variable]:
        return [*self.observed, *self.potentials]

    @cached_property
    def variables(self) -> list[Variable]:
        """With any whose transform cuts off part of their prior, which reweights their parents."""
        known = _upstream(self.model, [*self.expressions, *self.factors])
        while linked := [
            rv
            for rv in self.model.free_RVs
            if rv not in known
            and not set(known).isdisjoint(_upstream(self.model, [rv]))
            and is_confined(self.model, rv)
        ]:
            known = _upstream(self.model, known + linked)
        return known

    @cached_property
    def confined(self) -> list[Variable]:
        return [rv for rv in self.variables if is_confined(self.model, rv)]

    @property
    def is_weighted(self) -> bool:
        return bool(self.potentials or self.confined)

    @cached_property
    def can_draw(self) -> bool:
        """Whether weighted forward draws stand in for it."""
        if self.observed or not all(map(has_draws, self.variables)):
            return False
        if not self.confined:
            return True
        (walls,) = BatchFunction([sum(self._walls)])(1000, rng=np.random.default_rng(0))
        return bool(np.mean(walls == 0) > LEAST_KEPT)

    @property
    def log_weight(self) -> Variable:
        terms = (pt.as_tensor(p, allow_xtensor_conversion=True).sum() for p in self.potentials)
        return sum([*terms, *self._walls], pt.constant(0.0, dtype="float64"))

    @property
    def _walls(self) -> list[Variable]:
        lost = (is_lost(rv, rv, self.model.rvs_to_transforms[rv]) for rv in self.confined)
        return [pt.where(own, -np.inf, 0.0) for own in lost]

    def sampler(
        self,
        outputs: Sequence[Variable],
        replacements: Mapping[Variable, Variable] | None = None,
        inputs: Mapping[Variable, np.ndarray] | None = None,
    ) -> BatchFunction:
        """Draws the log weight, and then `outputs`, with some variables made from `inputs`."""
        return BatchFunction(substitute([self.log_weight, *outputs], replacements or {}), inputs)

    def require_proper(self) -> None:
        """Refuse an improper variable that no Potential or observation can make proper."""
        held = _upstream(self.model, self.factors)
        for rv in filter(is_improper, self.variables):
            if rv not in held:
                raise ConvergenceError(
                    f"{rv.name} has an improper prior, so it cannot be drawn from. Give it a "
                    "proper one, or constrain it alone, which needs no draws."
                )

    def require_usable(self, log_weights: np.ndarray) -> None:
        if not np.all(log_weights < np.inf):
            names = ", ".join(potential.name for potential in self.potentials)
            raise ValueError(
                f"The prior's Potentials ({names}) are NaN or +inf on part of the prior. "
                "Make them finite, or -inf where a value is ruled out."
            )


def _upstream(model: Model, outputs: Sequence[Variable]) -> list[Variable]:
    # By node, as the missing and the observed part of one variable come from the same node.
    nodes = {variable.owner for variable in ancestors(outputs)}
    return [rv for rv in model.free_RVs if rv.owner in nodes]
