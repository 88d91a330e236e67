"""Turn constraints as the user wrote them into a `Statement`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable

from pymc_maxent.constraints.axes import Axis, Labelling
from pymc_maxent.constraints.labels import align, has_labels
from pymc_maxent.constraints.language import Constraint, Statistic
from pymc_maxent.constraints.printing import describe_number
from pymc_maxent.constraints.statement import Shape, Statement
from pymc_maxent.errors import InfeasibleError
from pymc_maxent.graph.basic import continuous_sources, evaluate
from pymc_maxent.graph.smoothness import is_piecewise_constant
from pymc_maxent.solvers.dual import Array

MAX_CONSTRAINTS = 1000
LARGEST_TARGET = 1e150
# In sd: well above the solver's tolerance, and below what makes two targets conflict.
ATOM_MARGIN = 2e-8
UNLABELLED = Labelling({}, {})

type AxesOf = Callable[[Any], list[Axis]]


def lower(
    constraints: list[Constraint],
    axes_of: AxesOf,
    labelling: Labelling = UNLABELLED,
    limit: int = MAX_CONSTRAINTS,
) -> Statement:
    """Check each target against its statistic's shape and labels, and flatten them all.

    `axes_of` describes the axes that one draw of an argument has.
    """
    placed = [_placed(constraint, axes_of, labelling) for constraint in constraints]
    count = sum(own.targets[0].size for own in placed)
    if count > limit:
        raise ValueError(
            f"There are {count:,} scalar constraints, and the limit is {limit:,}. "
            "Constrain a summary, such as a mean over the elements."
        )

    lowered, lowered_shapes, labels, columns = [], [], [], []
    for constraint, axes, shapes, aligned in placed:
        require_sound_target(constraint, *aligned)
        parts, shape = [constraint], aligned[0].shape
        if constraint.statistic.quantile:
            parts = as_probabilities(constraint, *aligned[:2])
            shapes = [shape, *shapes[1:]]
        for part in parts:
            targets = aligned if part is constraint else (part.lower, part.upper, 0.0)
            columns.append([np.broadcast_to(x, shape).ravel() for x in targets])
            lowered.append(part)
            lowered_shapes.append(shapes)
            labels += _element_labels(part.statistic.name, axes)
    return Statement(lowered, lowered_shapes, _numbered(labels), *np.concatenate(columns, axis=1))


class _Placed(NamedTuple):
    """A constraint with its axes, its arguments' shapes, and its bounds and errors along those."""

    constraint: Constraint
    axes: list[Axis]
    shapes: list[Shape]
    targets: list[Array]


def _placed(constraint: Constraint, axes_of: AxesOf, labelling: Labelling) -> _Placed:
    """Align a constraint's targets, and leave out the elements that they do not name."""
    statistic = constraint.statistic
    own_axes = [axes_of(argument) for argument in statistic.arguments]
    shapes = [tuple(axis.length for axis in axes) for axes in own_axes]
    shape = _common_shape(constraint, shapes)
    axes = [_common_axis(own_axes, place, shape[place]) for place in range(-len(shape), 0)]
    if statistic.axes is not None and tuple(axis.length for axis in statistic.axes) == shape:
        axes = list(statistic.axes)
    given = [_value(x) for x in (constraint.lower, constraint.upper, constraint.sigma)]
    targets = [
        align(value, axes, labelling.coords, statistic.name, unnamed)
        for value, unnamed in zip(given, (-np.inf, np.inf, np.nan), strict=True)
    ]
    if not any(map(has_labels, given[:2])):
        return _Placed(constraint, axes, shapes, targets)

    is_named = ~(np.isneginf(targets[0]) & np.isposinf(targets[1]))
    arguments = list(statistic.tensors if statistic.is_symbolic else statistic.arguments)
    for place in range(-len(shape), 0):
        kept = np.flatnonzero(np.moveaxis(is_named, place, 0).reshape(shape[place], -1).any(axis=1))
        if not 0 < len(kept) < shape[place]:
            continue
        if axes[place].labels is None:
            axes[place] = axes[place]._replace(labels=pd.RangeIndex(shape[place]))
        axes[place], targets = axes[place].take(kept), [x.take(kept, place) for x in targets]
        for i, own in enumerate(shapes):
            if len(own) >= -place and own[place] == shape[place]:
                before = len(own) + place
                arguments[i] = arguments[i][(*[slice(None)] * before, kept)]
                shapes[i] = (*own[:before], len(kept), *own[before + 1 :])
        statistic = replace(statistic, arguments=tuple(arguments), axes=axes)
    return _Placed(replace(constraint, statistic=statistic), axes, shapes, targets)


def _common_axis(own_axes: list[list[Axis]], place: int, length: int) -> Axis:
    """The best described of the arguments' axes at a place, counted from the end."""
    found = (axes[place] for axes in own_axes if len(axes) >= -place)
    full = [axis for axis in found if axis.length == length]
    return max(full, key=lambda axis: (axis.labels is not None, axis.dim is not None))


def as_probabilities(constraint: Constraint, lower: Any, upper: Any) -> list[Constraint]:
    """A quantile lies in [lower, upper] exactly when P(g > upper) ≤ 1 − q ≤ P(g ≥ lower)."""
    statistic = constraint.statistic
    g, tail = statistic.arguments[0], round(1 - (statistic.quantile or 0), 15)
    if symbolic_parts(constraint.sigma) or has_labels(constraint.sigma) or np.any(constraint.sigma):
        raise TypeError(
            f"{statistic} cannot take an error. Give it to the probability instead: "
            "P(x <= value).near(q, sigma)."
        )
    if isinstance(g, Variable):
        g = statistic.tensors[0]
        has_atoms = is_piecewise_constant(g, continuous_sources(g)[0])
    else:
        lower, upper = np.asarray(lower)[..., None], np.asarray(upper)[..., None]
        has_atoms = bool((g == lower).any() or (g == upper).any())

    # On the very bound the quantile is ambiguous, and the usual rule picks the value below.
    margin = has_atoms * ATOM_MARGIN * np.sqrt(tail * (1 - tail))

    def event(symbol: str, value: Any) -> Statistic:
        is_one = isinstance(value, np.ndarray) and value.size == 1
        shown = describe_number(value.item() if is_one else value)
        indicator = g > value if symbol == ">" else g >= value
        name = f"{statistic.name}: P[{symbol} {shown}]"
        arguments = (indicator, *statistic.arguments[1:])
        return Statistic(statistic.kind, arguments, name, True, axes=statistic.axes, margin=margin)

    if constraint.lower is constraint.upper and not has_atoms:
        return [event(">", upper) == tail]
    above = [event(">=", lower) >= tail + margin] if is_bounded(constraint.lower) else []
    return above + ([event(">", upper) <= tail - margin] if is_bounded(constraint.upper) else [])


def is_bounded(bound: Any) -> bool:
    """Whether a constraint gives this bound at all."""
    return not (isinstance(bound, float) and np.isinf(bound))


def tensor_axes(
    expressions: Sequence[Variable], shapes: Sequence[Shape], labelling: Labelling = UNLABELLED
) -> AxesOf:
    """`axes_of` for expressions of known shapes."""
    known = dict(zip(expressions, shapes, strict=True))
    return lambda expression: labelling.axes(expression, known[expression])


def arguments_of(constraints: list[Constraint]) -> list[Any]:
    return [argument for constraint in constraints for argument in constraint.statistic.arguments]


def _common_shape(constraint: Constraint, shapes: list[Shape]) -> Shape:
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"The arguments of {constraint.statistic} have shapes {shapes}, which do not broadcast."
        ) from None
    if prod(shape) == 0:
        raise ValueError(f"{constraint.statistic} is empty: its shape is {shape}.")
    return shape


def _element_labels(name: str, axes: list[Axis]) -> list[str]:
    ticks = (range(axis.length) if axis.labels is None else axis.labels for axis in axes)
    return [f"{name}[{', '.join(map(str, at))}]" if at else name for at in product(*ticks)]


def symbolic_parts(value: object) -> list[Variable]:
    """The PyTensor variables in a target, which may be a nested list."""
    if isinstance(value, list | tuple):
        return [part for item in value for part in symbolic_parts(item)]
    return [value] if isinstance(value, Variable) else []


def _value(target: Any) -> Any:
    if isinstance(target, list | tuple):
        return [_value(item) for item in target]
    if not isinstance(target, Variable):
        return target
    (value,) = evaluate([target])
    return xr.DataArray(value, dims=target.type.dims) if hasattr(target.type, "dims") else value


def require_sound_target(constraint: Constraint, lower: Array, upper: Array, sigma: Array) -> None:
    finite = np.concatenate([lower[np.isfinite(lower)], upper[np.isfinite(upper)]])
    faults = {
        "the target is NaN or missing. Give a number": np.isnan(lower) | np.isnan(upper),
        "the target is infinite. Give a finite one": np.isposinf(lower) | np.isneginf(upper),
        "the target is too large or too small to square. Change its units": (
            (np.maximum(lower, -upper) > LARGEST_TARGET)
            | ((lower == upper) & (lower != 0) & (abs(lower) < 1 / LARGEST_TARGET))
        ),
        "the lower bound is above the upper. Write .between(lo, hi)": lower > upper,
        "sigma must be finite and not negative": ~(np.isfinite(sigma) & (sigma >= 0)),
        "a probability must lie in [0, 1]. Write 5% as 0.05": constraint.statistic.is_probability
        & ((finite < 0) | (finite > 1)),
    }
    for fault, found in faults.items():
        if found.any():
            raise ValueError(f"In {constraint}, {fault}.")
    least, most = constraint.statistic.kind.limits
    if np.any((sigma == 0) & ((upper <= least) | (lower >= most))):
        raise InfeasibleError(
            f"No tilt gives {constraint}, as that statistic lies strictly between {least:g} and "
            f"{most:g}. Move the target inside."
        )


def _numbered(labels: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        seen[label] += 1
        numbered.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return numbered
