"""A smooth stand-in for a tilt, with slopes for the jumps that no transform cancels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_maxent.jumps.crossings import Crossings, TiltGraph
from pymc_maxent.jumps.pilot import Pilot, spread
from pymc_maxent.model.slopes import smoothed

WIDTH = 0.3  # of a slope, in standard deviations across its edge
WIDE_UP_TO = 6.0  # the size of jumps beyond which slopes narrow, to keep the weights even
POLE_WIDTH = 0.1  # narrower, as it also moves the denominator
SHARP = 1e-100  # for an event that a transform has dealt with
DIRECTIONS = 8


class Smoothing(NamedTuple):
    guides: list[TensorVariable] | None
    """One for each tilt, or None if some jump has no slope to stand in for it."""
    steps: list[int]
    """Those that still jump."""
    size: float
    """The root of the sum of their squared jumps."""


def smooth_the_rest(
    tilts: TiltGraph, left: Mapping[int, np.ndarray], pilot: Pilot, crossings: Crossings
) -> Smoothing:
    """`left` masks the events of each comparison that no transform has dealt with."""
    largest: dict[tuple[int, int], float] = {}
    is_left = np.zeros(len(crossings.jump), dtype=bool)
    for i, (step, element) in enumerate(zip(crossings.step, crossings.element, strict=True)):
        is_open = tilts.steps[step].gap is None or (step in left and left[step].flat[element])
        if is_open and crossings.jump[i]:
            is_left[i] = True
            largest[step, element] = max(largest.get((step, element), 0), abs(crossings.jump[i]))
    steps, size = sorted({step for step, _ in largest}), float(np.linalg.norm([*largest.values()]))
    if not steps:
        return Smoothing(None, steps, size)

    widths, width = {}, WIDTH * min(1, (WIDE_UP_TO / size) ** 2)
    for step, unit in _units(tilts, left, pilot, crossings).items():
        widths[tilts.steps[step].node] = np.where(left[step], width * unit, SHARP)
    # A pole under a slope makes it steep without limit, even where the tilt itself does not jump.
    if poles := [step for step in tilts.steps if step.is_pole]:
        denominators = tilts.function([pole.gap for pole in poles], pilot)
        found = denominators(len(pilot), *pilot.constrain(pilot.rows))
        widths |= {
            p.node: POLE_WIDTH * spread(x.ravel()) for p, x in zip(poles, found, strict=True)
        }
    guides = [smoothed(x, lambda node, _: widths.get(node), tilts.ranges) for x in tilts.terms]
    function = tilts.function([sum(guides)], pilot)
    before, after = (
        function(len(is_left), *pilot.constrain(points))[0][is_left]
        for points in (crossings.before, crossings.after)
    )
    is_smooth = np.all(abs(after - before) < abs(crossings.jump[is_left]) / 2)
    return Smoothing(guides if is_smooth else None, steps, size)


def _units(
    tilts: TiltGraph, left: Mapping[int, np.ndarray], pilot: Pilot, crossings: Crossings
) -> dict[int, np.ndarray]:
    """How fast each gap changes at its edge, per standard deviation of the variables.

    A gap's own spread would mislead wherever it saturates, as a probability near 1 does.
    """
    if not left:
        return {}
    function = tilts.function([tilts.steps[step].gap for step in left], pilot)
    count, h = len(crossings.jump), 1e-3
    at_edge = function(count, *pilot.constrain(crossings.before))
    squares = [np.zeros(x.shape) for x in at_edge]
    for turn in range(DIRECTIONS):
        towards = pilot.take((turn * count + np.arange(count)) % len(pilot))
        points = [
            x + h * (y - np.median(rows, axis=0)) if x.dtype.kind == "f" else x
            for x, y, rows in zip(crossings.before, towards, pilot.rows, strict=True)
        ]
        moved = function(count, *pilot.constrain(points))
        for total, a, b in zip(squares, at_edge, moved, strict=True):
            total += ((b - a) / h) ** 2 / DIRECTIONS
    units = {}
    for step, total in zip(left, squares, strict=True):
        own = np.flatnonzero(crossings.step == step)
        elements = crossings.element[own]
        found = np.sqrt(total.reshape(count, -1)[own, elements])
        unit = np.full(left[step].size, np.nanmedian(found))
        for element in np.unique(elements):
            unit[element] = np.median(found[elements == element])
        units[step] = np.where(unit > 0, unit, 1.0).reshape(left[step].shape)
    return units
