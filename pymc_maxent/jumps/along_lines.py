"""A transform that warps one variable along some lines, at thresholds that others may move."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_maxent.graph.basic import substitute
from pymc_maxent.graph.inversion import Root
from pymc_maxent.jumps.nearby_normal import nearby_normal
from pymc_maxent.jumps.steer import carrier
from pymc_maxent.jumps.warp import Warp


@dataclass(frozen=True)
class Elements:
    """Coordinates that are some of a variable's own elements."""

    index: np.ndarray

    def read(self, u: TensorVariable) -> TensorVariable:
        return u.ravel()[self.index]

    def write(self, u: TensorVariable, s: TensorVariable) -> TensorVariable:
        return u.ravel()[self.index].set(s).reshape(u.shape, ndim=u.ndim)


@dataclass(frozen=True)
class Predictors:
    """Coordinates s = W·u, each moved along its row of C, where W·Cᵀ is the identity."""

    w: np.ndarray
    c: np.ndarray

    def read(self, u: TensorVariable) -> TensorVariable:
        return (self.w * u.ravel()).sum(axis=1)

    def write(self, u: TensorVariable, s: TensorVariable) -> TensorVariable:
        shift = (self.c.T * (s - self.read(u))).sum(axis=1)
        return u + shift.reshape(u.shape, ndim=u.ndim)


@dataclass(frozen=True)
class Thresholds:
    """Rows of thresholds, with one for each coordinate, that do not depend on the coordinates."""

    lines: Elements | Predictors
    base: Transform
    rows: list[Root]
    """Graphs of `u` and `others`, in the constrained space if the lines are `Elements`."""
    u: TensorVariable
    others: list[TensorVariable]

    def at(
        self, u: TensorVariable, inputs: Sequence[Variable], others: Sequence[Variable]
    ) -> list[Root]:
        """The thresholds in the unconstrained space."""
        by_elements = isinstance(self.lines, Elements)
        new = dict(zip(self.others, others, strict=True))
        new[self.u] = self.base.backward(u, *inputs) if by_elements else u
        flat = substitute([part for row in self.rows for part in row], new)
        rows = list(map(Root, flat[::2], flat[1::2]))
        return [self._unconstrained(row, u, inputs) for row in rows] if by_elements else rows

    def _unconstrained(self, row: Root, u: TensorVariable, inputs: Sequence[Variable]) -> Root:
        inside = self.base.backward(pt.zeros(u.shape), *inputs)

        def forward(value: TensorVariable) -> TensorVariable:
            return self.lines.read(self.base.forward(self.lines.write(inside, value), *inputs))

        trial = forward(row.value)
        exists = row.exists & ~pt.isnan(trial) & ~pt.isinf(trial)
        return Root(forward(pt.where(exists, row.value, self.lines.read(inside))), exists)


class JumpsAlongLines(Transform):
    """`base`, and then a warp of each coordinate."""

    name = "jumps"

    def __init__(
        self,
        lines: Elements | Predictors,
        base: Transform,
        warp: "Warp | MovingWarp",
        tilt_names: Sequence[str],
    ) -> None:
        self.lines, self.base, self.warp, self.tilt_names = lines, base, warp, tuple(tilt_names)

    def forward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        u = pt.as_tensor(self.base.forward(value, *inputs))
        return self._write(u, self._warp(u, inputs).forward(self.lines.read(u)))

    def backward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return self.base.backward(self._unwarp(value, inputs)[0], *inputs)

    def log_jac_det(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        u, log_slope = self._unwarp(value, inputs)
        return (log_slope.sum() + self.base.log_jac_det(u, *inputs).sum()).astype(u.dtype)

    def _unwarp(self, z: TensorVariable, inputs: Sequence[Variable]) -> tuple[TensorVariable, ...]:
        z = pt.as_tensor(z)
        s, log_slope = self._warp(z, inputs).backward(self.lines.read(z))
        return self._write(z, s), log_slope

    def _warp(self, u: TensorVariable, inputs: Sequence[Variable]) -> Warp:
        # z and u differ only in their coordinates, so either gives the same thresholds.
        return self.warp if isinstance(self.warp, Warp) else self.warp.at(u, inputs)

    def _write(self, u: TensorVariable, s: TensorVariable) -> TensorVariable:
        return pt.specify_shape(self.lines.write(u, s.astype(u.dtype)), u.type.shape).astype(
            u.dtype
        )


@dataclass(frozen=True)
class GivenParents:
    """The location and scale that a variable's prior gives some of its elements."""

    op: RandomVariable
    base: Transform
    lines: Elements

    def at(self, u: TensorVariable, inputs: Sequence[Variable]) -> list[TensorVariable]:
        prior = self.op.make_node(*inputs).outputs[-1]
        normal = nearby_normal(prior, self.base, list(inputs), u.ndim, rounds=2)
        return [self.lines.read(pt.broadcast_to(x, u.shape)) for x in normal]


@dataclass(frozen=True)
class MovingWarp:
    """A warp whose thresholds move. Its centre may follow the first of them, or the parents."""

    thresholds: Thresholds
    jumps: np.ndarray
    loc: np.ndarray
    pull: np.ndarray
    scale: np.ndarray
    parents: GivenParents | None = None
    """If given, `loc` and `scale` are in its units."""

    def at(self, u: TensorVariable, inputs: Sequence[Variable]) -> Warp:
        node = carrier(inputs)
        rows = self.thresholds.at(u, inputs, node.inputs[1:] if node else [])
        loc, scale = (
            self.loc + self.pull * rows[0].value if self.pull.any() else self.loc,
            self.scale,
        )
        if self.parents is not None:
            centre, unit = self.parents.at(u, inputs)
            loc, scale = centre + unit * loc, unit * scale
        jumps = [jump * row.exists for jump, row in zip(self.jumps, rows, strict=True)]
        return Warp.of(loc, scale, [row.value for row in rows], jumps)
