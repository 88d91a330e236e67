"""Which route each independent part of an update takes, and how its answer enters the model."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from pymc import Model
from pytensor.graph import Variable, ancestors

from pymc_maxent.constraints.axes import Labelling
from pymc_maxent.constraints.language import Constraint
from pymc_maxent.constraints.lowering import arguments_of, lower, symbolic_parts, tensor_axes
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.graph.basic import shapes_of
from pymc_maxent.model.drawable import chosen_transform
from pymc_maxent.model.measure import Measure
from pymc_maxent.model.roles import Role, prior_potentials
from pymc_maxent.results.fingerprint import fingerprint
from pymc_maxent.results.solution import Solution
from pymc_maxent.update.exact_routes import ClosedFormRoute, QuadratureRoute, exact_route
from pymc_maxent.update.groups import Group, independent_groups, joined
from pymc_maxent.update.model_edits import TiltTerm, copy_with_tilt, shared_inputs, unused_tilt_name


class Applied(NamedTuple):
    """The fields of a `Record` that describe the new model, named as there."""

    model: Model
    features: list[Variable]
    roles: dict[str, Role]
    tilt_name: str | None
    closed_forms: dict[str, Variable]
    replaced: list[str]


class Part(NamedTuple):
    """Some constraints, their share of the prior, and the route chosen for them."""

    indices: list[int]
    prior: Measure
    statement: Statement
    route: ClosedFormRoute | QuadratureRoute | None
    """None stands for draws, whose answer enters as a Potential."""


class Plan:
    def __init__(
        self,
        model: Model,
        constraints: list[Constraint],
        roles: Mapping[str, Role],
        with_data: bool,
    ) -> None:
        self._model, self._roles, self._with_data = model, roles, with_data
        labelling, arguments = Labelling.of(model), arguments_of(constraints)
        axes_of = tensor_axes(arguments, shapes_of(arguments), labelling)
        self.statement = statement = lower(constraints, axes_of, labelling)
        self._targets = symbolic_parts([(c.lower, c.upper, c.sigma) for c in constraints])

        self._potentials = prior_potentials(model, roles)
        if with_data:
            everything = list(range(len(statement.constraints)))
            groups = [Group(everything, Measure(model, statement.expressions, self._potentials))]
        else:
            groups = independent_groups(model, statement, self._potentials)
        self._parts = []
        for indices, prior in groups:
            own = statement.take(indices)
            self._parts.append(
                Part(indices, prior, own, None if with_data else exact_route(prior, own))
            )

    @property
    def fingerprint(self) -> str:
        """Before the data, new observations and unrelated variables leave it as it is."""
        model = self._model
        reached = Measure.of(model, self.statement.expressions, self._potentials)
        terms = (
            [*model.basic_RVs, *model.potentials]
            if self._with_data
            else [*reached.variables, *reached.potentials]
        )
        transforms = {rv: chosen_transform(model, rv) for rv in model.free_RVs if rv in terms}
        return fingerprint(model, self.statement, terms, transforms, self._with_data)

    def solve(self, on_draws: Callable[..., Solution], max_draws: float) -> Solution:
        """Solve each part by its route. `max_draws` is for all of them together."""
        solved, waiting = [], sum(part.route is None for part in self._parts)
        for indices, prior, statement, route in self._parts:
            if route is None:
                solution = on_draws(
                    self._model,
                    statement,
                    potentials=prior.potentials,
                    with_data=self._with_data,
                    max_draws=max_draws / waiting,
                )
                max_draws, waiting = max_draws - solution.n_draws, waiting - 1
            else:
                solution = route.solve()
            solved.append(
                (self.statement.rows_of(indices), self.statement.nuisance_of(indices), solution)
            )
        return joined(self.statement, solved)

    def apply(self, solution: Solution) -> Applied:
        """Give variables the distributions that their routes have; a Potential does the rest."""
        model, statement, theta = self._model, self.statement, np.array(solution.nuisance)
        features = statement.tensors(theta)
        # With data in its inputs, a replaced variable would be redrawn when predicting.
        data = set(shared_inputs([*features, *self._targets])) - set(model.dim_lengths.values())
        swaps, closed_forms, rest, log_z = {}, {}, [], solution.log_z
        for part in self._parts:
            rows, entries = statement.rows_of(part.indices), statement.nuisance_of(part.indices)
            route, is_closed = part.route, isinstance(part.route, ClosedFormRoute)
            is_fixed = data.isdisjoint(ancestors([*part.statement.expressions, *self._targets]))
            new = None
            if route is not None and (is_fixed or is_closed):
                new = route.replacement(solution.lam[rows], theta[entries])
                if new and is_closed:  # a copy, as the model adopts its own
                    closed_forms[route.rv.name] = new.dist.owner.clone().default_output()
            if route and new and is_fixed:
                swaps[route.rv], log_z = new.dist, log_z - new.log_z
            else:
                rest.append(part)

        roles, tilt, name = dict(self._roles), None, None
        if rest:
            indices = sorted(i for part in rest for i in part.indices)
            blocks = [statement.blocks[i] for i in indices]
            sources = [p for part in rest for p in part.prior.potentials] + self._targets
            if self._with_data:
                observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
                sources += [*model.basic_RVs, *observed, *model.potentials]
            lams = [solution.lam[block.rows].reshape(block.shape) for block in blocks]
            tilt = TiltTerm([features[i] for i in indices], lams, log_z, sources)
            name = model.name_for(unused_tilt_name(model))
            roles[name] = "likelihood" if self._with_data else "prior"
        new_model, new_features = copy_with_tilt(model, swaps, tilt, roles, features)
        return Applied(
            new_model, new_features, roles, name, closed_forms, [rv.name for rv in swaps]
        )
