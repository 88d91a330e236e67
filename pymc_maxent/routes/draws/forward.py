"""Forward draws from the prior, as many as the tolerance needs."""

import numpy as np

from pymc_maxent.constraints.nuisance import Fitted, fit_statement
from pymc_maxent.constraints.statement import Statement, stack_rows
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.results.monte_carlo import (
    Estimates,
    effective_size,
    estimate,
    replicate_variance,
)
from pymc_maxent.routes.draws.source import AIM, AIM_IF_CHEAP, Standing
from pymc_maxent.routes.draws.support import SEEDS, Support
from pymc_maxent.sampling.sobol import REPLICATES, SobolPoints
from pymc_maxent.solvers.dual import Array, Nodes, Targets

FIRST_DRAWS = 2**13
CHUNK = 2**16
MAX_DRAWS = 2**23
MAX_FEATURE_VALUES = 2**26
BLIND_GROWTH = 8  # while no fit says how many draws are needed
# Work, in array cells: what is spent freely on accuracy beyond `tol`, and the most spent at all.
SPARE_WORK, MAX_WORK = 6e7, 4e9


class ForwardDraws:
    """A `DrawSource` of weighted draws from the prior itself, which cannot follow the tilt."""

    method = "forward draws"
    early_miss = 8.0

    def __init__(
        self,
        space: FlatDensity,
        statement: Statement,
        rng: np.random.Generator,
        max_draws: float = np.inf,
    ) -> None:
        self._prior, self._statement = space.measure, statement
        self._rng, quasi_rng, search_rng = rng.spawn(3)
        self.support = Support(space, statement, space.draw(SEEDS, search_rng), search_rng)
        self._quasi = quasi = SobolPoints(space.measure, quasi_rng)
        inputs = {quasi.uniforms: np.full((1, quasi.dimension), 0.5)}
        self._sampler = space.measure.sampler(statement.expressions, quasi.replacements, inputs)

        rows = sum(int(np.prod(shape)) for shape in self._sampler.shapes[1:])
        cost = self._sampler.cost + 8 * rows
        limit = min(MAX_DRAWS, MAX_FEATURE_VALUES / rows, MAX_WORK / cost, max_draws)
        self._limit = int(limit) // REPLICATES * REPLICATES
        self._spare = min(SPARE_WORK / cost, self._limit)
        self._scouting = min(self._spare, max_draws / 4)
        self._drawn = 0
        self.values, self._replicate = Nodes(np.empty((rows, 0)), np.empty(0)), np.empty(0, int)

    def __len__(self) -> int:
        return self._drawn

    def start(self) -> bool:
        if self._limit:
            self._draw_until(max(REPLICATES, min(FIRST_DRAWS, self._scouting)))
        while not len(self._replicate) and 0 < len(self) < min(self._scouting, self._limit):
            self._draw_until(BLIND_GROWTH * len(self))
        return bool(len(self._replicate))

    def fit(self, targets: Targets, last: Fitted | None) -> Fitted:
        start = (last.fit.lam, last.theta) if last and last.fit.converged else ()
        return fit_statement(self._statement, self.values, targets, *start)

    def within_sight(self, fitted: Fitted) -> Fitted:
        return fitted

    def estimate(self, fitted: Fitted) -> tuple[Fitted, Estimates]:
        nodes = Nodes(fitted.f, self.values.log_weights)
        return fitted, estimate(nodes, fitted.fit, fitted.targets, self.variance_of)

    def still_needed(self, fitted: Fitted, errors: Estimates, tol: float) -> float:
        n, needed = len(self), self._needed(fitted, errors, tol)
        error = errors.relative_error(fitted.targets).max()
        safe = n * (AIM * error / tol) ** 2
        welcome = n * (AIM_IF_CHEAP * max(error, *errors.lam_se * errors.sd) / tol) ** 2
        goal = max(1.3 * needed, safe, min(welcome, self._spare))
        if needed <= n and (goal <= 1.25 * n or n == self._limit):
            return 0
        return float(np.clip(goal, 2 * n, 16 * n)) - n

    def may_skip_search(self, standing: Standing, tol: float) -> bool:
        if standing.errors is None:
            return True
        # A tilt that does not exist has errors that never fall, so look for that early.
        is_costly = self._needed(standing.step, standing.errors, tol) > self._spare
        is_due = is_costly and not standing.has_searched_tails
        return bool(standing.more) and not is_due and not self._is_hopeless(standing, tol)

    def is_slow(self, more: float) -> bool:
        return 2 * self._spare < more < np.inf

    def extend(self, standing: Standing, tol: float) -> bool:
        if standing.escape or self._is_hopeless(standing, tol):
            return False
        self._draw_until(len(self) + standing.more if standing.errors else BLIND_GROWTH * len(self))
        return True

    def confirm(self, standing: Standing, tol: float) -> bool:
        return True

    def variance_of(self, influence: Array) -> Array:
        return replicate_variance(self._replicate, REPLICATES)(influence)

    def _needed(self, fitted: Fitted, errors: Estimates, tol: float) -> float:
        """How many draws `tol` needs in all."""
        # Few draws with weight cannot show their own error, so they set a floor under it.
        floor = effective_size(fitted.fit.weights) ** -0.5
        return len(self) * (max(errors.relative_error(fitted.targets).max(), floor) / tol) ** 2

    def _is_hopeless(self, standing: Standing, tol: float) -> bool:
        n = len(self)
        if n == self._limit:
            return True
        if standing.errors is None:
            # A target beyond n draws needs far more than n to be met accurately.
            return n >= self._scouting and not standing.unseen
        needed = self._needed(standing.step, standing.errors, tol)
        return 1.5 * needed > self._limit and n >= self._scouting / 4

    def _draw_until(self, goal: float) -> None:
        # Sobol points are most even in powers of two.
        total = min(2 ** int(np.ceil(np.log2(goal) - 0.2)), self._limit)
        parts = [(*self.values, self._replicate)]
        while self._drawn < total:
            count = min(CHUNK, total - self._drawn)
            parts.append(self._draw(count))
            self._drawn += count
        values, log_weights, self._replicate = map(np.hstack, zip(*parts, strict=True))
        self.values = Nodes(values, log_weights)

    def _draw(self, count: int) -> tuple[Array, Array, np.ndarray]:
        log_weights, *parts = self._sampler(count, self._quasi.points(count), rng=self._rng)
        self._prior.require_usable(log_weights)
        allowed = np.flatnonzero(log_weights > -np.inf)
        values = stack_rows(parts) if len(allowed) == count else stack_rows(parts)[:, allowed]
        self._statement.require_usable(values)
        return values, log_weights[allowed], allowed % REPLICATES
