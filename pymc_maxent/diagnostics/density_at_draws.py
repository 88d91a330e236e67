"""A model's log density and some features, around draws as ArviZ stores them."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from pymc import Model
from pytensor.graph import Variable, ancestors

from pymc_maxent.graph.basic import depends_on_chance
from pymc_maxent.model.drawable import has_atoms
from pymc_maxent.model.flat_density import FlatDensity, RandomDensityError
from pymc_maxent.model.measure import Measure
from pymc_maxent.model.stored_draws import as_rows
from pymc_maxent.sampling.davis import DensityAtDraws, density_at

# Draws that round onto the edge of their support are left out, while they are too few to matter.
MAX_UNUSABLE_SHARE = 0.002


class UnusableDrawsError(ValueError):
    """The model's density cannot be evaluated at these draws."""


def density_of_group(
    model: Model, terms: Sequence[Variable], features: Sequence[Variable], group: xr.DataTree
) -> DensityAtDraws:
    """log p and f, as the variables that f depends on move and the others stay at their draws.

    `terms` are the variables and Potentials of `model` whose log densities add up to log p.
    """
    moving = set(ancestors(features)).intersection(model.free_RVs)
    if atoms := [rv.name for rv in moving if has_atoms(rv)]:
        raise UnusableDrawsError(f"{atoms[0]} has point masses, so it has no density.")
    linked = [
        term
        for term in terms
        if not moving.isdisjoint(ancestors([term], blockers=set(model.basic_RVs) - {term}))
    ]
    free, observed, potentials = (
        [term for term in linked if term in kind]
        for kind in (model.free_RVs, model.observed_RVs, model.potentials)
    )
    space = FlatDensity(Measure(model, [*features, *free], potentials, observed))
    variables, dataset = space.measure.variables, group.to_dataset()
    if missing := [rv.name for rv in variables if rv.name not in dataset]:
        raise UnusableDrawsError(
            f"The {group.name} group lacks {missing}, which the density needs."
        )
    dataset = dataset if "chain" in dataset.dims else dataset.expand_dims("chain")
    position = space.locate([as_rows(model, rv, dataset[rv.name]) for rv in variables])

    try:
        if depends_on_chance([*space.terms, *(f := space.graphs(features))]):
            raise RandomDensityError
    except NotImplementedError as error:
        raise UnusableDrawsError(f"The model has no log density: {error}") from None
    except RandomDensityError:
        raise UnusableDrawsError(
            "The density or the features are random given the model's variables, as with "
            "Minibatch or a simulated observation."
        ) from None
    is_moving = np.array([rv in moving for rv in variables])[space.owner]
    density = density_at(space, position, dataset.sizes["chain"], f, is_moving)
    if (share := 1 - density.usable.mean()) > MAX_UNUSABLE_SHARE:
        raise UnusableDrawsError(
            f"The density or the features are not finite at {share:.1%} of the draws, which "
            "lie outside the model's support or on its edge."
        )
    return density
