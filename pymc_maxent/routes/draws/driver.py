"""Solve for λ on draws, by the cheapest route that meets the tolerance."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import ConvergenceError, NotNormalizableError
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.model.measure import Measure
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.draws.forward import ForwardDraws
from pymc_maxent.routes.draws.given import given_round
from pymc_maxent.routes.draws.rounds import Rounds
from pymc_maxent.routes.draws.tails import pole_error
from pymc_maxent.sampling.tilted_density import TiltedDensity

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
    prior = Measure.of(model, statement.expressions, *factors)
    prior.require_proper()
    space, (given_rng, forward_rng, rounds_rng) = FlatDensity(prior), rng.spawn(3)
    tilt = first = rounds = None
    if first_round is not None:
        tilt = TiltedDensity(space, statement)
        first = given_round(tilt, first_round, _groups(model, potentials, with_data), given_rng)
    try:
        if first is None and prior.can_draw and set(prior.potentials) <= set(potentials):
            forward = ForwardDraws(space, statement, forward_rng, progressbar, max_draws)
            if solution := forward.solve(tol):
                return solution
            max_draws -= forward.drawn
            del forward  # and its draws
        rounds = Rounds(tilt or TiltedDensity(space, statement), rounds_rng, max_draws, first)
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
