"""Test whether draws have the expectations that a solution promises."""

from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from pymc_maxent.solvers.dual import Array
from pymc_maxent.solvers.solution import TABLE_STYLE, Solution

FALSE_ALARM_RATE = 0.005  # for the whole table
MAX_R_HAT = 1.1
MIN_ESS = 30


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport:
    """The outcome of `ConstraintUpdate.check`.

    Attributes
    ----------
    ok
        False if any constraint that should hold in the draws does not, or cannot be judged.
    table
        One row per constraint: the `achieved` mean, its standard error `se`, its distance `z`
        from the solution's value in those units, the effective sample size `ess`, and `ok`.
    message
        The verdict in words.
    """

    ok: bool
    table: pd.DataFrame
    message: str

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{self.message}\n{self.table.to_string(**TABLE_STYLE)}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self.message)}</p>{self.table.to_html(**TABLE_STYLE)}"


def check_draws(solution: Solution, f: Array, group: str) -> CheckReport:
    """Judge features of shape (feature, chain, draw), from draws that should meet the targets."""
    from scipy import stats  # slow to import

    table, r_hat = _measure(solution, f)
    level = FALSE_ALARM_RATE / (2 * len(table))
    on_target = table["z"].abs() <= stats.t.isf(level, table["ess"].clip(lower=1))
    mixed = (table["ess"] >= MIN_ESS) & ~(r_hat > MAX_R_HAT)
    table["ok"] = on_target & mixed
    if not on_target.all():
        message = f"The {group} draws miss {_listed(table.index[~on_target])}."
    elif not mixed.all():
        message = (
            f"The {group} draws are too few, or mix too poorly, to judge "
            f"{_listed(table.index[~mixed])}. Take more."
        )
    else:
        message = f"The {group} draws meet every constraint, within Monte Carlo error."
    return CheckReport(bool(table["ok"].all()), table, message)


def report_fitted(solution: Solution, f: Array, prior_report: CheckReport | None) -> CheckReport:
    """Show where the data took each expectation, beside the verdict on any prior draws."""
    note = "The constraints describe the prior, so they need not hold after fitting the data"
    if prior_report is not None:
        table = prior_report.table.assign(after_data=f.mean(axis=(1, 2)))
        return CheckReport(prior_report.ok, table, f"{prior_report.message}\n{note}.")
    table = _measure(solution, f)[0].assign(ok=True)
    advice = "nothing was tested. To test them, check update.sample_prior_predictive()."
    return CheckReport(True, table, f"{note}: {advice}")


def _measure(solution: Solution, f: Array) -> tuple[pd.DataFrame, Array]:
    from arviz_stats.base import array_stats  # slow to import

    size = f[0].size
    achieved, sd = f.mean(axis=(1, 2)), f.std(axis=(1, 2))
    rounding = 1e-6 * solution.sd + 1e-12 * np.abs(solution.after) + np.finfo(float).tiny
    varies = (sd > rounding) & (f.shape[2] >= 4)
    ess, r_hat = np.full(len(f), float(size)), np.ones(len(f))
    if varies.any():
        standard = (f[varies] - achieved[varies, None, None]) / sd[varies, None, None]
        ess[varies] = np.minimum(array_stats.ess(standard, method="mean"), size)
        if f.shape[1] > 1:
            r_hat[varies] = array_stats.rhat(standard, method="split")
    # Draws that miss a rare event, or a tail, show too small a spread of their own.
    mcse = np.maximum(sd, solution.sd) / np.sqrt(ess)
    se = np.sqrt(mcse**2 + solution.after_se**2) + rounding
    columns = {
        "target": solution.targets,
        "achieved": achieved,
        "se": se,
        "z": (achieved - solution.after) / se,
        "ess": ess,
    }
    return pd.DataFrame(columns, index=pd.Index(solution.labels, name="constraint")), r_hat


def _listed(labels: pd.Index) -> str:
    return ", ".join(labels[:5]) + (f" and {len(labels) - 5} more" if len(labels) > 5 else "")
