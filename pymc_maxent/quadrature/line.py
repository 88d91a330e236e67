"""One scalar variable's log density and a statement's values, as functions of NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import SplineWrapper
from pytensor.graph import Apply, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from pymc_maxent.batching.integers import integers_needed
from pymc_maxent.batching.vectorize import Vectorized
from pymc_maxent.constraints.printing import operation_name
from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.internals import vectorize_node
from pymc_maxent.solvers.dual import Array

# What is 0 where an operation jumps, bends or blows up.
JUMPS: dict = dict.fromkeys(("gt", "lt", "ge", "le"), lambda a, b: [a - b]) | {
    "sign": lambda a: [a]
}
BENDS = {
    **dict.fromkeys(("eq", "neq", "maximum", "minimum"), lambda a, b: [a - b]),
    **dict.fromkeys(("abs", "log", "log2", "log10", "sqrt"), lambda a: [a]),
    "clip": lambda a, low, high: [a - low, a - high],
    "log1p": lambda a: [a + 1],
    "truediv": lambda _, b: [b],
    "reciprocal": lambda a: [a],
}
# And where it may put a peak too narrow for any node to land on.
PEAKED = {"sqr": lambda a: [a], "pow": lambda a, _: [a]}


def switches_of(
    outputs: Sequence[Variable], x: Variable, table: dict = JUMPS | BENDS | PEAKED
) -> list[TensorVariable]:
    """Expressions of `x` that change sign wherever `outputs` may stop being smooth."""
    moving, found = {x}, []
    for node in toposort(outputs, blockers=[x]):
        name = operation_name(node.op)
        if moving.isdisjoint(node.inputs) or name.startswith("shape"):
            continue
        moving.update(node.outputs)
        if isinstance(node.op, Elemwise) and name in table:
            parts = table[name](*(value.astype("float64") for value in node.inputs))
            found += [part for part in parts if x in ancestors([part])]
    return found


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
        self._count = len(outputs)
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
        results = self._function(len(x), x.astype(self._dtype), *parameters)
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
