"""λ, log Z and their errors from the pool, less the noise that Davis's identity explains."""

import numpy as np

from pymc_maxent.constraints.nuisance import Fitted, normalised
from pymc_maxent.results.monte_carlo import Estimates, Influence, estimate, influence_of
from pymc_maxent.sampling.chains import Round
from pymc_maxent.sampling.control_variates import (
    MAX_CELLS,
    MAX_FIELDS,
    Controls,
    folds_of,
    identity_gap,
)
from pymc_maxent.sampling.discontinuities import Discontinuities
from pymc_maxent.sampling.pool import Pool
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.solvers.dual import Array, Nodes
from pymc_maxent.solvers.fit import fit_nodes

NEAR = 0.15  # in standard deviations: scores at a λ this close serve as well as at λ itself
BROKEN_IDENTITY = 8.0  # standard errors
NEGLIGIBLE_WEIGHT = 1e-8
PASSES = 3


class Corrector:
    """Applies control variates to fits on a pool.

    Attributes
    ----------
    log_z_variances
        What each round added to the variance of log Z, in the last fit.
    """

    def __init__(
        self, tilt: TiltedDensity, pool: Pool, jumps: Discontinuities, rng: np.random.Generator
    ) -> None:
        self._tilt, self._pool, self._jumps, self._rng = tilt, pool, jumps, rng
        self._own_scores: dict[Round, Array] = {}
        self._smooth = np.zeros(0, dtype=int)
        self.log_z_variances = np.empty(0)

    def __call__(self, fitted: Fitted, setting: Setting) -> tuple[Fitted, Estimates]:
        """Correct a converged fit, given a `setting` that samples it."""
        pool, targets = self._pool, fitted.targets
        nodes = Nodes(fitted.f, pool.values.log_weights)
        self._smooth = self._smooth_coordinates(fitted, setting)
        kept, controls = self._controls_at(self._nearest(fitted, setting))

        fit, shift = fitted.fit, np.zeros(len(fitted.f))
        for passes in range(PASSES + 1):
            plain = influence_of(nodes, fit)
            on_mean = plain.on_mean
            if not controls:
                break
            correction, on_mean[:, kept] = controls.explain(on_mean[:, kept])
            if passes == PASSES:
                break
            # Draws that overstate ⟨f⟩ by some amount must overshoot the target by as much.
            moved = targets._replace(
                lower=targets.lower + correction, upper=targets.upper + correction
            )
            refit = fit_nodes(nodes, moved, fit.lam)
            if refit.converged:
                fit, shift = refit, correction
            else:
                fit, shift, controls = fitted.fit, np.zeros(len(shift)), None

        log_z, on_log_z = self._log_z(plain)
        influence = Influence(plain.after - shift, log_z, pool.with_normalisers(on_mean), on_log_z)
        errors = estimate(nodes, fit, targets, pool.variance_of, influence)
        if controls:  # the last pass shows how far the passes are from settling
            unsettled = np.abs(correction - shift)
            errors = errors._replace(
                after_se=np.hypot(errors.after_se, unsettled),
                lam_se=np.hypot(errors.lam_se, fit.whitener.T @ fit.whitener @ unsettled),
            )
        return fitted._replace(fit=fit), errors

    def _log_z(self, plain: Influence) -> tuple[float, Array]:
        """log Z comes from the whole path, so each round corrects its own part of it."""
        log_z, on_log_z = plain.log_z, self._pool.with_normalisers(plain.on_log_z[None])
        for one, span in self._pool.spans():
            on_log_z[:, span] -= on_log_z[:, span].mean()
            if 0 < 8 * len(self._smooth) < len(one) and (scores := self._scores(one)) is not None:
                position, ones = one.position[:, self._smooth], np.ones(len(one))
                controls = Controls(position, scores[:, self._smooth], ones, folds_of(len(one)))
                correction, on_log_z[:, span] = controls.explain(on_log_z[:, span])
                log_z -= correction.item()
        self.log_z_variances = self._pool.variances(on_log_z)[:, 0]
        return log_z, on_log_z[0]

    def _smooth_coordinates(self, fitted: Fitted, setting: Setting) -> np.ndarray:
        tilt, last = self._tilt, self._pool.rounds[-1]
        if not tilt.has_gradient or tilt.space.dimension > MAX_FIELDS:
            return np.zeros(0, dtype=int)
        along_path = normalised(np.zeros(len(self._pool))) / 2 + fitted.fit.weights / 2
        draws = self._pool.resample(along_path, 512, self._rng)
        smooth = np.flatnonzero(~self._jumps.near(setting, draws, self._rng).is_rough)
        # The identity itself catches a jump that the graph does not show.
        scores = self._scores(last)
        gap = 0 if scores is None else identity_gap(last.position[:, smooth], scores[:, smooth])
        return smooth[:0] if gap > BROKEN_IDENTITY else smooth

    def _nearest(self, fitted: Fitted, setting: Setting) -> Setting:
        """The last round's setting if it will do, since its scores came free."""
        last = self._pool.rounds[-1].setting
        if last is None:
            return setting
        gap = self._pool.log_ratio(last) - self._pool.log_ratio(setting)
        gap -= gap @ fitted.fit.weights
        return last if gap**2 @ fitted.fit.weights < NEAR**2 else setting

    def _controls_at(self, setting: Setting) -> tuple[np.ndarray, Controls | None]:
        """The draws that have any weight at a setting, and the controls on them."""
        pool, smooth = self._pool, self._smooth
        weights = normalised(pool.values.log_weights + pool.log_ratio(setting))
        order = np.argsort(weights)
        kept = np.sort(order[np.cumsum(weights[order]) > NEGLIGIBLE_WEIGHT])
        if not len(smooth) or len(kept) * len(smooth) > MAX_CELLS:
            return kept, None
        folds = np.concatenate([folds_of(len(one)) for one in pool.rounds])
        kept = kept[np.argsort(folds[kept], kind="stable")]
        needed = smooth if 2 * len(smooth) <= MAX_FIELDS else smooth[:0]
        position = np.empty((len(kept), len(needed)))
        scores = np.empty((len(kept), len(smooth)), dtype=np.float32)
        for one, span in pool.spans():
            at = np.flatnonzero((span.start <= kept) & (kept < span.stop))
            if len(rows := kept[at] - span.start):
                position[at] = one.position[np.ix_(rows, needed)]
                if one.setting is setting and one.scores is not None:
                    scores[at] = one.scores[np.ix_(rows, smooth)]
                else:
                    scores[at] = self._tilt.scores(setting, one.position[rows])[:, smooth]
        return kept, Controls(position, scores, weights[kept], folds[kept])

    def _scores(self, one: Round) -> Array | None:
        """The scores of the density that a round was drawn from, if they can be had."""
        tilt = self._tilt
        if one.scores is not None or (one.setting is None and tilt.changes_base):
            return one.scores
        if one not in self._own_scores:
            self._own_scores[one] = tilt.scores(one.setting or tilt.origin, one.position)
        return self._own_scores[one]
