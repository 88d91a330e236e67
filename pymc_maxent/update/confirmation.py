"""Confirm, on the returned model itself, that its log density is the original's plus the tilt."""

import numpy as np
import pytensor.tensor as pt
from pymc import logp
from pytensor.graph import Variable, ancestors

from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import is_float, shapes_of, substitute
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.batching.random_batches import fresh
from pymc_maxent.graph.batching.vectorize import AS_WRITTEN
from pymc_maxent.model.drawable import has_draws
from pymc_maxent.results.record import Record

POINTS = 32
# Relative to the sizes of the terms. Quadrature allows as much for rounding in a user's expression.
TOLERANCES = {"float64": 1e-5, "float32": 3e-3}


def require_tilt(record: Record) -> None:
    """Every other term of the two models is a copy, and cancels."""
    old, new, solution = record.original, record.model, record.solution
    features = record.statement.tensors(np.array(solution.nuisance))
    terms = [pt.constant(solution.log_z, dtype="float64")]
    for block, feature in zip(record.statement.blocks, features, strict=True):
        lam = solution.lam[block.rows].reshape(block.shape)
        terms.append(pt.where(lam != 0, lam * feature, 0.0).sum())
    terms += [p for p in new.potentials if p.name == record.tilt_name]
    for name in record.replaced:
        terms += [
            sign * logp(model[name], old[name], warn_rvs=False).sum()
            for sign, model in ((1, new), (-1, old))
        ]

    points: dict[Variable, Variable] = {}
    upstream = set(ancestors(features))
    for rv in (rv for rv in old.free_RVs if rv in upstream):
        points[rv] = points[new[rv.name]] = _point(rv, points)
    (values,) = BatchFunction(substitute([pt.stack(terms)], points), mode=AS_WRITTEN)(POINTS)
    values = values[np.isfinite(values[:, : 1 + len(features)]).all(axis=1)]

    single = any(x.dtype == "float32" for x in points)
    allowed = TOLERANCES["float32" if single else "float64"] * (1 + abs(values).sum(axis=1))
    with np.errstate(invalid="ignore"):  # a draw may round onto the edge of its support
        misses = abs(values.sum(axis=1)) > allowed
    if misses.any():
        raise ConvergenceError(
            f"The updated model's log density misses the tilt for {record.statement.quote()} by "
            f"{abs(values.sum(axis=1))[misses].max():.2g}, so it is not returned. If solution= was "
            "given, leave it out; if not, this is a fault in pymc-maxent."
        )


def _point(rv: Variable, parents: dict[Variable, Variable]) -> Variable:
    """A draw of a variable given its parents' points, or any value if it cannot be drawn."""
    if has_draws(rv):
        return substitute([rv], parents)[0]
    plain = pt.ones(shapes_of([rv])[0], dtype=rv.dtype)
    plain = (
        fresh(pt.random.uniform, size=plain.shape).astype(rv.dtype) if is_float(rv) else 0 * plain
    )
    return rv.type.filter_variable(plain)
