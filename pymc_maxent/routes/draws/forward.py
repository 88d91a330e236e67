"""Solve for λ on forward draws from the prior, taking as many as the tolerance needs."""

import numpy as np
from rich.progress import Progress

from pymc_maxent.constraints.nuisance import Fitted, fit_statement
from pymc_maxent.constraints.statement import Statement, stack_rows
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.results.monte_carlo import (
    Estimates,
    VarianceOf,
    effective_size,
    estimate,
    replicate_variance,
)
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.draws.accuracy import AIM, AIM_IF_CHEAP, before_of, solution_of, targets_on
from pymc_maxent.routes.draws.attainability import require_attainable, unseen_events
from pymc_maxent.routes.draws.existence import require_means, require_met, restrain
from pymc_maxent.routes.draws.support import SEEDS, Support
from pymc_maxent.sampling.sobol import REPLICATES, SobolPoints
from pymc_maxent.solvers.dual import Array, Nodes, Targets

FIRST_DRAWS = 2**13
CHUNK = 2**16
MAX_DRAWS = 2**23
MAX_FEATURE_VALUES = 2**26
# Work, in array cells: what is spent freely on accuracy beyond `tol`, and the most spent at all.
SPARE_WORK, MAX_WORK = 6e7, 4e9


class ForwardDraws:
    """A growing pool of weighted draws of the constraints' arguments.

    Attributes
    ----------
    drawn
        How many draws have been made.
    """

    def __init__(
        self,
        space: FlatDensity,
        statement: Statement,
        rng: np.random.Generator,
        progressbar: bool,
        max_draws: float = np.inf,
    ) -> None:
        self._prior, self._statement, self._progressbar = space.measure, statement, progressbar
        self._rng, quasi_rng, search_rng = rng.spawn(3)
        self._support = Support(space, statement, space.draw(SEEDS, search_rng), search_rng)
        self._quasi = quasi = SobolPoints(space.measure, quasi_rng)
        inputs = {quasi.uniforms: np.full((1, quasi.dimension), 0.5)}
        self._sampler = space.measure.sampler(statement.expressions, quasi.replacements, inputs)

        rows = sum(int(np.prod(shape)) for shape in self._sampler.shapes[1:])
        cost = self._sampler.cost + 8 * rows
        limit = min(MAX_DRAWS, MAX_FEATURE_VALUES / rows, MAX_WORK / cost, max_draws)
        self._limit = int(limit) // REPLICATES * REPLICATES
        self._spare = min(SPARE_WORK / cost, self._limit)
        self._scouting = min(self._spare, max_draws / 4)
        self.drawn = 0
        self._values, self._replicate = Nodes(np.empty((rows, 0)), np.empty(0)), np.empty(0, int)

    def solve(self, tol: float) -> Solution | None:
        """Draw until each ⟨f⟩ has an error under `tol` of its sd. None if draws do not reach."""
        goal, last, probed, searched = (
            max(REPLICATES, min(FIRST_DRAWS, self._scouting)),
            None,
            False,
            False,
        )
        while self.drawn < self._limit:
            self._draw_until(goal)
            n = self.drawn
            if not len(self._replicate):
                goal = 8 * n
                if n >= self._scouting:
                    return None
                continue
            targets = targets_on(self._statement, self._values)
            fitted = last = self._fit(targets, last)
            self._support.theta = fitted.theta
            if not fitted.fit.converged and not searched:
                require_attainable(self._support, self._statement, targets, fitted.f)
                searched = True
            unseen = len(unseen_events(self._support, self._statement, targets, fitted.f))
            if not fitted.fit.converged or unseen:
                # A target beyond n draws needs far more than n to be met accurately.
                if n >= self._scouting and not unseen:
                    return None
                goal = 8 * n
                continue

            needed, goal = self._plan(fitted, self._errors(fitted), tol)
            is_last = goal <= 1.25 * n or n == self._limit
            is_hopeless = 1.5 * needed > self._limit and n >= self._scouting / 4
            # A tilt that does not exist has errors that never fall, so look for that early.
            if is_last or is_hopeless or (needed > self._spare and not probed):
                probed = True
                fitted, held, escape = restrain(self._support, self._fit, fitted)
                if escape:
                    return None
                errors = self._errors(fitted)
                require_means(self._support, self._statement, targets, fitted)
                errors = require_met(self._statement, targets, held, errors, 4 if is_last else 8)
                if self._plan(fitted, errors, tol)[0] <= n and is_last:
                    before = before_of(
                        self._support, self._statement, self._values, self._variance_of
                    )
                    return solution_of(
                        self._statement, self._values, fitted, errors, before, "forward draws", n
                    )
                if is_hopeless:
                    return None
            goal = np.clip(goal, 2 * n, 16 * n)
        return None

    def _fit(self, targets: Targets, last: Fitted | None = None) -> Fitted:
        start = (last.fit.lam, last.theta) if last and last.fit.converged else ()
        return fit_statement(self._statement, self._values, targets, *start)

    @property
    def _variance_of(self) -> VarianceOf:
        return replicate_variance(self._replicate, REPLICATES)

    def _errors(self, fitted: Fitted) -> Estimates:
        nodes = Nodes(fitted.f, self._values.log_weights)
        return estimate(nodes, fitted.fit, fitted.targets, self._variance_of)

    def _plan(self, fitted: Fitted, errors: Estimates, tol: float) -> tuple[float, float]:
        """How many draws `tol` needs, and how many are worth having."""
        error = errors.relative_error(fitted.targets).max()
        # Few draws with weight cannot show their own error, so they set a floor under it.
        floor = effective_size(fitted.fit.weights) ** -0.5
        needed = self.drawn * (max(error, floor) / tol) ** 2
        safe = self.drawn * (AIM * error / tol) ** 2
        welcome = self.drawn * (AIM_IF_CHEAP * max(error, *errors.lam_se * errors.sd) / tol) ** 2
        return needed, max(1.3 * needed, safe, min(welcome, self._spare))

    def _draw_until(self, goal: float) -> None:
        # Sobol points are most even in powers of two.
        total = min(2 ** int(np.ceil(np.log2(goal) - 0.2)), self._limit)
        parts = [(*self._values, self._replicate)]
        is_slow = total - self.drawn > 2 * self._spare
        with Progress(transient=True, disable=not (self._progressbar and is_slow)) as progress:
            task = progress.add_task(f"Drawing {total:,} from the prior", total=total)
            while self.drawn < total:
                count = min(CHUNK, total - self.drawn)
                parts.append(self._draw(count))
                self.drawn += count
                progress.update(task, completed=self.drawn)
        values, log_weights, self._replicate = map(np.hstack, zip(*parts, strict=True))
        self._values = Nodes(values, log_weights)

    def _draw(self, count: int) -> tuple[Array, Array, np.ndarray]:
        log_weights, *parts = self._sampler(count, self._quasi.points(count), rng=self._rng)
        self._prior.require_usable(log_weights)
        allowed = np.flatnonzero(log_weights > -np.inf)
        values = stack_rows(parts) if len(allowed) == count else stack_rows(parts)[:, allowed]
        self._statement.require_usable(values)
        return values, log_weights[allowed], allowed % REPLICATES
