"""`plot_tradeoff`: what a statement costs as its target moves."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_maxent.errors import ConvergenceError, InfeasibleError, NotNormalizableError
from pymc_maxent.plots.canvas import Canvas, Visuals
from pymc_maxent.plots.targets import solution_of
from pymc_maxent.results.solution import Solution

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

VISUALS = ("curve", "point", "interval", "refused", "reason", "zero", "xlabel", "ylabel")
REASONS = {
    InfeasibleError: "impossible",
    NotNormalizableError: "no tilt exists",
    ConvergenceError: "out of reach",
}
MAX_CURVES = 7


def plot_tradeoff(
    solve_at: Callable[[float], Any],
    targets: ArrayLike,
    *,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the KL divergence and λ as a target moves, and shade the targets that are refused.

    KL is what the statement costs, in nats, and −λ is the slope of that cost.

    Parameters
    ----------
    solve_at : callable
        ``lambda target: ...``, which calls `solve`, `analytic`, `reweight` or `ConstraintUpdate`.
    targets : array_like
        The values to try.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
        By default ArviZ's ``rcParams["plot.backend"]``.
    visuals : dict, optional
        Keyword arguments for, or False to hide: "curve", "point", "interval", "refused", "reason",
        "zero", "xlabel", "ylabel" and "legend".
    **pc_kwargs
        Passed to `arviz_plots.PlotCollection.wrap`, such as `figure_kwargs`.

    Returns
    -------
    PlotCollection
        Of many multipliers, it shows the seven that move most.

    Examples
    --------
    >>> from pymc_maxent import solve
    >>> die = pm.DiscreteUniform.dist(1, 6)
    >>> figure = plot_tradeoff(
    ...     lambda mean: solve(die, lambda x: [E(x) == mean]), [2, 3.5, 5, 7], backend="none"
    ... )
    """
    if not callable(solve_at):
        raise TypeError(
            "plot_tradeoff takes a function of the target first, such as "
            "lambda t: ConstraintUpdate(model, [E(x) == t])."
        )
    grid = np.unique(np.asarray(targets, dtype=float))
    if len(grid) < 2 or not np.isfinite(grid).all():
        raise ValueError("Give two or more finite targets, such as np.linspace(0, 1, 21).")
    outcomes = [_attempt(solve_at, float(target)) for target in grid]
    solved = [outcome for outcome in outcomes if isinstance(outcome, Solution)]
    if not solved:
        raise next(outcome for outcome in outcomes if isinstance(outcome, Exception))
    labels = solved[0].labels
    if any(len(solution.labels) != len(labels) for solution in solved):
        raise ValueError("The number of constraints changes with the target. Keep it fixed.")

    # Refused targets leave gaps in the curves.
    values, errors = np.full((2, 1 + len(labels), len(grid)), np.nan)
    for place, outcome in enumerate(outcomes):
        if isinstance(outcome, Solution):
            values[:, place] = outcome.kl, *outcome.lam
            errors[:, place] = outcome.kl_se, *outcome.lam_se
    movement = np.nanmax(values[1:], axis=1) - np.nanmin(values[1:], axis=1)
    kept = np.sort(np.argsort(-movement, kind="stable")[:MAX_CURVES])
    curves = [("kl", "KL", 0), *(("lam", f"λ of {labels[j]}", 1 + j) for j in kept)]
    styles = {name: (f"C{i - 1}" if i else "B1", "C0") for i, (_, name, _) in enumerate(curves)}
    canvas = Canvas(["kl", "lam"], styles, VISUALS, (3.8, 3.0), backend, visuals, pc_kwargs)
    for panel, name, row in curves:
        y, bar = values[row], 2 * errors[row]
        canvas.draw("curve", "line", panel, grid, y, group=name)
        canvas.draw("point", "scatter", panel, grid, y, group=name, size=8)
        if np.any(bar > 0):
            canvas.draw(
                "interval", "fill_between_y", panel, grid, y - bar, y + bar, group=name, alpha=0.25
            )

    moving = [
        label
        for j, label in enumerate(labels)
        if len({solution.targets[j] for solution in solved}) > 1
    ]
    edges = np.concatenate([grid[:1], (grid[1:] + grid[:-1]) / 2, grid[-1:]])
    for panel, text, shown in (("kl", "KL (nats)", values[0]), ("lam", "λ", values[1 + kept])):
        canvas.draw(
            "xlabel", "xlabel", panel, f"target of {moving[0]}" if len(moving) == 1 else "target"
        )
        canvas.draw("ylabel", "ylabel", panel, text)
        canvas.draw("zero", "hline", panel, 0, color="B3", width=0.7)
        middle = (max(np.nanmax(shown), 0) + min(np.nanmin(shown), 0)) / 2
        for reason, run in groupby(range(len(grid)), key=lambda i: _reason(outcomes[i])):
            places = list(run)
            ends = edges[places[0]], edges[places[-1] + 1]
            if reason:
                canvas.draw("refused", "vspan", panel, *ends, color="B3", alpha=0.25)
                canvas.write_upwards("reason", panel, sum(ends) / 2, middle, reason)
    return canvas.finish()


def _attempt(solve_at: Callable[[float], Any], target: float) -> Solution | Exception:
    try:
        return solution_of(solve_at(target))
    except (InfeasibleError, NotNormalizableError, ConvergenceError) as error:
        return error


def _reason(outcome: Solution | Exception) -> str:
    return next((text for kind, text in REASONS.items() if isinstance(outcome, kind)), "")
