"""Put the features of plain expectations where the solvers can make passes over them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_maxent.reweighting.inputs import Inputs
from pymc_maxent.reweighting.reading import is_lazy, joined
from pymc_maxent.solvers.dual import EPSILON, ROUNDINGS, Array, Targets
from pymc_maxent.solvers.rows import Rows, Table

GLIMPSE_ROWS = 64
SMALL_CELLS = 2**17  # a copy this small is one block's worth of memory
CONVERTED_CELLS = 2**23  # other dtypes and scattered columns are gathered once, up to this size
FAR_FROM_ZERO = 10.0  # in ranges: an offset beyond this would cost a variance too many digits
MAGNITUDES = (1e-100, 1e100)
SINGLE_EPSILON = float(np.finfo(np.float32).eps)


class Problem(NamedTuple):
    """Features and their targets, both measured from `origin`."""

    rows: Rows
    targets: Targets
    origin: Array
    lightest: float
    touches_edge: bool = False
    """Whether some target is known to equal the lowest or highest of the rows glimpsed."""


def tabulate(inputs: Inputs) -> Problem:
    statement, parts = inputs.statement, joined(inputs.parts)
    is_sparse = any(map(scipy.sparse.issparse, parts))
    is_chunked = any(map(is_lazy, [*parts, inputs.log_weights]))
    if is_sparse and is_chunked:
        raise TypeError("Sparse features cannot be mixed with Dask arrays. Use one or the other.")
    low, high = np.hstack([_glimpse(part) for part in parts])
    # An origin at the target keeps the residual exact, however far the tilt moves.
    hard = statement.sigma == 0
    centre = np.where(hard, low.clip(statement.lower, statement.upper), low)
    size = np.maximum(np.abs(low), np.abs(high))
    require_moderate(np.maximum(size, np.minimum(np.abs(centre), 1)), statement.labels)
    is_far = size > FAR_FROM_ZERO * (high - low)
    # A target far beyond the values would round them all to the same number.
    centre = np.where(np.abs(centre - low) > 1e3 * size, low, centre)

    rows: Rows
    if is_sparse:
        origin = np.where(is_far, centre, 0.0)
        rows = Table([_one_sparse_matrix(parts, origin)], inputs.log_weights)
    elif is_chunked:
        from pymc_maxent.reweighting.chunks import Chunks  # Dask is optional

        origin = centre
        rows = replace(Chunks.of(parts, inputs.log_weights), origin=origin)
    else:
        table = Table(parts, inputs.log_weights)
        is_copied = _is_worth_copying(table)
        origin = centre if is_copied or is_far.any() else np.zeros(len(centre))
        table = replace(table, origin=origin if origin.any() else None)
        rows = table.copied() if is_copied else table

    rounding = ROUNDINGS * EPSILON * np.abs(centre) + statement.margins
    if inputs.is_single_precision:  # shares that sum to 1 then do so only to seven digits
        rounding += np.minimum(SINGLE_EPSILON * np.abs(centre), 1e-6 * (high - low))
    targets = Targets(statement.lower - origin, statement.upper - origin, statement.sigma, rounding)
    touches = hard & ((statement.upper == low) | (statement.lower == high))
    return Problem(rows, targets, origin, inputs.lightest, bool(touches.any()))


def _glimpse(part: Any) -> Array:
    """The lowest and highest of each feature in a few rows: enough to see an offset."""
    if is_lazy(part):
        part = np.asarray(part[: 100 * GLIMPSE_ROWS])
    few = part[:: 1 + part.shape[0] // GLIMPSE_ROWS | 1]
    ends = [few.min(axis=0), few.max(axis=0)]
    return np.vstack(
        [x.toarray() for x in ends] if scipy.sparse.issparse(few) else ends, dtype=float
    )


def require_moderate(size: Array, labels: list[str]) -> None:
    """Refuse features whose squares would overflow or vanish. NaN is named later, with its row."""
    extreme = ((size > 0) & (size < MAGNITUDES[0])) | ((size > MAGNITUDES[1]) & (size < np.inf))
    if extreme.any():
        j = int(extreme.argmax())
        raise ValueError(
            f"{labels[j]} has values near {size[j]:.0e}, and the limits are {MAGNITUDES[0]:g} and "
            f"{MAGNITUDES[1]:g}. Change its units."
        )


def _is_worth_copying(table: Table) -> bool:
    cells = table.shape[0] * table.shape[1]
    has_doubles = any(part.dtype == np.float64 for part in table.parts)
    return cells <= SMALL_CELLS or (cells <= CONVERTED_CELLS and not has_doubles)


def _one_sparse_matrix(parts: list[Any], origin: Array) -> Any:
    blocks = [
        x if scipy.sparse.issparse(x) else scipy.sparse.csr_array(x, dtype=np.float64)
        for x in parts
    ]
    matrix = blocks[0] if len(blocks) == 1 else scipy.sparse.hstack(blocks, format="csr")
    matrix = matrix.astype(np.float64, copy=False)
    if origin.any():  # only columns that are far from zero, and so stored in full, have one
        ones = scipy.sparse.csr_array(np.ones((matrix.shape[0], 1)))
        matrix = matrix - ones @ scipy.sparse.csr_array(origin[None])
    return matrix
