"""Solve for λ on independent draws from the prior, taking as many as the tolerance needs."""

from dataclasses import replace

import numpy as np
from rich.progress import Progress

from pymc_maxent.constraints.statement import Statement, stack_rows
from pymc_maxent.errors import ConvergenceError
from pymc_maxent.measures.fitting import fit_statement, normalised
from pymc_maxent.measures.prior import Prior
from pymc_maxent.measures.support import Support
from pymc_maxent.measures.verdicts import find_escape, require_attainable, unseen_events
from pymc_maxent.solvers.dual import Array, Nodes, Targets
from pymc_maxent.solvers.fit import Fit, fit_nodes, only, smallest_conflict
from pymc_maxent.solvers.sampling_error import Estimates, estimate
from pymc_maxent.solvers.solution import Solution

FIRST_DRAWS = 2**13
MAX_DRAWS = 2**23
MAX_FEATURE_VALUES = 2**26
# Work, in array cells: what is spent freely on accuracy beyond `tol`, and the most spent at all.
SPARE_WORK, MAX_WORK = 6e7, 4e9
# Errors this many times below `tol` leave the answer itself, not just its standard error, within.
AIM_IF_CHEAP, AIM = 5.0, 2.0


class ForwardDraws:
    """A growing pool of weighted draws of the constraints' features."""

    def __init__(
        self,
        prior: Prior,
        statement: Statement,
        rng: np.random.Generator,
        progressbar: bool,
    ) -> None:
        self._prior, self._progressbar = prior, progressbar
        self._draw_rng, self._search_rng = rng.spawn(2)
        self._sampler = prior.sampler(prior.expressions)
        self.statement = statement

        m = sum(int(np.prod(shape)) for shape in self._sampler.shapes[1:])
        cost = self._sampler.cost + 8 * m
        self._spare_draws = SPARE_WORK / cost
        self._max_draws = int(min(MAX_DRAWS, MAX_FEATURE_VALUES / m, MAX_WORK / cost))
        self._drawn = 0
        self._nodes = self._values = Nodes(np.empty((m, 0)), np.empty(0))
        self._theta = np.empty(0)

    def solve(self, tol: float) -> Solution:
        """Draw and fit until every ⟨f⟩ has a standard error under `tol` of its own sd."""
        fit, errors = self._fit_to(tol)
        if escape := find_escape(self._support, self._nodes.f, fit):
            # Noise alone can give a multiplier whose true value is 0 the sign that escapes.
            refit = self._refit_significant(fit, errors)
            if refit is None or find_escape(self._support, self._nodes.f, refit[0]):
                raise escape.error(self.statement)
            fit, errors = refit
        weights = normalised(self._values.log_weights)
        errors = errors._replace(before=self.statement.statistics(self._values.f, weights))
        return Solution(
            labels=self.statement.labels,
            targets=self.statement.target_texts,
            method="forward draws",
            lam=fit.lam,
            n_draws=self._drawn,
            nuisance=tuple(self._theta),
            **errors._asdict(),
        )

    def _fit_to(self, tol: float) -> tuple[Fit, Estimates]:
        goal, start, searched = FIRST_DRAWS, None, False
        while True:
            self._draw_until(int(min(goal, self._max_draws)))
            n, can_grow = self._drawn, self._drawn < self._max_draws
            if len(self._values.log_weights) == 0:
                if not can_grow:
                    raise self._ruled_out()
                goal = 8 * n
                continue

            theta = None if start is None else self._theta
            f, _, fit, self._theta = fit_statement(
                self.statement, self._values, self._targets, start, theta
            )
            self._nodes = Nodes(f, self._values.log_weights)
            if not fit.converged and not searched and self.statement.is_linear:
                require_attainable(self._support, self.statement, self._targets, self._nodes.f)
                searched = True
            flat = (np.ptp(f, axis=1) == 0).any()
            unseen = unseen_events(self._support, self.statement, self._targets, f) if flat else np.empty(0)
            if not fit.converged or len(unseen):
                # A target beyond n draws needs far more than n to be met accurately.
                if not can_grow or (n >= self._spare_draws and not len(unseen)):
                    raise self._out_of_reach(fit, unseen)
                goal, start = 8 * n, None
                continue

            errors = estimate(self._nodes, fit, self._targets)
            error, spread = _in_sds(fit, errors, self._targets), errors.lam_se * errors.sd
            needed = n * (error.max() / tol) ** 2
            welcome = n * (AIM_IF_CHEAP * max(error.max(), spread.max()) / tol) ** 2
            goal = max(AIM**2 * needed, min(welcome, self._spare_draws))
            if needed <= n and (goal <= 1.25 * n or not can_grow):
                return fit, errors
            if not can_grow or (needed > 10 * self._max_draws and n >= self._spare_draws / 4):
                raise self._too_noisy(fit, error, tol)
            goal, start = min(1.1 * goal, 16 * n), fit.lam

    def _draw_until(self, total: int) -> None:
        count = total - self._drawn
        f, log_weights = [self._values.f], [self._values.log_weights]
        is_slow = count > 2 * self._spare_draws
        with Progress(transient=True, disable=not (self._progressbar and is_slow)) as progress:
            task = progress.add_task(f"Drawing {count:,} from the prior", total=count)
            for log_weight, *values in self._sampler.batches(count, rng=self._draw_rng):
                self._prior.require_usable(log_weight)
                allowed = log_weight > -np.inf
                batch = stack_rows(values)
                f.append(batch if allowed.all() else batch[:, allowed])
                log_weights.append(log_weight[allowed])
                self.statement.require_usable(f[-1])
                progress.advance(task, len(log_weight))
        merged = np.concatenate(log_weights)
        self._values, self._drawn = Nodes(np.hstack(f), merged), total

    @property
    def _targets(self) -> Targets:
        values = self._values.f[:, :1024]
        linear = self.statement.is_linear
        return self.statement.targets(np.median(np.abs(values), axis=1) if linear else 0.0)

    @property
    def _support(self) -> Support:
        features = self.statement.tensors(self._theta)
        return Support(replace(self._prior, expressions=features), self._search_rng)

    def _refit_significant(self, fit: Fit, errors: Estimates) -> tuple[Fit, Estimates] | None:
        """Fix at 0 each multiplier within noise of it, if every target then still holds."""
        kept = np.flatnonzero(np.abs(fit.lam) > 4 * errors.lam_se)
        refit = fit_nodes(self._nodes, only(self._targets, kept))
        if not refit.converged:
            return None
        new_errors = estimate(self._nodes, refit, only(self._targets, kept))
        if np.any(np.abs(new_errors.after - errors.after) > 4 * errors.after_se):
            return None
        return refit, new_errors._replace(lam_se=errors.lam_se, log_z_se=errors.log_z_se)

    def _ruled_out(self) -> ConvergenceError:
        return ConvergenceError(
            f"The prior's Potentials rule out all of {self._drawn:,} draws. "
            "Build the restriction into the variables' own distributions, as pm.Truncated does."
        )

    def _out_of_reach(self, fit: Fit, unseen: np.ndarray) -> ConvergenceError:
        if fit.converged:
            return ConvergenceError(
                f"Draws from the prior cannot vouch for {self.statement.quote(unseen)}: all "
                f"{self._drawn:,} give it the same value, though others are possible. "
                "Widen the prior, or truncate it if the aim is to rule values out."
            )
        few = Nodes(*(array[..., : 4 * FIRST_DRAWS] for array in self._nodes))
        conflict = smallest_conflict(self._targets, lambda t: not fit_nodes(few, t).converged)
        return ConvergenceError(
            f"No weights on {self._drawn:,} draws from the prior give "
            f"{self.statement.quote(conflict)}, though values further out might. "
            "Move or widen the prior so that it covers the target."
        )

    def _too_noisy(self, fit: Fit, error: Array, tol: float) -> Exception:
        escape = find_escape(self._support, self._nodes.f, fit)
        if escape and escape.unbounded:
            return escape.error(self.statement)
        worth = 1 / (fit.weights @ fit.weights)
        return ConvergenceError(
            f"Draws from the prior cannot reach {self.statement.quote([int(error.argmax())])} to "
            f"tol={tol:g}. Reweighted, {self._drawn:,} of them are worth {worth:,.0f}, and leave "
            f"an error of {error.max():.2g} sd. Move the prior towards the target, or raise tol."
        )


def _in_sds(fit: Fit, errors: Estimates, targets: Targets) -> Array:
    """Each ⟨f⟩'s standard error over its sd, and never less than the weights alone imply."""
    varies = errors.sd > targets.rounding
    relative = errors.after_se / np.where(varies, errors.sd, np.inf)
    return np.maximum(relative, np.linalg.norm(fit.weights))
