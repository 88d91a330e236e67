"""Closing in on where a value changes, along many segments at once."""

from collections.abc import Callable

import numpy as np

HALVINGS = 45  # which leave a segment some hundred roundings long


def bisect(
    is_unchanged: Callable[[np.ndarray], np.ndarray], start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points on either side of an edge, for segments with a row each.

    `is_unchanged` says, for a point on each segment, whether the value there is that at its start.
    """
    for _ in range(HALVINGS if len(start) else 0):
        middle = (start + end) / 2
        stays = is_unchanged(middle).reshape(-1, *[1] * (start.ndim - 1))
        start, end = np.where(stays, middle, start), np.where(stays, end, middle)
    return start, end
