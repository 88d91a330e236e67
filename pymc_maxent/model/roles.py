"""What each part of a user's model is to an update, and the errors when that is unclear."""

from collections.abc import Mapping
from typing import Literal

from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, ancestors
from pytensor.tensor.random.type import RandomType

from pymc_maxent.constraints.language import Constraint
from pymc_maxent.constraints.lowering import symbolic_parts
from pymc_maxent.graph.basic import is_random
from pymc_maxent.graph.markers import MarksTilt

type Role = Literal["prior", "likelihood"]


def marks_of(model: Model, potential: Variable) -> list[MarksTilt]:
    """What shows that a Potential is a tilt."""
    upstream = ancestors([potential], blockers=model.basic_RVs)
    return [v.owner.op for v in upstream if v.owner and isinstance(v.owner.op, MarksTilt)]


def classify_potentials(model: Model, stated: Mapping[str | Variable, Role]) -> dict[str, Role]:
    """Whether each of the model's Potentials, by name, is part of its prior or its likelihood."""
    roles: dict[str, Role] = {}
    for potential in model.potentials:
        upstream, marks = (
            ancestors([potential], blockers=model.basic_RVs),
            marks_of(model, potential),
        )
        for mark in marks:
            roles |= {potential.name: "prior", **dict(mark.roles)}
        if not marks and set(model.observed_RVs).intersection(upstream):
            roles[potential.name] = "likelihood"

    names = [potential.name for potential in model.potentials]
    for key, role in stated.items():
        name = key if isinstance(key, str) else key.name
        if name not in model or model[name].name not in names:
            raise ValueError(f"The model has no Potential named {name!r}. It has {names}.")
        if role not in ("prior", "likelihood"):
            raise ValueError(
                f'The Potential {name!r} is either "prior" or "likelihood", not {role!r}.'
            )
        roles[model[name].name] = role
    if unknown := [name for name in names if name not in roles]:
        example = ", ".join(f'"{name}": "prior"' for name in unknown)
        raise ValueError(
            f"PyMC cannot tell whether the Potentials {unknown} belong to the prior or to the "
            "likelihood, and the update depends on it. Say so for each: "
            f'ConstraintUpdate(..., potentials={{{example}}}), or "likelihood" if it holds data.'
        )
    return {name: roles[name] for name in names}


def prior_potentials(model: Model, roles: Mapping[str, Role]) -> list[Variable]:
    """The Potentials that reweight the prior."""
    potentials = [model[name] for name, role in roles.items() if role == "prior"]
    for potential in potentials:
        _require_no_observed(model, potential, f"The prior Potential {potential.name!r}")
    return potentials


def has_data(model: Model, roles: Mapping[str, Role]) -> bool:
    return bool(model.observed_RVs) or "likelihood" in roles.values()


def require_timing(on: str | None, with_data: bool) -> None:
    """`on` must say whether the constraints hold before the data, if there are any."""
    if on not in (None, "prior", "posterior"):
        raise ValueError(f'on must be "prior" or "posterior", not {on!r}.')
    if with_data and on is None:
        raise ValueError(
            'This model has data, so say when the constraints hold. Pass on="prior" if they '
            "describe what you knew before the data, which may then move the expectations, or "
            'on="posterior" if they must hold together with the data.'
        )


def require_own_expressions(model: Model, constraints: list[Constraint]) -> None:
    """Each expression must vary with this model's free variables only, and no target at all."""
    own = set(model.basic_RVs)
    for constraint in constraints:
        statistic = constraint.statistic
        if not statistic.is_symbolic:
            raise ValueError(
                f"{statistic.name} has no random variable in it. Write it in terms of the model's "
                "free variables, or use reweight for draws that you already have."
            )
        for variable in ancestors(statistic.arguments, blockers=own):
            if variable not in own and _is_foreign(variable):
                raise ValueError(_foreign_message(model, statistic.name, variable))
        for argument in statistic.arguments:
            _require_no_observed(model, argument, statistic.name)
        if own.isdisjoint(ancestors(statistic.arguments)):
            raise ValueError(
                f"{statistic.name} has no random variable in it, so no update can change it. "
                "Write it in terms of the model's free variables."
            )
        given = (constraint.lower, constraint.upper, constraint.sigma)
        if any(isinstance(v.type, RandomType) for v in ancestors(symbolic_parts(given))):
            raise ValueError(
                f"The target in {constraint} is random. Give a number, an array or pm.Data. "
                "To compare two expectations, write E(x) <= E(y)."
            )


def _is_foreign(variable: Variable) -> bool:
    if variable.owner is None:
        return not isinstance(variable, Constant | SharedVariable)
    return is_random(variable)


def _foreign_message(model: Model, where: str, variable: Variable) -> str:
    if variable.name and variable.name in model:
        return (
            f"{where} uses {variable.name!r} from another model. Transforms such as pm.do and "
            f"ConstraintUpdate copy their variables: take it from this model, as "
            f"model[{variable.name!r}]."
        )
    return (
        f"{where} uses {repr(variable.name) if variable.name else 'a random variable'}, which is "
        "not a variable of this model: it is from another model, or a bare .dist(). "
        "Define it inside this model first."
    )


def _require_no_observed(model: Model, expression: Variable, where: str) -> None:
    upstream = set(ancestors([expression]))
    for rv in model.observed_RVs:
        if rv in upstream:
            raise ValueError(
                f"{where} depends on the observed variable {rv.name!r}, which a model replaces by "
                f"its data. For a future observation write predictive({rv.name}), or else "
                "constrain an expression of its parameters."
            )
