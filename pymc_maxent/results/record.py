"""Everything that is known about a finished update."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pymc import Model
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.results.solution import Solution


@dataclass(frozen=True, eq=False)
class Record:
    """The models before and after an update, and what joins them."""

    original: Model
    model: Model
    statement: Statement
    """In terms of the original model."""
    features: list[TensorVariable]
    """f in terms of the new model, one tensor per constraint."""
    solution: Solution
    on: Literal["prior", "posterior"]
    roles: Mapping[str, Literal["prior", "likelihood"]]
    """Of each Potential in the new model, the tilt included."""
    has_data: bool
    tilt_name: str | None
    """The tilt's Potential, unless every tilted variable has a tilted distribution instead."""
    closed_forms: Mapping[str, TensorVariable]
    """The standard distribution of each variable whose update is one."""
    replaced: list[str]
    """The variables that have a new distribution."""
    fingerprint: str
