"""Walk λ from 0 to the targets in rounds, each within sight of the draws so far."""

from collections.abc import Sequence

import numpy as np

from pymc_maxent.constraints.nuisance import Fitted, fit_statement, normalised
from pymc_maxent.errors import ConvergenceError, MaxEntError
from pymc_maxent.results.monte_carlo import Estimates, effective_size
from pymc_maxent.routes.draws.answer import residuals
from pymc_maxent.routes.draws.attainability import (
    require_interior,
)
from pymc_maxent.routes.draws.corrected import Corrector
from pymc_maxent.routes.draws.given import set_aside
from pymc_maxent.routes.draws.path import damped_step, is_seen, made_proper
from pymc_maxent.routes.draws.source import AIM, AIM_IF_CHEAP, Standing
from pymc_maxent.routes.draws.support import SEEDS, Support
from pymc_maxent.sampling.chains import CHAINS, Chains, Round
from pymc_maxent.sampling.pool import GUIDE, Pool, smoothest
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.solvers.dual import Array, Nodes, Targets

MAX_ROUNDS, MAX_BLOCKED, MAX_STUCK, MAX_RESTARTS = 80, 10, 4, 4
STEP_DRAWS, DRAWS_PER_CONSTRAINT = 600, 25
KEPT_SHARE = 0.25  # of a round's draws that the next step's weights must be worth
LEAST_ESS = 1000  # effective draws behind an answer, at the default tolerance
SLOW_AIM = 1.3  # in place of AIM, where each draw is a step in Python
LOG_Z_TOLERANCE = 3.0  # times `tol`, in nats, for each standard deviation travelled
SPARE_WORK, SPARE_DRAWS = 1e9, 40_000  # spent freely on accuracy beyond `tol`; work is in cells


class MissedMode(Exception):
    """The rounds so far are void."""


class Rounds:
    """A `DrawSource` of pooled rounds of NUTS, or of PyMC's compound steps."""

    support: Support
    early_miss = 6.0

    def __init__(
        self,
        tilt: TiltedDensity,
        rng: np.random.Generator,
        max_draws: float = np.inf,
        first: Round | None = None,
    ) -> None:
        assert tilt.statement is not None
        self._tilt, self._statement, self._rng = tilt, tilt.statement, rng
        self._chains, self._pool = Chains(tilt, rng, max_draws), Pool(tilt)
        self._corrector = Corrector(tilt, self._pool, self._chains.jumps, rng)
        self._size = max(STEP_DRAWS, DRAWS_PER_CONSTRAINT * len(self._statement.labels))
        self._forward: Round | None = None
        self._here = tilt.origin  # where the last step's draws were made
        self._earlier_gradients, self._restarts = tilt.gradients, 0
        if first is not None:
            setting = tilt.first_setting(rng, first.position)
            if self._chains.misses_mode(setting, first.position, first.chains):
                set_aside("do not weigh all of the model's modes")
            else:
                self._add(first)

    def __len__(self) -> int:
        return len(self._pool)

    @property
    def values(self) -> Nodes:
        return self._pool.values

    @property
    def method(self) -> str:
        return "NUTS draws" if self._chains.is_nuts else "compound-step draws"

    @property
    def positions(self) -> np.ndarray:
        """The draws of the first round, if there is one."""
        return self._pool.rounds[0].position if self._pool.rounds else np.empty((0, 0))

    def start(self) -> bool:
        tilt, pool, rng, space = self._tilt, self._pool, self._rng, self._tilt.space
        if not pool.rounds and space.measure.can_draw and not space.measure.is_weighted:
            if self._chains.room < 2 * self._size:
                raise self._chains.exhausted("the draws had not reached the target")
            position = space.draw(int(min(4 * self._size, self._chains.room / 2)), rng)
            self._chains.drawn += len(position)
            self._forward = Round(None, position, tilt.values(position), 1)
            self._add(self._forward)
        if not pool.rounds:
            self._add(self._chains.run(tilt.first_setting(rng), self._size))
        weights = normalised(pool.values.log_weights)
        self.support = Support(space, self._statement, pool.resample(weights, SEEDS, rng), rng)
        self._here = tilt.origin
        if not self._statement.is_linear:
            theta = self._statement.plug_in(pool.values.f, weights)[0]
            if not np.isfinite(theta).all():
                raise self._out_of_sight(np.flatnonzero(~self._statement.is_expectation).tolist())
            self._here = tilt.origin._replace(theta=theta)
        return True

    def discard(self) -> None:
        """Forget the rounds so far, whose chains missed a mode."""
        if self._chains.restarts > MAX_RESTARTS:
            raise ConvergenceError(
                f"On the way to {self._statement.quote()}, the mass keeps moving to modes "
                "that the chains had not seen. Identify the model, or move the target."
            )
        self._pool = Pool(self._tilt)
        self._corrector = Corrector(self._tilt, self._pool, self._chains.jumps, self._rng)

    def fit(self, targets: Targets, last: Fitted | None) -> Fitted:
        statement, here, least = self._statement, self._here, KEPT_SHARE * self._size
        fitted = fit_statement(statement, self.values, targets, here.lam, here.theta)
        if is_seen(fitted, least) and not statement.is_linear and len(self._pool.rounds) % 2:
            # The path leads to the nearest θ that works, which need not be the best.
            other = fit_statement(statement, self.values, targets)
            if is_seen(other, least) and other.cost < fitted.cost - 0.01:
                return other
        return fitted

    def within_sight(self, fitted: Fitted) -> Fitted:
        least = KEPT_SHARE * self._size
        if is_seen(fitted, least):
            return fitted
        return damped_step(self._statement, self.values, fitted.targets, self._here, least)

    def estimate(self, fitted: Fitted) -> tuple[Fitted, Estimates]:
        fitted, errors = self._corrector(fitted, self._setting_for(fitted))
        require_interior(self._statement, fitted, errors)
        return fitted, errors

    def still_needed(self, fitted: Fitted, errors: Estimates, tol: float) -> float:
        chains, ess = self._chains, effective_size(fitted.fit.weights)
        error, needed = errors.relative_error(fitted.targets).max(), _needed(fitted, errors, tol)
        aim = AIM if chains.is_quick else SLOW_AIM
        goal = max(needed, ess * (aim * error / tol) ** 2)
        if chains.is_nuts:
            gradients = self._tilt.gradients - self._earlier_gradients
            work = self._tilt.cost * max(1.0, gradients / max(1, chains.drawn))
            welcome = ess * (AIM_IF_CHEAP * max(error, *errors.lam_se * errors.sd) / tol) ** 2
            goal = max(goal, min(welcome, SPARE_DRAWS, SPARE_WORK / work))
        if needed <= ess and (goal <= 1.3 * ess or chains.room < self._size):
            return 0
        # More draws allow more control variates, so a rough error overstates the need.
        return float(np.clip(1.1 * goal - ess, self._size, max(4 * ess, 4 * self._size)))

    def may_skip_search(self, standing: Standing, tol: float) -> bool:
        return False  # chains would run off to wherever the mass escapes

    def is_slow(self, more: float) -> bool:
        return True

    def extend(self, standing: Standing, tol: float) -> bool:
        self._require_hope(standing, tol)
        step, size = standing.step, standing.more
        if escape := standing.escape:
            step = made_proper(self.support, self._statement, self.values, self._here, step, escape)
            size = self._size * standing.blocked
        elif standing.errors is None:
            size = self._size * (3**standing.stuck if standing.is_stuck else 1)
        self._run(step, size)
        return True

    def confirm(self, standing: Standing, tol: float) -> bool:
        step, errors = standing.step, standing.errors
        assert errors is not None
        if not self._strengthen_path(errors, tol):
            # The tilt may have made a mode of its own.
            if not self._chains.misses_mode(self._setting_for(step), self._guide(step), 0):
                return True
            self._run(step, self._size)
        self._require_hope(standing._replace(errors=None), tol)
        return False

    def variance_of(self, influence: Array) -> Array:
        return self._pool.variance_of(self._pool.with_normalisers(influence))

    def _run(self, step: Fitted, size: float) -> None:
        self._here = self._setting_for(step)
        self._add(self._chains.run(self._here, size, self._guide(step)))

    def _require_hope(self, standing: Standing, tol: float) -> None:
        """Raise if more rounds would not help."""
        statement, chains = self._statement, self._chains
        if standing.escape and standing.blocked > MAX_BLOCKED:
            raise standing.escape.error(statement, standing.targets)
        if standing.stuck > MAX_STUCK or standing.passes >= MAX_ROUNDS:
            worst = residuals(statement, self.values, standing).argmax()
            unmet = standing.unseen or [int(worst)]
            if standing.stuck > MAX_STUCK:
                raise self._out_of_sight(unmet)
            raise ConvergenceError(
                f"{MAX_ROUNDS} rounds of draws did not settle on {statement.quote(unmet)}. "
                "Move the prior towards the target, or raise tol."
            )
        if standing.errors is None:
            return
        is_known = effective_size(standing.step.fit.weights) > 8 * LEAST_ESS
        needed = _needed(standing.step, standing.errors, tol)
        if chains.room < 50 * CHAINS or (is_known and needed > 5 * chains.limit):
            relative = standing.errors.relative_error(standing.step.targets)
            quoted, error = statement.quote([int(relative.argmax())]), relative.max()
            raise chains.exhausted(f"{quoted} had an error of {error:.2g} sd, against tol={tol:g}")

    def _strengthen_path(self, errors: Estimates, tol: float) -> bool:
        """Repeat the round that adds most to the error of log Z, if that error is too large."""
        variances = self._corrector.log_z_variances
        allowed = LOG_Z_TOLERANCE * tol * max(1.0, np.sqrt(2 * errors.kl) / 2)
        if variances.sum() <= allowed**2 or self._chains.room < self._size:
            return False
        excess = variances.sum() / allowed**2
        for at in np.flatnonzero(variances >= variances.max() / 3):
            weak = self._pool.rounds[at]
            size = min(len(weak) * min(1.5 * excess, 6), self._chains.room)
            if size >= self._size:
                setting = weak.setting or self._tilt.first_setting(self._rng, weak.position)
                guide = weak.position[:: 1 + len(weak) // GUIDE]
                self._add(self._chains.run(setting, size, guide, restart=True))
        return True

    def _add(self, new: Round) -> None:
        self._statement.require_usable(new.values)
        is_new, self._restarts = self._chains.restarts > self._restarts, self._chains.restarts
        # A mode that chains missed voids their earlier rounds. Forward draws miss none.
        if is_new and any(one is not self._forward for one in self._pool.rounds):
            raise MissedMode
        self._pool.add(new)

    def _guide(self, fitted: Fitted) -> np.ndarray:
        return self._pool.resample(fitted.fit.weights, GUIDE, self._rng)

    def _setting_for(self, fitted: Fitted) -> Setting:
        setting = self._tilt.origin._replace(lam=fitted.fit.lam, theta=fitted.theta)
        return smoothest(self._tilt, self._pool, setting, fitted.fit.weights, self._guide(fitted))

    def _out_of_sight(self, constraints: Sequence[int]) -> MaxEntError:
        return ConvergenceError(
            f"Draws do not reach {self._statement.quote(constraints)}: none of "
            f"{len(self):,} lead towards it, though values further out might. Move or widen "
            "the prior so that it covers the target, or truncate it to rule values out."
        )


def _needed(fitted: Fitted, errors: Estimates, tol: float) -> float:
    """How many effective draws `tol` needs in all."""
    error = errors.relative_error(fitted.targets).max()
    return max(effective_size(fitted.fit.weights) * (error / tol) ** 2, min(LEAST_ESS, 10 / tol))
