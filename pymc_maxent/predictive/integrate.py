"""Rewrite constraints on new observations as constraints on the parameters, and vouch for them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pymc as pm
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.axes import Labelling
from pymc_maxent.constraints.kinds import Kind
from pymc_maxent.constraints.language import Constraint, Statistic
from pymc_maxent.constraints.lowering import lower, tensor_axes
from pymc_maxent.errors import ConvergenceError, NotNormalizableError
from pymc_maxent.graph.basic import shapes_of
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.jumps.pilot import prior_pilot
from pymc_maxent.predictive.expectation import expect, prepared
from pymc_maxent.predictive.laws import CannotIntegrate, model_variables
from pymc_maxent.predictive.marker import observations_in
from pymc_maxent.predictive.moments import averaged
from pymc_maxent.predictive.outcome_rules import LEVELS
from pymc_maxent.predictive.pointwise import Audit

TOLERANCE = 3e-6  # of a rule's mean error over the prior, relative to the integral's size
GROWTH = 1.1  # of ∫|g| from one rule to the next, which shows that it has no limit
MAX_WORK = 2e7  # array cells for one check


class NoValueError(NotNormalizableError, ValueError):
    """A statistic of a new observation is undefined on part of the prior."""


def integrate_out(model: pm.Model, constraints: list[Constraint]) -> list[Constraint]:
    """The same constraints with each `predictive(y)` integrated out."""
    result = []
    for constraint in constraints:
        statistic = constraint.statistic
        observations = observations_in(statistic.arguments) if statistic.is_symbolic else []
        if not observations:
            result.append(constraint)
            continue
        labelling = _labelling(model, observations)
        parts = [constraint]
        if statistic.quantile:
            axes_of = tensor_axes(statistic.arguments, shapes_of(statistic.arguments), labelling)
            parts = lower(parts, axes_of, labelling).constraints
        try:
            result += [
                replace(c, statistic=_integrated(model, c.statistic, labelling)) for c in parts
            ]
        except CannotIntegrate as reason:
            raise NotImplementedError(
                f"The new observation cannot be integrated out of {statistic}: {reason}."
            ) from None
    return result


def _labelling(model: pm.Model, observations: list[TensorVariable]) -> Labelling:
    dims = dict(Labelling.of(model).dims)
    for observation in observations:
        op = observation.owner.op
        if op.source not in model.observed_RVs:
            is_free = op.source in model.free_RVs
            raise ValueError(
                f"predictive({op.source.name}) needs an observed variable of this model. "
                + (
                    "This one is free: constrain it directly."
                    if is_free
                    else "This one is another model's."
                )
            )
        if op.source in dims and not op.key:
            dims[observation] = dims[op.source]
    return Labelling(dims, model.coords)


def _integrated(model: pm.Model, statistic: Statistic, labelling: Labelling) -> Statistic:
    expressions = prepared(statistic.arguments)

    @cache
    def at_level(level: int) -> tuple[Kind, list[TensorVariable], Audit]:
        audit = Audit(LEVELS[level])
        kind, arguments = averaged(
            statistic.kind,
            expressions,
            partial(expect, audit=audit),
            lambda x: bool(observations_in([x])),
        )
        return kind, arguments, audit

    kind, arguments, audit = at_level(0)
    events = [0] * statistic.is_probability + [-1] * statistic.kind.is_conditional
    for i in events:
        if expressions[i].dtype != "bool":
            is_chance = (
                (arguments[i] >= -1e-9)
                & (arguments[i] <= 1 + 1e-9)
                & np.array(_is_event(expressions[i]))
            )
            audit.conditions.append(
                (is_chance, "it needs an event. Give it a comparison, such as predictive(y) > 1")
            )
    # With no variable left in it, the statistic is refused later for that reason.
    if (audit.conditions or audit.integrals) and model_variables(arguments):
        probe = _Probe(model, [*arguments, *(x for x, _ in audit.conditions)])
        for holds, (_, reason) in zip(
            probe([x for x, _ in audit.conditions]), audit.conditions, strict=True
        ):
            if not holds.all():
                raise NoValueError(
                    f"{statistic} has no value on {1 - holds.mean():.2%} of the prior: {reason}."
                )
        if audit.integrals:
            arguments = _converged(statistic, probe, (at_level(i)[1:] for i in range(len(LEVELS))))
    stated = statistic.arguments[0]
    axes = statistic.axes or labelling.axes(stated, shapes_of([stated])[0])
    return replace(statistic, kind=kind, arguments=tuple(arguments), is_averaged=True, axes=axes)


def _is_event(expression: TensorVariable) -> bool:
    """Whether only comparisons and yes-or-no observations reach an expression."""
    flags = [x for x in ancestors([expression]) if getattr(x.type, "dtype", None) == "bool"]
    upstream = set(ancestors([expression], blockers=flags))
    reached = upstream.intersection(observations_in([expression]))
    return all(getattr(x.owner.inputs[0].owner.op, "name", "") == "bernoulli" for x in reached)


class _Probe:
    """Evaluates graphs at fixed draws from the prior."""

    def __init__(self, model: pm.Model, graphs: list[Variable]) -> None:
        # A fixed seed makes the rule, and so the model, a function of the constraint alone.
        pilot = prior_pilot(model, graphs, np.random.default_rng(0))
        self._inputs = dict(
            zip(pilot.variables, pilot.constrain(pilot.take(slice(1000))), strict=True)
        )
        self._count = min(len(pilot), 1000)

    def __call__(self, graphs: list[TensorVariable]) -> list[np.ndarray]:
        if not graphs:
            return []
        function = BatchFunction(graphs, self._inputs)
        self._count = min(self._count, max(20, int(MAX_WORK / function.cost)))
        return function(self._count, *(x[: self._count] for x in self._inputs.values()))


def _converged(
    statistic: Statistic, probe: _Probe, levels: Iterable[tuple[list[TensorVariable], Audit]]
) -> list[TensorVariable]:
    """The arguments by the coarsest rule that has all the mass and agrees with the next."""
    evaluated = (
        (own, probe([*own, *(x for _, mass, size in audit.integrals for x in (mass, size))]))
        for own, audit in levels
    )
    for (arguments, coarse), (_, fine) in pairwise(evaluated):
        errors = [np.mean(abs(mass - 1)) for mass in coarse[len(arguments) :: 2]]
        with np.errstate(all="ignore"):
            sizes = (x[len(arguments) + 1 :: 2] for x in (coarse, fine))
            growth = [np.mean(b > GROWTH * a[: len(b)] + 1e-9) for a, b in zip(*sizes, strict=True)]
            errors += growth
            for a, b in zip(coarse[: len(arguments)], fine, strict=False):
                # Rounding in a moment that is 0, such as a normal's third, is no error.
                size = abs(b - np.median(b, axis=0)) + b.std(axis=0).clip(
                    max=np.median(abs(b), axis=0)
                )
                errors.append(np.mean(abs(a[: len(b)] - b) / (size + 1e-6 * abs(b) + 1e-7)))
        if np.max(errors) < TOLERANCE:
            return arguments
    raise ConvergenceError(
        f"The integral over the new observation in {statistic} does not converge on the prior. It "
        "may not exist, as a StudentT's exponential moments do not, or the prior may reach extreme "
        "parameters. State a probability or a quantile instead, or narrow the prior."
    )
