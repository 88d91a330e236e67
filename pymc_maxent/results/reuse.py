"""Whether a stored solution may be used again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_maxent.errors import MaxEntError, StaleUpdateError
from pymc_maxent.results.fingerprint import SCHEME
from pymc_maxent.results.solution import Solution

AGREEMENT = 4.0  # standard errors
DIFFERENCES = {
    "on": "for the other value of `on`",
    "constraints": "for other constraints (their expressions, their order or their targets)",
    "model": "for another model (its priors, its variables' names, or data that λ depends on)",
}


def reused(solution: Solution, fingerprint: str, solve: Callable[[], Solution]) -> Solution:
    """The stored solution, unless it was made for anything but the update with this fingerprint."""
    then, now = (_parts(text) for text in (solution.fingerprint, fingerprint))
    changed = [key for key in DIFFERENCES if then.get(key) != now[key]]
    if not then:
        cause = "does not say which model it is for, as only a ConstraintUpdate's does"
    elif then.get("scheme") not in ("1", SCHEME):
        cause = "was stored by a release that identifies models in another way"
    elif not changed or (
        then["scheme"] == "1" and "on" not in changed and _agrees(solution, solve)
    ):
        return replace(solution, fingerprint=fingerprint)
    else:
        # The timing decides how much of the model counts, so it alone explains a changed model.
        changed = [key for key in changed if key != "model" or "on" not in changed]
        cause = "was solved " + " and ".join(DIFFERENCES[key] for key in changed)
    stated = [
        f"{label} {target}" for label, target in zip(solution.labels, solution.targets, strict=True)
    ]
    quoted = ", ".join(stated[:3]) + (", ..." if len(stated) > 3 else "")
    raise StaleUpdateError(f"The solution of {quoted} {cause}. Leave out solution= to solve again.")


def _agrees(stored: Solution, solve: Callable[[], Solution]) -> bool:
    """Whether a solution that its older digests cannot vouch for is what a new solve gives."""
    try:
        new = solve()
    except MaxEntError:
        return False
    if (len(new.lam), len(new.nuisance)) != (len(stored.lam), len(stored.nuisance)):
        return False
    if not np.allclose(
        new.lower[is_exact := new.lower == new.upper], stored.lower[is_exact], 1e-9, 0
    ):
        return False
    unit = np.where((new.sd > 0) & (new.sd < np.inf), new.sd, 1.0)
    gaps: list[tuple] = [
        (stored.lam - new.lam, np.hypot(stored.lam_se, new.lam_se), 1 / unit),
        (stored.log_z - new.log_z, np.hypot(stored.log_z_se, new.log_z_se), 1 + abs(new.log_z)),
    ]
    return all(np.all(abs(gap) <= AGREEMENT * se + 1e-6 * size) for gap, se, size in gaps)


def _parts(fingerprint: str) -> dict[str, str]:
    return dict(part.partition("=")[::2] for part in fingerprint.split())
