"""The numbers that plots need from anything that was solved."""

from typing import Any

import xarray as xr

from pymc_maxent.constraints.language import describe_target
from pymc_maxent.results.solution import Solution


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


def stated(solution: Solution, row: int) -> str:
    """One constraint, with few enough digits for a label."""
    target = describe_target(solution.lower[row], solution.upper[row], solution.sigma[row], 4)
    return f"{solution.labels[row]} {target}"
