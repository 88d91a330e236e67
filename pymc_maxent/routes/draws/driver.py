"""Solve for λ on draws: fit, restrain, verify, and draw more until the tolerance is met."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import ConvergenceError, NotNormalizableError
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.model.measure import Measure
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.draws.answer import solution_of, targets_on
from pymc_maxent.routes.draws.attainability import (
    require_attainable,
    unseen_events,
)
from pymc_maxent.routes.draws.existence import require_means, require_met, restrain
from pymc_maxent.routes.draws.forward import ForwardDraws
from pymc_maxent.routes.draws.given import given_round
from pymc_maxent.routes.draws.progress import Display
from pymc_maxent.routes.draws.rounds import MissedMode, Rounds
from pymc_maxent.routes.draws.source import DrawSource, Standing
from pymc_maxent.routes.draws.tails import pole_error
from pymc_maxent.sampling.tilted_density import TiltedDensity

POLE_DRAWS = 20_000
FINAL_MISS = 4  # standard errors by which a held constraint may miss in the answer


def solve_on_draws(
    model: pm.Model,
    statement: Statement,
    *,
    potentials: Sequence[Variable],
    with_data: bool,
    tol: float,
    rng: np.random.Generator,
    progressbar: bool,
    first_round: xr.DataTree | None = None,
    max_draws: float = np.inf,
) -> Solution:
    """Solve for the tilt of a model's prior, or of its posterior if `with_data`.

    Forward draws come first where the measure has them, and rounds of Markov chains take over
    where they do not reach.

    Parameters
    ----------
    potentials
        The Potentials that belong to the prior.
    first_round
        Existing draws from the measure, before any tilt.
    max_draws
        The most new draws to make, of either kind.
    """
    factors = (model.potentials, model.observed_RVs) if with_data else (potentials, [])
    prior = Measure.of(model, statement.expressions, *factors)
    prior.require_proper()
    space, (given_rng, forward_rng, rounds_rng) = FlatDensity(prior), rng.spawn(3)
    tilt = first = rounds = None
    if first_round is not None:
        tilt = TiltedDensity(space, statement)
        first = given_round(tilt, first_round, _groups(model, potentials, with_data), given_rng)
    try:
        if first is None and prior.can_draw and set(prior.potentials) <= set(potentials):
            forward = ForwardDraws(space, statement, forward_rng, max_draws)
            if solution := walk(forward, statement, tol, progressbar):
                return solution
            max_draws -= len(forward)
            del forward  # its draws have no positions, which rounds need
        rounds = Rounds(tilt or TiltedDensity(space, statement), rounds_rng, max_draws, first)
        return walk_rounds(rounds, statement, tol, progressbar)
    except (ConvergenceError, NotNormalizableError) as error:
        # Whichever way a pole makes the solve fail, it is the cause.
        position = space.draw(POLE_DRAWS, forward_rng) if rounds is None else rounds.positions
        raise pole_error(space, statement, position) or error from None


def walk_rounds(rounds: Rounds, statement: Statement, tol: float, progressbar: bool) -> Solution:
    """Start again whenever the chains turn out to have missed a mode."""
    while True:
        with suppress(MissedMode):
            if solution := walk(rounds, statement, tol, progressbar):
                return solution
        rounds.discard()


def walk(
    source: DrawSource, statement: Statement, tol: float, progressbar: bool
) -> Solution | None:
    """Draw until each ⟨f⟩ has an error under `tol` of its sd. None if the source gives up."""
    with Display(statement, tol, progressbar) as display:
        display.show_if(source.is_slow(0))
        if not source.start():
            return None
        standing = None
        while True:
            standing = assess(source, statement, standing, tol)
            display.show_if(source.is_slow(standing.more))
            display.update(source.values, standing)
            if standing.errors and not standing.more:
                if source.confirm(standing, tol):
                    return solution_of(source, statement, standing.step, standing.errors)
            elif not source.extend(standing, tol):
                return None


def assess(source: DrawSource, statement: Statement, last: Standing | None, tol: float) -> Standing:
    """One pass over the draws in hand: fit, search for what they cannot see, and verify."""
    support = source.support
    targets = last.targets if last else targets_on(statement, source.values)
    fitted = source.fit(targets, last.step if last else None)
    now = last or Standing(targets, fitted)
    if not fitted.fit.converged and not now.has_searched_range:
        require_attainable(support.at(fitted.theta), statement, targets, fitted.f)
        now = now._replace(has_searched_range=True)

    step = source.within_sight(fitted)
    now = _measured(source, statement, now._replace(step=step, passes=now.passes + 1), tol)
    if source.may_skip_search(now, tol):
        return now
    step, held, escape = restrain(support, lambda t: source.within_sight(source.fit(t, None)), step)
    now = now._replace(has_searched_tails=True)
    if escape:
        return now._replace(step=step, errors=None, escape=escape, blocked=now.blocked + 1)
    if held:
        now = _measured(source, statement, now._replace(step=step), tol)

    if now.errors is None:
        # Nothing in the draws leads on, as when an event is too rare to have been drawn.
        before = last.step.fit.lam if last else 0 * step.fit.lam
        is_stuck = step.has_arrived or np.array_equal(step.fit.lam, before)
        return now._replace(is_stuck=is_stuck, stuck=now.stuck + is_stuck)
    require_means(support, statement, targets, now.step)
    miss = source.early_miss if now.more else FINAL_MISS
    return now._replace(errors=require_met(statement, targets, held, now.errors, miss))


def _measured(source: DrawSource, statement: Statement, now: Standing, tol: float) -> Standing:
    """A standing with its errors and its need for draws, if its step has arrived."""
    unseen = tuple(unseen_events(source.support, statement, now.targets, now.step))
    now = now._replace(errors=None, more=np.inf, escape=None, unseen=unseen)
    if unseen or not now.step.has_arrived:
        return now
    step, errors = source.estimate(now.step)
    return now._replace(step=step, errors=errors, more=source.still_needed(step, errors, tol))


def _groups(model: pm.Model, potentials: Sequence[Variable], with_data: bool) -> list[str]:
    """Which groups of a DataTree hold draws from the measure, best first."""
    if model.observed_RVs or len(potentials) < len(model.potentials):
        return ["posterior" if with_data else "prior"]
    return ["posterior", "prior"]
