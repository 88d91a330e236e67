"""nutpie's NUTS on a tilt, compiled once for all rounds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import is_float, substitute
from pymc_maxent.graph.batching.vectorize import UNCOMPILED
from pymc_maxent.graph.internals import nutpie_columns, nutpie_model_of, starting_at, uses_data
from pymc_maxent.graph.threads import without_compiler
from pymc_maxent.model.flat_density import FlatDensity
from pymc_maxent.results.monte_carlo import centre_and_scale
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.solvers.dual import Array

PILOT: dict[str, Any] = {"tune": 150, "draws": 400, "maxdepth": 5}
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

    def __init__(self, tilt: TiltedDensity) -> None:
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
        centre, scale = centre_and_scale(z)
        scale = np.where(scale > 0, scale, 1.0)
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

        compiled = self._tilt.compiled.with_data(maxent_frame=self._frame)
        if uses_data(compiled, "maxent_setting"):
            compiled = compiled.with_data(maxent_setting=np.concatenate(setting))
        # One sampler a chain, as nutpie cannot tell a chain where to start.
        models = [starting_at(compiled, z) for z in np.ascontiguousarray(self._whiten(starts))]
        column = _run(
            models, rng, tune=tune, draws=draws, target_accept=target_accept, store_gradient=True
        )

        self._tilt.gradients += int(column("n_steps", 0).sum())
        scores = column("gradient", tune)
        scores = (
            np.linalg.solve(self._root.T, scores.T).T if self._is_dense else scores / self._root
        )
        diverging = column("diverging", tune).astype(bool)
        rejections = np.isnan(column("divergence_energy_error", tune)[diverging]).sum()
        # Rounding a score adds no bias, and scores are half of what a round stores.
        return Trace(
            self._colour(column("z", tune)),
            column("logp", tune),
            scores.astype(np.float32),
            int(diverging.sum()),
            int(rejections),
        )

    @property
    def _frame(self) -> Array:
        return np.vstack([self._centre, self._root.T])

    def _whiten(self, position: Array) -> Array:
        offset = position - self._centre
        return np.linalg.solve(self._root, offset.T).T if self._is_dense else offset / self._root

    def _colour(self, z: Array) -> Array:
        return self._centre + (z @ self._root.T if self._is_dense else z * self._root)


def uncompiled_draws(space: FlatDensity, rng: np.random.Generator) -> Array:
    """A short run that ends before Numba would have compiled it. Integers stay at their start."""
    (start,), is_moving = space.starts(2, rng)[:1], ~space.is_discrete
    logp = sum(term.sum() for term in space.terms)
    slopes = pt.grad(logp, list(filter(is_float, space.inputs)), disconnected_inputs="ignore")
    with without_compiler():
        outputs = [logp, pt.concatenate([slope.ravel() for slope in slopes])]
        function = pytensor.function(
            space.inputs, outputs, mode=UNCOMPILED, on_unused_input="ignore"
        )

    def density(z: Array) -> tuple[float, Array]:
        position = start.copy()
        position[is_moving] = z
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            value, gradient = function(*space.typed(position))
            return float(value), np.array(gradient, dtype="float64")
        return -np.inf, np.zeros(len(z))

    position = np.tile(start, (PILOT["draws"], 1))
    model = nutpie_model_of(density, start[is_moving])
    position[:, is_moving] = _run([model], rng, **PILOT)("z", PILOT["tune"])
    return position


def _run(
    models: list, rng: np.random.Generator, **options: Any
) -> Callable[[str, int], np.ndarray]:
    """One chain of each model, side by side. Returns a reader of a column, less its first rows."""
    import nutpie

    options |= {"chains": 1, "return_raw_trace": True, "progress_bar": False, "blocking": False}
    running = []
    try:
        for model in models:
            running.append(nutpie.sample(model, seed=int(rng.integers(2**62)), **options))
        chains = [nutpie_columns(sampler.wait()) for sampler in running]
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
    return lambda name, skip: np.concatenate([column(name)[skip:] for column in chains])
