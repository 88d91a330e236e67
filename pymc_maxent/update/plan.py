"""Which route each independent part of an update takes, and how its answer enters the model."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pymc import Model
from pytensor.graph import Variable

from pymc_maxent.constraints.labels import Labelling
from pymc_maxent.constraints.language import Constraint
from pymc_maxent.constraints.lowering import arguments_of, lower, symbolic_parts, tensor_axes
from pymc_maxent.graphs import shapes_of
from pymc_maxent.measures.prior import Prior
from pymc_maxent.solvers.solution import Solution
from pymc_maxent.update.exact import OneVariable
from pymc_maxent.update.groups import Group, independent_groups, joined
from pymc_maxent.update.model_edits import Tilt, copy_with_tilt, shared_inputs, unused_tilt_name
from pymc_maxent.update.roles import Role, prior_potentials


class Applied(NamedTuple):
    """The fields of a `Record` that describe the new model, named as there."""

    model: Model
    features: list[Variable]
    roles: dict[str, Role]
    tilt_name: str | None
    closed_forms: dict[str, Variable]


class Plan:
    def __init__(
        self,
        model: Model,
        constraints: list[Constraint],
        roles: Mapping[str, Role],
        with_data: bool,
    ) -> None:
        self._model, self._roles, self._with_data = model, roles, with_data
        dims = {model[name]: dims for name, dims in model.named_vars_to_dims.items()}
        labelling, arguments = Labelling(dims, model.coords), arguments_of(constraints)
        axes_of = tensor_axes(arguments, shapes_of(arguments), labelling)
        self.statement = statement = lower(constraints, axes_of, labelling)
        self._targets = symbolic_parts([(c.lower, c.upper, c.sigma) for c in constraints])

        potentials = prior_potentials(model, roles)
        if with_data:
            everything = list(range(len(statement.constraints)))
            self._groups = [Group(everything, Prior(model, statement.expressions, potentials))]
        else:
            self._groups = independent_groups(model, statement, potentials)
        self._routes = [
            None if with_data else OneVariable.of(group.prior, statement.take(group.indices))
            for group in self._groups
        ]

    def solve(self, on_draws: Callable[..., Solution]) -> Solution:
        """Solve each part exactly where that is possible, and otherwise by `on_draws`."""
        parts = []
        for group, route in zip(self._groups, self._routes, strict=True):
            solution = None
            if route is not None:
                with suppress(NotImplementedError):  # a prior that can only be drawn from
                    solution = route.solve()
            solution = solution or on_draws(
                self._model,
                self.statement.take(group.indices),
                potentials=group.prior.potentials,
                with_data=self._with_data,
            )
            places = (
                self.statement.rows_of(group.indices),
                self.statement.nuisance_of(group.indices),
            )
            parts.append((*places, solution))
        return joined(self.statement, parts)

    def apply(self, solution: Solution) -> Applied:
        """Swap in a tilted distribution wherever one is exact; a Potential does the rest."""
        model, statement, theta = self._model, self.statement, np.array(solution.nuisance)
        features = statement.tensors(theta)
        # With data in its inputs, a swapped variable would be redrawn when predicting.
        data = set(shared_inputs([*features, *self._targets])) - set(model.dim_lengths.values())
        swaps, closed_forms, rest, log_z = {}, {}, [], solution.log_z
        for group, route in zip(self._groups, self._routes, strict=True):
            lam = solution.lam[statement.rows_of(group.indices)]
            if route is not None:
                if (closed := route.closed_form(lam)) is not None:
                    closed_forms[route.rv.name] = closed
                if not route.uses(data) and data.isdisjoint(shared_inputs(self._targets)):
                    with suppress(NotImplementedError):
                        own_theta = theta[statement.nuisance_of(group.indices)]
                        swaps[route.rv], own_log_z = route.tilted(lam, own_theta)
                        log_z -= own_log_z
                        continue
            rest.append(group)

        roles, tilt, name = dict(self._roles), None, None
        if rest:
            indices = sorted(i for group in rest for i in group.indices)
            blocks = [statement.blocks[i] for i in indices]
            sources = [p for group in rest for p in group.prior.potentials] + self._targets
            if self._with_data:
                observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
                sources += [*model.basic_RVs, *observed, *model.potentials]
            lams = [solution.lam[block.rows].reshape(block.shape) for block in blocks]
            tilt = Tilt([features[i] for i in indices], lams, log_z, sources)
            name = model.name_for(unused_tilt_name(model))
            roles[name] = "likelihood" if self._with_data else "prior"
        new_model, new_features = copy_with_tilt(model, swaps, tilt, roles, features)
        return Applied(new_model, new_features, roles, name, closed_forms)
