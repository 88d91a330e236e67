"""A digest of everything that λ depends on."""

from collections.abc import Mapping, Sequence

import numpy as np
from pymc import Model
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.graph.identity import Identity

# Scheme 1 gave the same digests, but for models with Potentials, chosen transforms or Python code.
SCHEME = "2"


def fingerprint(
    model: Model,
    statement: Statement,
    terms: Sequence[Variable],
    transforms: Mapping[Variable, Transform | None],
    with_data: bool,
) -> str:
    """Identify an update by its timing, its constraints, and the `terms` of its measure.

    `transforms` are those that the user chose, whose ranges are part of the prior.
    """
    # Each variable stands for its name elsewhere, so that two with the same prior stay distinct.
    names, identity = {rv: rv.name for rv in model.basic_RVs}, Identity()
    theta = 0.5 + np.arange(statement.blocks[-1].nuisance.stop)
    features = identity.of_graphs(statement.tensors(theta), names)
    digests = sorted(_term_digest(model, term, transforms.get(term), names) for term in terms)
    parts = {
        "scheme": SCHEME,
        "on": "posterior" if with_data else "prior",
        "model": identity.of(
            digests + ["prior"] * (not with_data and not set(terms).isdisjoint(model.potentials))
        ),
        "constraints": identity.of([features, statement.lower, statement.upper, statement.sigma]),
    }
    return " ".join(f"{key}={value}" for key, value in parts.items())


def _term_digest(
    model: Model, term: Variable, chosen: Transform | None, names: Mapping[Variable, str]
) -> str:
    others, identity = {rv: name for rv, name in names.items() if rv is not term}, Identity()
    graphs = [term, model.rvs_to_values[term]] if term in model.observed_RVs else [term]
    if chosen is not None:
        graphs.append(chosen.backward(chosen.forward(term, *term.owner.inputs), *term.owner.inputs))
    transform = getattr(model.rvs_to_transforms.get(term), "name", None)
    return identity.of([names.get(term), identity.of_graphs(graphs, others), transform])
