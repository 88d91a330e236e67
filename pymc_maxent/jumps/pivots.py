"""Choose a variable to warp for each event, and measure the jump that the warp must cancel.

An event is one element of a comparison. Its pivot is a variable along which the comparison can be
solved, and on which no other variable in it depends, so that the whole map is triangular.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable, ancestors, graph_inputs
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable

from pymc_maxent.graph.basic import substitute
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.inversion import Root, guarded_roots
from pymc_maxent.jumps.along_lines import (
    Elements,
    GivenParents,
    JumpsAlongLines,
    MovingWarp,
    Predictors,
    Thresholds,
)
from pymc_maxent.jumps.coverage import has_one_jump, keeps_direction
from pymc_maxent.jumps.crossings import MAX_ELEMENTS, Crossings, TiltGraph
from pymc_maxent.jumps.directions import line_choices, regress
from pymc_maxent.jumps.elementwise import Unchanged
from pymc_maxent.jumps.pilot import Pilot, Rows, spread
from pymc_maxent.jumps.warp import Warp

MAX_SIZE = 5000  # elements of a pivot
MAX_THRESHOLDS = 32  # on one line
MAX_CANDIDATES = 3
PROBES = 24


@dataclass(frozen=True)
class Pivot:
    rv: Variable
    transform: JumpsAlongLines
    others: list[Variable]
    """The variables that its thresholds depend on."""
    events: np.ndarray


class Planner:
    """Hands out pivots until no event that is left has one."""

    def __init__(
        self,
        model: pm.Model,
        tilts: TiltGraph,
        pilot: Pilot,
        crossings: Crossings,
        tilt_names: Sequence[str],
    ) -> None:
        self.model, self.tilts, self.pilot, self.crossings = model, tilts, pilot, crossings
        self.tilt_names = tilt_names
        steps = [i for i in crossings.live_steps if tilts.steps[i].gap is not None]
        gaps = [tilts.steps[i].gap for i in steps]
        self.shapes = dict(
            zip(steps, tilts.function(gaps, pilot).shapes if gaps else [], strict=True)
        )
        keys = [(i, j) for i, shape in self.shapes.items() for j in range(prod(shape))]
        self.step, self.element = np.array(keys, dtype=int).reshape(-1, 2).T
        place = {key: event for event, key in enumerate(keys)}
        crossed = zip(crossings.step, crossings.element, strict=True)
        self.crossed = np.array([place.get(key, -1) for key in crossed], dtype=int)
        self.is_left = np.ones(len(keys), dtype=bool)
        self._is_plain = np.isin(
            self.step, [i for i in steps if has_one_jump(tilts, tilts.steps[i])]
        )
        self.tilt = tilts.function([tilts.total], pilot)

    @property
    def _is_open(self) -> np.ndarray:
        """The events that may yet get a pivot."""
        return self.is_left & self._is_plain

    def left(self) -> dict[int, np.ndarray]:
        """For each step that has any, a mask of the events without a pivot."""
        masks = {i: self.is_left[self.step == i].reshape(shape) for i, shape in self.shapes.items()}
        return {i: mask for i, mask in masks.items() if mask.any()}

    def pivots(self) -> Iterator[Pivot]:
        """Each pivot must be put in the model before the next is asked for."""
        if not (self._is_plain.any() and len(self.step) <= MAX_ELEMENTS):
            return
        slopes = self._slopes()
        while candidates := self._ranked(slopes)[:MAX_CANDIDATES]:
            best = None
            for at in candidates:
                events = np.flatnonzero(self._is_open & slopes[at].any(axis=(0, 2)))
                pivot = self._attempt(at, events, slopes[at][:, events])
                if pivot is None:
                    del slopes[at]
                elif best is None or len(pivot.events) > len(best[1].events):
                    best = at, pivot
                if pivot is not None and len(pivot.events) == len(events):
                    break
            if best is not None:
                del slopes[best[0]]
                self.is_left[best[1].events] = False
                yield best[1]

    def _slopes(self) -> dict[int, np.ndarray]:
        """Each gap's slope in each variable at two points, in that variable's own spread."""
        gaps = pt.concatenate([pt.flatten(self.tilts.steps[i].gap) for i in self.shapes])
        function, slopes = self.tilts.function([gaps], self.pilot), {}
        centres = self.pilot.inflated(0.3, 2)
        used = self.tilts.variables_of([gaps])
        for at, (rv, values) in enumerate(zip(self.pilot.variables, self.pilot.rows, strict=True)):
            n = values[0].size
            if rv not in used or values.dtype.kind != "f" or n > MAX_SIZE:
                continue
            points = [np.repeat(x, n + 1, axis=0) for x in centres]
            h = np.finfo(values.dtype).eps ** 0.35
            moves = np.vstack([np.zeros(n), np.diag(h * spread(values).ravel())])
            points[at] += np.tile(moves, (2, 1)).reshape(points[at].shape)
            found = function(2 * n + 2, *self.pilot.constrain(points))[0].reshape(2, n + 1, -1)
            slopes[at] = np.nan_to_num((found[:, 1:] - found[:, :1]) / h, posinf=0, neginf=0).mT
        self.variance = sum(((x**2).sum(axis=(0, 2)) for x in slopes.values()), np.zeros(1))
        return {
            at: x for at, x in slopes.items() if _can_pivot(self.model, self.pilot.variables[at])
        }

    def _ranked(self, slopes: dict[int, np.ndarray]) -> list[int]:
        """The variables in the most events first, and then those that move them most."""
        scores = {}
        for at, slope in slopes.items():
            share = ((slope**2).sum(axis=(0, 2)) / np.maximum(self.variance, 1e-300))[self._is_open]
            if share.any():
                scores[at] = (np.count_nonzero(share), share.sum())
        return sorted(scores, key=scores.__getitem__, reverse=True)

    def _attempt(self, at: int, events: np.ndarray, slopes: np.ndarray) -> Pivot | None:
        rv, values = self.pilot.variables[at], self.pilot.rows[at]
        base = self.model.rvs_to_transforms[rv]
        best = None
        for lines, line_of in line_choices(slopes, values.reshape(len(values), -1), base):
            kept = line_of >= 0
            pivot = self._along(at, lines, events[kept], line_of[kept])
            if pivot is not None and (best is None or len(pivot.events) > len(best.events)):
                best = pivot
            if best is not None and len(best.events) == len(events):
                break
        return best

    def _along(
        self, at: int, lines: Elements | Predictors, events: np.ndarray, line_of: np.ndarray
    ) -> Pivot | None:
        rv = self.pilot.variables[at]
        solved = self._solve(at, lines, events, line_of)
        if solved is None:
            return None
        thresholds, others, owners = solved
        measure = self._measurer(at, thresholds, others)
        s, t, exists = measure(self.pilot.take(slice(2000)))
        jumps = self._jumps(at, lines, s, t, exists)

        # A warp is kept only for events whose every crossing it cancels.
        sides = (measure(points) for points in (self.crossings.before, self.crossings.after))
        before, after = ((s[:, None] > t) & exists for s, t, exists in sides)
        change, failed = after.astype(float) - before, np.zeros(0, dtype=int)
        for _ in range(2):
            miss = abs((change * jumps).sum(axis=(1, 2)) - self.crossings.jump)
            failed = np.union1d(failed, self.crossed[miss > 0.01 * (1 + abs(self.crossings.jump))])
            jumps[np.isin(owners, failed)] = 0
        events = np.setdiff1d(np.intersect1d(events, owners), failed)
        live = np.flatnonzero(jumps.any(axis=1))
        if not len(events) or not 0 < len(live) <= MAX_THRESHOLDS:
            return None

        jumps, t, exists = jumps[live], t[:, live], exists[:, live]
        is_fixed = np.all(np.ptp(t, axis=0) <= 1e-10 * spread(s)) and np.all(exists == exists[0])
        loc, pull, scale = regress(s, t[:, 0], exists[:, 0].all(axis=0) & (not is_fixed))
        warp: Warp | MovingWarp
        given_parents = self._given_parents(at, thresholds, scale)
        if given_parents is not None:
            parents, loc, scale = given_parents
            thresholds = replace(thresholds, rows=[thresholds.rows[k] for k in live])
            warp = MovingWarp(thresholds, jumps, loc, 0 * pull, scale, parents)
        elif is_fixed:
            knots = (list(map(pt.constant, x)) for x in (t[0], jumps * exists[0]))
            warp, others = Warp.of(pt.constant(loc), pt.constant(scale), *knots).evaluated(), []
        else:
            thresholds = replace(thresholds, rows=[thresholds.rows[k] for k in live])
            warp = MovingWarp(thresholds, jumps, loc, pull, scale)
        return Pivot(
            rv, JumpsAlongLines(lines, thresholds.base, warp, self.tilt_names), others, events
        )

    def _given_parents(
        self, at: int, thresholds: Thresholds, scale: np.ndarray
    ) -> tuple[GivenParents, np.ndarray, np.ndarray] | None:
        """A normal that follows the variable's parents, if that is narrower than `scale`."""
        rv, lines = self.pilot.variables[at], thresholds.lines
        op, has_parents = (
            rv.owner.op,
            not set(ancestors(rv.owner.inputs)).isdisjoint(self.tilts.inputs),
        )
        is_simple = isinstance(op, RandomVariable) and op.ndim_supp == 0
        if not (has_parents and is_simple and isinstance(lines, Elements)):
            return None
        parents, u = GivenParents(op, thresholds.base, lines), thresholds.u.type()
        outputs = [lines.read(u), *parents.at(u, rv.owner.inputs)]
        s, centre, unit = self._function(at, u, outputs)(self.pilot.take(slice(2000)))
        r = (s - centre) / unit
        gain = np.mean(np.log(scale / (unit * r.std(axis=0))))
        return (parents, r.mean(axis=0), r.std(axis=0)) if gain > 0.02 else None

    def _solve(
        self, at: int, lines: Elements | Predictors, events: np.ndarray, line_of: np.ndarray
    ) -> tuple[Thresholds, list[Variable], np.ndarray] | None:
        """The thresholds, the other variables in them, and the event that each belongs to."""
        rv, shape = self.pilot.variables[at], self.pilot.rows[at].shape[1:]
        base, count = self.model.rvs_to_transforms[rv] or Unchanged(), line_of.max() + 1
        u, s = pt.tensor(dtype=rv.dtype, shape=shape), pt.dscalar()
        if isinstance(lines, Elements):
            is_moved = np.isin(np.arange(prod(shape)), lines.index).reshape(shape)
            x = pt.where(is_moved, s, u)
        else:
            x = lines.write(u, pt.zeros(count)) + s * lines.c.sum(axis=0).reshape(shape)
            x = base.backward(x, *rv.owner.inputs)
        found, entries, size = [], [[] for _ in range(count)], 0  # type: ignore[var-annotated]
        for step in np.unique(self.step[events]):
            (gap,) = substitute([self.tilts.steps[step].gap], {self.tilts.inputs[rv]: x})
            is_own, roots = self.step[events] == step, guarded_roots(gap, s)
            for root in roots if roots and keeps_direction(self.tilts, gap, s, u) else ():
                picks = self.element[events[is_own]]
                found.append([pt.broadcast_to(a, self.shapes[step]).ravel()[picks] for a in root])
                for event, line in zip(events[is_own], line_of[is_own], strict=True):
                    entries[line].append((size, event))
                    size += 1
        if not found:
            return None
        depth = max(map(len, entries))
        padded = [own + [(0, -1)] * (depth - len(own)) for own in entries]
        places, owners = np.array(padded).T
        value, exists = (pt.concatenate(parts) for parts in zip(*found, strict=True))
        others = self.tilts.variables_of([value, exists])
        stand_ins = [self.tilts.inputs[other] for other in others]
        leaves = set(graph_inputs([value, exists])) - {u, *stand_ins}
        is_closed = all(isinstance(leaf, Constant) for leaf in leaves)
        is_plain = all(isinstance(other.type, TensorType) for other in others)
        if rv in ancestors(others) or depth > 2 * MAX_THRESHOLDS or not (is_closed and is_plain):
            return None
        rows = [
            Root(value[i], exists[i] & (own >= 0)) for i, own in zip(places, owners, strict=True)
        ]
        return Thresholds(lines, base, rows, u, stand_ins), others, owners

    def _measurer(
        self, at: int, thresholds: Thresholds, others: list[Variable]
    ) -> Callable[[Rows], Rows]:
        """A function of points: their coordinates, their thresholds, and which of those exist."""
        rv, u = self.pilot.variables[at], thresholds.u.type()
        rows = thresholds.at(u, rv.owner.inputs, others)
        outputs = [thresholds.lines.read(u), *map(pt.stack, zip(*rows, strict=True))]
        return self._function(at, u, outputs)

    def _function(self, at: int, u: Variable, outputs: list[Variable]) -> Callable[[Rows], Rows]:
        """Graphs of the model's variables, and of the pivot's unconstrained value `u`."""
        example = self.pilot.take(slice(2))
        inputs = dict(zip(self.pilot.variables, self.pilot.constrain(example), strict=True))
        function = BatchFunction(outputs, {u: example[at], **inputs})
        return lambda points: function(len(points[0]), points[at], *self.pilot.constrain(points))

    def _jumps(
        self,
        at: int,
        lines: Elements | Predictors,
        s: np.ndarray,
        t: np.ndarray,
        exists: np.ndarray,
    ) -> np.ndarray:
        """The tilt's typical rise at each threshold. Of two that coincide, the first has it."""
        scale, shape = spread(s), self.pilot.rows[at].shape[1:]
        distance = np.where(exists, abs(t - np.median(s, axis=0)) / scale, np.inf)
        count = int(np.clip(4000 // t[0].size, 2, PROBES))
        nearest = np.argsort(distance, axis=0, kind="stable")[:count]
        k, m = np.broadcast_arrays(*np.indices(t.shape[1:]), nearest)[:2]
        row, k, m = nearest.ravel(), k.ravel(), m.ravel()
        step = np.finfo(self.pilot.rows[at].dtype).eps ** 0.6 * (scale[m] + abs(t[row, k, m]))
        tilts = []
        for side in (-step, step):
            points: Rows = self.pilot.take(row)
            shift, flat = t[row, k, m] + side - s[row, m], points[at].reshape(len(row), -1).copy()
            if isinstance(lines, Elements):
                flat[np.arange(len(row)), lines.index[m]] += shift
            else:
                flat += shift[:, None] * lines.c[m]
            points[at] = flat.reshape(-1, *shape)
            tilts.append(self.tilt(len(row), *self.pilot.constrain(points))[0])
        with np.errstate(invalid="ignore"):
            rise = tilts[1] - tilts[0]
        is_near = (abs(t[row, :, m] - t[row, k, m][:, None]) < step[:, None]) & exists[row, :, m]
        rise[is_near.argmax(axis=1) < k] = 0
        is_usable = (distance[row, k, m] < 100) & np.isfinite(rise)
        rises = np.ma.masked_array(rise, ~is_usable).reshape(nearest.shape)
        jumps = np.ma.median(rises, axis=0).filled(0)
        return np.where(abs(jumps) > 1e-4, jumps, 0)


def _can_pivot(model: pm.Model, rv: Variable) -> bool:
    is_angle = getattr(model.rvs_to_transforms[rv], "name", None) == "circular"
    is_inlined = getattr(rv.owner.op, "inline_logprob", False)
    return isinstance(rv.type, TensorType) and not (is_inlined or is_angle)
