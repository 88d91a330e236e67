"""Solve for λ on a line, or show that no tilt exists.

On a bounded window of feature values a tilt always exists, if the targets are attainable at all.
So the window grows until the tilt stays clear of its boundary, and nothing beyond it outweighs the
prior's tail. If the tilt keeps a share of some moment on the boundary instead, there is none.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from pymc_maxent.constraints.conflicts import Cone, unattainable
from pymc_maxent.constraints.nuisance import Fitted, fit_statement, search
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import ConvergenceError, MaxEntError, NotNormalizableError
from pymc_maxent.routes.exact.lobatto import hidden_peaks
from pymc_maxent.routes.exact.panels import HUGE, UNDERFLOW, Panels
from pymc_maxent.routes.exact.refine import NEGLIGIBLE, Integral, Refiner, integrate, log_tilted
from pymc_maxent.routes.exact.survey import Survey
from pymc_maxent.solvers.choice import Solver
from pymc_maxent.solvers.dual import Array, Nodes, Targets, target_term, tilt_nodes
from pymc_maxent.solvers.fit import fit_nodes, only, smallest_conflict
from pymc_maxent.solvers.newton import CONVERGED, INFEASIBLE, ON_EDGE

# How far from its target a feature may be, in units of its spread or of the target's distance.
WINDOWS = [1e4, 1e8, 1e12, 1e16, *np.geomspace(1e28, HUGE * 1e12, 12)]
BOUNDARY = 30.0  # the outermost factor of each window


class Exact(NamedTuple):
    """A tilt, on panels that integrate it accurately."""

    panels: Panels
    f: Array
    lam: Array
    theta: Array
    integral: Integral
    whitener: Array


class _Attempt(NamedTuple):
    """A descent from one θ, in the form that `search` compares."""

    outcome: Exact | MaxEntError
    theta: Array
    cost: float


def solve_line(survey: Survey, statement: Statement, solver: Solver = fit_nodes) -> Exact:
    """The least-KL tilt that meets a statement."""
    targets = statement.targets()
    if statement.is_linear:
        return _Windows(survey, statement, targets, np.empty(0), solver).solve()

    def descend(theta: Array) -> _Attempt:
        try:
            exact = _Windows(survey, statement, targets, theta, solver).solve()
        except MaxEntError as error:
            return _Attempt(error, theta, np.inf)
        return _Attempt(exact, exact.theta, -exact.integral.log_z - target_term(targets, exact.lam))

    outcome = search(statement, survey.bulk, targets, descend).outcome  # type: ignore[type-var]
    if isinstance(outcome, MaxEntError):
        raise outcome
    return outcome


class _Windows:
    def __init__(
        self, survey: Survey, statement: Statement, targets: Targets, theta: Array, solver: Solver
    ) -> None:
        self.survey, self.panels, self._solver = survey, copy(survey.panels), solver
        self.statement, self.targets, self.theta = statement, targets, theta
        self.lam = np.zeros(len(targets.lower))
        self.centre, self.unit = survey.scales(statement, targets, theta)

    @property
    def f(self) -> Array:
        values = self.panels.values
        flat = self.statement.features(values.reshape(len(values), -1), self.theta)
        return flat.reshape(-1, *values.shape[1:])

    def level(self, f: Array) -> Array:
        distance = np.abs(f - self.centre[:, None, None]) / self.unit[:, None, None]
        usable = self.panels.usable & np.all(np.abs(f) < HUGE, axis=0)
        return np.where(usable, distance.max(axis=0), np.inf)

    def solve(self) -> Exact:
        failure, previous = None, None
        for window in WINDOWS:
            status = self._attain(self.targets, window)
            if status != CONVERGED and self.statement.is_linear:
                self._require_attainable()
                continue
            fitted, integral = self._settle(window)
            if integral is None:
                if failure is None and window < WINDOWS[3 if self.statement.is_linear else 1]:
                    continue
                raise failure or self._unsolved(fitted)
            f, needed = self.f, self._needed(self.lam)
            level = self.level(f)
            if integral.at_boundary[np.append(True, needed)].max() > NEGLIGIBLE:
                # If the boundary's share of a moment stays, that mass has left for infinity.
                within = np.where(level < window / BOUNDARY, integral.weights, 0.0)
                kept = np.tensordot(np.where(within > 0, f, 0), within, 2) / self.unit
                lost = np.abs(integral.mean / self.unit - kept)[needed].max(initial=0)
                failure = self._escaping(f, integral.weights * (within == 0), integral)
                stays = previous is not None and np.abs(kept - previous).max() < 1e-3 * lost
                if (window >= WINDOWS[3] and stays) or level[
                    np.isfinite(level)
                ].max() < window / BOUNDARY:
                    raise failure
                previous = kept
                continue
            for lam in (self.lam, self._without_noise(f, integral)):
                beyond = self._beyond(f, lam, level, window, integral)
                if not beyond.any():
                    return self._accept(lam, fitted)
            failure, previous = self._escaping(f, beyond, integral), None
        raise failure or self._unsolved(None)

    def _needed(self, lam: Array) -> np.ndarray:
        """The features whose expectations must converge: all that could break a target."""
        targets, usable = self.targets, self.panels.usable
        needed = (lam != 0) | (targets.lower == targets.upper)
        if not needed.all():
            distance = (self.f[:, usable] - self.centre[:, None]) / self.unit[:, None]
            needed |= np.isfinite(targets.upper) & (distance.max(axis=1) > WINDOWS[0])
            needed |= np.isfinite(targets.lower) & (distance.min(axis=1) < -WINDOWS[0])
        return needed

    def _attain(self, targets: Targets, window: float) -> int:
        """Add nodes where they would help, until weights on the window can meet the targets."""
        cone, refiner = Cone(targets, self.unit), Refiner(self.panels)
        while True:
            f = self.f
            inside = self.level(f) <= min(window, 1e300)
            if not inside.any():
                status, chosen = INFEASIBLE, self._nearest_panels(f)
            else:
                fit = cone.fit(f[:, inside])
                if fit.status not in (INFEASIBLE, ON_EDGE):
                    return CONVERGED
                score = np.full(inside.shape, -np.inf)
                score[inside] = -fit.lam @ cone.rays(f[:, inside])
                is_cut = (inside != self.panels.usable).any(axis=1) & inside.any(axis=1)
                is_cut &= self.panels.cells.high - self.panels.cells.low > 0.5
                status, chosen = fit.status, hidden_peaks(score, 0.0, 1e-13) | is_cut
            if not refiner.splits(chosen):
                return status

    def _nearest_panels(self, f: Array) -> np.ndarray:
        closest = self.level(f).min(axis=1)
        return closest == closest.min()

    def _require_attainable(self) -> None:
        status = self._attain(self.targets, np.inf)
        if status == CONVERGED:
            return
        conflict = smallest_conflict(self.targets, lambda t: self._attain(t, np.inf) == status)
        f, panels = self.f, self.panels
        if self.survey.underflows and self._is_hidden(conflict):
            raise ConvergenceError(
                f"{self.statement.quote(conflict)} lies where the prior's log density "
                "underflows to -inf. Move the prior towards the target."
            )
        raise unattainable(self.statement, self.targets, conflict, status, f[:, panels.usable])

    def _is_hidden(self, conflict: list[int]) -> bool:
        """Whether some targets could be met by values beyond where the density underflows."""
        panels = self.panels
        is_end = panels.is_last & (panels.cells.rows[:, 0] < UNDERFLOW)
        anchors = panels.anchor[panels.cells.ray[np.nonzero(is_end)[0]], None]
        # The density runs out either on the way to a landmark or on the way from it.
        stretch = np.geomspace(1e-12, 1e12, 400)
        x = (anchors + (panels.cells.x[is_end][:, None] - anchors) * stretch).ravel()
        beyond = self.statement.features(
            panels.line.values(x, panels.line.parameters)[0], self.theta
        )
        known = np.hstack([self.f[:, panels.usable], beyond[:, np.isfinite(beyond).all(axis=0)]])
        return Cone(only(self.targets, conflict), self.unit).fit(known).converged

    def _settle(self, window: float) -> tuple[Fitted, Integral | None]:
        """Fit and refine in turn. Mass on the boundary needs no more than a rough fit."""
        refiner, stalls = Refiner(self.panels), 0
        while True:
            f = self.f
            inside = self.level(f) <= window
            log_weights = self.panels.log_weights[inside]
            start = min(
                (self.lam, 0 * self.lam),
                key=lambda lam: (
                    tilt_nodes(Nodes(f[:, inside], log_weights), lam)[0]
                    + target_term(self.targets, lam)
                ),
            )
            nodes = Nodes(self.panels.values[:, inside], log_weights)
            fitted = fit_statement(
                self.statement, nodes, self.targets, start, self.theta, self._solver
            )
            if not (fitted.fit.converged or self.statement.is_linear or stalls):
                stalls = 5  # each failure of a nonlinear fit has already tried many linear ones
            if np.isfinite(fitted.fit.lam).all() and (fitted.fit.converged or not len(self.theta)):
                self.lam, self.theta = fitted.fit.lam, fitted.theta
            f, needed = self.f, self._needed(self.lam)
            integral = integrate(
                self.panels, f, self.lam, needed, inside, self.level(f) > window / BOUNDARY
            )
            if not fitted.fit.converged:
                stalls += 1
                heavy = integral.weights.sum(axis=1) > 1e-3
                if stalls > 8 or not refiner.splits(heavy & (integral.errors > 1e-6)):
                    return fitted, None
            elif not (
                refiner.improves(integral, 1e-5)
                if integral.at_boundary[np.append(True, needed)].max() > NEGLIGIBLE
                else refiner.improves(integral)
            ):
                return fitted, integral

    def _without_noise(self, f: Array, integral: Integral) -> Array:
        """λ, with 0 for each multiplier that changes the tilt by no more than rounding does."""
        deviation = np.abs(np.where(integral.weights > 0, f - integral.mean[:, None, None], 0))
        sd = np.sqrt(np.tensordot(deviation**2, integral.weights, 2))
        effect = np.abs(self.lam) * sd**2 / (np.tensordot(deviation, integral.weights, 2) + 1e-300)
        return np.where(effect < 1e-8, 0.0, self.lam)

    def _beyond(self, f: Array, lam: Array, level: Array, window: float, on: Integral) -> Array:
        """The weight, up to 1, of each node outside the window that would change the answer."""
        log_weights = log_tilted(self.panels, f, lam) + self.panels.cells.log_rule - on.log_z
        needed = self._needed(lam)
        distance = np.abs(f - on.mean[:, None, None])[needed] / self.unit[needed, None, None]
        matters = log_weights + np.log1p(np.fmin(distance, HUGE).max(axis=0, initial=0)) > np.log(
            NEGLIGIBLE
        )
        return np.where(matters & (level > window), np.exp(log_weights.clip(-600, 0)), 0.0)

    def _accept(self, lam: Array, fitted: Fitted) -> Exact:
        """Check the answer on every node, with no window."""
        refiner, targets = Refiner(self.panels), self.targets
        while refiner.improves(integral := integrate(self.panels, self.f, lam, self._needed(lam))):
            pass
        f, mean = self.f, integral.mean - targets.sigma**2 * lam
        deviation = np.abs(np.where(integral.weights > 0, f - integral.mean[:, None, None], 0))
        spread = np.tensordot(deviation, integral.weights, 2)
        allowed = max(1e-5, integral.rounding) * spread + 1e-13 * np.abs(mean)
        if np.any(np.abs(mean - mean.clip(targets.lower, targets.upper)) > allowed):
            raise self._unsolved(None)
        if not integral.is_accurate:
            raise ConvergenceError(
                f"Quadrature cannot vouch for {self.statement.quote()}: its error stays near "
                f"{max(integral.error, integral.rounding):.0e}. Look for a feature that oscillates "
                "without end, or that floating point cannot resolve, and centre or smooth it."
            )
        return Exact(self.panels, f, lam, self.theta, integral, fitted.fit.whitener)

    def _escaping(self, f: Array, weights: Array, integral: Integral) -> MaxEntError:
        """The error for a tilt that has these weights where it should have none."""
        weights = weights if weights.any() else integral.weights * self.panels.is_last
        distance = np.where(weights > 0, np.abs(f - integral.mean[:, None, None]), 0)
        excess = np.tensordot(distance, weights, 2) / self.unit * self._needed(self.lam)
        quoted = self.statement.quote([int(excess.argmax())] if excess.any() else None)
        if not self.survey.is_proper:
            return NotNormalizableError(
                f"No tilt of this improper prior gives {quoted}: no multipliers make the density "
                "fall in every tail. Also fix or bound an even moment of higher order."
            )
        is_remote = (distance / self.unit[:, None, None]).max() > BOUNDARY
        if not is_remote or (integral.weights * self.panels.is_last).sum() > 1e-2:
            return ConvergenceError(
                f"{quoted} needs mass where floating point cannot evaluate the prior or the "
                "feature. Move the prior towards the target, or rescale the feature."
            )
        at = np.unravel_index((distance.max(axis=0) * weights).argmax(), weights.shape)
        x, anchor = self.panels.cells.x[at], self.panels.anchor[self.panels.cells.ray[at[0]]]
        bulk = np.abs(self.panels.cells.x - anchor).ravel()[self.panels.log_weights.argmax()]
        if abs(x - anchor) < 1e-3 * bulk:
            return NotNormalizableError(
                f"No tilt gives {quoted}: the expression is infinite at {self.survey.name} = "
                f"{anchor:.6g}, as where a denominator is zero. Give {self.survey.name} a prior "
                "that stays away from there, or state a quantile or a probability instead."
            )
        return NotNormalizableError(
            f"No tilt gives {quoted}. It needs an exp(−λ·f) that outgrows the prior's tail in "
            f"{self.survey.name} (seen near {x:.2g}), so that Z or the expectation is infinite. "
            f"Give {self.survey.name} a lighter tail, or also bound the expectation of something "
            "that grows faster, such as the square."
        )

    def _unsolved(self, fitted: Fitted | None) -> MaxEntError:
        if fitted and not self.statement.is_linear and fitted.fit.status in (INFEASIBLE, ON_EDGE):
            everything = list(range(len(self.lam)))
            return unattainable(self.statement, self.targets, everything, INFEASIBLE)
        f, targets = self.f[:, self.panels.usable], self.targets
        outside = (targets.upper < f.min(axis=1)) | (targets.lower > f.max(axis=1))
        for j in np.flatnonzero(outside & (targets.sigma == 0) & self.statement.is_expectation):
            return unattainable(self.statement, targets, [int(j)], INFEASIBLE, f)
        return ConvergenceError(
            f"The solver could not reach {self.statement.quote()}. It is on the edge of what is "
            "attainable, or too near it for floating point. Move the target inwards."
        )


def tilt_line(survey: Survey, statement: Statement, lam: Array, needed: np.ndarray) -> Exact:
    """Integrate the tilt that given multipliers make, and the `needed` features under it."""
    panels = copy(survey.panels)
    refiner = Refiner(panels)
    while True:
        integral = integrate(panels, panels.values, lam, needed)
        if not refiner.improves(integral, 1e-3 if integral.at_boundary[0] > NEGLIGIBLE else 1e-10):
            break
    if not integral.at_boundary[0] <= NEGLIGIBLE * 1e3:
        raise NotNormalizableError(
            f"With lam = {lam}, exp(−lam·f) outgrows the prior's tail in {survey.name}, so Z is "
            "infinite. Change the sign of the multiplier on the fastest-growing statistic, or give "
            "the prior a lighter tail."
        )
    if not integral.is_accurate or (integral.at_boundary[1:][needed] > NEGLIGIBLE * 1e3).any():
        labels = [statement.labels[j] for j in np.flatnonzero(needed)] or ["Z"]
        raise ConvergenceError(
            f"The integral for {', '.join(labels)} does not converge: it is infinite or undefined, "
            "or floating point cannot resolve it."
        )
    return Exact(panels, panels.values, lam, np.empty(0), integral, np.zeros((len(lam), len(lam))))
