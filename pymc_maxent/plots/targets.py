"""The numbers that plots need from anything that was solved."""

import re
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_maxent.solvers.solution import Solution


class Target(NamedTuple):
    lower: float
    upper: float
    sigma: float


def solution_of(result: Any) -> Solution:
    """The solution itself, the one that a result holds, or the one stored with some draws."""
    if isinstance(result, xr.DataTree):
        return Solution.from_datatree(result)
    solution = getattr(result, "solution", result)
    if not isinstance(solution, Solution):
        raise TypeError(
            "Expected a Solution, or a result that has one, as from ConstraintUpdate, solve, "
            f"analytic or reweight. Got a {type(result).__name__}."
        )
    return solution


def parse_target(text: str) -> Target:
    """Read back a `Solution.targets` entry, which keeps ten digits."""
    first, *rest = map(float, re.findall(r"-?(?:inf|[\d.]+(?:e[-+]?\d+)?)", text))
    if text.startswith("in"):
        return Target(first, rest[0], 0.0)
    if text.startswith("="):
        return Target(first, first, rest[0] if rest else 0.0)
    return Target(-np.inf, first, 0.0) if text.startswith("<") else Target(first, np.inf, 0.0)


def short_target(text: str) -> str:
    """The same text with four digits, for a label."""
    return re.sub(r"[\d.]+(?:e[-+]?\d+)?", lambda found: f"{float(found[0]):.4g}", text)
