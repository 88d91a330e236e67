"""Metropolis steps for many walkers at once, where PyMC's steps would run one at a time in Python.

All the walkers of a chain branch from its one start. So chains that have not forgotten their starts
disagree, which shows in R-hat and in the errors as it does for any other sampler.
"""

import numpy as np

from pymc_maxent.graph.batching.integers import integers_needed
from pymc_maxent.sampling.modes import Modes
from pymc_maxent.sampling.tilted_density import TiltedDensity
from pymc_maxent.solvers.dual import Array

WALKERS = 128  # for each chain
MAX_CORRELATION = 0.4  # between one draw of a walker and its next
# For one draw. Beyond these, PyMC's steps are the quicker.
MAX_STEPS, MAX_WORK = 512, 1e6


class Walkers:
    """A move is a normal step, a difference of two draws of a fixed guide, or a jump of mode."""

    def __init__(self, tilt: TiltedDensity) -> None:
        self._tilt, space = tilt, tilt.space
        self._logp = space.evaluator([tilt.logp])
        indices = integers_needed([tilt.logp], space.inputs)
        own = [
            term.sum() for x, term in zip(space.inputs, space.terms, strict=False) if x in indices
        ]
        self._index_logp = space.evaluator([sum(own)]) if own else None
        self._most = min(MAX_STEPS, MAX_WORK / (tilt.cost + 20 * space.dimension))
        self.steps = 4 * space.dimension
        self.modes: Modes | None = None

    def run(
        self, starts: Array, draws: int, guide: Array, rng: np.random.Generator
    ) -> Array | None:
        """`draws` positions for each start, a walker after another. None if they mix too slowly."""
        x = np.repeat(starts, WALKERS, axis=0)
        while True:
            if self.steps > self._most:
                return None
            before = self._advance(x, 3 * self.steps, guide, rng)
            x = self._advance(before, self.steps, guide, rng)
            if _memory(self._summaries(before), self._summaries(x)) < MAX_CORRELATION:
                break
            self.steps *= 2
        path = [self._advance(x, 4 * self.steps, guide, rng)]
        while len(path) * WALKERS < draws:
            path.append(self._advance(path[-1], self.steps, guide, rng))
        by_chain = np.stack(path, axis=1).reshape(len(starts), -1, x.shape[1])
        return by_chain[:, :draws].reshape(-1, x.shape[1])

    def _advance(self, x: Array, steps: int, guide: Array, rng: np.random.Generator) -> Array:
        x, (logp,) = x.copy(), self._logp(x)
        is_discrete = self._tilt.space.is_discrete
        if self.modes is not None:  # steps suit the modes' insides
            guide = guide - self.modes.centres[self.modes.nearest(guide)]
        scale = np.maximum(guide.std(axis=0), np.where(is_discrete, 0.7, 1e-12))
        for turn in range(steps):
            if self.modes is not None and turn % 4 == 3:
                proposal, log_factor = self.modes.propose(x, rng)
            else:
                proposal, log_factor = (
                    x + _moves(len(x), guide, scale, is_discrete, rng),
                    np.zeros(1),
                )
            if self._index_logp:  # an index outside its own support must not be looked up
                is_outside = ~np.isfinite(self._index_logp(proposal)[0])
                proposal[is_outside] = x[is_outside]
            (new,) = self._logp(proposal)
            taken = np.isfinite(new) & (new + log_factor > logp - rng.standard_exponential(len(x)))
            x[taken], logp[taken] = proposal[taken], new[taken]
        return x

    def _summaries(self, x: Array) -> Array:
        return np.vstack([x.T, self._tilt.values(x), *self._logp(x)])


def _moves(
    count: int, guide: Array, scale: Array, is_discrete: np.ndarray, rng: np.random.Generator
) -> Array:
    """A third move all coordinates, and the rest move one."""
    d, kind = len(scale), rng.integers(3, size=(count, 1))
    first, second = guide[rng.integers(len(guide), size=(2, count))]
    size = np.exp(rng.normal(0, 0.7, (count, 1)))
    moves = np.where(kind == 2, 2 * size * scale * rng.normal(size=(count, 1)), first - second)
    # A whole difference leads from one mode to another.
    share = np.where(size > 1.5, 1, size * 1.5 / np.sqrt(d))
    moves *= np.where(kind == 0, share, np.arange(d) == rng.integers(d, size=(count, 1)))
    return np.where(is_discrete, moves.round(), moves)


def _memory(before: Array, after: Array) -> float:
    """The largest correlation, across walkers, of being in a row's upper or lower part."""
    low, high = np.quantile(np.hstack([before, after]), [0.25, 0.75], axis=1, keepdims=True)
    a, b = (np.vstack([x <= low, x >= high]) * 1.0 for x in (before, after))
    covariance = (a * b).mean(axis=1) - a.mean(axis=1) * b.mean(axis=1)
    return float(np.max(covariance / (a.std(axis=1) * b.std(axis=1) + 1e-3)))
