"""A digest of everything that λ depends on."""

from collections.abc import Mapping, Sequence

import numpy as np
from pymc import Model
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.graph.identity import Identity
from pymc_maxent.measures.drawable import chosen_transform
from pymc_maxent.measures.prior import Prior

# Scheme 1 gave the same digests, but for models with Potentials, chosen transforms or Python code.
SCHEME = "2"


def fingerprint(
    model: Model, statement: Statement, potentials: Sequence[Variable], with_data: bool
) -> str:
    """Identify an update by its timing, its model and its constraints.

    Before the data, only the part of the prior that the constraints reach counts, so new
    observations keep the fingerprint. `potentials` are those that belong to the prior.
    """
    prior = Prior.of(model, statement.expressions, potentials)
    terms = [*prior.variables, *prior.potentials]
    if with_data:
        terms = [*model.basic_RVs, *model.potentials]

    # Each variable stands for its name elsewhere, so that two with the same prior stay distinct.
    names, identity = {rv: rv.name for rv in model.basic_RVs}, Identity()
    theta = 0.5 + np.arange(statement.blocks[-1].nuisance.stop)
    features = identity.of_graphs(statement.tensors(theta), names)
    digests = sorted(_term_digest(model, term, names) for term in terms)
    parts = {
        "scheme": SCHEME,
        "on": "posterior" if with_data else "prior",
        "model": identity.of(digests + ["prior"] * (not with_data and bool(prior.potentials))),
        "constraints": identity.of([features, statement.lower, statement.upper, statement.sigma]),
    }
    return " ".join(f"{key}={value}" for key, value in parts.items())


def _term_digest(model: Model, term: Variable, names: Mapping[Variable, str]) -> str:
    others, identity = {rv: name for rv, name in names.items() if rv is not term}, Identity()
    graphs = [term, model.rvs_to_values[term]] if term in model.observed_RVs else [term]
    if term in model.free_RVs and (chosen := chosen_transform(model, term)):
        # Its range is part of the prior.
        graphs.append(chosen.backward(chosen.forward(term, *term.owner.inputs), *term.owner.inputs))
    transform = getattr(model.rvs_to_transforms.get(term), "name", None)
    return identity.of([names.get(term), identity.of_graphs(graphs, others), transform])
