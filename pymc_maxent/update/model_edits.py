"""Copy a model and add the tilt to the copy."""

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np
import pytensor.tensor as pt
from pymc import Model, Potential
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.pytensorf import find_rng_nodes
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.type import RandomType

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.graphs import substitute
from pymc_maxent.solvers.solution import Solution
from pymc_maxent.update.guards import NoForwardDraws, solved_for
from pymc_maxent.update.roles import Role

TILT_NAME = "maxent_tilt"


def copy_with_tilt(
    model: Model,
    features: Sequence[Variable],
    solved_from: Sequence[Variable],
    statement: Statement,
    solution: Solution,
    roles: Mapping[str, Role],
) -> tuple[Model, list[Variable]]:
    """A new model whose log density has −λ·f − log Z added, and `features` in that model.

    `solved_from` lists whatever else λ depends on: prior Potentials and symbolic targets.
    """
    data = [
        variable
        for variable in ancestors([*features, *solved_from])
        if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType)
    ]
    constants = pt.constant(np.append(solution.lam, solution.log_z))
    constants = solved_for(constants, data, list(roles.items()))
    tilt, start = -constants[-1], 0
    for feature, lam in zip(features, statement.split(solution.lam), strict=True):
        if lam.any():
            own = constants[start : start + lam.size].reshape(lam.shape) if lam.ndim else constants[start]
            tilt -= (own * feature).sum()
        start += lam.size

    new_model, (tilt, *features) = _copy(model, [tilt, *features])
    names = (TILT_NAME + (f"_{i}" if i > 1 else "") for i in count(1))
    Potential(next(name for name in names if name not in new_model), tilt, model=new_model)
    return new_model, features


def _copy(model: Model, expressions: Sequence[Variable]) -> tuple[Model, list[Variable]]:
    """Copy a model and expressions of it, and bar forward draws of what those depend on."""
    # fgraph_from_model refuses initial values, so it gets a view of the model without them.
    view = object.__new__(type(model))
    view.__dict__.update(model.__dict__, rvs_to_initial_values={})
    fgraph, memo = fgraph_from_model(view, inlined_views=True)

    initvals = {rv.name: v for rv, v in model.rvs_to_initial_values.items() if v is not None}
    symbolic = {name: v for name, v in initvals.items() if isinstance(v, Variable)}
    shared = [v for v in memo if isinstance(v, SharedVariable)]
    copied = {variable: memo[variable] for variable in (*shared, *model.named_vars.values())}
    first = len(fgraph.outputs)
    for expression in substitute([*expressions, *symbolic.values()], copied):
        fgraph.add_output(expression, import_missing=True)
    for rng in find_rng_nodes(fgraph.outputs[first : first + len(expressions)]):
        if not any(isinstance(node.op, NoForwardDraws) for node, _ in fgraph.clients[rng]):
            fgraph.replace(rng, NoForwardDraws()(rng))

    new_model = model_from_fgraph(fgraph, mutate_fgraph=True)
    new_model.name, new_model.check_bounds = model.name, model.check_bounds
    results = fgraph.outputs[first:]
    initvals |= dict(zip(symbolic, results[len(expressions) :], strict=True))
    for name, initval in initvals.items():
        new_model.set_initval(new_model[name], initval)
    return new_model, results[: len(expressions)]
