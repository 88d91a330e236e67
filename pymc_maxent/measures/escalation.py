"""Solve for λ on draws, by the cheapest route that meets the tolerance."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.measures.forward import ForwardDraws
from pymc_maxent.measures.prior import Prior
from pymc_maxent.measures.rounds.given import given_round
from pymc_maxent.measures.rounds.solve import Rounds
from pymc_maxent.measures.rounds.tilt import Tilt
from pymc_maxent.measures.space import Space
from pymc_maxent.solvers.solution import Solution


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
    max_draws: int | None = None,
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
    if max_draws is not None and not (isinstance(max_draws, Integral) and max_draws > 0):
        raise ValueError(f"max_draws must be a positive integer, not {max_draws!r}.")
    factors = (model.potentials, model.observed_RVs) if with_data else (potentials, [])
    prior = Prior.of(model, statement.expressions, *factors)
    prior.require_proper()
    space, (given_rng, forward_rng, rounds_rng) = Space(prior), rng.spawn(3)
    budget = np.inf if max_draws is None else max_draws

    tilt = first = None
    if first_round is not None:
        tilt = Tilt(space, statement)
        first = given_round(tilt, first_round, _groups(model, potentials, with_data), given_rng)
    if first is None and prior.can_draw and set(prior.potentials) <= set(potentials):
        forward = ForwardDraws(space, statement, forward_rng, progressbar, budget)
        if solution := forward.solve(tol):
            return solution
        budget -= forward.drawn
        del forward  # and its draws
    return Rounds(tilt or Tilt(space, statement), rounds_rng, budget, first).solve(tol, progressbar)


def _groups(model: pm.Model, potentials: Sequence[Variable], with_data: bool) -> list[str]:
    """Which groups of a DataTree hold draws from the measure, best first."""
    if model.observed_RVs or len(potentials) < len(model.potentials):
        return ["posterior" if with_data else "prior"]
    return ["posterior", "prior"]
