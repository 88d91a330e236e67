"""Panels that integrate the prior, and what they show of it."""

import numpy as np

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import ConvergenceError
from pymc_maxent.routes.exact.line import Line
from pymc_maxent.routes.exact.panels import UNDERFLOW, Panels
from pymc_maxent.routes.exact.refine import NEGLIGIBLE, Refiner, integrate
from pymc_maxent.solvers.dual import Array, Nodes, Targets

SURVEY_NODES = 12_000
# Under an opaque Op no panel holds more mass than the first, and none with more than the second
# spans more nats of density than the third. That puts a normal's nodes under 0.001 sd apart.
COMBED_MASS, COMBED_TAIL, COMBED_NATS = 2e-3, 1e-12, 0.05


class Survey:
    """The starting point of every solve on one line."""

    def __init__(self, line: Line, name: str) -> None:
        self.panels, self.name = Panels(line), name
        if not self.panels.usable.any():
            raise ValueError(
                f"The prior of {name} has no point where it and the constrained expressions are "
                "finite. Check its parameters, and look for a log or root of a negative number."
            )
        self._integrate()
        if line.is_normalised and self._mass < 1 - 1e-6 and not line.is_discrete:
            self.panels.add_atoms()
            self._integrate()
        is_bounded = self._integral.at_boundary[0] < 1e-6
        self.is_proper = line.is_normalised or is_bounded
        if line.is_normalised and is_bounded and not abs(self._mass - 1) < 1e-6 + 10 * self._error:
            raise ConvergenceError(
                f"The prior of {name} integrates to {self._mass:.7g}, not 1, so quadrature has "
                "missed part of it. Widen any component that is only a few floats across."
            )

    def _integrate(self) -> None:
        panels = self.panels
        refiner = Refiner(panels, SURVEY_NODES + 4 * panels.usable.size)
        lam, needed = np.zeros(len(panels.values)), np.zeros(len(panels.values), dtype=bool)
        while True:
            self._integral = integrate(panels, panels.values, lam, needed)
            if self._integral.at_boundary[0] > 0.1 or not refiner.improves(self._integral, 1e-8):
                break
        if panels.line.is_opaque and self._integral.at_boundary[0] < 0.1:
            self._comb(lam, needed)
        cells = panels.cells
        self._weights = np.exp(cells.rows[:, 0] + cells.log_jacobian + cells.log_rule)
        self._mass = float(self._weights[panels.in_support].sum())
        self._error = self._integral.error + self._integral.rounding

    def _comb(self, lam: Array, needed: np.ndarray) -> None:
        """Lay nodes densely, as nothing shows where a narrow event or peak could be."""
        panels, refiner = self.panels, Refiner(self.panels)
        while True:
            mass = self._integral.weights.sum(axis=1)
            spans = np.ptp(np.where(panels.usable, panels.log_density, 0), axis=1)
            if not refiner.splits(
                (mass > COMBED_MASS) | ((mass > COMBED_TAIL) & (spans > COMBED_NATS))
            ):
                return
            self._integral = integrate(panels, panels.values, lam, needed)

    @property
    def underflows(self) -> bool:
        panels = self.panels
        is_finite_place = np.abs(panels.cells.x) < 1e15
        return bool(
            (panels.is_last & is_finite_place & (panels.cells.rows[:, 0] < UNDERFLOW)).any()
        )

    @property
    def bulk(self) -> Nodes:
        """The prior's values without their extreme tails, so that every moment is finite."""
        panels = self.panels
        if not self.is_proper:
            kept = panels.usable & np.all(np.abs(panels.values) < 100, axis=0)
            kept = kept if kept.any() else panels.usable
        else:
            kept = self._integral.weights > 1e-7
        return Nodes(panels.values[:, kept], panels.log_weights[kept])

    def require_usable(self, statement: Statement) -> None:
        """Refuse values that are undefined on a share of the prior, or are not events."""
        panels = self.panels
        weights = self._weights if self.is_proper else np.abs(panels.cells.x) < 1e3
        is_broken = np.isnan(panels.values).any(axis=0) & panels.in_support
        # An overflow far out in a tail is not the expression's fault.
        is_broken &= (np.abs(panels.cells.x) < 700) | (weights > 1e-4)
        counted = panels.usable | (is_broken & (weights[is_broken].sum() > 1e-9))
        statement.require_usable(panels.values[:, counted], weights[counted])

    def before(self, statement: Statement) -> Array:
        """Each statistic under the prior, or NaN where it has none."""
        panels, weights = self.panels, self._integral.weights
        if not self.is_proper:
            return np.full(len(statement.labels), np.nan)
        values = panels.values[:, panels.usable]
        statistics = statement.statistics(values, weights[panels.usable])
        trimmed = statement.statistics(
            values, (weights * ~panels.is_last.any(axis=1, keepdims=True))[panels.usable]
        )
        converges = np.isclose(statistics, trimmed, rtol=1e-6, atol=NEGLIGIBLE)
        if statement.is_linear:
            converges = self._integral.at_boundary[1:] < 1e-6
        return np.where(converges, statistics, np.nan)

    def scales(self, statement: Statement, targets: Targets, theta: Array) -> tuple[Array, Array]:
        """For each feature, a value near its target, and a unit that spans the prior and it."""
        if self.is_proper:
            nodes = self.bulk
            f, weights = statement.features(nodes.f, theta), np.exp(nodes.log_weights)
            low, middle, high = np.quantile(
                np.nan_to_num(f), [0.1, 0.5, 0.9], axis=1, weights=weights, method="inverted_cdf"
            )
        else:
            low = middle = high = np.zeros(len(targets.lower))
        centre = middle.clip(targets.lower, targets.upper)
        unit = np.maximum(high - low, np.abs(centre - middle))
        return centre, np.where(unit > 0, unit, np.where(centre != 0, np.abs(centre), 1.0))
