"""Which quantities `plot_update` shows, and what the constraints say about each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.graph.basic import equal_computations
from pytensor.tensor.random.type import RandomType

from pymc_maxent.constraints.kinds import MEAN
from pymc_maxent.constraints.printing import describe
from pymc_maxent.graph.basic import evaluate, operation_name, shapes_of
from pymc_maxent.graph.smoothness import COMPARISONS
from pymc_maxent.plots.targets import stated

if TYPE_CHECKING:
    from pymc_maxent.results.record import Record

MAX_UNASKED = 4  # panels for a variable that is shown only for its closed form


@dataclass
class Panel:
    """One element of a quantity."""

    name: str
    statements: list[str] = field(default_factory=list)
    means: list[float] = field(default_factory=list)
    """The bounds on its mean."""
    thresholds: list[float] = field(default_factory=list)


@dataclass
class Quantity:
    """An expression of the original model, with a panel per element."""

    tensor: Variable
    shape: tuple[int, ...]
    panels: list[Panel]


def quantities(record: Record, var_names: Sequence[str] | None) -> list[Quantity]:
    """The named variables, or else whatever is constrained or has a closed form."""
    model, statement, found = record.original, record.statement, []
    small = [
        name for name in record.closed_forms if np.prod(shapes_of([model[name]])[0]) <= MAX_UNASKED
    ]
    for name in small if var_names is None else var_names:
        if name not in model or model[name] not in model.unobserved_RVs:
            raise ValueError(f"The model has no free variable or Deterministic named {name!r}.")
        found.append(_quantity(record, model[name]))

    for constraint, block in zip(statement.constraints, statement.blocks, strict=True):
        statistic = constraint.statistic
        for place, argument in enumerate(
            statistic.arguments[: len(statistic.arguments) - block.kind.is_conditional]
        ):
            tensor, threshold = _compared(argument)
            quantity = next((q for q in found if equal_computations([q.tensor], [tensor])), None)
            if quantity is None and var_names is None:
                found.append(quantity := _quantity(record, tensor))
            if quantity is None or place:
                continue
            owners = np.arange(len(quantity.panels)).reshape(quantity.shape)
            rows = range(block.rows.start, block.rows.stop)
            spread = (np.broadcast_to(x, block.shape).ravel() for x in (owners, threshold))
            for row, owner, cut in zip(rows, *spread, strict=True):
                panel = quantity.panels[owner]
                panel.statements.append(stated(record.solution, row))
                if not np.isnan(cut):
                    panel.thresholds.append(float(cut))
                elif block.kind is MEAN:
                    panel.means += [statement.lower[row], statement.upper[row]]
    return found


def _quantity(record: Record, tensor: Variable) -> Quantity:
    model, (shape,), name = record.original, shapes_of([tensor]), describe(tensor)
    dims = model.named_vars_to_dims.get(tensor.name) or [None] * len(shape)
    ticks = (model.coords.get(dim) or range(size) for dim, size in zip(dims, shape, strict=True))
    names = (f"{name}[{', '.join(map(str, at))}]" if at else name for at in product(*ticks))
    return Quantity(tensor, shape, [Panel(name) for name in names])


def _compared(argument: Variable) -> tuple[Variable, np.ndarray]:
    """An event `g > c` is better seen as g with a mark at c. Anything else has no mark."""
    event = argument
    while event.owner and operation_name(event.owner.op) in ("viewop", "identity", "cast"):
        event = event.owner.inputs[0]
    if event.owner and operation_name(event.owner.op) in COMPARISONS:
        left, right = event.owner.inputs
        for g, cut in ((left, right), (right, left)):
            if not any(isinstance(v.type, RandomType) for v in ancestors([cut])):
                while (
                    g.owner
                    and operation_name(g.owner.op) == "dimshuffle"
                    and not g.owner.inputs[0].ndim
                ):
                    g = g.owner.inputs[0]
                return g, evaluate([pt.as_tensor(cut, allow_xtensor_conversion=True)])[0]
    return argument, np.array(np.nan)
