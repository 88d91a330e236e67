"""Solve for λ on draws, by the cheapest route that meets the tolerance."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import ConvergenceError, NotNormalizableError
from pymc_maxent.measures.forward import ForwardDraws
from pymc_maxent.measures.prior import Prior
from pymc_maxent.measures.rounds.given import given_round
from pymc_maxent.measures.rounds.solve import Rounds
from pymc_maxent.measures.rounds.tilt import Tilt
from pymc_maxent.measures.space import Space
from pymc_maxent.measures.tails import pole_error
from pymc_maxent.solvers.solution import Solution

POLE_DRAWS = 20_000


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
    prior = Prior.of(model, statement.expressions, *factors)
    prior.require_proper()
    space, (given_rng, forward_rng, rounds_rng) = Space(prior), rng.spawn(3)
    tilt = first = rounds = None
    if first_round is not None:
        tilt = Tilt(space, statement)
        first = given_round(tilt, first_round, _groups(model, potentials, with_data), given_rng)
    try:
        if first is None and prior.can_draw and set(prior.potentials) <= set(potentials):
            forward = ForwardDraws(space, statement, forward_rng, progressbar, max_draws)
            if solution := forward.solve(tol):
                return solution
            max_draws -= forward.drawn
            del forward  # and its draws
        rounds = Rounds(tilt or Tilt(space, statement), rounds_rng, max_draws, first)
        return rounds.solve(tol, progressbar)
    except (ConvergenceError, NotNormalizableError) as error:
        # Whichever way a pole makes the solve fail, it is the cause.
        position = rounds.positions if rounds else space.draw(POLE_DRAWS, forward_rng)
        raise pole_error(space, statement, position) or error from None


def _groups(model: pm.Model, potentials: Sequence[Variable], with_data: bool) -> list[str]:
    """Which groups of a DataTree hold draws from the measure, best first."""
    if model.observed_RVs or len(potentials) < len(model.potentials):
        return ["posterior" if with_data else "prior"]
    return ["posterior", "prior"]
