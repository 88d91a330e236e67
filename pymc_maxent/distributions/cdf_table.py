"""The cumulative distribution of a solved tilt, and its inverse."""

from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from pymc_maxent.routes.exact.lobatto import ORDER, TO_LEGENDRE
from pymc_maxent.routes.exact.refine import Refiner, log_tilted
from pymc_maxent.routes.exact.windows import Exact
from pymc_maxent.solvers.dual import Array

STEEPEST = 7.0  # nats across one panel, for a polynomial to keep its relative accuracy
GUIDE_CELLS, MANY, BLOCK = 8192, 30_000, 2**14
TO_INTEGRAL = legendre.legint(TO_LEGENDRE, lbnd=-1)


class CdfTable:
    """Panels in order of x. A tail is refined only once something is asked of it."""

    def __init__(self, exact: Exact) -> None:
        self._panels, self._lam = copy(exact.panels), exact.lam
        self._index()

    def _index(self) -> None:
        panels, cells = self._panels, self._panels.cells
        density = log_tilted(panels, panels.values, self._lam)
        sign = panels.sign[cells.ray]
        is_atom = cells.is_lattice & (not panels.line.is_discrete)
        order = np.lexsort((np.where(is_atom, -np.inf, sign * cells.low), cells.ray))
        self._order = order = order[np.isfinite(density[order]).any(axis=1)]
        density, self._sign = density[order], sign[order]
        self._low, self._high, self._x = cells.low[order], cells.high[order], cells.x[order]
        self._anchor, self._is_lattice = panels.anchor[cells.ray[order]], cells.is_lattice[order]
        peak = density.max(axis=1)
        self._heights = np.exp(density - peak[:, None])
        self._weights = self._heights * np.exp(cells.log_rule[order])
        self._log_mass = peak + np.log(self._weights.sum(axis=1))
        self._log_mass -= np.logaddexp.reduce(self._log_mass)
        self._below = np.append(-np.inf, np.logaddexp.accumulate(self._log_mass))
        self._above = np.append(np.logaddexp.accumulate(self._log_mass[::-1])[::-1], -np.inf)
        self._start, self._stop = self._x.min(axis=1), self._x.max(axis=1)
        rough = np.abs(cells.nulls[order] @ self._weights[..., None]).max(axis=(1, 2))
        is_steep = peak - np.where(np.isfinite(density), density, np.inf).min(axis=1) > STEEPEST
        is_rough = rough > (1e-9 + 1e-14 * np.abs(peak)) * self._weights.sum(axis=1)
        self._is_coarse = (is_steep | is_rough) & panels.can_split[order]

    def _prepare(self, wanted: Callable[[], np.ndarray]) -> None:
        """Refine the panels that `wanted()` picks out."""
        refiner = Refiner(self._panels, 4 * self._panels.usable.size + 200_000)
        while True:
            chosen = np.zeros(len(self._panels.usable), dtype=bool)
            chosen[self._order] = wanted() & self._is_coarse
            if not refiner.splits(chosen):
                return
            self._index()

    def _containing(self, x: Array) -> np.ndarray:
        return (np.searchsorted(self._start, x, side="right") - 1).clip(0)

    def _holding(self, u: Array) -> np.ndarray:
        lower = np.searchsorted(self._below, np.log(u)) - 1
        upper = np.searchsorted(-self._above, -np.log1p(-u)) - 1
        return np.where(u < 0.5, lower, upper).clip(0, len(self._order) - 1)

    def _near(self, panel: np.ndarray) -> np.ndarray:
        """These panels, and the two on either side, which hold most of what lies beyond."""
        own = np.bincount(panel, minlength=len(self._order))
        return np.convolve(own, np.ones(5))[2:-2] > 0

    def log_tail(self, x: Array, upper: bool) -> Array:
        """log P(X ≤ x), or log P(X > x)."""
        x = np.floor(x) if self._panels.line.is_discrete else x
        self._prepare(lambda: self._near(self._containing(x)))
        panel = self._containing(x)
        share = self._share(panel, self._position(panel, x)).clip(0, 1)
        share = np.where(x >= self._stop[panel], 1.0, np.where(x < self._start[panel], 0.0, share))
        own = self._log_mass[panel]
        below = np.logaddexp(self._below[panel], own + np.log(share))
        above = np.logaddexp(self._above[panel + 1], own + np.log1p(-share))
        asked, other = (above, below) if upper else (below, above)
        return np.where(np.isnan(x), np.nan, np.where(other < -1, np.log1p(-np.exp(other)), asked))

    def _position(self, panel: np.ndarray, x: Array) -> Array:
        """Where x is in its panel, from −1 to 1 in order of x."""
        sign, low, high = self._sign[panel], self._low[panel], self._high[panel]
        t = np.log(sign * (x - self._anchor[panel]))
        listed = 2 * (x + 1 - self._start[panel]) / (high - low) - 1
        smooth = sign * (2 * (t - low) / (high - low) - 1)
        return np.nan_to_num(np.where(self._is_lattice[panel], listed, smooth), nan=-1).clip(-1, 1)

    def _share(self, panel: np.ndarray, position: Array) -> Array:
        """The share of a panel's mass that lies below a position."""
        flip = self._sign[:, None] < 0
        if self._is_lattice.all():
            return self._lattice_share(panel, position)
        series = np.where(flip, self._heights[:, ::-1], self._heights) @ TO_INTEGRAL.T
        series /= series.sum(axis=1, keepdims=True)
        before, now = np.ones_like(position), position
        share = series[panel, 0] + series[panel, 1] * position
        for k in range(1, ORDER):
            before, now = now, ((2 * k + 1) * position * now - k * before) / (k + 1)
            share += series[:, k + 1].take(panel) * now
        return np.where(self._is_lattice[panel], 1.0, share)

    def _lattice_share(self, panel: np.ndarray, position: Array) -> Array:
        count = self._high - self._low
        below = np.round((position + 1) / 2 * count[panel])
        is_below = self._x[panel] < (self._start[panel] + below)[:, None]
        share = (self._weights[panel] * is_below).sum(axis=1) / self._weights.sum(axis=1)[panel]
        for own in np.unique(panel[count[panel] > ORDER]):
            # Euler and Maclaurin's sum of the polynomial through the sampled integers.
            fit = legendre.Legendre.fit(
                self._x[own] - self._start[own], self._heights[own], ORDER - 1
            )
            total = fit.integ() - fit.deriv() / 24 + fit.deriv(3) * (7 / 5760)
            first, last = total(np.array([0, count[own]]) - 0.5)
            share[panel == own] = (total(below[panel == own] - 0.5) - first) / (last - first)
        return share

    def quantile(self, u: Array, is_reused: bool = False) -> Array:
        if len(u) < MANY and not is_reused:
            return self._exact_quantile(u)
        blocks = np.split(u, range(BLOCK, len(u), BLOCK))
        x = np.concatenate([self._guided_quantile(block) for block in blocks])
        if len(rest := np.flatnonzero(np.isnan(x))):
            x[rest] = self._exact_quantile(u[rest])
        return x

    def _guided_quantile(self, u: Array) -> Array:
        """By cubics on an even grid, wherever those have proved accurate, and NaN elsewhere."""
        scaled = u * GUIDE_CELLS
        cell = np.fmin(np.fmax(scaled, 0), GUIDE_CELLS - 1).astype(np.intp)
        scaled -= cell
        x = self._guide[3].take(cell)
        for coefficients in self._guide[2::-1]:
            x *= scaled
            x += coefficients.take(cell)
        return x

    @cached_property
    def _guide(self) -> Array:
        x = self._exact_quantile(np.linspace(0, 1, 4 * GUIDE_CELLS + 1))
        points = np.array([x[k : len(x) - 4 + k : 4] for k in range(5)])
        offsets = points - points[0]
        guide = np.linalg.solve(
            np.vander([0, 0.25, 0.75, 1], increasing=True), offsets[[0, 1, 3, 4]]
        )
        error = np.abs(0.5 ** np.arange(4) @ guide - offsets[2])
        guide[0] = points[0]
        spread = 0 if self._is_lattice.all() else 1e-10 * (x[3 * GUIDE_CELLS] - x[GUIDE_CELLS])
        is_good = (error <= spread) & ((offsets[4] == 0) | (spread > 0))
        is_good[[0, -1]] = False
        return np.where(is_good, guide, np.nan)

    def _exact_quantile(self, u: Array) -> Array:
        self._prepare(lambda: self._near(self._holding(u[(u > 0) & (u < 1)])))
        panel = self._holding(u)
        own = self._log_mass[panel]
        goal = np.where(
            u < 0.5,
            np.exp(np.log(u) - own) - np.exp(self._below[panel] - own),
            1 - np.exp(np.log1p(-u) - own) + np.exp(self._above[panel + 1] - own),
        ).clip(0, 1)
        width = (self._high - self._low)[panel]
        if self._is_lattice.all():
            low, high = np.zeros(len(u)), width
            while np.any(high - low > 1):
                middle = np.ceil((low + high) / 2)
                enough = self._share(panel, 2 * middle / width - 1) >= np.maximum(
                    goal - 1e-13, 1e-300
                )
                low, high = np.where(enough, low, middle), np.where(enough, middle, high)
            x = self._start[panel] + high - 1
        else:
            position = self._invert(panel, goal)
            t = self._low[panel] + width * (self._sign[panel] * position + 1) / 2
            x = self._anchor[panel] + self._sign[panel] * np.exp(t)
            x = x.clip(self._start[panel], self._stop[panel])
        ends = np.where(np.abs([self._start[0], self._stop[-1]]) > 1e15, [-np.inf, np.inf], 0)
        x = np.where(u == 0, x + ends[0], np.where(u == 1, x + ends[1], x))
        return np.where((u >= 0) & (u <= 1), x, np.nan)

    def _invert(self, panel: np.ndarray, goal: Array) -> Array:
        """Start from a grid of each panel's cumulative share, and finish by secant steps."""
        grid = np.linspace(-1, 1, 65)
        used, index = np.unique(panel, return_inverse=True)
        shares = self._share(np.repeat(used, len(grid)), np.tile(grid, len(used)))
        shares = np.maximum.accumulate(shares.reshape(len(used), len(grid)).clip(0, 1), axis=1)
        stacked = (shares + 2 * np.arange(len(used))[:, None]).ravel()
        right = (np.searchsorted(stacked, goal + 2 * index) - len(grid) * index).clip(1, 64)
        a, b = grid[right - 1], grid[right]
        low, high, at_a, at_b = a, b, shares[index, right - 1] - goal, shares[index, right] - goal
        for _ in range(6):
            step = np.where(at_a == at_b, 0.0, at_b * (b - a) / (at_b - at_a))
            a, at_a, b = b, at_b, (b - step).clip(low, high)
            at_b = self._share(panel, b) - goal
        return b
