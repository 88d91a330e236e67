"""`plot_update`: the distributions before and after an update."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
import xarray as xr
from pytensor.graph import Variable

from pymc_maxent.constraints.statement import stack_rows
from pymc_maxent.diagnostics.against_closed_form import reference_draws
from pymc_maxent.diagnostics.check import has_data
from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import as_generator
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.model.measure import Measure
from pymc_maxent.plots.canvas import Canvas, Visuals
from pymc_maxent.plots.quantities import Panel, Quantity, quantities
from pymc_maxent.sampling.weighted_prior import draw_prior
from pymc_maxent.solvers.dual import Array

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

    from pymc_maxent.results.record import Record
    from pymc_maxent.update.constraint_update import ConstraintUpdate

VISUALS = ("dist", "face", "mean", "analytic", "target", "threshold", "title", "xlabel", "yticks")
STYLES = {
    "before": ("B3", "C0"),
    "after": ("C0", "C0"),
    "after data": ("C1", "C0"),
    "analytic": ("B1", "C2"),
    "target": ("B1", "C1"),
}
BINS, MAX_BARS, MAX_STATEMENTS = 400, 60, 3


@one_at_a_time
def plot_update(
    update: ConstraintUpdate,
    idata: xr.DataTree | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    before: xr.DataTree | None = None,
    draws: int = 4000,
    random_seed: int | np.random.Generator | None = 0,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each constrained quantity before and after an update, with its targets.

    A dot under each curve marks its mean, a dashed line a target for the mean or the threshold of
    an event, and a dotted curve the analytic density, where one is known.

    Parameters
    ----------
    update : ConstraintUpdate
    idata : DataTree, optional
        Draws from the update. Whatever it lacks is drawn here, by NUTS if ``on="posterior"``.
        Where data move a prior constraint, its posterior is shown as "after data".
    var_names : str or list of str, optional
        Variables of the model to show in place of the constrained quantities.
    before : DataTree, optional
        Draws from the original model, to save making them here.
    draws : int, default 4000
        How many draws to make for each curve that needs them.
    random_seed : int or Generator, default 0
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
        By default ArviZ's ``rcParams["plot.backend"]``.
    visuals : dict, optional
        Keyword arguments for, or False to hide: "dist", "face", "mean", "analytic", "target",
        "threshold", "title", "xlabel", "yticks" and "legend".
    **pc_kwargs
        Passed to `arviz_plots.PlotCollection.wrap`, such as `col_wrap` and `figure_kwargs`.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> from pymc_maxent import ConstraintUpdate
    >>> with pm.Model() as model:
    ...     x = pm.Gamma("x", 3, 1)
    >>> figure = plot_update(ConstraintUpdate(model, [E(x) == 1.5]), backend="none")
    """
    if not hasattr(update, "parts"):
        raise TypeError(
            f"plot_update takes a ConstraintUpdate first, not a {type(update).__name__}."
        )
    record = update.parts
    shown = quantities(record, [var_names] if isinstance(var_names, str) else var_names)
    panels = [panel for quantity in shown for panel in quantity.panels]
    _require_room(len(panels))
    tensors = [pt.as_tensor(quantity.tensor, allow_xtensor_conversion=True) for quantity in shown]
    rng = as_generator(random_seed)
    original = _before(record, before, tensors, draws, rng)
    curves = {} if original is None else {"before": original}
    curves |= _after(update, idata, tensors, draws, rng)
    is_prior = not (record.has_data and record.on == "posterior")
    analytic = [
        form for q in shown for form in _closed_forms(record.closed_forms if is_prior else {}, q)
    ]

    used = {*curves}
    used |= {"analytic"} if any(analytic) else set()
    used |= {"target"} if any(panel.means or panel.thresholds for panel in panels) else set()
    styles = {name: style for name, style in STYLES.items() if name in used}
    names = [panel.name for panel in panels]
    keys = [name + (f" #{i}" if name in names[:i] else "") for i, name in enumerate(names)]
    canvas = Canvas(keys, styles, VISUALS, (3.6, 2.7), backend, visuals, pc_kwargs)
    for row, (key, panel, form) in enumerate(zip(keys, panels, analytic, strict=True)):
        samples = {name: values[row][np.isfinite(values[row])] for name, values in curves.items()}
        _draw_panel(canvas, key, panel, samples, form)
    return canvas.finish()


def _require_room(count: int) -> None:
    from arviz_base import rcParams

    if not 0 < count <= (limit := rcParams["plot.max_subplots"] or count):
        raise ValueError(
            f"That makes {count} panels, and there is room for 1 to {limit}. Choose var_names, use "
            "plot_constraints, or raise ArviZ's rcParams['plot.max_subplots']."
        )


def _values(record: Record, tensors: list[Variable], idata: Any, group: str) -> Array:
    if group not in getattr(idata, "children", ()):
        raise ValueError(f"Expected a DataTree with a {group} group.")
    values = features_of(record.original, tensors, idata[group])
    return values.reshape(len(values), -1)


def _before(
    record: Record,
    given: xr.DataTree | None,
    tensors: list[Variable],
    draws: int,
    rng: np.random.Generator,
) -> Array | None:
    """The quantities under the original model, unless its prior is improper."""
    model = record.original
    if record.has_data and record.on == "posterior":
        if given is None:
            given = pm.sample(draws // 2, chains=2, model=model, random_seed=rng, quiet=True)
        return _values(record, tensors, given, "posterior")
    if given is not None:
        is_prior = record.has_data or "prior" in getattr(given, "children", ())
        return _values(record, tensors, given, "prior" if is_prior else "posterior")
    potentials = [p for p in model.potentials if record.roles.get(p.name) == "prior"]
    linked = Measure.of(model, tensors, potentials).potentials
    try:  # unweighted draws are cheap
        return stack_rows(draw_prior(model, linked, tensors, draws * (1 if linked else 4), rng))
    except ConvergenceError:  # an improper prior has no picture
        return None


def _after(
    update: ConstraintUpdate,
    idata: xr.DataTree | None,
    tensors: list[Variable],
    draws: int,
    rng: np.random.Generator,
) -> dict[str, Array]:
    record = update.parts
    groups = set(getattr(idata, "children", ())) & {"prior", "posterior"}
    if idata is not None and not groups:
        raise ValueError("idata must be a DataTree with a posterior or prior group.")
    if record.has_data and record.on == "posterior":
        if "posterior" not in groups:
            idata = update.sample(
                draws // 2, chains=2, random_seed=rng, quiet=True, progressbar=False
            )
        return {"after": _values(record, tensors, idata, "posterior")}
    fitted = (
        {"after": _values(record, tensors, idata, "posterior")} if "posterior" in groups else {}
    )
    if fitted and not has_data(record):
        return fitted
    if "prior" not in groups:
        names = [variable.name for variable in Measure(record.original, tensors, []).variables]
        idata = update.sample_prior_predictive(draws, var_names=names, random_seed=rng)
    curves = {"after": _values(record, tensors, idata, "prior")}
    return curves | ({"after data": fitted["after"]} if fitted else {})


def _closed_forms(forms: Mapping[str, Variable], quantity: Quantity) -> list[Any]:
    """For each panel, a function from points to the exact density there, or None."""
    dist = forms.get(quantity.tensor.name)
    if dist is None:
        return [None] * len(quantity.panels)
    if dist.owner.op.ndim_supp:  # no marginal density is known, so many exact draws stand in
        return [lambda x, row=row: _smooth(row, x) for row in reference_draws(dist)[0]]
    point = pt.scalar(dtype=dist.dtype)
    log_p = pm.logp(dist, pt.full(quantity.shape, point), warn_rvs=False)
    function = BatchFunction([log_p], {point: np.zeros(1, dist.dtype)})
    return [
        lambda x, row=row: np.exp(stack_rows(function(len(x), x.astype(dist.dtype)))[row])
        for row in range(len(quantity.panels))
    ]


def _draw_panel(
    canvas: Canvas, key: str, panel: Panel, samples: dict[str, Array], analytic: Any
) -> None:
    marks = [x for x in panel.means if np.isfinite(x)]
    ends = [x for values in samples.values() for x in _bulk(values)] + marks + panel.thresholds
    low, high = min(ends), max(ends)
    is_discrete = high - low < MAX_BARS and all((x == x.round()).all() for x in samples.values())
    grid = (
        np.arange(np.floor(low), np.ceil(high) + 1) if is_discrete else np.linspace(low, high, BINS)
    )
    top = 0.0
    for place, (name, values) in enumerate(samples.items()):
        if is_discrete:
            x, width = grid + 0.8 * (place / len(samples) - 0.5), 0.8 / len(samples)
            y = (values == grid[:, None]).mean(axis=1)
            outline = np.c_[x, x, x + width, x + width].ravel(), np.outer(y, [0, 1, 1, 0]).ravel()
            canvas.draw(
                "dist", "fill_between_y", key, outline[0], 0 * outline[1], outline[1], group=name
            )
        else:
            y = _smooth(values, grid)
            canvas.draw("dist", "line", key, grid, y, group=name)
            canvas.draw("face", "fill_between_y", key, grid, 0 * y, y, group=name, alpha=0.15)
        top = max(top, np.nanmax(y))
    for place, (name, values) in enumerate(samples.items()):
        if low <= (mean := values.mean()) <= high:
            canvas.draw(
                "mean",
                "scatter",
                key,
                np.array([mean]),
                np.array([-0.035 * top * (place + 1)]),
                group=name,
                size=18,
            )
    if analytic:
        canvas.draw("analytic", "line", key, grid, analytic(grid), group="analytic")
    for mark in dict.fromkeys(marks):
        canvas.draw("target", "vline", key, mark, group="target", width=1)
    for cut in panel.thresholds:
        canvas.draw("threshold", "vline", key, cut, group="target", width=1, alpha=0.5)

    more = ["..."] * (len(panel.statements) > MAX_STATEMENTS)
    canvas.draw("title", "title", key, "\n".join(panel.statements[:MAX_STATEMENTS] + more), size=10)
    canvas.draw("xlabel", "xlabel", key, panel.name)
    canvas.draw("yticks", "yticks", key, [], [])
    canvas.limit(key, y=(-0.035 * top * (len(samples) + 1), 1.1 * top))


def _bulk(values: Array) -> tuple[float, float]:
    """A range that holds nearly all draws, and that a heavy tail cannot stretch."""
    least, low, high, most = np.quantile(values, [0.001, 0.1, 0.9, 0.999])
    reach = 1.5 * (high - low) or np.inf
    return max(least, low - reach), min(most, high + reach)


def _smooth(values: Array, grid: Array) -> Array:
    """A kernel density on an even grid, reflected at the extreme draws so that edges stay sharp.

    ArviZ's estimate bins the whole range of the draws, which a heavy tail spreads too thin.
    """
    step = (grid[-1] - grid[0]) / (len(grid) - 1) or 1.0
    counts = np.histogram(
        values, len(grid), (grid[0] - step / 2, grid[0] + step * (len(grid) - 0.5))
    )[0]
    density = counts / (len(values) * step)
    spread = min(values.std(), np.subtract(*np.quantile(values, [0.75, 0.25])) / 1.35)
    inside = (values.min() - step / 2 <= grid) & (grid <= values.max() + step / 2)
    width = max(0.8 * spread * len(values) ** -0.2 / step, 0.5)
    density[inside] = scipy.ndimage.gaussian_filter1d(density[inside], width, mode="reflect")
    return density
