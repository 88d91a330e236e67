"""PyMC's own compound steps on a tilt, for models that NUTS cannot sample alone."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import CompoundStep

from pymc_maxent.graphs import substitute
from pymc_maxent.internals import model_view, set_target_accept
from pymc_maxent.measures.rounds.nuts import Trace
from pymc_maxent.measures.rounds.tilt import Setting, Tilt
from pymc_maxent.measures.rounds.walkers import Walkers
from pymc_maxent.solvers.dual import Array

# Its NUTS starts from a unit metric, and Metropolis rescales only every 100 steps.
LEAST_TUNE = 300
FEW_STEPS = 64  # for a draw by walkers


class Compound:
    """The steps that `pm.sample` would choose. With a guide, walkers take over if they mix."""

    def __init__(self, tilt: Tilt) -> None:
        self._tilt, self._walkers = tilt, Walkers(tilt)
        self._guide: Array | None = None

    @property
    def is_quick(self) -> bool:
        return self._guide is not None and self._walkers.steps <= FEW_STEPS

    @cached_property
    def _step(self) -> CompoundStep:
        tilt, space = self._tilt, self._tilt.space
        prior = space.prior
        values = [pt.as_tensor(value, allow_xtensor_conversion=True) for value in space.values]
        potential = substitute([tilt.potential], dict(zip(space.inputs, values, strict=True)))
        # The steps are chosen by each variable's own distribution, so they get a view of the model.
        view = model_view(
            prior.model,
            free_RVs=prior.variables,
            observed_RVs=list(prior.observed),
            potentials=potential,
            deterministics=[],
        )
        given, chosen = assign_step_methods(view)
        with view:
            steps = instantiate_steppers(
                view, given, chosen, initial_point=self._point(space.centre)
            )
        return CompoundStep(_leaves(steps))

    def adapt(self, position: Array) -> None:
        self._guide = position

    def run(
        self,
        setting: Setting,
        starts: Array,
        tune: int,
        draws: int,
        target_accept: float,
        rng: np.random.Generator,
    ) -> Trace:
        self._tilt.set(setting)
        if self._guide is not None:
            with suppress(IndexError):  # one index's own density looks up another
                if (flat := self._walkers.run(starts, draws, self._guide, rng)) is not None:
                    return Trace(flat, self._tilt.space.logp(flat), None, 0, 0)
            self._guide = None
        step, tune = self._step, max(tune, LEAST_TUNE)
        position = np.empty((len(starts), draws, starts.shape[1]))
        divergences = rejections = 0
        for chain, start in zip(position, starts, strict=True):
            self._restart(tune, draws, target_accept, rng.spawn(1)[0])
            point = self._point(start)
            names = list(point)
            for i in range(-tune, draws):
                if i == 0:
                    step.stop_tuning()
                with np.errstate(all="ignore"):
                    point, stats = step.step(point)
                self._tilt.gradients += sum(int(own.get("tree_size", 0)) for own in stats)
                if i >= 0:
                    chain[i] = np.concatenate([np.ravel(point[name]) for name in names])
                    for own in stats:
                        diverged = bool(own.get("diverging"))
                        divergences += diverged
                        rejections += diverged and not np.isfinite(own["max_energy_error"])
        flat = position.reshape(-1, starts.shape[1])
        return Trace(flat, self._tilt.space.logp(flat), None, divergences, rejections)

    def _restart(self, tune: int, draws: int, accept: float, rng: np.random.Generator) -> None:
        self._step.setup_chain(rng, tune, draws)
        self._step.reset_tuning()
        for method in self._step.methods:
            method.tune, method.iter_count = True, 0
            if hasattr(method, "step_adapt"):
                set_target_accept(method, accept)

    def _point(self, position: Array) -> dict[str, np.ndarray]:
        space = self._tilt.space
        parts = zip(space.values, space.split(position), strict=True)
        return {value.name: part.astype(value.dtype) for value, part in parts}


def _leaves(steps: object) -> list:
    methods = steps if isinstance(steps, list) else getattr(steps, "methods", None)
    return [steps] if methods is None else [leaf for step in methods for leaf in _leaves(step)]
