"""Line up the constraints' draws and the base weights, check them, and lower the constraints."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_maxent.constraints.axes import Axis
from pymc_maxent.constraints.kinds import MEAN, difference
from pymc_maxent.constraints.language import Constraint, Statistic
from pymc_maxent.constraints.lowering import lower
from pymc_maxent.constraints.statement import Statement, require_event
from pymc_maxent.reweighting.layout import Layout
from pymc_maxent.reweighting.reading import Columns, Draws, is_lazy, read

MAX_ROWS, MAX_CELLS = 500_000_000, 10_000_000_000  # in memory; Dask arrays have no limit
MAX_CONSTRAINTS = {"newton": 5_000, "cg": 200_000, "iis": 200_000}
RANKING = difference(MEAN, MEAN).entries


class Inputs(NamedTuple):
    """A statement whose arguments are arrays with the draws on their last axis, or `Columns`."""

    statement: Statement
    layout: Layout
    log_weights: Any
    """None where the base weights are equal."""
    lightest: float
    """The lowest finite log weight."""
    is_single_precision: bool

    @property
    def parts(self) -> list[Any]:
        """The statement's values, as matrices with a row per draw."""
        return [
            part
            for constraint in self.statement.constraints
            for argument in constraint.statistic.arguments
            for part in _matrices(argument, self.layout.size)
        ]


def _matrices(argument: Any, n: int) -> list[Any]:
    if isinstance(argument, Columns):
        return [column[:, None] for column in argument.arrays]
    return [argument.T if argument.ndim == 2 else argument.reshape((-1, n)).T]


def prepare(constraints: list[Constraint], weights: Any, solver: str) -> Inputs:
    """Everything that `reweight` is given, in one order and known to be usable but for NaNs."""
    named = {id(x): (x, c.statistic.name) for c in constraints for x in c.statistic.arguments}
    found = {key: read(*item) for key, item in named.items()}
    # The input with the most labels decides how the weights are labelled.
    lead = max(found, key=lambda key: _rank(found[key].layout))
    layout, lead_name = found[lead].layout, named[lead][1]
    _require_size(list(found.values()), layout.size, solver)
    found = {key: _aligned(x, layout, named[key][1], lead_name) for key, x in found.items()}

    arguments = {key: _draws_last(x.values) for key, x in found.items()}
    axes = {id(arguments[key]): x.axes for key, x in found.items()}
    converted = []
    for constraint in constraints:
        own = tuple(arguments[id(x)] for x in constraint.statistic.arguments)
        statistic = _on_arrays(replace(constraint.statistic, arguments=own), axes)
        converted.append(replace(constraint, statistic=statistic))
    statement = lower(converted, lambda x: axes[id(x)], limit=MAX_CONSTRAINTS["cg"])

    log_weights, lightest = None, 0.0
    if weights is not None:
        base = _aligned(read(weights, "weights"), layout, "weights", lead_name)
        log_weights, lightest = _log_weights(base, layout)
        layout = max(layout, base.layout, key=_rank) if _rank(layout) == (0, 0) else layout
    numbers = [*arguments.values(), *(x for c in constraints for x in (c.lower, c.upper))]
    return Inputs(statement, layout, log_weights, lightest, any(map(_is_single, numbers)))


def _rank(layout: Layout) -> tuple[int, int]:
    return len(layout.dims), sum(index is not None for index in layout.indexes)


def _is_single(values: Any) -> bool:
    if isinstance(values, Columns):
        return any(map(_is_single, values.arrays))
    dtype = getattr(values, "dtype", None)
    return dtype is not None and dtype.kind == "f" and dtype.itemsize < 8


def _require_size(inputs: list[Draws], n: int, solver: str) -> None:
    widths = [int(np.prod([axis.length for axis in x.axes])) for x in inputs]
    if sum(widths) > MAX_CONSTRAINTS[solver]:
        way_out = "Use solver='cg', which forms no Hessian." if solver == "newton" else ""
        raise ValueError(
            f"There are {sum(widths):,} constraints, and the limit for solver={solver!r} is "
            f"{MAX_CONSTRAINTS[solver]:,}. {way_out} Draws go along the first axis."
        )
    cells = sum(
        n * m for x, m in zip(inputs, widths, strict=True) if not scipy.sparse.issparse(x.values)
    )
    if (n > MAX_ROWS or cells > MAX_CELLS) and not any(is_lazy(x.values) for x in inputs):
        raise ValueError(
            f"There are {n:,} rows and {cells:,} values, and the limits in memory are "
            f"{MAX_ROWS:,} and {MAX_CELLS:,}. Pass Dask arrays, which are read a chunk at a time."
        )


def _aligned(draws: Draws, layout: Layout, name: str, lead_name: str) -> Draws:
    """The input with its draws in the layout's order."""
    shape = getattr(draws.values, "shape", ())
    if len(layout.shape) == 2 and _rank(draws.layout) == (0, 0) and shape[:2] == layout.shape:
        return Draws(draws.values.reshape(layout.size, *shape[2:]), layout, draws.axes[1:])
    if draws.layout is layout or (order := layout.order_of(draws.layout, name, lead_name)) is None:
        return draws
    if isinstance(draws.values, Columns):
        return draws._replace(values=Columns([x[order] for x in draws.values.arrays]))
    return draws._replace(values=draws.values[order])


def _draws_last(values: Any) -> Any:
    if isinstance(values, Columns):
        return values
    return values.T if values.ndim <= 2 else np.moveaxis(values, 0, -1)


def _on_arrays(statistic: Statistic, axes: dict[int, list[Axis]]) -> Statistic:
    """Check a statistic's arguments, and make a ranking of means into the mean that it is."""
    for first, second in combinations(statistic.arguments, 2):
        _require_same_elements(axes[id(first)], axes[id(second)], statistic.name)
    if statistic.is_probability and not statistic.kind.is_conditional:
        for values in _stored(statistic.arguments[0]):
            if values.dtype != bool:  # a NaN is reported later, with its row
                require_event(np.where(np.isnan(values), 0, values), statistic.name)
    if statistic.kind is MEAN and not statistic.quantile:
        return statistic

    if any(map(scipy.sparse.issparse, statistic.arguments)):
        raise TypeError(
            f"{statistic} would make sparse features dense. Pass dense columns for it, or state it "
            "as the mean of a sparse feature."
        )
    arguments = [x.stacked().T if isinstance(x, Columns) else x for x in statistic.arguments]
    for new, old in zip(arguments, statistic.arguments, strict=True):
        axes[id(new)] = axes[id(old)]
    if statistic.kind.entries != RANKING or not _broadcast(*(x.shape for x in arguments)):
        return replace(statistic, arguments=tuple(arguments))
    gap = arguments[0].astype(np.float64) - arguments[1]
    widest = max((axes[id(x)] for x in arguments), key=len)
    is_same = tuple(axis.length for axis in widest) == gap.shape[:-1]
    axes[id(gap)] = widest if is_same else [Axis(n) for n in gap.shape[:-1]]
    return replace(statistic, kind=MEAN, arguments=(gap,))


def _broadcast(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return all(i == j or 1 in (i, j) for i, j in zip(a[::-1], b[::-1], strict=False))


def _stored(argument: Any) -> Iterator[Any]:
    if isinstance(argument, Columns):
        yield from argument.arrays
    else:
        yield argument.data if scipy.sparse.issparse(argument) else argument


def _require_same_elements(first: list[Axis], second: list[Axis], name: str) -> None:
    """Arguments are paired by position, which must not be at odds with their labels."""
    names = {axis.dim for axis in first} & {axis.dim for axis in second} - {None}
    for a, b in zip(first[::-1], second[::-1], strict=False):
        own, other = (() if x.labels is None else tuple(x.labels) for x in (a, b))
        is_shuffled = own != other and set(own) == set(other)
        if is_shuffled or (a.dim != b.dim and names & {a.dim, b.dim}):
            raise ValueError(
                f"The arguments of {name} have the same labels in different orders. Put them in "
                "one order, or pass plain arrays to pair them by position."
            )


def _log_weights(base: Draws, layout: Layout) -> tuple[Any, float]:
    """The log of each weight over the largest, and the lowest of those that is finite."""
    if any(axis.length != 1 for axis in base.axes) or scipy.sparse.issparse(base.values):
        raise ValueError("weights must be dense, with one number for each draw.")
    weights: Any = base.values.stacked() if isinstance(base.values, Columns) else base.values
    weights = weights.reshape(layout.size).astype(np.float64, copy=False)
    least, most = float(weights.min()), float(weights.max())
    if not 0 <= least <= most < np.inf:
        row = int((~np.isfinite(weights) | (weights < 0)).argmax())
        value = float(weights[row])
        raise ValueError(
            f"The base weight at {layout.describe(row)} is {'NaN' if np.isnan(value) else value}. "
            "Weights must be finite and not negative."
        )
    if most == 0:
        raise ValueError("Every base weight is 0. At least one must be positive.")
    if least == 0:
        least = float(np.where(weights > 0, weights, most).min())
    log_weights = weights.map_blocks(_log) if is_lazy(weights) else _log(weights)
    log_weights -= np.log(most)
    return log_weights, np.log(least) - np.log(most)


def _log(weights: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(weights)


def require_finite(values: Any, labels: list[str], layout: Layout) -> None:
    """Name the first value of a matrix, with a row per draw, that is NaN or infinite."""
    if values.dtype.kind != "f":
        return
    if scipy.sparse.issparse(values):
        entries = values.tocoo()
        if not (broken := ~np.isfinite(entries.data)).any():
            return
        row, column, value = (x[broken.argmax()] for x in (*entries.coords, entries.data))
    else:
        if not (broken := ~np.isfinite(values)).any():
            return
        row = int(broken.any(axis=1).argmax())
        column = int(broken[row].argmax())
        value = float(values[row, column])
    raise ValueError(
        f"{labels[column]} is {'NaN or missing' if np.isnan(value) else 'infinite'} at "
        f"{layout.describe(row)}. Drop or fill in such rows."
    )
