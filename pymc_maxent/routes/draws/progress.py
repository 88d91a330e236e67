"""The progress bar of a solve on draws."""

from typing import Self

import numpy as np
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from pymc_maxent.constraints.nuisance import normalised
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.routes.draws.answer import residuals
from pymc_maxent.routes.draws.source import AIM, Standing
from pymc_maxent.solvers.dual import Nodes


class Display:
    """A bar that stays hidden until the solve turns slow."""

    def __init__(self, statement: Statement, tol: float, is_wanted: bool) -> None:
        self._statement, self._tol, self._is_wanted = statement, tol, is_wanted
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def show_if(self, is_slow: bool) -> None:
        if is_slow and self._is_wanted and not self._bar:
            columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
            self._bar = Progress(*columns, transient=True)
            self._task = self._bar.add_task("Round 1: compiling and sampling", total=None)
            self._bar.start()

    def update(self, values: Nodes, standing: Standing) -> None:
        if not self._bar:
            return
        step, errors = standing.step, standing.errors
        weights, base = step.fit.weights, normalised(values.log_weights)
        kl = weights @ np.log(np.maximum(weights, 1e-300) / np.maximum(base, 1e-300))
        if errors:  # only now is the work that is left known
            gap = errors.relative_error(step.targets).max()
        else:
            gap = residuals(self._statement, values, standing).max()
        text = f"Round {standing.passes + 1}: residual {gap:.2g} sd, KL {kl:.3g} nats"
        self._bar.update(self._task, description=text)
        if errors:
            share = (self._tol / AIM / max(gap, 1e-9)) ** 2
            self._bar.update(self._task, total=1, completed=min(0.95, share))
