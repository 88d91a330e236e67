"""Fit a statement to weighted nodes, finding the nuisance θ where the statement leaves it free."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pymc_maxent.constraints.kinds import MEAN
from pymc_maxent.constraints.stated import stated_entry
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.solvers.dual import Array, Nodes, Targets, target_term
from pymc_maxent.solvers.fit import Fit, fit_nodes
from pymc_maxent.solvers.newton import INFEASIBLE, STALLED

MAX_ROUNDS, MAX_SETBACKS = 150, 12
TOLERANCE, NOISY_TOLERANCE = 1e-9, 1e-6  # on θ, in its natural units
SEARCH_NODES = 20_000
# Where other optima are looked for: slices of each statistic's argument, by probability.
SLICES = np.array([0, 0.004, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 0.996, 1])
MAX_SEARCHED = 6
PEAK_GRID, MAX_PEAKS = 2000, 6  # every statistic also starts from its argument's highest peaks

type Solver = Callable[[Nodes, Targets, Array | None], Fit]


class Fitted(NamedTuple):
    """A fit, with the features and targets that it is a fit of."""

    f: Array
    targets: Targets
    fit: Fit
    theta: Array
    is_partial: bool = False
    """Whether this is only a step on the way to the targets."""

    @property
    def has_arrived(self) -> bool:
        return self.fit.converged and not self.is_partial

    @property
    def cost(self) -> float:
        """What the update minimises, up to a constant: KL, plus the misfit to noisy targets."""
        if not self.fit.converged:
            return np.inf
        return -self.fit.log_z - target_term(self.targets, self.fit.lam)


def fit_statement(
    statement: Statement,
    nodes: Nodes,
    targets: Targets,
    lam: Array | None = None,
    theta: Array | None = None,
    solver: Solver = fit_nodes,
) -> Fitted:
    """Fit on nodes whose rows are the statement's values: near `theta`, or else from anywhere."""
    if statement.is_linear:
        return Fitted(nodes.f, targets, solver(nodes, targets, lam), np.empty(0))
    if theta is None:
        few = thinned(nodes, SEARCH_NODES)
        theta = search(
            statement, few, targets, lambda start: _descend(statement, few, targets, None, start)
        ).theta
    return _descend(statement, nodes, targets, lam, theta, solver)


def search[T: Fitted](
    statement: Statement, nodes: Nodes, targets: Targets, descend: Callable[[Array], T]
) -> T:
    """The best of several descents, as a free mean or quantile can have many local optima."""
    weights = normalised(nodes.log_weights)
    best = descend(first_guess(statement, nodes.f, weights, targets))
    for places, slices in _slices(statement, nodes.f, weights, targets):
        for inside in slices:
            start = best.theta.copy()
            start[places] = statement.plug_in(nodes.f, inside)[0, places]
            trial = descend(start)
            if trial.cost < best.cost - 1e-9 * (1 + abs(trial.cost)):
                best = trial
    return best


def first_guess(statement: Statement, values: Array, weights: Array, targets: Targets) -> Array:
    """θ under `weights`, but for what the constraints state."""
    theta = _within(statement, statement.plug_in(values, weights)[0], targets)
    stated = _stated(statement, targets)
    return np.where(np.isnan(stated), theta, stated)


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def thinned(nodes: Nodes, count: int) -> Nodes:
    """About `count` nodes, each kept with a chance that follows its weight, and the extremes."""
    if len(nodes.log_weights) <= count:
        return nodes
    chance = np.minimum(1, count / 2 * (normalised(nodes.log_weights) + 1 / len(nodes.log_weights)))
    chance[nodes.f.argmin(axis=1)] = chance[nodes.f.argmax(axis=1)] = 1
    kept = np.random.default_rng(0).random(len(chance)) < chance
    return Nodes(nodes.f[:, kept], nodes.log_weights[kept] - np.log(chance[kept]))


def _descend(
    statement: Statement,
    nodes: Nodes,
    targets: Targets,
    lam: Array | None,
    theta: Array,
    solver: Solver = fit_nodes,
) -> Fitted:
    """Find a θ that the tilt made from it reproduces."""
    stepper, setbacks, best = _Stepper(statement), 0, np.inf
    for rounds in range(MAX_ROUNDS):
        f = statement.features(nodes.f, theta)
        if not np.isfinite(f).all():  # as when no node has the event that is given
            empty = np.zeros(len(f))
            fit = Fit(INFEASIBLE, empty, 0.0, np.diag(empty), normalised(nodes.log_weights))
            return Fitted(np.zeros_like(f), targets, fit, theta)
        linear = Nodes(f, nodes.log_weights)
        fit = guide = solver(linear, targets, lam)
        if not fit.converged and lam is not None:
            fit = guide = solver(linear, targets, None)
        if not fit.converged:
            # At this θ the targets are out of reach. Softer ones show which way to move it.
            setbacks += 1
            sigma = statement.plug_in(nodes.f, normalised(nodes.log_weights))[1]
            sigma = _on_features(statement, sigma) * 0.6**setbacks / 3
            guide = fit_nodes(linear, targets._replace(sigma=np.maximum(targets.sigma, sigma)))
            if setbacks > MAX_SETBACKS or not guide.converged:
                break
            stepper.retreat()
        implied, unit = statement.plug_in(nodes.f, guide.weights, theta)
        implied = _within(statement, implied, targets)
        with np.errstate(all="ignore"):
            gap = np.abs(np.where(unit > 0, (implied - theta) / unit, 0.0)).max()
        if fit.converged and (gap < TOLERANCE or (best <= gap < NOISY_TOLERANCE and rounds > 8)):
            return Fitted(f, targets, fit, theta)
        best = min(best, gap)
        last, lam = theta, fit.lam if fit.converged else None
        theta = stepper.step(theta, implied, unit) if fit.converged else implied
    else:
        theta, fit = last, fit._replace(status=STALLED) if fit.converged else fit
    return Fitted(f, targets, fit, theta)


class _Stepper:
    """Anderson's acceleration of θ → plug_in(θ), in a trust region and never against the flow."""

    def __init__(self, statement: Statement) -> None:
        self._is_scale = _entries(statement, ("scale", "sd", "chance"))
        self._history: list[tuple[Array, Array]] = []
        self._radius = 1.0

    def retreat(self) -> None:
        self._history.clear()
        self._radius /= 4

    def step(self, theta: Array, implied: Array, unit: Array) -> Array:
        unit = np.where(unit > 0, unit, 1.0)
        step = residual = (implied - theta) / unit
        if self._history:
            moves, changes = (
                np.transpose([(now - then[i]) / unit for then in self._history])
                for i, now in enumerate((theta, implied - theta))
            )
            last = residual - changes[:, -1]
            overshot = residual @ last < 0 and residual @ residual > 0.25 * (last @ last)
            length = np.abs(moves[:, -1]).max()
            self._radius = length / 2 if overshot else max(self._radius, 2.5 * length)
            step = residual - (moves + changes) @ np.linalg.lstsq(changes, residual, rcond=1e-9)[0]
            # Against the flow lies a saddle or a maximum of the divergence.
            if not step @ residual > 0:
                step = residual * max(1, 2.5 * length / np.abs(residual).max())
                self._history.clear()
        self._history = [*self._history, (theta, implied - theta)][-min(len(theta), 6) :]
        moved = theta + unit * step * min(1, self._radius / np.abs(step).max())
        return np.where(self._is_scale, np.maximum(moved, np.minimum(theta, implied) / 2), moved)


def _entries(statement: Statement, roles: tuple[str, ...]) -> np.ndarray:
    """Which entries of θ have one of these roles."""
    found = np.zeros(statement.blocks[-1].nuisance.stop, dtype=bool)
    for block in statement.blocks:
        if block.kind is not MEAN:
            for place, entry in zip(block.entries(found), block.kind.entries, strict=True):
                place[:] = entry.startswith(roles)
    return found


def _on_features(statement: Statement, theta: Array) -> Array:
    """For each feature, the entry that goes with its statistic; 0 for a plain expectation."""
    values = np.zeros(len(statement.labels))
    for block in statement.blocks:
        if block.kind is not MEAN:
            values[block.rows] = block.entries(theta)[0].ravel()
    return values


def _within(statement: Statement, theta: Array, targets: Targets) -> Array:
    """Move each statistic's own entry to where its target will put it."""
    for block in statement.blocks:
        if block.kind is not MEAN:
            value = block.entries(theta)[0].reshape(-1)
            lower, upper, sigma = (column[block.rows] for column in targets[:3])
            value[:] = np.where(sigma == 0, value.clip(lower, upper), value)
    return theta


def _stated(statement: Statement, targets: Targets) -> Array:
    """θ where another constraint states it, and NaN elsewhere."""
    is_exact = (targets.lower == targets.upper) & (targets.sigma == 0)
    pairs = [(c.statistic, b) for c, b in zip(statement.constraints, statement.blocks, strict=True)]
    exact = [
        (s, targets.lower[b.rows].reshape(b.shape)) for s, b in pairs if is_exact[b.rows].all()
    ]
    theta = np.full(statement.blocks[-1].nuisance.stop, np.nan)
    for statistic, block in pairs:
        if block.kind is not MEAN and not block.kind.is_conditional:
            for place, entry in zip(block.entries(theta), block.kind.entries, strict=True):
                if (value := stated_entry(entry, statistic, exact)) is not None:
                    place[..., 0] = value
    return theta


def _slices(
    statement: Statement, values: Array, weights: Array, targets: Targets
) -> Iterable[tuple[np.ndarray, list[Array]]]:
    """For each statistic with a free location: where that is in θ, and weights on each slice."""
    free = _entries(statement, ("mean", "quantile")) & np.isnan(_stated(statement, targets))
    places, searched = np.arange(len(free)), 0
    for block, arguments in statement.arguments(values):
        for at in np.ndindex(block.shape) if block.kind is not MEAN else ():
            own = np.array([entry[at].item() for entry in block.entries(places)])
            if not free[own].any():
                continue
            g, *others = (np.broadcast_to(x, (*block.shape, len(weights)))[at] for x in arguments)
            mass = weights * others[-1] if block.kind.is_conditional else weights
            if not mass.any():
                continue
            asked = float(targets.upper[block.rows].reshape(block.shape)[at])
            ends = _peaks(g, mass, asked ** (1 / block.kind.power) if block.kind.power else np.inf)
            if (searched := searched + 1) <= MAX_SEARCHED:
                cuts = np.quantile(g, SLICES, weights=mass, method="inverted_cdf")
                ends += sorted(set(pairwise(cuts)))
            inside = [mass * ((low <= g) & (g <= high)) for low, high in ends]
            yield own[free[own]], [w / w.sum() for w in inside if w.any()]


def _peaks(g: Array, weights: Array, stated_sd: float) -> list[tuple[float, float]]:
    """The windows of g that hold the most mass, if it has several peaks.

    A narrower distribution costs least where the most mass already lies within its width.
    """
    order = np.argsort(g)
    g, mass = g[order], weights[order] / weights.sum()
    cdf = np.cumsum(mass) - mass / 2
    centres = g[np.searchsorted(np.cumsum(mass), np.linspace(0, 1, PEAK_GRID + 2)[1:-1])]
    centres = np.unique(centres)
    centres = np.sort(np.concatenate([centres, centres[1:] - np.diff(centres) / 2]))
    spread, found = np.ptp(centres), []
    for width in (stated_sd, 2.5 * stated_sd) if stated_sd < spread else (spread / 100,):
        held = np.interp(centres + width, g, cdf) - np.interp(centres - width, g, cdf)
        noise = 4 * np.sqrt(held.max() * np.median(mass))  # of a count of draws
        brim = np.minimum(np.maximum.accumulate(held), np.maximum.accumulate(held[::-1])[::-1])
        is_valley = brim - held > max(held.max() / 5, noise)
        hills = np.split(np.arange(len(held)), np.flatnonzero(np.diff(is_valley)) + 1)
        peaks = np.array([hill[held[hill].argmax()] for hill in hills if not is_valley[hill[0]]])
        best = peaks[np.argsort(-held[peaks])][:MAX_PEAKS]
        found += [(centres[i] - width, centres[i] + width) for i in best if len(peaks) > 1]
    return found
