"""Solve for λ on draws, by the cheapest route that meets the tolerance."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.measures.forward import ForwardDraws
from pymc_maxent.measures.prior import Prior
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
    """Solve for the tilt of a model's prior, or of its posterior if `with_data`."""
    if with_data:
        raise NotImplementedError("Updates of the posterior need NUTS rounds.")
    prior = Prior.of(model, statement.expressions, potentials)
    return ForwardDraws(prior, statement, rng, progressbar).solve(tol)
