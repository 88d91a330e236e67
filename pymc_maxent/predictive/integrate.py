"""Rewrite constraints on new observations as constraints on the parameters, and vouch for them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorVariable
from pytensor.xtensor.type import as_xtensor

from pymc_maxent.batching import BatchFunction
from pymc_maxent.constraints.kinds import Kind
from pymc_maxent.constraints.labels import Labelling
from pymc_maxent.constraints.language import Constraint, Statistic
from pymc_maxent.constraints.lowering import lower, tensor_axes
from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graphs import shapes_of
from pymc_maxent.jumps.cloud import prior_cloud
from pymc_maxent.predictive.expectation import expect, prepared
from pymc_maxent.predictive.families import CannotIntegrate
from pymc_maxent.predictive.marker import observations_in
from pymc_maxent.predictive.moments import averaged
from pymc_maxent.predictive.pointwise import Ledger
from pymc_maxent.predictive.rules import LEVELS

TOLERANCE = 3e-6  # of a rule's mean error over the prior, relative to the integral's size
MAX_WORK = 2e7  # array cells for one check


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
    dims = {model[name]: own for name, own in model.named_vars_to_dims.items()}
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
    def at_level(level: int) -> tuple[Kind, list[TensorVariable], Ledger]:
        ledger = Ledger(LEVELS[level])
        kind, arguments = averaged(
            statistic.kind,
            expressions,
            partial(expect, ledger=ledger),
            lambda x: bool(observations_in([x])),
        )
        return kind, arguments, ledger

    kind, arguments, ledger = at_level(0)
    events = [0] * statistic.is_probability + [-1] * statistic.kind.is_conditional
    for i in events:
        if expressions[i].dtype != "bool":
            is_chance = (
                (arguments[i] >= -1e-9)
                & (arguments[i] <= 1 + 1e-9)
                & np.array(_is_event(expressions[i]))
            )
            ledger.conditions.append(
                (is_chance, "it needs an event. Give it a comparison, such as predictive(y) > 1")
            )
    if ledger.conditions or ledger.masses:
        probe = _Probe(model, [*arguments, *(x for x, _ in ledger.conditions)])
        for holds, (_, reason) in zip(
            probe([x for x, _ in ledger.conditions]), ledger.conditions, strict=True
        ):
            if not holds.all():
                raise ValueError(
                    f"{statistic} has no value on {1 - holds.mean():.2%} of the prior: {reason}."
                )
        if ledger.masses:
            arguments = _converged(statistic, probe, (at_level(i)[1:] for i in range(len(LEVELS))))
    arguments = [_with_dims(x, statistic.arguments[0], labelling) for x in arguments]
    return replace(statistic, kind=kind, arguments=tuple(arguments), is_averaged=True)


def _is_event(expression: TensorVariable) -> bool:
    """Whether only comparisons and yes-or-no observations reach an expression."""
    flags = [x for x in ancestors([expression]) if getattr(x.type, "dtype", None) == "bool"]
    upstream = set(ancestors([expression], blockers=flags))
    reached = upstream.intersection(observations_in([expression]))
    return all(x.owner.op.law.op_name == "bernoulli" for x in reached)


class _Probe:
    """Evaluates graphs at fixed draws from the prior."""

    def __init__(self, model: pm.Model, graphs: list[Variable]) -> None:
        # A fixed seed makes the rule, and so the model, a function of the constraint alone.
        cloud = prior_cloud(model, graphs, np.random.default_rng(0))
        self._inputs = dict(
            zip(cloud.variables, cloud.constrain(cloud.take(slice(1000))), strict=True)
        )
        self._count = min(len(cloud), 1000)

    def __call__(self, graphs: list[TensorVariable]) -> list[np.ndarray]:
        if not graphs:
            return []
        function = BatchFunction(graphs, self._inputs)
        self._count = min(self._count, max(20, int(MAX_WORK / function.cost)))
        return function(self._count, *(x[: self._count] for x in self._inputs.values()))


def _converged(
    statistic: Statistic, probe: _Probe, levels: Iterable[tuple[list[TensorVariable], Ledger]]
) -> list[TensorVariable]:
    """The arguments by the coarsest rule that has all the mass and agrees with the next."""
    evaluated = ((own, probe([*own, *ledger.masses])) for own, ledger in levels)
    for (arguments, coarse), (_, fine) in pairwise(evaluated):
        errors = [np.mean(abs(mass - 1)) for mass in coarse[len(arguments) :]]
        with np.errstate(all="ignore"):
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


def _with_dims(argument: TensorVariable, stated: Variable, labelling: Labelling) -> Variable:
    """Keep the dims of what the user wrote, so that targets are still matched by label."""
    (shape,) = shapes_of([stated])
    dims = [axis.dim for axis in labelling.axes(stated, shape)]
    if not dims or None in dims or len(set(dims)) < len(dims) or shapes_of([argument]) != [shape]:
        return argument
    return as_xtensor(pt.as_tensor(argument), dims=dims)
