"""Compare the features' means in some draws with those that a solution promises."""

import numpy as np
import pandas as pd

from pymc_maxent.results.precision import critical_z, mean_ess, r_hat
from pymc_maxent.results.solution import Solution
from pymc_maxent.solvers.dual import Array

MAX_R_HAT = 1.1
MIN_ESS = 30


def means_table(solution: Solution, f: Array, false_alarm_rate: float) -> pd.DataFrame:
    """One row per feature of `f`, whose shape is (feature, chain, draw).

    Beside what users see, `mixed` says whether a row can be judged, `on_target` is the verdict
    if so, and `margin` is the largest miss that passes, in standard deviations of f.
    """
    with np.errstate(invalid="ignore"):
        achieved, sd = f.mean(axis=(1, 2)), f.std(axis=(1, 2))
        ess, agreement = mean_ess(f), r_hat(f)
        rounding = 1e-6 * solution.sd + 1e-12 * np.abs(solution.after) + np.finfo(float).tiny
        # Draws that miss a rare event, or a tail, show too small a spread of their own.
        spread = np.maximum(sd, solution.sd)
        se = np.sqrt(spread**2 / ess + solution.after_se**2) + rounding
        # A bound is met by an infinite mean on its free side, and no average can test that.
        z = np.where(np.isfinite(solution.sd), (achieved - solution.after) / se, 0.0)
        limit = critical_z(ess, false_alarm_rate)
        margin = np.where(spread > rounding, limit * se / np.maximum(spread, rounding), 0.0)
    on_target = np.abs(z) <= limit
    mixed = (ess >= MIN_ESS) & ((agreement <= MAX_R_HAT) | (sd <= rounding))
    columns = {
        "target": solution.targets,
        "achieved": achieved,
        "se": se,
        "z": z,
        "ess": ess,
        "ok": on_target & mixed,
        "on_target": on_target,
        "mixed": mixed,
        "margin": margin,
    }
    return pd.DataFrame(columns, index=pd.Index(solution.labels, name="constraint"))
