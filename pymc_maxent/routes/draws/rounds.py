"""Walk λ from 0 to the targets in rounds, each within sight of the draws so far."""

import numpy as np
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from pymc_maxent.constraints.nuisance import Fitted, fit_statement, normalised
from pymc_maxent.errors import ConvergenceError, MaxEntError
from pymc_maxent.results.monte_carlo import Estimates, effective_size
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.draws.accuracy import AIM, AIM_IF_CHEAP, before_of, solution_of, targets_on
from pymc_maxent.routes.draws.attainability import (
    require_attainable,
    require_interior,
    unseen_events,
)
from pymc_maxent.routes.draws.corrected import Corrector
from pymc_maxent.routes.draws.existence import require_means, require_met, restrain
from pymc_maxent.routes.draws.given import set_aside
from pymc_maxent.routes.draws.path import damped_step, is_seen, made_proper
from pymc_maxent.routes.draws.support import SEEDS, Support
from pymc_maxent.sampling.chains import CHAINS, Chains, Round
from pymc_maxent.sampling.pool import GUIDE, Pool, smoothest
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.solvers.dual import Targets

MAX_ROUNDS, MAX_BLOCKED, MAX_STUCK, MAX_RESTARTS = 80, 10, 4, 4
STEP_DRAWS, DRAWS_PER_CONSTRAINT = 600, 25
KEPT_SHARE = 0.25  # of a round's draws that the next step's weights must be worth
LEAST_ESS = 1000  # effective draws behind an answer, at the default tolerance
LOG_Z_TOLERANCE = 3.0  # times `tol`, in nats, for each standard deviation travelled
SPARE_WORK, SPARE_DRAWS = 1e9, 40_000  # spent freely on accuracy beyond `tol`; work is in cells


class Rounds:
    """Solves a statement on pooled rounds of NUTS, or of PyMC's compound steps."""

    def __init__(
        self,
        tilt: TiltedDensity,
        rng: np.random.Generator,
        max_draws: float = np.inf,
        first: Round | None = None,
    ) -> None:
        assert tilt.statement is not None
        self._tilt, self._space, self._statement, self._rng = tilt, tilt.space, tilt.statement, rng
        self._chains, self._pool = Chains(tilt, rng, max_draws), Pool(tilt)
        self._corrector = Corrector(tilt, self._pool, self._chains.jumps, rng)
        self._size = max(STEP_DRAWS, DRAWS_PER_CONSTRAINT * len(self._statement.labels))
        self._forward: Round | None = None
        self._searched, self._earlier_gradients = False, tilt.gradients
        if first is not None:
            if self._chains.misses_mode(
                tilt.first_setting(rng, first.position), first.position, first.chains
            ):
                set_aside("do not weigh all of the model's modes")
            else:
                self._add(first)

    @property
    def gradients(self) -> int:
        """How many gradients of the log density have been evaluated, tuning included."""
        return self._tilt.gradients - self._earlier_gradients

    @property
    def positions(self) -> np.ndarray:
        """The draws of the first round, if there is one."""
        return self._pool.rounds[0].position if self._pool.rounds else np.empty((0, 0))

    def solve(self, tol: float, progressbar: bool = False) -> Solution:
        columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
        with Progress(*columns, transient=True, disable=not progressbar) as self._progress:
            self._task = self._progress.add_task("Round 1: compiling and sampling", total=None)
            while (solution := self._walk(tol)) is None:
                if self._chains.restarts > MAX_RESTARTS:
                    raise ConvergenceError(
                        f"On the way to {self._statement.quote()}, the mass keeps moving to modes "
                        "that the chains had not seen. Identify the model, or move the target."
                    )
                self._pool = Pool(self._tilt)
                self._corrector = Corrector(self._tilt, self._pool, self._chains.jumps, self._rng)
            return solution

    def _start(self) -> None:
        """Draw from the measure itself, and set up the search of its support."""
        space, tilt, pool, rng = self._space, self._tilt, self._pool, self._rng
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
        self._support = Support(space, self._statement, pool.resample(weights, SEEDS, rng), rng)
        self._targets = targets_on(self._statement, pool.values)
        self._here = tilt.origin
        if not self._statement.is_linear:
            theta = self._statement.plug_in(pool.values.f, weights)[0]
            if not np.isfinite(theta).all():
                raise self._unseen(np.flatnonzero(~self._statement.is_expectation))
            self._here = tilt.origin._replace(theta=theta)
        self._support.theta = self._here.theta

    def _walk(self, tol: float) -> Solution | None:
        """None if the chains turn out to have missed a mode."""
        self._start()
        statement, pool, targets = self._statement, self._pool, self._targets
        blocked, stuck, restarts = 0, 0, self._chains.restarts
        for _ in range(MAX_ROUNDS):
            if self._chains.restarts > restarts and not self._is_only_forward(pool.rounds[:-1]):
                return None
            restarts = self._chains.restarts
            step, held, escape = restrain(self._support, self._advance, self._advance(targets))
            size, errors = float(self._size), None
            if escape:
                if (blocked := blocked + 1) > MAX_BLOCKED:
                    raise escape.error(statement, targets)
                step = made_proper(self._support, statement, pool.values, self._here, step, escape)
                size *= blocked
            elif self._has_arrived and not len(self._unseen_events(step)):
                step, errors = self._corrector(step, self._setting_for(step))
                require_interior(statement, step, errors)
                require_means(self._support, statement, targets, step)
                require_met(statement, targets, held, errors, 6)
                size = self._still_needed(step, errors, tol)
                if not size:
                    errors = require_met(statement, targets, held, errors, 4)
                    if self._strengthen_path(errors, tol):
                        continue
                    # The tilt may have made a mode of its own.
                    if not self._chains.misses_mode(self._setting_for(step), self._guide(step), 0):
                        return self._solution(step, errors)
                    size = self._size
            elif self._has_arrived or np.array_equal(step.fit.lam, self._here.lam):
                # Nothing in the pool leads on, as when an event is too rare to have been drawn.
                if (stuck := stuck + 1) > MAX_STUCK:
                    raise self._unseen(self._unmet(step))
                size *= 3**stuck
            self._report(step, errors, tol)
            self._here = self._setting_for(step)
            self._add(self._chains.run(self._here, size, self._guide(step)))
        raise ConvergenceError(
            f"{MAX_ROUNDS} rounds of draws did not settle on {statement.quote(self._unmet(step))}. "
            "Move the prior towards the target, or raise tol."
        )

    def _is_only_forward(self, rounds: list[Round]) -> bool:
        return all(one is self._forward for one in rounds)

    def _solution(self, fitted: Fitted, errors: Estimates) -> Solution:
        statement, pool = self._statement, self._pool
        before = before_of(
            self._support,
            statement,
            pool.values,
            lambda x: pool.variance_of(pool.with_normalisers(x)),
        )
        method = "NUTS draws" if self._chains.is_nuts else "compound-step draws"
        return solution_of(statement, pool.values, fitted, errors, before, method, len(pool))

    def _advance(self, targets: Targets) -> Fitted:
        """The fit to the targets if the pool can see it, and otherwise a step towards it."""
        statement, values, here = self._statement, self._pool.values, self._here
        least = KEPT_SHARE * self._size
        fitted = fit_statement(statement, values, targets, here.lam, here.theta)
        if is_seen(fitted, least) and not statement.is_linear and len(self._pool.rounds) % 2:
            # The path leads to the nearest θ that works, which need not be the best.
            other = fit_statement(statement, values, targets)
            fitted = other if is_seen(other, least) and other.cost < fitted.cost - 0.01 else fitted
        if not fitted.fit.converged and not self._searched:
            self._searched, self._support.theta = True, here.theta
            require_attainable(self._support, statement, targets, fitted.f)
        self._has_arrived = is_seen(fitted, least)
        return fitted if self._has_arrived else damped_step(statement, values, targets, here, least)

    def _still_needed(self, fitted: Fitted, errors: Estimates, tol: float) -> float:
        """How many more draws to make at a fit. 0 once it is accurate enough."""
        chains, ess = self._chains, effective_size(fitted.fit.weights)
        relative = errors.relative_error(fitted.targets)
        error, spread = relative.max(), np.max(errors.lam_se * errors.sd)
        needed = max(ess * (error / tol) ** 2, min(LEAST_ESS, 10 / tol))
        aim = AIM if chains.is_quick else 1.3
        goal = max(needed, ess * (aim * error / tol) ** 2)
        if chains.is_nuts:
            work = self._tilt.cost * max(1.0, self.gradients / max(1, chains.drawn))
            welcome = ess * (AIM_IF_CHEAP * max(error, spread) / tol) ** 2
            goal = max(goal, min(welcome, SPARE_DRAWS, SPARE_WORK / work))
        if needed <= ess and (goal <= 1.3 * ess or chains.room < self._size):
            return 0
        if chains.room < 50 * CHAINS or (ess > 8 * LEAST_ESS and needed > 5 * chains.limit):
            quoted = self._statement.quote([int(relative.argmax())])
            raise chains.exhausted(f"{quoted} had an error of {error:.2g} sd, against tol={tol:g}")
        # More draws allow more control variates, so a rough error overstates the need.
        return float(np.clip(1.1 * goal - ess, self._size, max(4 * ess, 4 * self._size)))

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
        self._pool.add(new)

    def _guide(self, fitted: Fitted) -> np.ndarray:
        return self._pool.resample(fitted.fit.weights, GUIDE, self._rng)

    def _setting_for(self, fitted: Fitted) -> Setting:
        setting = self._tilt.origin._replace(lam=fitted.fit.lam, theta=fitted.theta)
        return smoothest(self._tilt, self._pool, setting, fitted.fit.weights, self._guide(fitted))

    def _unseen_events(self, fitted: Fitted) -> np.ndarray:
        return unseen_events(self._support, self._statement, self._targets, fitted.f)

    def _residuals(self, fitted: Fitted) -> np.ndarray:
        """How far each statistic is from its target, in standard deviations of its feature."""
        weights, targets = fitted.fit.weights, self._targets
        now = self._statement.statistics(self._pool.values.f, weights)
        now = now - targets.sigma**2 * fitted.fit.lam
        sd = np.sqrt(np.square(fitted.f - (fitted.f @ weights)[:, None]) @ weights)
        return np.abs(now - now.clip(targets.lower, targets.upper)) / (sd + 1e-100)

    def _unmet(self, fitted: Fitted) -> np.ndarray:
        unseen = self._unseen_events(fitted)
        return unseen if len(unseen) else np.argsort(-self._residuals(fitted))[:1]

    def _unseen(self, constraints: np.ndarray) -> MaxEntError:
        return ConvergenceError(
            f"Draws do not reach {self._statement.quote(constraints)}: none of "
            f"{len(self._pool):,} lead towards it, though values further out might. Move or widen "
            "the prior so that it covers the target, or truncate it to rule values out."
        )

    def _report(self, step: Fitted, errors: Estimates | None, tol: float) -> None:
        weights, base = step.fit.weights, normalised(self._pool.values.log_weights)
        kl = weights @ np.log(np.maximum(weights, 1e-300) / np.maximum(base, 1e-300))
        gaps = errors.relative_error(step.targets) if errors else self._residuals(step)
        text = f"Round {len(self._pool.rounds) + 1}: residual {gaps.max():.2g} sd, KL {kl:.3g} nats"
        self._progress.update(self._task, description=text)
        if errors:  # only now is the work that is left known
            share = (tol / AIM / max(gaps.max(), 1e-9)) ** 2
            self._progress.update(self._task, total=1, completed=min(0.95, share))
