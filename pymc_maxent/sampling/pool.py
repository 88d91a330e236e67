"""All rounds as one weighted sample of the measure that they tilt.

The rounds together are a draw from a mixture. Its components' normalisers are those under which
each component claims as many of the draws as it made (Meng and Wong's bridge, for many rounds).
"""

from collections.abc import Iterator

import numpy as np

from pymc_maxent.constraints.nuisance import normalised
from pymc_maxent.errors import ConvergenceError
from pymc_maxent.results.monte_carlo import systematic, variance_of_sum
from pymc_maxent.sampling.chains import Round
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.solvers.dual import Array, Nodes, Targets
from pymc_maxent.solvers.newton import CONVERGED, minimise

WIDTHS = (0.3, 0.15, 0.08, 0.04, 0.02)  # of a smoothed jump, in spreads of its margin
GUIDE = 1000  # draws that show a round what to expect


class Pool:
    """Rounds, and their draws as `values`: nodes whose log weights undo every round's tilt."""

    values: Nodes

    def __init__(self, tilt: TiltedDensity) -> None:
        self._tilt = tilt
        self.rounds: list[Round] = []
        self._log_ratios = np.empty((0, 0))  # of each round's density, at every draw
        self._log_z = np.empty(0)

    def __len__(self) -> int:
        return self._log_ratios.shape[1]

    def add(self, new: Round) -> None:
        at_new = [self._tilt.log_ratio(r.setting, new.position, new.values) for r in self.rounds]
        old = np.hstack([self._log_ratios, np.reshape(at_new, (len(self.rounds), len(new)))])
        at_old = self.log_ratio(new.setting)
        guess = np.logaddexp.reduce(at_old + self.values.log_weights) if self.rounds else 0.0
        self.rounds.append(new)
        own = self._tilt.log_ratio(new.setting, new.position, new.values)
        self._log_ratios = np.vstack([old, np.concatenate([at_old, own])])

        sizes = np.array([len(r) for r in self.rounds])
        shares = sizes / len(self)
        terms = self._log_ratios + np.log(sizes)[:, None]
        targets = Targets(shares, shares, np.zeros(len(sizes)), np.full(len(sizes), 1e-9))
        start = np.append(self._log_z, guess)
        end = minimise(_mixture, _claims, terms, targets, start, -np.inf)
        if end.status != CONVERGED:
            raise ConvergenceError(
                "Two rounds of draws do not overlap, so the sampler has missed part of the "
                "distribution. Check that pm.sample() mixes on this model."
            )
        self._log_z, self._claims = end.lam, _mixture(terms, end.lam)[1]
        self._inverse = end.whitener.T @ end.whitener / len(self)
        log_mixture = np.logaddexp.reduce(terms - end.lam[:, None], axis=0)
        self.values = Nodes(np.hstack([r.values for r in self.rounds]), -log_mixture)

    def log_ratio(self, setting: Setting | None) -> Array:
        parts = [self._tilt.log_ratio(setting, r.position, r.values) for r in self.rounds]
        return np.concatenate([np.empty(0), *parts])

    def spans(self) -> Iterator[tuple[Round, slice]]:
        """Each round, and where its draws are in the pool."""
        start = 0
        for one in self.rounds:
            yield one, slice(start, start + len(one))
            start += len(one)

    def positions(self, indices: np.ndarray) -> Array:
        """The positions of some draws, whose indices are in order."""
        return np.concatenate(
            [
                one.position[indices[(span.start <= indices) & (indices < span.stop)] - span.start]
                for one, span in self.spans()
            ]
        )

    def resample(self, weights: Array, count: int, rng: np.random.Generator) -> Array:
        """Positions in proportion to `weights`, evenly spaced along the chains."""
        return self.positions(systematic(weights, count, rng))

    def with_normalisers(self, influence: Array) -> Array:
        """An influence, plus what each draw does to it by moving the rounds' normalisers."""
        return influence + (influence @ self._claims.T @ self._inverse) @ self._claims

    def variances(self, influence: Array) -> Array:
        """What each round adds to the variance of each row's sum."""
        parts = (
            influence[:, span].reshape(len(influence), r.chains, -1) for r, span in self.spans()
        )
        return np.array([variance_of_sum(part) for part in parts])

    def variance_of(self, influence: Array) -> Array:
        return self.variances(influence).sum(axis=0)


def _mixture(terms: Array, log_z: Array) -> tuple[float, Array]:
    """The mean log density of the mixture, and each round's claim on each draw."""
    claims = terms - log_z[:, None]
    peak = claims.max(axis=0)
    claims -= peak
    np.exp(claims, out=claims)
    total = claims.sum(axis=0)
    return float(np.mean(peak + np.log(total))), claims / total


def _claims(_: Array, claims: Array) -> tuple[Array, Array]:
    shares = claims.mean(axis=1)
    overlap = claims @ claims.T / claims.shape[1]
    np.fill_diagonal(overlap, 0.0)
    return shares, np.diag(overlap.sum(axis=1)) - overlap


def smoothest(
    tilt: TiltedDensity, pool: Pool, setting: Setting, weights: Array, guide: Array
) -> Setting:
    """A setting, smoothed as much as leaves half the ESS of its exact `weights`."""
    if not tilt.is_smoothed:
        return setting
    spreads = tilt.spreads(setting, guide)
    for width in WIDTHS:
        setting = setting._replace(widths=width * spreads)
        smooth = normalised(pool.values.log_weights + pool.log_ratio(setting))
        if weights @ (weights / np.maximum(smooth, 1e-300)) < 2:
            break
    return setting
