"""Separate modes of a density: a search from dispersed prior draws, and moves between them.

The search only suggests where to start chains and where to jump. The weights come from the moves,
which are exact Metropolis steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pymc import Model
from pymc.blocking import RaveledVars
from pymc.step_methods.arraystep import ArrayStep
from pytensor.graph import Variable

from pymc_maxent.graph.batching.integers import integers_needed
from pymc_maxent.model.drawable import has_draws
from pymc_maxent.sampling.ascent import ascend
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.solvers.dual import Array

STEPS, MAX_WORK = 80, 3e8  # of the climb; work is in array cells
LEAST_STARTS, MOST_STARTS, KNOWN_STARTS = 16, 256, 8
INFLATION = 3.0  # of half the starts, as a mode may drain only a tail of the prior
BY_DIFFERENCES = 6  # up to this many coordinates, differences cost less than a gradient's graph
MAX_CLIMBED_INTEGERS = 4  # more than these are held at one draw's values
VALLEY = 1.5  # nats below a peak, which make it separate
DEPTH = 30.0  # nats below the highest peak, beyond which no width makes up for it
LEAST_SHARE, MAX_MODES = 1e-4, 32
# A chain that mixes crosses this often, and at least once for that many that free draws would.
LEAST_CROSSINGS, LONGEST_STAY = 5, 12


@dataclass(frozen=True, eq=False)
class Modes:
    """Laplace's approximation at each mode that holds any mass, the heaviest first."""

    centres: Array
    roots: Array
    """Each takes a row of standard normals to an offset, and leaves integers alone."""
    is_reached: np.ndarray
    """Whether the draws in hand lead up to each."""

    def __len__(self) -> int:
        return len(self.centres)

    def draw(self, modes: np.ndarray, is_discrete: np.ndarray, rng: np.random.Generator) -> Array:
        z = rng.normal(size=(len(modes), len(is_discrete))) * ~is_discrete
        return self.centres[modes] + self._each(self.roots, modes, z)

    def nearest(self, x: Array) -> np.ndarray:
        pairs = zip(self.centres, self._inverses, strict=True)
        return np.argmin([np.square((x - centre) @ w).sum(axis=1) for centre, w in pairs], axis=0)

    def are_crossed(self, position: Array, chains: int) -> bool:
        """Whether the chains visit every mode, and pass between them freely."""
        visited = self.nearest(position).reshape(chains, -1)
        crossings = np.count_nonzero(np.diff(visited), axis=1)
        shares = np.bincount(visited.ravel(), minlength=len(self)) / visited.size
        needed = max(LEAST_CROSSINGS, visited.shape[1] * (1 - shares @ shares) / LONGEST_STAY)
        return bool(shares.all() and crossings.min() >= needed)

    def propose(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The same places in other modes, and the log of the factor for their acceptance."""
        old = self.nearest(x)
        new = (old + rng.integers(1, max(2, len(self)), len(x))) % len(self)
        z = self._each(self._inverses, old, x - self.centres[old])
        moved = self.centres[new] + self._each(self.roots, new, z)
        log_volumes = self._log_volumes
        # The way back must be the same move.
        return moved, np.where(
            self.nearest(moved) == new, log_volumes[new] - log_volumes[old], -np.inf
        )

    @cached_property
    def _inverses(self) -> Array:
        return np.linalg.inv(self.roots)

    @cached_property
    def _log_volumes(self) -> Array:
        return np.linalg.slogdet(self.roots)[1]

    def _each(self, matrices: Array, modes: np.ndarray, x: Array) -> Array:
        out = np.empty_like(x)
        for mode in np.unique(modes):
            out[modes == mode] = x[modes == mode] @ matrices[mode]
        return out


class ModeJump(ArrayStep):
    """`Modes.propose` as one of PyMC's step methods."""

    name = "mode_jump"

    def __init__(self, vars: list[Variable], model: Model, modes: Modes | None, **_: Any) -> None:
        self.modes = modes
        super().__init__(vars, [model.compile_logp()])

    def astep(self, point: RaveledVars, logp: Callable) -> tuple[RaveledVars, list]:
        if self.modes is not None:
            (moved,), (log_factor,) = self.modes.propose(point.data[None].astype(float), self.rng)
            trial = RaveledVars(moved, point.point_map_info)
            if logp(trial) - logp(point) + log_factor > -self.rng.standard_exponential():
                point = trial
        return point, []


def find_modes(
    tilt: TiltedDensity,
    setting: Setting,
    known: Array,
    rng: np.random.Generator,
    least_share: float = LEAST_SHARE,
) -> Modes | None:
    """The modes at a setting, unless there is one and the `known` draws are in it."""
    known = known[np.linspace(0, len(known) - 1, KNOWN_STARTS).astype(int)]
    with np.errstate(all="ignore"):
        surface = _Surface(tilt, setting, known, rng)
        ends = surface.climbed()
        peaks, owners = surface.peaks_among(ends)
        if len(peaks) < 2:
            return None
        roots, log_masses = map(np.array, zip(*map(surface.laplace, ends[peaks]), strict=True))
    order = np.argsort(-log_masses)
    kept = order[log_masses[order] > log_masses.max() + np.log(least_share)]
    is_reached = np.isin(kept, owners[:KNOWN_STARTS])
    # Draws that lead up to no mode, as in a funnel, cannot be compared with any.
    is_lost = np.isinf(log_masses[owners[:KNOWN_STARTS]]) & (owners[:KNOWN_STARTS] >= 0)
    if not len(kept) or (len(kept) == 1 and (is_reached[0] or is_lost.all())):
        return None
    return Modes(ends[peaks][kept], roots[kept], is_reached)


class _Surface:
    """The log density at one setting, and starts spread over the prior."""

    def __init__(
        self, tilt: TiltedDensity, setting: Setting, known: Array, rng: np.random.Generator
    ) -> None:
        self._tilt, self._setting, self._rng, space = tilt, setting, rng, tilt.space
        self._is_discrete = is_discrete = space.is_discrete
        self._smooth = np.flatnonzero(~is_discrete)
        self._by_differences = len(self._smooth) <= BY_DIFFERENCES or not tilt.has_gradient
        cost = tilt.cost * (2 * len(self._smooth) + 1 if self._by_differences else 4)
        count = int(np.clip(MAX_WORK / STEPS / cost, LEAST_STARTS, MOST_STARTS))

        starts = (
            space.draw(count, rng) if all(map(has_draws, space.measure.variables)) else known[:0]
        )
        if len(starts) < count / 2:  # with no draws of the prior, on every scale
            size = 10 ** rng.uniform(-1, 2, (count, 1)) * (
                1 + np.abs(known - space.centre).max(axis=0)
            )
            starts = space.centre + size * rng.normal(size=(count, space.dimension))
        centre = np.median(starts, axis=0)
        starts[::2] = np.where(
            is_discrete, starts[::2], centre + INFLATION * (starts[::2] - centre)
        )
        starts = np.vstack([known, np.where(is_discrete, starts.round(), starts)])
        if is_discrete.sum() > MAX_CLIMBED_INTEGERS:
            starts[:, is_discrete] = known[-1, is_discrete]
        self._starts = starts
        self._unit = np.median(np.abs(starts - centre), axis=0) + 1e-12 * (np.abs(centre) + 1e-100)
        self._fine = 1e-4 * np.where(np.ptp(known, axis=0) > 0, np.ptp(known, axis=0), self._unit)

        # An index outside the range of its draws may be out of bounds.
        indices = integers_needed([tilt.logp], space.inputs)
        is_index = np.array([x in indices for x in space.inputs])[space.owner]
        self._ends = np.where(
            is_index, [starts.min(axis=0), starts.max(axis=0)], [[-np.inf], [np.inf]]
        )

    def logp(self, x: Array) -> Array:
        return np.nan_to_num(self._tilt.log_density(self._setting, x), nan=-np.inf, neginf=-np.inf)

    def slope(self, x: Array) -> Array:
        if not self._by_differences:
            return np.nan_to_num(self._tilt.scores(self._setting, x), posinf=0, neginf=0)
        slope, moves = np.zeros_like(x), np.diag(self._fine)[self._smooth]
        if len(moves):
            points = x[:, None, None] + np.stack([moves, -moves])
            heights = self.logp(points.reshape(-1, x.shape[1])).reshape(len(x), 2, -1)
            slope[:, self._smooth] = (heights[:, 0] - heights[:, 1]) / (
                2 * self._fine[self._smooth]
            )
        return np.nan_to_num(slope, posinf=0, neginf=0)

    def climbed(self) -> Array:
        """The starts after a climb, which takes turns along real and whole coordinates."""
        x, unit = self._starts, np.where(self._is_discrete, 1.0, self._unit)
        turns = 4 if 0 < self._is_discrete.sum() <= MAX_CLIMBED_INTEGERS else 1
        for _ in range(turns):
            x = self._climb_integers(x) if turns > 1 else x
            x = unit * ascend(
                lambda z: self.logp(z * unit),
                lambda z: unit * self.slope(z * unit),
                x / unit,
                STEPS // turns,
            )
        # Every turn of an angle is the same mode.
        return np.where(self._tilt.space.is_angle, (x + np.pi) % (2 * np.pi) - np.pi, x)

    def _climb_integers(self, x: Array) -> Array:
        x, height, rng = x.copy(), self.logp(x), self._rng
        for _ in range(STEPS // 4):
            column, trial = rng.choice(np.flatnonzero(self._is_discrete)), x.copy()
            length = np.ceil((1 + self._unit[column] / 4) ** rng.uniform(-1, 1, len(x)))
            trial[:, column] += length * rng.choice([-1, 1], len(x))
            new = self.logp(trial := trial.clip(*self._ends))
            x[new > height], height = trial[new > height], np.maximum(new, height)
        return x

    def peaks_among(self, x: Array) -> tuple[list[int], np.ndarray]:
        """The rows that a valley parts from all higher ones, and the peak that each row is on."""
        height, owners, peaks = self.logp(x), np.full(len(x), -1), list[int]()
        is_left = height > height.max() - DEPTH - np.sqrt(x.shape[1])
        way = np.linspace(0, 1, 12)[1:-1, None, None]
        while is_left.any() and len(peaks) < MAX_MODES:
            rows = np.flatnonzero(is_left)
            top = rows[height[rows].argmax()]
            path = x[top] + way * (x[rows] - x[top])
            path = np.where(self._is_discrete, path.round(), path).reshape(-1, x.shape[1])
            is_joined = self.logp(path).reshape(len(way), -1).min(axis=0) > height[rows] - VALLEY
            joined = np.append(rows[is_joined], top)
            owners[joined], is_left[joined] = len(peaks), False
            peaks.append(top)
        return peaks, owners

    def laplace(self, x: Array) -> tuple[Array, float]:
        """The root of the covariance at a peak, and its log mass: −inf if it is not a maximum."""
        root, smooth = np.eye(len(x)), self._smooth
        log_mass, unit = self.logp(x[None])[0], self._unit[smooth]
        if len(smooth):
            moves = 30 * np.diag(self._fine)[smooth]
            slopes = self.slope(np.vstack([x, x - moves, x + moves]))[:, smooth] * unit
            bend = np.subtract(*np.split(slopes[1:], 2)) * (unit / (2 * moves.sum(axis=1)))[:, None]
            values, vectors = np.linalg.eigh((bend + bend.T) / 2)
            values = np.maximum(np.abs(values), 1.0)  # no wider than the prior
            if not np.sum((slopes[0] @ vectors) ** 2 / values) < 1:
                return root, -np.inf
            root[np.ix_(smooth, smooth)] = (vectors / np.sqrt(values)) @ vectors.T * unit
            log_mass -= np.log(values).sum() / 2
        return root, log_mass
