"""The transform of a variable whose own density jumps, element by element."""

import warnings
from collections.abc import Callable, Sequence
from math import prod

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval
from pymc.logprob.transforms import CircularTransform, Transform
from pytensor.graph import Constant, Variable, graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

from pymc_maxent.graph.basic import evaluate, shapes_of
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.bisection import bisect
from pymc_maxent.graph.inversion import Root, guarded_roots
from pymc_maxent.graph.smoothness import inlined
from pymc_maxent.jumps.nearby_normal import nearby_normal
from pymc_maxent.jumps.steps import LEAST_JUMP, Step, steps_of
from pymc_maxent.jumps.warp import Warp

MAX_SCANNED = 64  # thresholds found by a scan, nearest to the centre first
SCAN = np.linspace(-12, 12, 4800)  # in standard deviations


class Unchanged(Transform):
    """Stands in for the transform of a variable that has none."""

    name, ndim_supp = "unchanged", 0

    def forward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return value

    def backward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return value

    def log_jac_det(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return pt.zeros_like(value)


def unwarped(transform: Transform | None) -> Transform:
    """What goes under a warp. An angle's jumps would recur on every turn, so it is kept to one."""
    if isinstance(transform, CircularTransform):
        return Interval(-np.pi, np.pi)
    return transform or Unchanged()


class ElementwiseJumps(Transform):
    """`base`, and then the warp that `warp_of(*rv_inputs)` gives."""

    name, ndim_supp = "jumps", 0

    def __init__(
        self, base: Transform, warp_of: Callable[..., Warp], fixed_edges: Sequence["Edge"] = ()
    ) -> None:
        self.base, self.warp_of, self.fixed_edges = base, warp_of, fixed_edges

    def forward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        z = self.warp_of(*inputs).forward(self.base.forward(value, *inputs))
        return _like(z, value)

    def backward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        u, _ = self.warp_of(*inputs).backward(value)
        return self.base.backward(_like(u, value), *inputs)

    def log_jac_det(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        u, log_slope = self.warp_of(*inputs).backward(value)
        return _like(log_slope, value) + self.base.log_jac_det(_like(u, value), *inputs)


def jump_transform(
    rv: TensorVariable, log_tilt: Callable[..., TensorVariable], base: Transform | None
) -> Transform | None:
    """The default transform of a tilted variable, under which its density has no jumps.

    `log_tilt(x, *rv_inputs)` is −λ·f(x), and must broadcast over leading axes of x. `base` is the
    prior's transform, which is returned where there are no jumps to cancel.
    """
    if not rv.dtype.startswith("float"):
        return base
    inputs = rv.owner.inputs
    density = _Density(rv.owner.op.prior, log_tilt, unwarped(base), rv.ndim, rv.dtype)
    x, steps = density.steps(inputs)
    if not steps:
        return base
    is_fixed = all(isinstance(leaf, Constant) for leaf in graph_inputs(_parameters(inputs)))
    found = [None if step.gap is None else guarded_roots(step.gap, x) for step in steps]
    counts = density.counts(found)
    scanned = None
    if any(own is None for own in found):
        scanned = density.scan(inputs) if is_fixed else None
        if scanned is None:
            warnings.warn(
                f"The density of {rv.name or 'a tilted variable'} may jump at points that cannot "
                "be solved for, and NUTS can stall at those. Write each event as a threshold on a "
                "monotone function of the variable, or sample it with pm.Slice.",
                UserWarning,
                stacklevel=2,
            )
    thresholds = scanned if scanned is not None else density.thresholds(inputs, counts)
    if not thresholds:
        return base
    if not is_fixed:
        return ElementwiseJumps(
            density.base, lambda *now: density.warp(density.thresholds(now, counts), now)
        )
    edges = density.edges(thresholds, inputs)
    values = evaluate([part for edge in edges for part in edge])
    live = [
        (pt.constant(t), pt.constant(jump))
        for t, jump in zip(values[::2], values[1::2], strict=True)
        if np.any(abs(jump) > LEAST_JUMP)
    ]
    if not live:
        return base
    warp = density.fitted(live, inputs, rounds=3).evaluated()
    return ElementwiseJumps(density.base, lambda *_: warp, live)


type Edge = tuple[TensorVariable, TensorVariable]  # a threshold, and the rise in log density there


class _Density:
    """A tilted variable's density, in the unconstrained space of `base`."""

    def __init__(
        self, prior: Callable, log_tilt: Callable, base: Transform, ndim: int, dtype: str
    ) -> None:
        self.prior, self.log_tilt, self.base = prior, log_tilt, base
        self.ndim, self.dtype = ndim, dtype

    def steps(self, inputs: Sequence[Variable]) -> tuple[TensorVariable, list[Step]]:
        """The tilt's steps at a scalar x. They have the batch axes, and then their own."""
        x = pt.scalar("x", dtype=self.dtype)
        tilt = self.log_tilt(pt.shape_padleft(x, self.ndim), *inputs)
        return x, steps_of(inlined([tilt], inputs)[0], [x], inputs)

    def counts(self, found: list[list[Root] | None]) -> list[int]:
        """How many thresholds each root stands for, as in x > [1, 2, 3]."""
        values = [root.value for own in found for root in own or ()]
        return [prod(shape[self.ndim :]) for shape in shapes_of(values)]

    def thresholds(self, inputs: Sequence[Variable], counts: list[int]) -> list[Root]:
        x, steps = self.steps(inputs)
        gaps = (step.gap for step in steps if step.gap is not None)
        found = [root for gap in gaps for root in guarded_roots(gap, x) or ()]
        inside = self.base.backward(pt.zeros((), dtype=self.dtype), *inputs)
        thresholds = []
        for root, count in zip(found, counts, strict=True):
            flat = [
                pt.flatten(a, self.ndim + 1) if a.ndim > self.ndim else a[..., None]
                for a in pt.broadcast_arrays(*root)
            ]
            for k in range(count):
                value, exists = (a[..., k] for a in flat)
                u = self.base.forward(value, *inputs)
                exists = exists & ~pt.isnan(u) & ~pt.isinf(u)
                u = self.base.forward(pt.where(exists, value, inside), *inputs)
                thresholds.append(Root(u, exists))
        return thresholds

    def scan(self, inputs: Sequence[Variable]) -> list[Root] | None:
        """Thresholds found numerically, where all elements have the same fixed density."""
        normal = nearby_normal(self.prior(*inputs), self.base, list(inputs), self.ndim, rounds=3)
        loc, scale = evaluate(list(normal))
        u = pt.scalar("u", dtype=self.dtype)
        tilt = self.log_tilt(self.base.backward(pt.shape_padleft(u, self.ndim), *inputs), *inputs)
        values = [step.value.ravel().astype("float64") for step in steps_of(tilt, [u], inputs)]
        if loc.size > 1 and (np.ptp(loc) > 0 or np.ptp(scale) > 0):
            return None
        grid = (loc.flat[0] + scale.flat[0] * SCAN).astype(self.dtype)
        function = BatchFunction([pt.concatenate(values)], {u: grid})
        (at_grid,) = function(len(grid), grid)
        cells = np.flatnonzero((at_grid[1:] != at_grid[:-1]).any(axis=1))
        cells = cells[np.argsort(abs(SCAN[cells]))][:MAX_SCANNED]
        _, high = bisect(
            lambda u: (function(len(u), u)[0] == at_grid[cells]).all(axis=1),
            grid[cells],
            grid[cells + 1],
        )
        return [Root(pt.constant(np.reshape(t, (1,) * self.ndim)), pt.constant(True)) for t in high]

    def edges(self, thresholds: list[Root], inputs: Sequence[Variable]) -> list[Edge]:
        t = pt.stack(pt.broadcast_arrays(*(root.value for root in thresholds)))
        exists = pt.stack(pt.broadcast_arrays(t[0], *(root.exists for root in thresholds))[1:])
        step = np.finfo(self.dtype).eps ** 0.7 * (abs(t) + 1e-2)
        below, above = (
            self.log_tilt(self.base.backward(u.astype(self.dtype), *inputs), *inputs)
            for u in (t - step, t + step)
        )
        # Features that share a threshold each see the whole jump.
        sharing = ((abs(t[:, None] - t[None]) < step[:, None]) & exists[None]).sum(axis=1)
        jump = above - below
        is_usable = exists & ~pt.isnan(jump) & ~pt.isinf(jump)
        jump = pt.where(is_usable, jump, 0.0) / pt.maximum(sharing, 1)
        return [(root.value, jump[k]) for k, root in enumerate(thresholds)]

    def warp(self, thresholds: list[Root], inputs: Sequence[Variable]) -> Warp:
        return self.fitted(self.edges(thresholds, inputs), inputs, rounds=2)

    def fitted(self, edges: list[Edge], inputs: Sequence[Variable], rounds: int) -> Warp:
        def without_jumps(u: TensorVariable, x: TensorVariable) -> TensorVariable:
            return self.log_tilt(x, *inputs) - sum(jump * (u > t) for t, jump in edges)

        prior = self.prior(*inputs)
        normal = nearby_normal(prior, self.base, list(inputs), self.ndim, rounds, without_jumps)
        return Warp.of(*normal, [t for t, _ in edges], [jump for _, jump in edges])


def _parameters(inputs: Sequence[Variable]) -> list[Variable]:
    return [variable for variable in inputs if not isinstance(variable.type, RandomType)]


def _like(result: TensorVariable, value: TensorVariable) -> TensorVariable:
    value = pt.as_tensor(value)
    return result.astype(value.dtype) if value.dtype.startswith("float") else result
