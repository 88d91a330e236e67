"""How well plain `pm.sample` crosses the jump of a probability constraint."""

from collections.abc import Iterator

import arviz as az
import pymc as pm

from benchmarks.harness import Row
from pymc_maxent import ConstraintUpdate
from tests.cases.models import rare_event


def efficiency(model: pm.Model) -> tuple[float, float]:
    """Effective draws of the event per 1,000 gradients, and its share of the draws."""
    idata = pm.sample(2000, model=model, chains=4, random_seed=1, progressbar=False, quiet=True)
    event = idata.posterior["event"].astype(float)
    gradients = float(idata.sample_stats["n_steps"].sum())
    return 1000 * float(az.ess(event.values, method="mean")) / gradients, float(event.mean())


def rows() -> Iterator[Row]:
    for jump, on_sum in ((3, False), (6, False), (3, True), (6, True)):
        case = rare_event(jump, on_sum)
        ours, share = efficiency(
            ConstraintUpdate(case.model, case.constraints, random_seed=1).model
        )
        pm.Potential("tilt", jump * case.model["event"], model=case.model)
        theirs, their_share = efficiency(case.model)
        yield Row(
            "an effective draw of a rare event",
            f"jump {jump}, on {'a sum' if on_sum else 'a variable'}",
            1000 / ours,
            1000 / theirs,
            "a plain Potential",
            f"{ours:.0f} per 1,000 gradients; probability {share:.3f}, theirs {their_share:.3f}",
            "gradients",
        )
