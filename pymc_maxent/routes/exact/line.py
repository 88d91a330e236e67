"""One scalar variable's log density and a statement's values, as functions of NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import SplineWrapper
from pytensor.graph import Apply, Variable, ancestors
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.graph.batching.integers import integers_needed
from pymc_maxent.graph.batching.vectorize import Vectorized
from pymc_maxent.graph.internals import vectorize_node
from pymc_maxent.graph.smoothness import singularities, switches_of
from pymc_maxent.solvers.dual import Array

FIRST_BATCH, BATCH_CELLS = 128, 2**22  # the first batch shows how many points fit in a later one


@vectorize_node.register(SplineWrapper)
def _vectorize_spline(op: SplineWrapper, node: Apply, x: Variable) -> Apply:
    """`Interpolated` is elementwise, but would be called once per point."""
    return op.make_node(x)


class Curve:
    """Evaluates expressions of a scalar, and their switches, at many points."""

    def __init__(
        self,
        outputs: Sequence[Variable],
        x: Variable,
        parameters: Sequence[Variable],
        switches: Sequence[Variable] | None = None,
    ) -> None:
        # As floats, counts cannot wrap around.
        self._dtype = "int64" if integers_needed(list(outputs), [x]) else "float64"
        self._count, self._batch = len(outputs), FIRST_BATCH
        self._function = Vectorized(
            [*outputs, *(switches_of(outputs, x) if switches is None else switches)],
            [x, *parameters],
            [True] + [False] * len(parameters),
            [self._dtype] + [parameter.dtype for parameter in parameters],
        )

    def __call__(self, x: Array, parameters: Sequence[np.ndarray]) -> tuple[Array, Array]:
        if len(x) == 0:  # some Ops refuse an empty batch
            outputs, switches = self(np.zeros(1), parameters)
            return outputs[:, :0], switches[:, :0]
        if len(x) > self._batch:
            first = self(x[: (cut := self._batch)], parameters)
            later = (
                self(part, parameters) for part in np.split(x, range(cut, len(x), self._batch))[1:]
            )
            outputs, switches = map(np.hstack, zip(first, *later, strict=True))
            return outputs, switches
        results = self._function(len(x), x.astype(self._dtype), *parameters)
        if self._batch == len(x) == FIRST_BATCH:
            self._batch = 1 + max(FIRST_BATCH, BATCH_CELLS * len(x) // self._function.cells)
        rest = results[self._count :] or [np.ones(len(x))]
        return stack_rows(results[: self._count]), stack_rows(rest)


@dataclass(frozen=True)
class Line:
    """A prior on the real line or the integers, and what is integrated against it."""

    log_prior: Curve
    values: Curve
    is_discrete: bool
    is_normalised: bool
    """Whether the density is known to integrate to 1."""
    knots: Array
    """Points where the density may bend, which its graph does not show."""
    is_opaque: bool = False
    """Whether it may jump or bend at places that no switch shows."""
    parameters: Sequence[np.ndarray] = ()

    @classmethod
    def of(
        cls,
        x: TensorVariable,
        log_prior: TensorVariable,
        expressions: Sequence[Variable],
        is_normalised: bool,
        parameters: Sequence[Variable] = (),
    ) -> "Line":
        splines = (getattr(v.owner.op, "spline", None) for v in ancestors([log_prior]) if v.owner)
        knots = [spline.get_knots() for spline in splines if spline is not None]
        return cls(
            Curve([pt.as_tensor(log_prior)], x, parameters),
            Curve(expressions, x, parameters),
            is_discrete=not x.dtype.startswith("float"),
            is_normalised=is_normalised,
            knots=np.unique(np.concatenate([[], *knots])),
            is_opaque=any(
                own.behaviour.switches is None and not hasattr(own.node.op, "spline")
                for own in singularities([log_prior, *expressions], [x])
            ),
        )

    def at(self, parameters: Sequence[np.ndarray]) -> "Line":
        return replace(self, parameters=parameters)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """The log density above the values, and then the switches, with a column per point.

        Values are NaN outside the support, where an index might be out of range.
        """
        (log_prior,), prior_switches = self.log_prior(x, self.parameters)
        inside = np.isfinite(log_prior)
        values, switches = self.values(x[inside], self.parameters)
        rows = np.full((1 + len(values) + len(switches), len(x)), np.nan)
        rows[0] = np.where(inside, log_prior, -np.inf)
        rows[1:, inside] = np.vstack([values, switches])
        return rows[: 1 + len(values)], np.vstack([prior_switches, rows[1 + len(values) :]])
