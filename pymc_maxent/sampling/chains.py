"""Run one round, and again with more care until its chains are sound."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor
from pytensor.graph import ancestors

from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import is_float
from pymc_maxent.model.drawable import require_no_atoms
from pymc_maxent.results.precision import r_hat
from pymc_maxent.sampling.compound import Compound
from pymc_maxent.sampling.discontinuities import Discontinuities
from pymc_maxent.sampling.modes import Modes, find_modes
from pymc_maxent.sampling.nuts import Nuts
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.solvers.dual import Array

CHAINS = 4
FIRST_TUNE, TUNE = 300, 80
# While there are divergences: each target_accept in turn, and the least draws a chain at it.
# Smaller steps can hide a funnel from a short run, so they have more to prove.
CARE = ((0.85, 0), (0.95, 0), (0.99, 1500), (0.998, 4000))
MAX_R_HAT = 1.05
SAME = 0.05  # in sd of a feature, or in nats of density, between modes that count as one
LONGEST_RETRY = 8000  # draws a chain
MAX_CELLS, ROUND_CELLS = 2**26, 2**22  # coordinates of all draws, and of one round's
MAX_DRAWS = 2**21


@dataclass(frozen=True, eq=False)
class Round:
    """Sound draws at one setting, a chain after another. None is the measure itself."""

    setting: Setting | None
    position: Array
    values: Array
    chains: int
    scores: Array | None = None

    def __len__(self) -> int:
        return len(self.position)


class Chains:
    """Markov chains that carry on from round to round.

    Attributes
    ----------
    drawn
        How many draws have been made after tuning, kept or not.
    restarts
        How often the chains were found to have missed a mode, which voids all earlier rounds.
    """

    def __init__(
        self, tilt: TiltedDensity, rng: np.random.Generator, max_draws: float = np.inf
    ) -> None:
        require_no_atoms(tilt.space.measure.variables)
        self._tilt, self._rng = tilt, rng
        self.jumps = Discontinuities(tilt)
        self.limit = min(max_draws, MAX_DRAWS, MAX_CELLS / tilt.space.dimension)
        self.is_capped = self.limit == max_draws
        self.drawn, self._care, self._stretch = 0, 0, 1
        self._starts: Array | None = None
        self._modes: Modes | None = None
        self._has_searched = self._is_jumping = False
        self.restarts = 0

    @property
    def is_nuts(self) -> bool:
        tilt = self._tilt
        return not self._is_jumping and tilt.has_gradient and not tilt.space.is_discrete.any()

    @property
    def is_quick(self) -> bool:
        """Whether draws are cheap enough to spend on a margin of safety."""
        return self.is_nuts or getattr(self._sampler, "is_quick", False)

    @property
    def room(self) -> float:
        return self.limit - self.drawn

    # Fast maths rounds differently in fresh and cached code, and then a seed would not fix λ.
    @pytensor.config.change_flags(numba__fastmath=False)
    def run(
        self, setting: Setting, size: float, guide: Array | None = None, restart: bool = False
    ) -> Round:
        """About `size` draws, given a `guide` of draws like them, which a `restart` starts from."""
        tune = TUNE if self._starts is not None or guide is not None else FIRST_TUNE
        if guide is not None:
            self._sampler.adapt(guide)
        if self._starts is None or restart:
            self._starts = self._first_starts(guide)
        if self._modes is not None:  # they move with the setting
            self._follow_modes(setting, self._starts)
        size = min(size, ROUND_CELLS / self._tilt.space.dimension)
        fault, least = "", self._stretch * 100
        while True:
            draws = int(min(max(size / CHAINS, least), self.room / CHAINS))
            if draws < 50:
                raise self.exhausted(fault or "the rounds had not reached the target")
            accept, tune = CARE[self._care][0], max(tune, min(draws // 10, 500))
            trace = self._sampler.run(setting, self._starts, tune, draws, accept, self._rng)
            self.drawn += CHAINS * draws
            self._starts = trace.position[draws - 1 :: draws].copy()
            values = self._tilt.values(trace.position)
            divergences = trace.divergences
            # A step off the edge of the support is an ordinary rejection, not a failure to follow.
            if trace.rejections and self.jumps.near(setting, trace.position, self._rng).has_wall:
                divergences -= trace.rejections
            worst = worst_r_hat(np.vstack([values, trace.logp]), CHAINS)
            if self._needs_jumps(trace.position):
                self._is_jumping, self.restarts = True, self.restarts + 1
                del self._sampler
                self._follow_modes(setting, self._starts)
                continue
            is_due = not self._has_searched or (worst >= MAX_R_HAT and self._modes is None)
            if is_due and self.misses_mode(setting, trace.position):
                tune = FIRST_TUNE
                continue
            if not divergences and worst < MAX_R_HAT:
                return Round(setting, trace.position, values, CHAINS, trace.scores)

            self._sampler.adapt(trace.position[:: 1 + len(trace.position) // 2000])
            tune = max(tune, FIRST_TUNE // 2)
            if divergences:
                fault = f"{divergences:,} of {CHAINS * draws:,} transitions diverged"
                self._care += 1
                if self._care == len(CARE):
                    raise ConvergenceError(
                        f"The sampler's draws cannot be trusted: {fault}, even at target_accept="
                        f"{accept}. {self._cure_for_divergences()}"
                    )
                least = max(least, CARE[self._care][1])
            else:
                fault = f"the chains disagree, with an R-hat of {worst:.2f}"
                if draws >= LONGEST_RETRY:
                    raise ConvergenceError(
                        f"The sampler's draws cannot be trusted: after {draws:,} draws each, "
                        f"{fault}. The model may have several modes, or be improper. Identify it, "
                        "as with an ordering or a tighter prior, or move the target nearer."
                    )
                least = 3 * draws
                self._stretch = min(2 * self._stretch, 16)

    def misses_mode(self, setting: Setting, position: Array, chains: int = CHAINS) -> bool:
        """Whether draws at a setting leave out a mode. If so, the chains start again in each."""
        self._has_searched = True
        if self._modes is not None:
            return False
        modes = find_modes(self._tilt, setting, position, self._rng)
        if modes is None or (len(modes) > 1 and chains and modes.are_crossed(position, chains)):
            return False
        if len(modes) == 1 or len(self._distinct(modes)) > 1 or not modes.is_reached.any():
            self._modes = modes if len(modes) > 1 else None
            self._start_in(modes)
            self.restarts += not modes.is_reached[0]
            return True
        return False

    def _distinct(self, modes: Modes) -> np.ndarray:
        """One mode of each set that the features cannot tell apart, as with switched labels."""
        space = self._tilt.space
        values = self._tilt.values(modes.centres) if self._tilt.statement else modes.centres.T
        near = modes.draw(np.zeros(100, dtype=int), space.is_discrete, self._rng)
        spread = (self._tilt.values(near) if self._tilt.statement else near.T).std(axis=1)
        gaps = np.abs(values[:, :, None] - values[:, None])
        heights = space.logp(modes.centres)
        is_same = (gaps <= SAME * spread[:, None, None]).all(axis=0)
        return np.unique((is_same & (np.abs(heights[:, None] - heights) < SAME)).argmax(axis=1))

    def _start_in(self, modes: Modes) -> None:
        is_discrete, distinct = self._tilt.space.is_discrete, self._distinct(modes)
        chosen = np.resize(distinct, CHAINS)
        starts = modes.draw(chosen, is_discrete, self._rng)
        is_usable = np.isfinite(self._tilt.space.logp(starts))[:, None]
        self._starts = np.where(is_usable, starts, modes.centres[chosen])
        inside = np.resize(np.arange(len(modes)), 1000) if self._is_jumping else np.zeros(1000, int)
        guide = modes.draw(inside, is_discrete, self._rng)
        self._sampler.adapt(guide + self._rng.integers(-1, 2, guide.shape) * is_discrete)
        if isinstance(self._sampler, Compound):
            self._sampler.jump_between(modes if self._is_jumping and len(modes) > 1 else None)

    def _follow_modes(self, setting: Setting, known: Array) -> None:
        assert self._modes is not None
        known = np.vstack([self._modes.centres[:CHAINS], known])
        modes = find_modes(self._tilt, setting, known, self._rng)
        if modes is not None:
            self._modes = modes
        if self._is_jumping or modes is not None:
            self._start_in(self._modes)

    def _needs_jumps(self, position: Array) -> bool:
        """Whether chains that started in different modes stayed there."""
        if self._modes is None or self._is_jumping or self._modes.are_crossed(position, CHAINS):
            return False
        visited = self._modes.nearest(position).reshape(CHAINS, -1)[:, -1]
        return len(np.unique(visited)) > 1

    def _cure_for_divergences(self) -> str:
        prior = self._tilt.space.measure
        for rv in filter(is_float, prior.variables):
            upstream = set(ancestors(rv.owner.inputs))
            if parents := [parent.name for parent in prior.variables if parent in upstream]:
                return (
                    f"Write {rv.name}, whose prior depends on {', '.join(parents)}, in non-centred "
                    "form, or move the target nearer."
                )
        return (
            "The density bends too sharply somewhere. If pm.sample() diverges on the original "
            "model too, tighten its priors; if not, move the target nearer."
        )

    def exhausted(
        self, state: str, advice: str = "Raise tol, or move the target nearer"
    ) -> ConvergenceError:
        limit = "max_draws" if self.is_capped else "the limit on draws"
        advice = "Raise max_draws or tol" if self.is_capped else advice
        return ConvergenceError(f"When {limit} was reached, {state}. {advice}.")

    def _first_starts(self, guide: Array | None) -> Array:
        if guide is None:
            return self._tilt.space.starts(CHAINS, self._rng)
        # Far apart along the coordinate of least kurtosis, where separate modes would show.
        offset = np.clip((guide - guide.mean(axis=0)) / (guide.std(axis=0) + 1e-300), -3, 3)
        flatness = np.mean(offset**4, axis=0) / (np.mean(offset**2, axis=0) ** 2 + 1e-300)
        order = np.argsort(guide[:, np.where(flatness > 0, flatness, np.inf).argmin()])
        return guide[order[(np.linspace(0.05, 0.95, CHAINS) * len(order)).astype(int)]]

    @cached_property
    def _sampler(self) -> Nuts | Compound:
        return Nuts(self._tilt) if self.is_nuts else Compound(self._tilt)


def worst_r_hat(rows: Array, chains: int) -> float:
    """The largest split R-hat among some rows of draws, on normalised ranks."""
    series = rows.reshape(len(rows), chains, -1)
    # A single chain is compared with itself, half against half.
    halves = series[..., : series.shape[2] // 2 * 2].reshape(len(rows), max(chains, 2), -1)
    return float(np.nan_to_num(r_hat(halves, "z_scale"), nan=np.inf).max())
