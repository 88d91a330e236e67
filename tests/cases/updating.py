"""Quiet, seeded calls of `ConstraintUpdate`."""

from pymc_maxent import ConstraintUpdate

QUIET = {"random_seed": 1, "progressbar": False}


def update_of(model, *constraints, **options):
    return ConstraintUpdate(model, constraints, **(QUIET | options))


def prior_of(update, draws=8000):
    return update.sample_prior_predictive(draws, random_seed=2).prior


def posterior_of(update, draws=1000, **options):
    return update.sample(draws, **(QUIET | {"chains": 4, "quiet": True} | options)).posterior
