"""Panels, colours and a legend on any of arviz-plots' backends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

type Visuals = Mapping[str, Mapping[str, Any] | bool]


# Bokeh reads only "$$" as mathematics, which a space of no width breaks up.
DOLLARS = {"matplotlib": r"\$", "plotly": "&#36;", "bokeh": "$\u200b"}


class Canvas:
    """A `PlotCollection` with one plot per panel and one colour per group.

    `styles` gives each group's default colour and line style, and `known` names the visuals that
    the user's `visuals` may restyle or switch off. `size` is that of one panel, in inches.
    """

    def __init__(
        self,
        panels: Sequence[str],
        styles: Mapping[str, tuple[str, str]],
        known: Sequence[str],
        size: tuple[float, float],
        backend: str | None,
        visuals: Visuals | None,
        pc_kwargs: Mapping[str, Any],
    ) -> None:
        from arviz_base import rcParams
        from arviz_plots import PlotCollection

        self._visuals = dict(visuals or {})
        if unknown := sorted(set(self._visuals) - {*known, "legend"}):
            raise ValueError(
                f"There are no visuals named {unknown}. There are {[*known, 'legend']}."
            )
        backend = backend or rcParams["plot.backend"]
        self._backend = _load(backend)
        self._dollar = DOLLARS.get(backend, "$")
        kwargs: dict[str, Any] = {"col_wrap": 4, **pc_kwargs}
        columns = min(kwargs["col_wrap"], len(panels))
        rows = -(-len(panels) // columns)
        figure = {"figsize": (size[0] * columns + 1.6, size[1] * rows)}
        layout = {"layout": "constrained"} if backend == "matplotlib" else {}
        kwargs["figure_kwargs"] = {**figure, **layout, **(kwargs.get("figure_kwargs") or {})}
        kwargs.setdefault("color", [self._resolve("color", color) for color, _ in styles.values()])
        kwargs.setdefault(
            "linestyle", [self._resolve("linestyle", dash) for _, dash in styles.values()]
        )
        kwargs["aes"] = {"color": ["group"], "linestyle": ["group"], **(kwargs.get("aes") or {})}
        coords = {"panel": list(panels), "group": self._literal(list(styles))}
        grid = xr.Dataset({"grid": xr.DataArray(0, coords=coords, dims=list(coords))})
        self._collection = PlotCollection.wrap(grid, cols=["panel"], backend=backend, **kwargs)
        self._artists: dict[str, list[Any]] = {}

    def _literal(self, value: Any) -> Any:
        """Text, or a list of it, that the backend will not read as mathematics."""
        if isinstance(value, list):
            return list(map(self._literal, value))
        return value.replace("$", self._dollar) if isinstance(value, str) else value

    def _resolve(self, aesthetic: str, alias: str) -> Any:
        from arviz_plots.backend.alias_utils import get_contrast_colors

        index = int(alias[1:])
        if alias.startswith("B"):
            return get_contrast_colors(self._backend.get_background_color())[index - 1]
        return self._backend.get_default_aes(aesthetic, index + 1)[index]

    def draw(
        self, visual: str, function: str, panel: str, *args: Any, group: str = "", **style: Any
    ) -> None:
        """Call one of the backend's functions, in the group's colour, unless it is switched off."""
        own = self._visuals.get(visual, True)
        if own is False:
            return
        if group:
            aesthetics = ["color", "linestyle"] if function in ("line", "vline") else ["color"]
            chosen = {"group": self._literal(group)}
            style = self._collection.get_aes_kwargs(aesthetics, "grid", chosen) | style
        target = self._collection.get_target("grid", {"panel": panel})
        artist = getattr(self._backend, function)(
            *map(self._literal, args), target, **{**style, **({} if own is True else own)}
        )
        self._artists.setdefault(visual, []).append(artist)

    def write_upwards(self, visual: str, panel: str, x: float, y: float, text: str) -> None:
        """Write a note that fits a narrow band, on the backends that can turn text."""
        turn: dict[str, Any] = {"matplotlib": {"rotation": 90}, "bokeh": {"angle": np.pi / 2}}
        self.draw(
            visual, "text", panel, x, y, text, color="B2", **turn.get(self._collection.backend, {})
        )

    def limit(self, panel: str, **ranges: tuple[float, float]) -> None:
        """Fix the range of the x or the y axis."""
        target = self._collection.get_target("grid", {"panel": panel})
        for axis, ends in ranges.items():
            getattr(self._backend, f"{axis}lim")(ends, target)

    def finish(self) -> PlotCollection:
        """Add the legend, and keep each visual's artists in the collection's `viz`."""
        for visual, artists in self._artists.items():
            stored = np.empty(len(artists), dtype=object)
            for place, artist in enumerate(artists):
                stored[place] = artist
            self._collection.viz[visual] = xr.DataArray(stored, dims=f"{visual}_artist")
        if (legend := self._visuals.get("legend", True)) is not False:
            self._collection.add_legend(
                "group", **{"title": "", **({} if legend is True else legend)}
            )
        return self._collection


def _load(backend: str) -> Any:
    try:
        return import_module(f"arviz_plots.backend.{backend}")
    except ImportError as error:
        raise ImportError(
            f'The {backend} backend is not available. Run pip install "pymc-maxent[plot]" for '
            "matplotlib, or pass backend= another one that is installed."
        ) from error
