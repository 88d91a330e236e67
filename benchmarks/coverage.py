"""How often 95% intervals from the reported errors hold the exact λ and log Z, on each route.

Run as `python -m benchmarks.coverage [case ...]`. A seed counts as right if every λ is within
`tol` standard deviations of the exact one, or if an update that does not exist is refused.
"""

import sys
from collections.abc import Callable

import numpy as np
import pymc as pm
from scipy import optimize, special, stats

from pymc_maxent import E, MaxEntError, P, Solution, Var
from tests.cases import models
from tests.cases.models import Case
from tests.routes.draws.entries import on_draws, on_rounds, tilt_of

TOL = 0.01


def pseudo_random() -> Case:
    """Laplace variables have no quasi-random form here."""
    with pm.Model() as model:
        x = pm.Laplace("x", 0, 1, shape=2)
    t = 0.3
    mean, variance = 2 * t / (1 - t**2), 2 * (1 + t**2) / (1 - t**2) ** 2
    log_z = -2 * np.log(1 - t**2)
    return Case(
        model, [E(x.sum()) == 2 * mean], lam=[-t], sd_f=[np.sqrt(2 * variance)], log_z=log_z
    )


def variance() -> Case:
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
    return Case(model, [Var(x.sum()) == 1], lam=[0.25], sd_f=[np.sqrt(2)], log_z=-np.log(2) / 2)


def posterior_event() -> Case:
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Normal("y", x, 1, observed=[0, 0])
    chance = stats.norm.sf(1)
    constraints, lam = [P(x.sum() > 1) == 0.5], [special.logit(chance)]
    return Case(model, constraints, "posterior", lam, [0.5], np.log(2 * (1 - chance)))


def discrete() -> Case:
    """The posterior of x is 0.7 N(1/2, 1/2) + 0.3 N(3/2, 1/2)."""
    with pm.Model() as model:
        x = pm.Normal("x", 2 * pm.Bernoulli("k", 0.3), 1)
        pm.Normal("y", x, 1, observed=1.0)

    def upper(lam: float) -> float:
        return special.expit(special.logit(0.3) - lam)

    lam = optimize.brentq(lambda lam: 0.5 + upper(lam) - lam / 2 - 2, -9, 9)
    sd = np.sqrt(0.5 + upper(lam) * (1 - upper(lam)))
    log_z = lam**2 / 4 + np.log(0.7 * np.exp(-lam / 2) + 0.3 * np.exp(-1.5 * lam))
    return Case(model, [E(x) == 2], "posterior", [lam], [sd], log_z)


def far_counts() -> Case:
    """A negative binomial, whose weights have no variance."""
    with pm.Model() as model:
        k = pm.Poisson("k", pm.Gamma("rate", 2, 1))
    return Case(model, [E(k) == 6], lam=[-np.log(1.5)], sd_f=[np.sqrt(24)], log_z=np.log(4))


# Each case, its number of seeds, and whether it goes to the rounds, which then compile once.
STUDY: list[tuple[Callable[[], Case], int, bool]] = [
    (models.orings, 40, False),
    (models.hierarchy, 40, False),
    (pseudo_random, 30, False),
    (variance, 40, False),
    (models.scale_mixture, 20, False),
    (models.die_constraint_with_data, 20, True),
    (models.schools, 20, True),
    (models.schools_half_cauchy, 20, True),
    (posterior_event, 20, True),
    (discrete, 20, True),
    (far_counts, 20, True),
    (models.far_logistic, 20, True),
]


def study(make: Callable[[], Case], seeds: int, is_rounds: bool) -> str:
    case = make()
    tilt = tilt_of(case.model, case.constraints) if is_rounds else None
    solutions: list[Solution] = []
    refusals = []
    for seed in range(seeds):
        try:
            solve = on_rounds(tilt, seed) if tilt else on_draws(case.model, case.constraints, seed)
            solutions.append(solve)
        except MaxEntError as error:
            refusals.append(type(error).__name__)
    head = f"| `{make.__name__}` |"
    if case.error or not solutions:
        return f"{head} refused | {refusals.count(case.error)} of {seeds} | | | |"
    misses = np.abs([s.lam - case.lam for s in solutions])
    errors = np.max(misses * case.sd_f, axis=1)
    lam_covered = np.mean(misses <= 1.96 * np.array([s.lam_se for s in solutions]))
    log_z_covered = np.mean([abs(s.log_z - case.log_z) <= 1.96 * s.log_z_se for s in solutions])
    return (
        f"{head} {solutions[0].method} | {np.sum(errors <= TOL)} of {seeds} | {errors.max():.2g} "
        f"| {lam_covered:.0%} | {log_z_covered:.0%} |"
    )


if __name__ == "__main__":
    print("| Case | Route | Right | Worst error in λ, sd | λ covered | log Z covered |")
    print("| --- " * 6 + "|")
    for entry in STUDY:
        if entry[0].__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(study(*entry), flush=True)
