"""`plot_constraints`: each target against what was achieved."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_maxent.diagnostics.check import constrained_group
from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.diagnostics.means import means_table
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.plots.canvas import Canvas, Visuals
from pymc_maxent.plots.targets import solution_of, stated
from pymc_maxent.solvers.dual import Array

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

VISUALS = ("target", "point", "interval", "shift", "labels", "xlabel")
PANEL = "constraints"


@one_at_a_time
def plot_constraints(
    update: Any,
    idata: xr.DataTree | None = None,
    *,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each constraint's target, its value before the update, and the value achieved.

    Rows share one axis: the distance from the target, in standard deviations of f under the
    update. Bars reach two standard errors each way, and a band shows what a bound or a noisy
    target allows.

    Parameters
    ----------
    update : ConstraintUpdate, Solution, or any result with a `solution`
        A DataTree with a `maxent` group also serves.
    idata : DataTree, optional
        Draws from a `ConstraintUpdate`, whose means replace the solver's own as what was achieved.
        Where data move a prior constraint, the posterior is shown as "after data".
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
        By default ArviZ's ``rcParams["plot.backend"]``.
    visuals : dict, optional
        Keyword arguments for, or False to hide: "target", "point", "interval", "shift", "labels",
        "xlabel" and "legend".
    **pc_kwargs
        Passed to `arviz_plots.PlotCollection.wrap`, such as `figure_kwargs`.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> from pymc_maxent import solve
    >>> solution = solve(pm.Normal.dist(), lambda x: [E(x) == 1, P(x > 2) <= 0.05])
    >>> figure = plot_constraints(solution, backend="none")
    """
    solution = solution_of(update)
    series = {"after": (solution.after, solution.after_se)}
    if idata is not None:
        series |= _from_draws(update, idata)
    lower, upper, sigma = solution.lower, solution.upper, solution.sigma
    # A bound is measured from its end that is nearer to the solution.
    origin = np.where(np.abs(solution.after - upper) < np.abs(solution.after - lower), upper, lower)
    origin = np.where(np.isfinite(origin), origin, np.where(np.isfinite(upper), upper, 0))
    unit = np.where(np.isfinite(solution.sd) & (solution.sd > 0), solution.sd, 1)
    before = (solution.before - origin) / unit
    points = {name: ((mean - origin) / unit, 2 * se / unit) for name, (mean, se) in series.items()}
    band = (np.array([lower - 2 * sigma, upper + 2 * sigma]) - origin) / unit
    shown = np.concatenate(
        [before, *(x + side * bar for x, bar in points.values() for side in (-1, 1))]
    )
    shown = np.append(shown[np.isfinite(shown)], [-0.1, 0.1])
    limits = np.array([shown.min(), shown.max()]) + np.array([-0.08, 0.08]) * np.ptp(shown)

    colours = {"before": "B3", "after": "C0", "after data": "C1", "target": "B1"}
    styles = {name: (colours[name], "C0") for name in ("before", *series, "target")}
    rows = -np.arange(len(origin))
    labels = [stated(solution, row) for row in range(len(rows))]
    size = (
        4.5 + 0.08 * max(map(len, labels)),
        1.2 + max(0.18 * len(rows), min(0.45 * len(rows), 3)),
    )
    canvas = Canvas([PANEL], styles, VISUALS, size, backend, visuals, pc_kwargs)
    for y, ends, start, end in zip(
        rows, band.T.clip(*limits), before, points["after"][0], strict=True
    ):
        edges = np.full(2, y - 0.3), np.full(2, y + 0.3)
        if ends[0] < ends[1]:
            canvas.draw("target", "fill_between_y", PANEL, ends, *edges, group="target", alpha=0.1)
        canvas.draw(
            "target", "line", PANEL, np.zeros(2), np.array([y - 0.3, y + 0.3]), group="target"
        )
        canvas.draw(
            "shift", "line", PANEL, np.array([start, end]), np.full(2, y), group="before", width=0.7
        )
    canvas.draw("point", "scatter", PANEL, before, rows, group="before")
    for offset, (name, (x, bar)) in zip((0, -0.15), points.items(), strict=False):
        for y, ends in zip(rows + offset, np.transpose([x - bar, x + bar]), strict=True):
            canvas.draw("interval", "line", PANEL, ends, np.full(2, y), group=name, width=2.5)
        canvas.draw("point", "scatter", PANEL, x, rows + offset, group=name)
    canvas.draw("labels", "yticks", PANEL, rows, labels, size=10)
    canvas.draw("xlabel", "xlabel", PANEL, "distance from the target, in sd")
    canvas.limit(PANEL, x=tuple(limits), y=(rows[-1] - 0.6, 0.6))
    return canvas.finish()


def _from_draws(update: Any, idata: xr.DataTree) -> dict[str, tuple[Array, Array]]:
    if not hasattr(update, "parts"):
        raise TypeError("Only a ConstraintUpdate can be compared with draws. Leave out idata.")
    record = update.parts
    bound = constrained_group(record, idata)
    names = {bound: "after"} | ({"posterior": "after data"} if bound == "prior" else {})
    found = {}
    for group, name in names.items():
        if group in idata.children:
            f = features_of(record.model, record.features, idata.children[group])
            table = means_table(record.solution, f, false_alarm_rate=0.05)
            found[name] = table["achieved"].to_numpy(), table["se"].to_numpy()
    return found
