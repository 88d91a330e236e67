"""Cover a line with panels of nodes, and split them on demand.

Each landmark sends out two rays, x = anchor ± exp(t), which meet its neighbours' halfway. Panels
are intervals of t, so they reach every scale that a float has, and a power law is smooth in them.
On the integers, t is the distance itself.
"""

from typing import NamedTuple

import numpy as np

from pymc_maxent.routes.exact.landmarks import LARGEST, LARGEST_COUNT, SMALLEST, find_landmarks
from pymc_maxent.routes.exact.line import Line
from pymc_maxent.routes.exact.lobatto import FEWEST_SAMPLED, NODES, NULLS, ORDER, WEIGHTS, rule
from pymc_maxent.solvers.dual import Array

PARTS = 4
HUGE = 1e140  # a value whose square could overflow counts as out of reach
# A log density this low that drops to -inf at no landmark has only run out of floats. They end
# near -700, and the last node before that can be at half of it.
UNDERFLOW = -300.0
_WIDE = np.array([4, 8, 12, 16, 20, 26, 34, 48, 64, 96, 128, 192, 256, 384, 512.0])
CUTS = np.concatenate([-_WIDE[::-1], [-2, 0, 2], _WIDE])
EXTENSION = np.append(0, 2.0 ** np.arange(2, 21))  # cuts in t, past the last float


class Cells(NamedTuple):
    """Arrays with one entry, or one row of nodes, per panel."""

    ray: np.ndarray
    low: Array
    high: Array
    is_lattice: np.ndarray
    x: Array
    log_rule: Array
    log_jacobian: Array
    nulls: Array
    rows: Array
    """(panel, the log density and then the values, node)."""


class Panels:
    """The nodes of a line. Those that carry no usable value have log weight −inf."""

    def __init__(self, line: Line) -> None:
        self.line = line
        landmarks = find_landmarks(line)
        limit = LARGEST_COUNT if line.is_discrete else LARGEST
        middles = np.concatenate([[-limit], landmarks[:-1] / 2 + landmarks[1:] / 2, [limit]])
        middles = np.floor(middles) + 0.5 if line.is_discrete else middles
        self.anchor, self.sign = np.repeat(landmarks, 2), np.tile([-1.0, 1.0], len(landmarks))
        self._reach = np.abs(np.repeat(middles, 2)[1:-1] - self.anchor)
        self._is_endless = np.isin(np.arange(len(self.anchor)), [0, len(self.anchor) - 1])
        cuts = self._lattice_cuts() if line.is_discrete else self._log_cuts()
        ray = np.repeat(range(len(cuts)), [max(0, len(own) - 1) for own in cuts])
        low, high = (np.concatenate([own[end] for own in cuts]) for end in np.s_[:-1, 1:])
        cells = self._lay(ray, low, high, line.is_discrete)
        # Most rays outside the support can go. One that is open at its far end cannot be there.
        used = np.isin(cells.ray, cells.ray[np.isfinite(cells.rows[:, 0]).any(axis=1)])
        self._adopt(Cells(*(column[used] for column in cells)))

    def split(self, chosen: np.ndarray) -> None:
        cells = self.cells
        cuts = np.linspace(cells.low[chosen], cells.high[chosen], PARTS + 1, axis=1)
        cuts = cuts.round() if self.line.is_discrete else cuts
        ray = np.repeat(cells.ray[chosen], PARTS)
        new = self._lay(ray, cuts[:, :-1].ravel(), cuts[:, 1:].ravel(), self.line.is_discrete)
        self._adopt(
            Cells(*(np.concatenate([a[~chosen], b]) for a, b in zip(cells, new, strict=True)))
        )

    def add_atoms(self) -> None:
        """Count the density's value at each landmark as a point mass, as `Censored` means it."""
        ray = np.arange(1, len(self.anchor), 2)
        atoms = self._lay(ray, np.zeros(len(ray)), np.ones(len(ray)), True)
        beside = self.line.evaluate(np.repeat(self.anchor[ray], 2) + self.sign * self._nearest)[0]
        differs = ~np.isclose(beside[0].reshape(-1, 2), atoms.rows[:, 0, :1], rtol=1e-9).any(axis=1)
        pairs = zip(self.cells, atoms, strict=True)
        self._adopt(Cells(*(np.concatenate([a, b[differs]]) for a, b in pairs)))

    def _adopt(self, cells: Cells) -> None:
        self.cells = cells
        log_prior = cells.rows[:, 0]
        self.values = np.moveaxis(cells.rows[:, 1:], 1, 0)
        self.in_support = np.isfinite(log_prior + cells.log_rule)
        self.usable = self.in_support & np.all(np.abs(self.values) < HUGE, axis=0)
        self.log_density = np.where(self.usable, log_prior + cells.log_jacobian, -np.inf)
        self.log_weights = self.log_density + cells.log_rule

        width, is_sampled = cells.high - cells.low, cells.high - cells.low >= FEWEST_SAMPLED
        resolution = 1e-13 * np.maximum(1, np.abs(cells.high))
        spans = np.abs(cells.x[:, -1] - cells.x[:, 0]) > 512 * np.spacing(np.abs(cells.x[:, 0]))
        is_extended = cells.high <= np.log(self._nearest[cells.ray]) + 12
        is_extended |= cells.low >= np.log(self._reach[cells.ray])
        can_split = (width > resolution) & (spans | (is_extended & (width > 0.5)))
        self.can_split = np.where(cells.is_lattice, is_sampled, can_split)

        # The last nodes before floating point gives out: what lies beyond them is unknown.
        lost = self.in_support & ~self.usable
        faint = np.where(self.usable, log_prior, np.inf).min(axis=1, keepdims=True) < UNDERFLOW
        lost |= faint & ~self.in_support & np.isfinite(cells.log_rule)
        self.is_last = np.zeros_like(lost)
        self.is_last[:, 1:] |= lost[:, :-1]
        self.is_last[:, :-1] |= lost[:, 1:]
        self.is_last[:, 0] |= (cells.low <= self._start[cells.ray]) & self._is_open[cells.ray]
        self.is_last[:, -1] |= (cells.high >= self._stop[cells.ray]) & self._is_endless[cells.ray]
        self.is_last &= self.usable

    def _lattice_cuts(self) -> list[Array]:
        self._start, self._stop = (self.sign < 0) * 1.0, np.floor(self._reach) + 1
        self._nearest, self._is_open = np.ones(len(self.sign)), np.zeros(len(self.sign), dtype=bool)
        ladder = np.append(ORDER * np.arange(1, 8), 128 * 4.0 ** np.arange(1, 24))
        ends = zip(self._start, self._stop, strict=True)
        return [np.unique(np.append([a, b], ladder[ladder < b])) for a, b in ends]

    def _trend(self, rays: np.ndarray, first: Array, ratio: Array) -> tuple[Array, np.ndarray]:
        """How each row changes where floats run out, from four distances that lead away from there.

        Returns each row's slope in t where that is steady and the ray can be extended by it, and
        whether every row on the ray is either steady or settles.
        """
        distances = first[:, None] * ratio[:, None] ** np.arange(4)
        x = self.anchor[rays, None] + self.sign[rays, None] * distances
        rows = self.line.evaluate(x.ravel())[0].reshape(-1, *x.shape)
        with np.errstate(invalid="ignore"):
            inner, middle, outer = np.moveaxis(np.diff(rows, axis=-1), -1, 0)
            noise = 1e-11 * np.abs(rows[..., -1]) + 1e-11 * (np.arange(len(rows)) == 0)[:, None]
            settles = np.abs(inner) <= np.abs(outer) / 2 + noise
            is_steady = ~settles & (np.abs(middle - outer) <= 1e-3 * np.abs(outer))
            # Rounding in the density spoils the inner difference, and its smooth part the outer.
            slopes = np.where(np.abs(inner - middle) <= np.abs(middle - outer), middle, outer)
        is_known = (settles | is_steady).all(axis=0)
        return np.where(is_steady & is_known, slopes, 0) / np.log(ratio), is_known

    def _log_cuts(self) -> list[Array]:
        """Floats run out near an anchor and far from it, where a power law may still hold mass."""
        spacing = np.maximum(np.spacing(np.abs(self.anchor)), SMALLEST)
        room = np.log2(self._reach) - np.log2(spacing)
        ratio = 2.0 ** np.floor((room - 5) / 3).clip(1, 6)
        self._slopes, is_known = self._trend(np.arange(len(room)), 16 * spacing, ratio)
        self._slopes[:, room < 8] = 0
        extends, self._is_open = self._slopes.any(axis=0), ~is_known & (room >= 8)
        self._nearest = spacing * np.where(extends, 16 * ratio**2, 4)
        self._start = np.log(self._nearest) - np.where(extends, EXTENSION[-1], 0)

        self._far_slopes, ends = np.zeros_like(self._slopes), np.flatnonzero(self._is_endless)
        self._far_slopes[:, ends] = self._trend(ends, self._reach[ends], np.full(2, 1 / 64))[0]
        self._stop = np.log(self._reach) + np.where(self._far_slopes.any(axis=0), EXTENSION[-1], 0)

        cuts = []
        for ray, (start, stop) in enumerate(zip(self._start, self._stop, strict=True)):
            beyond = self.sign[ray] * (self.line.knots - self.anchor[ray])
            near, far = np.log(self._nearest[ray]), np.log(self._reach[ray])
            extended = (near - EXTENSION, far + EXTENSION, far - [1.0, 3.0])
            own = np.concatenate([CUTS, np.log(beyond[beyond > 0]), *extended])
            cuts.append(np.unique(np.append(own[(start < own) & (own < stop)], [start, stop])))
        return cuts

    def _lay(self, ray: np.ndarray, low: Array, high: Array, is_lattice: bool) -> Cells:
        if is_lattice:
            ray, low, high = _short_runs_listed(ray, low, high)
            distance, log_rule, nulls = _lattice_nodes(low, high)
            t = np.log(high - low)[:, None] + np.zeros(ORDER)
        else:
            t = low[:, None] + (high - low)[:, None] * (NODES + 1) / 2
            distance = np.exp(t).clip(self._nearest[ray, None], self._reach[ray, None])
            log_rule = np.log((high - low)[:, None] * WEIGHTS)
            nulls = np.broadcast_to(NULLS, (len(ray), 2, ORDER))
        x = self.anchor[ray, None] + self.sign[ray, None] * distance
        rows = self.line.evaluate(x.ravel())[0].reshape(-1, *x.shape)
        if not is_lattice and (self._slopes.any() or self._far_slopes.any()):
            is_far = t > np.log(self._reach[ray, None])
            slopes = np.where(is_far, self._far_slopes[:, ray, None], self._slopes[:, ray, None])
            rows += slopes * (t - np.log(np.abs(x - self.anchor[ray, None])))
        flags = np.full(len(ray), is_lattice)
        return Cells(ray, low, high, flags, x, log_rule, t, nulls, np.moveaxis(rows, 0, 1))


def _short_runs_listed(ray: np.ndarray, low: Array, high: Array) -> tuple[np.ndarray, Array, Array]:
    """Cut each run of integers that is too short to sample into runs that fit in one panel."""
    parts = np.where(high - low < FEWEST_SAMPLED, np.ceil((high - low) / ORDER), 1).astype(int)
    parent = np.repeat(np.arange(len(ray)), parts)
    start = low[parent] + ORDER * (np.arange(len(parent)) - (np.cumsum(parts) - parts)[parent])
    stop = np.where(parts[parent] > 1, np.minimum(start + ORDER, high[parent]), high[parent])
    return ray[parent], start, stop


def _lattice_nodes(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Integers in [low, high), and a rule for the average over them all."""
    count = high - low
    place = np.minimum(np.arange(ORDER), count[:, None] - 1)
    weights = (np.arange(ORDER) < count[:, None]) / count[:, None]
    nulls = np.zeros((len(low), 2, ORDER))
    if (sampled := count > ORDER).any():
        last = count[sampled, None] - 1
        place[sampled] = (last * (NODES + 1) / 2).round()
        weights[sampled], nulls[sampled] = rule(2 * place[sampled] / last - 1, count[sampled])
    with np.errstate(divide="ignore"):
        return low[:, None] + place, np.log(weights), nulls
