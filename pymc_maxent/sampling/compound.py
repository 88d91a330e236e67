"""PyMC's own compound steps on a tilt, for models that NUTS cannot sample alone."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc import NUTS, Model
from pymc.blocking import DictToArrayBijection
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import CompoundStep

from pymc_maxent.graph.basic import substitute
from pymc_maxent.graph.internals import model_view, set_target_accept
from pymc_maxent.sampling.modes import ModeJump, Modes
from pymc_maxent.sampling.nuts import Trace
from pymc_maxent.sampling.tilted_density import Setting, TiltedDensity
from pymc_maxent.sampling.walkers import Walkers
from pymc_maxent.solvers.dual import Array

# Its NUTS starts from a unit metric, and Metropolis rescales only every 100 steps.
LEAST_TUNE = 300
FEW_STEPS = 64  # for a draw by walkers


class Compound:
    """The steps that `pm.sample` would choose. With a guide, walkers take over if they mix."""

    def __init__(self, tilt: TiltedDensity) -> None:
        self._tilt, self._walkers = tilt, Walkers(tilt)
        self._guide: Array | None = None
        self._modes: Modes | None = None

    @property
    def is_quick(self) -> bool:
        return self._guide is not None and self._walkers.steps <= FEW_STEPS

    @cached_property
    def _view(self) -> Model:
        tilt, space = self._tilt, self._tilt.space
        prior = space.measure
        values = [pt.as_tensor(value, allow_xtensor_conversion=True) for value in space.values]
        potential = substitute([tilt.potential], dict(zip(space.inputs, values, strict=True)))
        # The steps are chosen by each variable's own distribution, so they get a view of the model.
        return model_view(
            prior.model,
            free_RVs=prior.variables,
            observed_RVs=list(prior.observed),
            potentials=potential,
            deterministics=[],
        )

    @cached_property
    def _own_steps(self) -> list:
        return default_steps(self._view, self._point(self._tilt.space.centre))

    @cached_property
    def _jump(self) -> ModeJump:
        return ModeJump(self._tilt.space.values, model=self._view, modes=None)

    def jump_between(self, modes: Modes | None) -> None:
        self._modes = self._walkers.modes = modes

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
        methods, tune = self._own_steps, max(tune, LEAST_TUNE)
        if self._modes is not None:
            self._jump.modes, methods = self._modes, [*methods, self._jump]
        step = CompoundStep(methods)
        position = np.empty((len(starts), draws, starts.shape[1]))
        divergences = rejections = 0
        for chain, start in zip(position, starts, strict=True):
            self._restart(step, tune, draws, target_accept, rng.spawn(1)[0])
            point = self._point(start)
            names = list(point)
            for i in range(-tune, draws):
                if i == 0:
                    step.stop_tuning()
                with np.errstate(all="ignore"):
                    point, stats = step.step(point)
                self._tilt.gradients += sum(int(own.get("tree_size", 0)) for own in stats)
                if i >= 0:
                    chain[i] = DictToArrayBijection.map({name: point[name] for name in names}).data
                    for own in stats:
                        diverged = bool(own.get("diverging"))
                        divergences += diverged
                        rejections += diverged and not np.isfinite(own["max_energy_error"])
        flat = position.reshape(-1, starts.shape[1])
        return Trace(flat, self._tilt.space.logp(flat), None, divergences, rejections)

    def _restart(
        self, step: CompoundStep, tune: int, draws: int, accept: float, rng: np.random.Generator
    ) -> None:
        step.setup_chain(rng, tune, draws)
        step.reset_tuning()
        for method in step.methods:
            method.tune, method.iter_count = True, 0
            if hasattr(method, "step_adapt"):
                set_target_accept(method, accept)

    def _point(self, position: Array) -> dict[str, np.ndarray]:
        space = self._tilt.space
        parts = zip(space.values, space.split(position), strict=True)
        return {value.name: part.astype(value.dtype) for value, part in parts}


def default_steps(model: Model, point: dict[str, np.ndarray], **nuts: Any) -> list:
    """The step methods that `pm.sample` would choose, with options for any NUTS among them."""
    given, chosen = assign_step_methods(model)
    options = {"nuts": nuts} if nuts and NUTS in chosen else None
    with model:
        return _leaves(
            instantiate_steppers(model, given, chosen, step_kwargs=options, initial_point=point)
        )


def _leaves(steps: object) -> list:
    methods = steps if isinstance(steps, list) else getattr(steps, "methods", None)
    return [steps] if methods is None else [leaf for step in methods for leaf in _leaves(step)]
