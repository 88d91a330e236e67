"""Constraints become one flat list of features, with a target and a label for each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph import Variable

from pymc_maxent.constraints.labels import Labelling
from pymc_maxent.constraints.language import Constraint, describe_target
from pymc_maxent.graphs import evaluate
from pymc_maxent.solvers.dual import ROUNDINGS, Array, Targets

MAX_CONSTRAINTS = 1000
UNLABELLED = Labelling({}, {})


@dataclass(frozen=True)
class Statement:
    """All of an update's constraints, with one entry per scalar feature."""

    constraints: list[Constraint]
    shapes: list[tuple[int, ...]]
    labels: list[str]
    lower: Array
    upper: Array
    sigma: Array

    def per_feature(self, values: Iterable[Any]) -> np.ndarray:
        """Repeat one value per constraint for each of that constraint's elements."""
        return np.repeat(list(values), [prod(shape) for shape in self.shapes])

    def split(self, values: Array) -> list[Array]:
        """Cut one value per feature into one array per constraint, in that constraint's shape."""
        parts = np.split(values, np.cumsum([prod(shape) for shape in self.shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    @property
    def is_probability(self) -> np.ndarray:
        return self.per_feature(c.statistic.is_probability for c in self.constraints)

    @property
    def target_texts(self) -> list[str]:
        return list(map(describe_target, self.lower, self.upper, self.sigma))

    def quote(self, indices: Iterable[int]) -> str:
        """Some of the constraints, as text for an error."""
        texts = self.target_texts
        quoted = [f"{self.labels[j]} {texts[j]}" for j in indices]
        if len(quoted) > 6:
            quoted[5:] = [f"{len(quoted) - 5} more"]
        return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))

    def targets(self, magnitude: Array | float = 0.0) -> Targets:
        """The solver's view, given the size of each feature's typical values."""
        dtypes = (c.statistic.expression.dtype for c in self.constraints)
        epsilon = self.per_feature(np.finfo(d).eps if "float" in d else 0.0 for d in dtypes)
        return Targets(self.lower, self.upper, self.sigma, ROUNDINGS * epsilon * magnitude)

    def require_usable(self, f: Array) -> None:
        """Refuse feature values, one row per feature, that have no expectation."""
        for j in np.flatnonzero(~np.isfinite(f).all(axis=1)):
            kind = "NaN" if np.isnan(f[j]).any() else "infinite"
            raise ValueError(
                f"The expression in {self.labels[j]} is {kind} on {np.mean(~np.isfinite(f[j])):.2%} "
                "of the prior. Make it finite wherever the prior has mass (look for a log, root, "
                "division or overflow), or narrow the prior."
            )
        for j in np.flatnonzero(self.is_probability):
            if not np.all((f[j] == 0) | (f[j] == 1)):
                raise ValueError(
                    f"{self.labels[j]} takes values other than 0 and 1, so it is not an event. "
                    "Give P a comparison, as in P(x > 1), or use E for a mean."
                )


def stack_features(values: Sequence[np.ndarray]) -> Array:
    """Arrays of shape (nodes, ...), one per constraint, as one row per feature."""
    rows = [value.reshape(len(value), -1).T for value in values]
    f = np.empty((sum(map(len, rows)), len(values[0])))
    return np.concatenate(rows, out=f)


def lower(
    constraints: list[Constraint],
    shapes: list[tuple[int, ...]],
    labelling: Labelling = UNLABELLED,
) -> Statement:
    """Check each target against its expression's shape and labels, and flatten them all."""
    count = sum(map(prod, shapes))
    if count > MAX_CONSTRAINTS:
        raise ValueError(
            f"There are {count:,} scalar constraints, and the limit is {MAX_CONSTRAINTS:,}. "
            "Constrain a summary, such as a mean over the elements."
        )
    labels: list[str] = []
    columns = []
    for constraint, shape in zip(constraints, shapes, strict=True):
        name = constraint.statistic.name
        if prod(shape) == 0:
            raise ValueError(f"{name} is empty: its shape is {shape}.")
        axes = labelling.axes(constraint.statistic.expression, shape)
        given = (constraint.lower, constraint.upper, constraint.sigma)
        column = np.array([labelling.align(_value(x), axes, name).ravel() for x in given])
        _require_sound_target(constraint, *column)
        columns.append(column)
        ticks = (range(axis.length) if axis.labels is None else axis.labels for axis in axes)
        labels += [f"{name}[{', '.join(map(str, at))}]" if at else name for at in product(*ticks)]
    return Statement(constraints, shapes, _numbered(labels), *np.concatenate(columns, axis=1))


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


def _require_sound_target(constraint: Constraint, lower: Array, upper: Array, sigma: Array) -> None:
    finite = np.concatenate([lower[np.isfinite(lower)], upper[np.isfinite(upper)]])
    faults = {
        "the target is NaN or missing. Give a number": np.isnan(lower) | np.isnan(upper),
        "the target is infinite. Give a finite one": np.isposinf(lower) | np.isneginf(upper),
        "the lower bound is above the upper. Write .between(lo, hi)": lower > upper,
        "sigma must be finite and not negative": ~(np.isfinite(sigma) & (sigma >= 0)),
        "a probability must lie in [0, 1]. Write 5% as 0.05": constraint.statistic.is_probability
        & ((finite < 0) | (finite > 1)),
    }
    for fault, found in faults.items():
        if found.any():
            raise ValueError(f"In {constraint}, {fault}.")


def _numbered(labels: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        seen[label] += 1
        numbered.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return numbered
