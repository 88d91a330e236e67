"""Whether any weights on some points meet the targets, and the error when none do."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import InfeasibleError, MaxEntError, NotNormalizableError
from pymc_maxent.solvers.dual import Array, Nodes, Targets
from pymc_maxent.solvers.fit import Fit, fit_nodes, only
from pymc_maxent.solvers.newton import ON_EDGE

FARTHEST = 1e7  # in units of a feature's spread: a limit beyond this counts as none


class Cone:
    """Feasibility alone, in a form that is blind to how far away a point lies.

    Weights meet the targets if and only if some positive mix of the points' excesses over each
    bound does, so each point's excesses can be scaled to length 1.
    """

    def __init__(self, targets: Targets, unit: Array) -> None:
        hard, exact = targets.sigma == 0, targets.lower == targets.upper
        below = np.flatnonzero(hard & np.isfinite(targets.upper))
        above = np.flatnonzero(hard & np.isfinite(targets.lower) & ~exact)
        self._rows = np.concatenate([below, above])
        self._bounds = np.concatenate([targets.upper[below], targets.lower[above]])[:, None]
        self._units = np.concatenate([unit[below], -unit[above]])[:, None]
        zeros = np.zeros(len(self._rows))
        lower = np.where(exact[self._rows], 0.0, -np.inf)
        rounding = (targets.rounding / unit)[self._rows] + 1e-14
        self._targets = Targets(lower, zeros, zeros, rounding)

    def rays(self, f: Array) -> Array:
        excess = np.nan_to_num((f[self._rows] - self._bounds) / self._units)
        return excess / np.abs(excess).max(axis=0, initial=1.0)

    def fit(self, f: Array) -> Fit:
        with np.errstate(all="ignore"):
            return fit_nodes(Nodes(self.rays(f), np.zeros(f.shape[1])), self._targets)


def unattainable(
    statement: Statement,
    targets: Targets,
    conflict: list[int],
    status: int,
    f: Array | None = None,
    among: str = "distribution on the prior's support",
) -> MaxEntError:
    """The error for a minimal set of constraints that is infeasible or on the edge.

    With the features `f` at points across the support, it gives the range that is attainable.
    """
    quoted = statement.quote(conflict)
    if status == ON_EDGE and statement.is_linear:
        return NotNormalizableError(
            f"No finite multiplier gives {quoted}. That is on the very edge of what is attainable, "
            "and rules values out altogether. Truncate the prior, or move the target inwards."
        )
    if f is not None and (
        error := wrong_total(statement, conflict, partial(_range_of_sum, f), among)
    ):
        return error
    extent = ""
    if f is not None and (ends := attainable_range(f, targets, conflict)):
        label = statement.labels[conflict[-1]]
        lead = f"Given the other{'s' * (len(conflict) > 2)}, " if len(conflict) > 1 else ""
        low, high = (f"{end:.{3 if lead else 6}g}" for end in ends)
        extent = f" {lead}{label} can range from {'about ' * bool(lead)}{low} to {high}."
    if len(conflict) > 1:
        return InfeasibleError(
            f"No {among} has {quoted} together.{extent} "
            "Drop one of them, relax it to a bound, or give it an error with .near(target, sigma)."
        )
    return InfeasibleError(
        f"No {among} has {quoted}.{extent} Check the target's units, or move it into range."
    )


def _range_of_sum(f: Array, rows: list[int]) -> Array:
    return np.quantile(f[rows].sum(axis=0), [0, 1])


def wrong_total(
    statement: Statement,
    conflict: list[int],
    range_of_sum: Callable[[list[int]], Array],
    among: str,
) -> InfeasibleError | None:
    """The error for shares that do not add up: those of one constraint, or else a conflict's."""
    everything = range(len(statement.labels))
    whole = (list(everything[block.rows]) for block in statement.blocks)
    for rows in [*(own for own in whole if set(conflict) < set(own)), conflict] * (
        len(conflict) > 1
    ):
        least, most = range_of_sum(rows)
        low, high = statement.lower[rows].sum(), statement.upper[rows].sum()
        if abs(most - 1) < 1e-6 and (low > most + 1e-7 or high < least - 1e-7):
            total = f"{'at least ' if low > most else 'at most '}" * bool(low != high)
            total += f"{low:.8g}, and cannot pass" if low > most else f"{high:.8g}, and must make"
            return InfeasibleError(
                f"No {among} has {statement.quote(rows)} together. These shares add up to {total} "
                "1. Rescale them, or leave one out to take up the rest."
            )
    return None


def attainable_range(f: Array, targets: Targets, conflict: list[int]) -> tuple[float, float] | None:
    """The least and the most that the last ⟨f⟩ in a conflict can be while the others hold."""
    *others, last = conflict
    if not others:
        low, high = f[last].min(), f[last].max()
    else:
        rest = only(targets, others)
        unit = np.subtract(*np.quantile(f, [0.6, 0.4], axis=1))
        goal = np.where(np.isfinite(targets.upper), targets.upper, targets.lower)
        unit = np.maximum(np.abs(np.nan_to_num(goal, posinf=0, neginf=0)), 1e-9 * unit.clip(max=1))
        unit = np.where(unit > 1e-9, unit, 1.0)
        # Each point's weight is scaled by its distance, so that far ones keep the program sound.
        size = np.abs(f[conflict] / unit[conflict, None]).max(axis=0).clip(min=1)
        rows = np.vstack([f / unit[:, None], np.ones(len(size))]) / size
        kept = np.flatnonzero(size < 10 * FARTHEST)
        bounds = [(s * rows[j] - s * b[j] / unit[j] * rows[-1]) for j in others
                  for s, b in ((1, rest.upper), (-1, rest.lower)) if np.isfinite(b[j])]  # fmt: skip
        ends = []
        for sign in (1, -1):
            columns = kept[:: 1 + len(kept) // 2000]
            # Column generation, as there may be millions of points.
            for rounds_left in reversed(range(20)):
                program = scipy.optimize.linprog(
                    sign * rows[last, columns],
                    A_ub=np.array(bounds)[:, columns],
                    b_ub=np.zeros(len(bounds)),
                    A_eq=rows[-1:, columns],
                    b_eq=[1.0],
                )
                if not program.success:
                    return None
                price = program.ineqlin.marginals @ bounds + program.eqlin.marginals * rows[-1]
                gain = (price - sign * rows[last])[kept]
                if gain.max() < 1e-6 or rounds_left == 0:
                    break
                columns = np.union1d(columns, kept[np.argsort(-gain)[:200]])
            from_afar = (program.x * rows[last, columns])[size[columns] > FARTHEST / 100].sum()
            is_endless = abs(from_afar) > 0.01 * (1 + abs(program.fun))
            ends.append(-sign * np.inf if is_endless else sign * program.fun * unit[last])
        low, high = ends
    tidy = [np.sign(end) * np.inf if abs(end) > 1e100 else end for end in (low, high)]
    return tuple(0.0 if abs(end) < 1e-100 else float(end) for end in tidy)  # type: ignore[return-value]
