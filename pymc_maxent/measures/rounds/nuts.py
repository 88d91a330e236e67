"""nutpie's NUTS on a tilt, compiled once for all rounds."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import substitute
from pymc_maxent.measures.rounds.tilt import Setting, Tilt
from pymc_maxent.solvers.dual import Array

MAX_DENSE = 128  # dimensions, beyond which whitening costs more than it saves


class Trace(NamedTuple):
    """Chains of one length, one after another."""

    position: Array
    logp: Array
    scores: Array | None
    divergences: int
    rejections: int
    """How many of the divergences were steps onto a point of no density."""


class Nuts:
    """Samples z, where the position is centre + root · z, so that no round relearns the shape."""

    def __init__(self, tilt: Tilt) -> None:
        self._tilt, d = tilt, tilt.space.dimension
        self._is_dense = 1 < d <= MAX_DENSE
        self._centre, self._root = np.zeros(d), np.eye(d) if self._is_dense else np.ones(d)
        if tilt.compiled is None:
            tilt.compiled = self._compile()

    def _compile(self) -> Any:
        import nutpie  # slow to import

        space = self._tilt.space
        frame = pytensor.shared(self._frame, name="maxent_frame")
        with pm.Model(model=None) as flat:
            z = pm.Flat("z", shape=space.dimension)
            position = frame[0] + (z @ frame[1:] if self._is_dense else z * frame[1])
            parts = space.split(pt.specify_shape(position, space.dimension))
            given = {
                x: x.type.filter_variable(part.astype(x.dtype))
                for x, part in zip(space.inputs, parts, strict=True)
            }
            pm.Potential("logp", substitute([self._tilt.logp], given)[0])
        return nutpie.compile_pymc_model(flat)

    def adapt(self, position: Array) -> None:
        """Fit the frame to draws like those to come."""
        z = self._whiten(position)
        low, centre, high = np.quantile(z, [0.16, 0.5, 0.84], axis=0)
        scale = np.where(high > low, (high - low) / 2, 1.0)
        self._centre = self._colour(centre)
        if not self._is_dense:
            self._root = self._root * scale
            return
        z = ((z - centre) / scale).clip(-4, 4)
        # Shrinking towards the last frame, not the axes, lets a narrow ridge narrow further.
        doubt = min(1.0, 3 * z.shape[1] / len(np.unique(z[:, 0])))
        cov = (1 - doubt) * z.T @ z / len(z) + doubt * np.eye(z.shape[1])
        self._root = self._root @ (scale[:, None] * np.linalg.cholesky(cov))

    def run(
        self,
        setting: Setting,
        starts: Array,
        tune: int,
        draws: int,
        target_accept: float,
        rng: np.random.Generator,
    ) -> Trace:
        import nutpie

        compiled = self._tilt.compiled.with_data(maxent_frame=self._frame)
        if any(x.name == "maxent_setting" for x in compiled.shared_var_keys):
            compiled = compiled.with_data(maxent_setting=np.concatenate(setting))
        options = {"tune": tune, "draws": draws, "target_accept": target_accept, "chains": 1}
        options |= {"store_gradient": True, "return_raw_trace": True, "progress_bar": False}
        # One sampler a chain, as nutpie cannot tell a chain where to start.
        running = []
        try:
            for start in np.ascontiguousarray(self._whiten(starts)):
                own = replace(compiled, initial_point_func=lambda _, z=start: z)
                seed = int(rng.integers(2**62))
                running.append(nutpie.sample(own, seed=seed, blocking=False, **options))
            tables = [sampler.wait().get_arrow_trace() for sampler in running]
        except BaseException as error:
            for sampler in running:
                with suppress(RuntimeError, ValueError):  # it has ended already
                    sampler.cancel()
            if isinstance(error, RuntimeError):
                raise ConvergenceError(
                    f"NUTS could not run on this model: {str(error).splitlines()[0]}. "
                    "Check that pm.sample() runs on it."
                ) from error
            raise
        return self._read(tables, tune)

    def _read(self, tables: list, tune: int) -> Trace:
        def column(table: int, name: str, skip: int = tune) -> np.ndarray:
            return np.concatenate([_numpy(chain[table][0].column(name))[skip:] for chain in tables])

        self._tilt.gradients += int(column(1, "n_steps", 0).sum())
        scores = column(1, "gradient")
        scores = (
            np.linalg.solve(self._root.T, scores.T).T if self._is_dense else scores / self._root
        )
        # Rounding a score adds no bias, and scores are half of what a round stores.
        scores = scores.astype(np.float32)
        diverging = column(1, "diverging").astype(bool)
        rejections = np.isnan(column(1, "divergence_energy_error")[diverging]).sum()
        position = self._colour(column(0, "z"))
        return Trace(position, column(1, "logp"), scores, int(diverging.sum()), int(rejections))

    @property
    def _frame(self) -> Array:
        return np.vstack([self._centre, self._root.T])

    def _whiten(self, position: Array) -> Array:
        offset = position - self._centre
        return np.linalg.solve(self._root, offset.T).T if self._is_dense else offset / self._root

    def _colour(self, z: Array) -> Array:
        return self._centre + (z @ self._root.T if self._is_dense else z * self._root)


def _numpy(column: Any) -> np.ndarray:
    import pyarrow

    array = pyarrow.array(column)
    if hasattr(array, "flatten"):
        return array.flatten().to_numpy(zero_copy_only=False).reshape(len(array), -1)
    return array.to_numpy(zero_copy_only=False)
