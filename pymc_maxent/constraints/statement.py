"""All of an update's constraints, as one flat list of features with a target and a label each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.kinds import MEAN, Kind
from pymc_maxent.constraints.language import Constraint, describe_target
from pymc_maxent.solvers.dual import EPSILON, ROUNDINGS, Array, Targets

SMALLEST_FEATURE = 1e-150

type Shape = tuple[int, ...]


class Place(NamedTuple):
    """One constraint's place among the features and in the nuisance θ."""

    kind: Kind
    shape: Shape
    rows: slice
    nuisance: slice

    def entries(self, theta: np.ndarray) -> list[np.ndarray]:
        """This constraint's part of θ, as views that broadcast against nodes."""
        return list(theta[self.nuisance].reshape(-1, *self.shape, 1))


@dataclass(frozen=True)
class Statement:
    """Lowered constraints.

    A measure evaluates their arguments, as `values` with a row per element and a column per node.
    For plain expectations those are the features f. Other statistics make f from them and θ.
    """

    constraints: list[Constraint]
    argument_shapes: list[list[Shape]]
    labels: list[str]
    lower: Array
    upper: Array
    sigma: Array

    @cached_property
    def blocks(self) -> list[Place]:
        blocks, row, entry = [], 0, 0
        for constraint, shapes in zip(self.constraints, self.argument_shapes, strict=True):
            kind, shape = constraint.statistic.kind, np.broadcast_shapes(*shapes)
            size = prod(shape)
            count = 0 if kind is MEAN else size * len(kind.entries)
            blocks.append(Place(kind, shape, slice(row, row + size), slice(entry, entry + count)))
            row, entry = row + size, entry + count
        return blocks

    @property
    def is_linear(self) -> bool:
        return self.blocks[-1].nuisance.stop == 0

    @property
    def expressions(self) -> list[TensorVariable]:
        """What a measure evaluates."""
        return [tensor for c in self.constraints for tensor in c.statistic.tensors]

    def take(self, indices: Sequence[int]) -> "Statement":
        """Some of the constraints alone."""
        rows = self.rows_of(indices)
        return Statement(
            [self.constraints[i] for i in indices],
            [self.argument_shapes[i] for i in indices],
            [self.labels[j] for j in rows],
            *(column[rows] for column in (self.lower, self.upper, self.sigma)),
        )

    def in_terms_of(self, new: Mapping[Variable, Variable]) -> "Statement":
        """The same statement, with some variables replaced."""
        return replace(self, constraints=[c.in_terms_of(new) for c in self.constraints])

    def rows_of(self, indices: Sequence[int]) -> np.ndarray:
        return np.r_[tuple(self.blocks[i].rows for i in indices)]

    def nuisance_of(self, indices: Sequence[int]) -> np.ndarray:
        return np.r_[tuple(self.blocks[i].nuisance for i in indices)]

    def arguments(self, values: Array) -> Iterator[tuple[Place, list[Array]]]:
        """Each constraint's arguments, cut out of `values`."""
        start = 0
        for block, shapes in zip(self.blocks, self.argument_shapes, strict=True):
            arguments = []
            for shape in shapes:
                arguments.append(values[start : start + prod(shape)].reshape(*shape, -1))
                start += prod(shape)
            yield block, arguments

    def features(self, values: Array, theta: Array) -> Array:
        """f at each node, one row per feature."""
        if self.is_linear:
            return values
        f = np.empty((len(self.labels), values.shape[1]))
        for block, arguments in self.arguments(values):
            entries = [] if block.kind is MEAN else block.entries(theta)
            with np.errstate(all="ignore"):
                f[block.rows].reshape(*block.shape, -1)[:] = block.kind.feature(entries, *arguments)
        return f

    def tensors(self, theta: Array) -> list[TensorVariable]:
        """f as one tensor per constraint."""
        features = []
        for block, constraint in zip(self.blocks, self.constraints, strict=True):
            entries = [] if block.kind is MEAN else [x[..., 0] for x in block.entries(theta)]
            features.append(block.kind.feature(entries, *constraint.statistic.tensors))
        return features

    def plug_in(self, values: Array, weights: Array, previous: Array | None = None) -> Array:
        """θ under some weights, and below it each entry's natural unit."""
        implied = np.empty((2, self.blocks[-1].nuisance.stop))
        for block, arguments in self.arguments(values):
            if block.kind is not MEAN:
                with np.errstate(all="ignore"):
                    last = None if previous is None else block.entries(previous)
                    entries = block.kind.plug_in(weights, last, *arguments)
                for row, column in zip(implied, zip(*entries, strict=True), strict=True):
                    for place, entry in zip(block.entries(row), column, strict=True):
                        place[:] = entry
        return implied

    def statistics(self, values: Array, weights: Array) -> Array:
        """The value of each constrained statistic under some weights."""
        theta = self.plug_in(values, weights)[0]
        parts = (
            arguments[0] @ weights if block.kind is MEAN else block.entries(theta)[0]
            for block, arguments in self.arguments(values)
        )
        return np.concatenate([np.ravel(part) for part in parts])

    def per_feature(self, values: Iterable[Any]) -> np.ndarray:
        """Repeat one value per constraint for each of that constraint's elements."""
        return np.repeat(list(values), [prod(block.shape) for block in self.blocks])

    @property
    def is_probability(self) -> np.ndarray:
        return self.per_feature(c.statistic.is_probability for c in self.constraints)

    @property
    def margins(self) -> Array:
        return self.per_feature(2 * c.statistic.margin for c in self.constraints)

    @property
    def is_expectation(self) -> np.ndarray:
        return self.per_feature(block.kind is MEAN for block in self.blocks)

    @property
    def target_texts(self) -> list[str]:
        return list(map(describe_target, self.lower, self.upper, self.sigma))

    def quote(self, indices: Iterable[int] | None = None) -> str:
        """Some of the constraints, or all, as text for an error."""
        texts = self.target_texts
        indices = range(len(texts)) if indices is None else indices
        quoted = [f"{self.labels[j]} {texts[j]}" for j in indices]
        if len(quoted) > 6:
            quoted[5:] = [f"{len(quoted) - 5} more"]
        return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))

    def targets(self, magnitude: Array | float = 0.0) -> Targets:
        """The solver's view, given the size of each feature's typical values."""
        epsilon = self.per_feature(_epsilon(c.statistic.arguments[0]) for c in self.constraints)
        rounding = ROUNDINGS * epsilon * magnitude + self.margins
        return Targets(self.lower, self.upper, self.sigma, rounding)

    def require_usable(self, values: Array, weights: np.ndarray | None = None) -> None:
        """Refuse values, at nodes of a prior, that have no expectation."""
        for constraint, (block, arguments) in zip(
            self.constraints, self.arguments(values), strict=True
        ):
            for argument in arguments:
                if not np.isfinite(argument).all():
                    broken = ~np.isfinite(
                        np.broadcast_to(argument, (*block.shape, values.shape[1]))
                    )
                    share = np.ravel(np.average(broken, axis=-1, weights=weights))
                    raise ValueError(
                        f"The expression in {self.labels[block.rows.start + share.argmax()]} is "
                        f"{'NaN' if np.isnan(argument).any() else 'infinite'} on {share.max():.2%} "
                        "of the prior. Make it finite wherever the prior has mass (look for a log, "
                        "root, division or overflow), or narrow the prior."
                    )
                if 0 < np.abs(argument).max(initial=0) < SMALLEST_FEATURE:
                    raise ValueError(
                        f"The expression in {constraint.statistic} is too small to square. "
                        "Change its units."
                    )
            events = arguments[: constraint.statistic.is_probability]
            for event in events + (arguments[-1:] if block.kind.is_conditional else []):
                if not constraint.statistic.is_averaged:
                    require_event(event, constraint.statistic.name)


def require_event(values: Any, name: str) -> None:
    if not np.all((values == 0) | (values == 1)):
        raise ValueError(
            f"{name} needs an event, but got values other than 0 and 1. "
            "Give it a comparison, such as x > 1, or use E for a mean."
        )


def _epsilon(argument: Any) -> float:
    """The relative rounding of an expression's values."""
    if not isinstance(argument, Variable):
        return EPSILON
    return float(np.finfo(argument.dtype).eps) if "float" in argument.dtype else 0.0


def stack_rows(values: Sequence[np.ndarray]) -> Array:
    """Arrays of shape (nodes, ...) as one float matrix, with a column per node."""
    rows = [value.reshape(len(value), prod(value.shape[1:])).T for value in values]
    return np.concatenate(rows, out=np.empty((sum(map(len, rows)), len(values[0]))))
