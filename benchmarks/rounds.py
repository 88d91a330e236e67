"""Pooled rounds with control variates, against damped NUTS and Newton written by hand."""

from collections.abc import Callable, Iterator

import arviz as az
import numpy as np
import nutpie
import pymc as pm

from benchmarks.harness import Row, best_time, in_new_process
from pymc_maxent import ConstraintUpdate, E
from tests.cases import models
from tests.routes.draws.entries import on_rounds, tilt_of

SEEDS = 8
BY_HAND = "damped NUTS and Newton by hand"
MANY_PARAMETERS = """
import numpy as np, pymc as pm, pymc_maxent as pme
from benchmarks.harness import peak_memory
rng = np.random.default_rng(0)
y, rows = rng.normal(size=1000), rng.normal(size=(20, 1000)) / np.sqrt(500)
with pm.Model() as model:
    x = pm.Normal("x", shape=1000)
    pm.Normal("y", x, 1, observed=y)
gap, cov = np.full(20, 0.7), rows @ rows.T / 2
constraints = [pme.E(rows @ x) == rows @ y / 2 + gap]
update = pme.ConstraintUpdate(model, constraints, on="posterior", random_seed=0, progressbar=False)
error = abs(update.solution.lam + np.linalg.solve(cov, gap)) * np.sqrt(np.diag(cov))
print(peak_memory(), error.max())
"""

type Problem = tuple[pm.Model, list, list[float]]


def schools() -> Problem:
    model, mu, tau = models.eight_schools(pm.HalfNormal)
    return model, [mu, tau], [12.0, 6.0]


def logistic() -> Problem:
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(500, 8)), np.linspace(-1, 1, 8)
    y = rng.random(500) < 1 / (1 + np.exp(-x @ truth))
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2.5, shape=8)
        pm.Bernoulli("y", logit_p=x @ beta, observed=y)
    return model, [beta[0], beta[7] - beta[6]], [-0.7, 0.0]


def ours(problem: Problem) -> tuple[float, float]:
    """Mean gradients a solve, and the scatter of λ over seeds in standard deviations."""
    model, features, targets = problem
    tilt = tilt_of(model, [E(f) == target for f, target in zip(features, targets, strict=True)])
    solutions = [on_rounds(tilt, seed) for seed in range(SEEDS)]
    scatter = np.std([s.lam for s in solutions], axis=0, ddof=1) * solutions[0].sd
    return tilt.gradients / SEEDS, float(np.sqrt(np.mean(scatter**2)))


def by_hand(problem: Problem, error: float) -> float:
    """Gradients to walk to the target, plus those that a last run needs to reach `error`."""
    model, features, targets = problem
    with model:
        f = pm.Deterministic("f", pm.math.stack(features))
        pm.Potential("tilt", -pm.Data("lam", np.zeros(len(targets))) @ f)
    compiled, lam, spent = nutpie.compile_pymc_model(model), np.zeros(len(targets)), 0

    def run(draws: int, seed: int) -> tuple[np.ndarray, int, int]:
        options = {"tune": 200, "draws": draws, "chains": 4, "seed": seed, "progress_bar": False}
        trace = nutpie.sample(compiled.with_data(lam=lam), **options)
        steps = (int(trace[g]["n_steps"].sum()) for g in ("warmup_sample_stats", "sample_stats"))
        return trace.posterior["f"].to_numpy(), *steps

    for seed in range(20):
        draws, tuning, sampling = run(250, seed)
        spent += tuning + sampling
        cov = np.cov(draws.reshape(-1, len(lam)).T)
        step = np.linalg.solve(cov, draws.mean(axis=(0, 1)) - targets)
        length = np.sqrt(step @ cov @ step)
        lam = lam + step / max(1.0, length)
        if length < 0.3:
            break
    # Its error falls as the root of its length, so a short last run prices the long one.
    draws, tuning, sampling = run(5000, 99)
    on_lam = draws @ np.linalg.inv(cov) * np.sqrt(np.diag(cov))
    variance = np.mean([az.mcse(on_lam[..., j]) ** 2 for j in range(len(lam))])
    return spent + tuning + sampling * variance / error**2


def _update(make: Callable[[], models.Case]) -> None:
    case = make()
    ConstraintUpdate(case.model, case.constraints, on=case.on, random_seed=0, progressbar=False)


def rows() -> Iterator[Row]:
    for name, size, make in (
        ("Eight schools, on the posterior", "10 parameters", schools),
        ("Logistic regression, on the posterior", "8 parameters, 500 rows", logistic),
    ):
        gradients, error = ours(make())
        note = f"at an equal error in λ, of {error:.1g} sd; the last run by hand is extrapolated"
        yield Row(name, size, gradients, by_hand(make(), error), BY_HAND, note, "gradients")
    for name, size, case in (
        ("Eight schools, on the posterior", "2 constraints, 3 nats", models.schools),
        ("A far target", "50 constraints, 23 nats", models.far_logistic),
    ):
        seconds = best_time(lambda case=case: _update(case), repeats=2)
        yield Row(name, size, seconds, None, "", "warm compile cache")
    memory, error = in_new_process(MANY_PARAMETERS)
    note = f"peak of the process; λ within {error:.1g} sd"
    yield Row("A large posterior", "1,000 parameters, 20 constraints", memory, None, "", note, "MB")
