"""Judge how well panels integrate a tilt, and choose which to split."""

from typing import NamedTuple

import numpy as np

from pymc_maxent.routes.exact.lobatto import ORDER, hidden_peaks
from pymc_maxent.routes.exact.panels import HUGE, Panels
from pymc_maxent.solvers.dual import EPSILON, Array

# Errors are relative for Z, and in mean absolute deviations for each ⟨f⟩.
GOAL, ACCEPTABLE, ACCEPTABLE_ROUNDING = 1e-10, 3e-7, 3e-3
NEGLIGIBLE = 1e-11
UNSEEN_LOG_MASS = -35.0
MAX_NODES, MAX_ROUNDS = 1_500_000, 120


class Integral(NamedTuple):
    """A tilt's weights on some panels' nodes, and how far they can be trusted."""

    log_z: float
    weights: Array
    mean: Array
    errors: Array
    """For each panel, the error that splitting could remove."""
    rounding: float
    unresolved: np.ndarray
    """Panels that may hide a peak between their nodes."""
    hides_mass: bool
    """Whether such a peak could be large enough to spoil the answer."""
    at_boundary: Array
    """How much of the mass, and then of each feature's spread, comes from the boundary."""

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.errors))

    @property
    def is_accurate(self) -> bool:
        is_close = self.error < ACCEPTABLE and self.rounding < ACCEPTABLE_ROUNDING
        return is_close and not self.hides_mass


def log_tilted(panels: Panels, f: Array, lam: Array) -> Array:
    """The tilted log density in each panel's own coordinate, up to log Z."""
    usable = np.all(np.abs(f) < HUGE, axis=0)
    return np.where(usable, panels.log_density - np.tensordot(lam, f, 1), -np.inf)


def integrate(
    panels: Panels,
    f: Array,
    lam: Array,
    needed: np.ndarray,
    inside: np.ndarray | None = None,
    boundary: np.ndarray | None = None,
) -> Integral:
    """Integrate 1 and the features over the nodes `inside`, whose outermost are the `boundary`.

    A feature that is not `needed` has its accuracy ignored if its expectation does not converge.
    """
    cells = panels.cells
    everywhere = log_tilted(panels, f, lam)
    inside = np.isfinite(everywhere) & (True if inside is None else inside)
    far = np.zeros_like(inside) if boundary is None else boundary
    log_weights = np.where(inside, everywhere + cells.log_rule, -np.inf)
    weights = np.exp(log_weights - log_weights.max())
    log_z = log_weights.max() + np.log(weights.sum())
    weights /= weights.sum()

    f = np.where(inside, f, 0.0)
    mean = np.tensordot(f, weights, 2)
    terms = (f - mean[:, None, None]) * weights
    spread = np.abs(terms).sum(axis=(1, 2)) + 1e3 * EPSILON * np.abs(mean) + 1e-300
    terms = np.concatenate([weights[None], terms / spread[:, None, None]])
    at_boundary = np.abs(terms[:, far | panels.is_last]).sum(axis=1)
    counted = np.append(True, needed | (at_boundary[1:] < NEGLIGIBLE))
    errors = np.abs(np.einsum("pki,jpi->jpk", cells.nulls, terms[counted])).max(axis=(0, 2))

    size = np.where(
        weights > 0, np.abs(cells.rows[:, 0]) + np.tensordot(np.abs(lam), np.abs(f), 1), 0
    )
    width = np.abs(cells.x[:, -1] - cells.x[:, 0])[:, None]
    jitter = np.where(cells.is_lattice[:, None] | (width == 0), 0, 8 * np.abs(cells.x) / width)
    own = (np.abs(f) * weights / spread[:, None, None])[counted[1:]].max(axis=0, initial=0)
    magnitude = np.abs(terms[counted]).max(axis=0)
    rounding = EPSILON * (magnitude * (size + np.minimum(jitter, 1e9)) + own).sum(axis=1)

    # Mass that presses on the boundary is not integrated, only noticed.
    is_thin = panels.is_last.any(axis=1) & (cells.high - cells.low < 0.02)
    exempt = ~(inside & ~far).any(axis=1) | is_thin
    is_noise = (errors <= rounding) | ~panels.can_split
    is_quiet = everywhere.max(axis=1) < log_z + UNSEEN_LOG_MASS
    peaks = hidden_peaks(everywhere - log_z, UNSEEN_LOG_MASS, 3.0) & panels.can_split
    peaks &= ~exempt | is_quiet
    log_widths = np.log(np.where(cells.is_lattice, 1, cells.high - cells.low))[peaks, None]
    hides_mass = hidden_peaks(everywhere[peaks] + log_widths - log_z, np.log(ACCEPTABLE), 3.0).any()
    return Integral(
        float(log_z),
        weights,
        mean,
        np.where(exempt | is_noise, 0.0, errors),
        float(np.linalg.norm(errors[is_noise & ~exempt])),
        peaks,
        bool(hides_mass),
        at_boundary,
    )


class Refiner:
    """Splits panels round by round, until the error is small or stops falling."""

    def __init__(self, panels: Panels, budget: int = MAX_NODES) -> None:
        self._panels, self._budget = panels, budget
        self._rounds, self._previous = 0, np.inf

    def improves(self, integral: Integral, goal: float = GOAL) -> bool:
        """Split the panels that need it most, and say whether there were any."""
        errors, error = integral.errors, integral.error
        has_stalled = self._previous / 3 < error < 100 * GOAL
        chosen = errors > (np.inf if error <= goal or has_stalled else goal / np.sqrt(len(errors)))
        if chosen.sum() > 64:
            chosen &= errors > errors.max() / 8
        self._previous = error
        return self.splits(chosen | integral.unresolved)

    def splits(self, chosen: np.ndarray) -> bool:
        self._rounds += 1
        chosen = chosen & self._panels.can_split
        size = ORDER * (len(chosen) + 3 * chosen.sum())
        if not chosen.any() or size > self._budget or self._rounds > MAX_ROUNDS:
            return False
        self._panels.split(chosen)
        return True
