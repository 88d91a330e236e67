"""Split a statement into parts about independent variables, and join their solutions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pymc import Model
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.model.measure import Measure
from pymc_maxent.results.solution import Solution


class Group(NamedTuple):
    """Constraints, by index, and the part of the prior that they share."""

    indices: list[int]
    prior: Measure


def independent_groups(
    model: Model, statement: Statement, potentials: Sequence[Variable]
) -> list[Group]:
    groups: list[tuple[list[int], set[Variable]]] = []
    for index, constraint in enumerate(statement.constraints):
        variables = set(Measure.of(model, constraint.statistic.tensors, potentials).variables)
        linked = [group for group in groups if group[1] & variables]
        indices = sorted([index, *(i for group in linked for i in group[0])])
        groups = [group for group in groups if not group[1] & variables]
        groups.append((indices, variables.union(*(group[1] for group in linked))))
    return [
        Group(indices, Measure.of(model, statement.take(indices).expressions, potentials))
        for indices, _ in sorted(groups, key=lambda group: group[0])
    ]


def joined(
    statement: Statement, parts: Sequence[tuple[np.ndarray, np.ndarray, Solution]]
) -> Solution:
    """One solution from those of independent parts, each with its rows and its entries of θ."""
    rows, entries, solutions = zip(*parts, strict=True)

    def gathered(name: str, places: Sequence[np.ndarray] = rows) -> np.ndarray:
        values = np.concatenate([getattr(solution, name) for solution in solutions])
        return values[np.argsort(np.concatenate(places))]

    def total(name: str, power: int = 1) -> float:
        return sum(getattr(solution, name) ** power for solution in solutions) ** (1 / power)

    # A method that draws comes first, as the headline counts the draws.
    methods = dict.fromkeys(s.method for s in sorted(solutions, key=lambda s: -s.n_draws))
    return Solution.of(
        statement,
        " and ".join(methods),
        lam=gathered("lam"),
        lam_se=gathered("lam_se"),
        before=gathered("before"),
        before_se=gathered("before_se"),
        after=gathered("after"),
        after_se=gathered("after_se"),
        sd=gathered("sd"),
        log_z=total("log_z"),
        log_z_se=total("log_z_se", 2),
        kl=total("kl"),
        kl_se=total("kl_se", 2),
        n_draws=int(total("n_draws")),
        nuisance=tuple(gathered("nuisance", entries).tolist()),
    )
