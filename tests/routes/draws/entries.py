"""Ways into the routes that use draws, below `ConstraintUpdate` and its exact shortcuts."""

import numpy as np

from pymc_maxent.constraints.language import as_constraints
from pymc_maxent.constraints.lowering import arguments_of, lower, tensor_axes
from pymc_maxent.graph.basic import shapes_of
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.model.measure import Measure
from pymc_maxent.routes.draws.driver import solve_on_draws, walk_rounds
from pymc_maxent.routes.draws.rounds import Rounds
from pymc_maxent.sampling.tilted_density import TiltedDensity


def lowered(constraints):
    constraints = as_constraints(constraints)
    arguments = arguments_of(constraints)
    return lower(constraints, tensor_axes(arguments, shapes_of(arguments)))


def on_draws(model, constraints, seed=0, **options):
    defaults = {"potentials": [], "with_data": False, "tol": 0.01, "progressbar": False}
    rng = np.random.default_rng(seed)
    return solve_on_draws(model, lowered(constraints), rng=rng, **(defaults | options))


def tilt_of(model, constraints):
    """A tilt of the whole model, which compiles once however many solves share it."""
    statement = lowered(constraints)
    prior = Measure.of(model, statement.expressions, model.potentials, model.observed_RVs)
    return TiltedDensity(FlatDensity(prior), statement)


def on_rounds(tilt, seed=0, tol=0.01, progressbar=False, **options):
    rounds = Rounds(tilt, np.random.default_rng(seed), **options)
    return walk_rounds(rounds, tilt.statement, tol, progressbar)
