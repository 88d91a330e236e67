"""`check`, `estimate_multipliers` and the plots, beside the same jobs done by hand.

Run as a module, this counts false alarms and catches in place of timing anything.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import xarray as xr
from scipy import signal

import pymc_maxent as pme
from benchmarks.harness import Row, best_time
from pymc_maxent import E

SIZES = [(1, 1000), (5, 4000), (5, 40_000)]  # constraints, draws


def shifted_normals(count: int) -> tuple[pm.Model, pme.ConstraintUpdate]:
    """Standard normals whose means are each raised to 0.1, so that λ = −0.1."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=count)
    return model, pme.ConstraintUpdate(model, [E(x) == 0.1], random_seed=1, progressbar=False)


def chains(rng: np.random.Generator, draws: int, count: int, rho: float = 0.0) -> np.ndarray:
    """Four standard normal chains with lag-one correlation rho."""
    noise = rng.normal(size=(4, 200 + draws // 4, count))
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=1)[:, 200:]


def posterior(x: np.ndarray) -> xr.DataTree:
    return az.from_dict({"posterior": {"x": x}})


def rendered(collection: az.PlotCollection) -> None:
    collection.viz["figure"].item().canvas.draw()
    plt.close("all")


def multipliers_by_hand(model: pm.Model, idata: xr.DataTree) -> np.ndarray:
    """Davis's Eq. 19 with constant fields, which suits linear features only."""
    gradient = model.compile_dlogp()
    rows = az.extract(idata).transpose("sample", ...).values
    return np.mean([gradient({"x": row}) for row in rows], axis=0)


def densities_by_hand(model: pm.Model, idata: xr.DataTree) -> az.PlotCollection:
    prior = xr.DataTree.from_dict(
        {"posterior": pm.sample_prior_predictive(4000, model=model).prior}
    )
    return az.plot_dist({"before": prior, "after": idata})


def tradeoff_by_hand(targets: np.ndarray) -> None:
    solutions = [gamma_at(target) for target in targets]
    figure, (left, right) = plt.subplots(1, 2)
    left.plot(targets, [solution.kl for solution in solutions])
    right.plot(targets, [solution.lam for solution in solutions])
    figure.canvas.draw()
    plt.close(figure)


def gamma_at(target: float) -> pme.Solution:
    return pme.analytic(pm.Gamma.dist(3, 1), lambda x: [E(x) == target]).solution


def jobs_for(count: int, draws: int) -> dict[str, tuple[Callable, Callable, str]]:
    """Ours, the alternative, and its name."""
    model, update = shifted_normals(count)
    idata = posterior(0.1 + chains(np.random.default_rng(1), draws, count))
    return {
        "check": (
            lambda: update.check(idata),
            lambda: az.summary(idata),
            "az.summary, which tests nothing",
        ),
        "estimate_multipliers": (
            lambda: pme.estimate_multipliers(model, model["x"], idata),
            lambda: multipliers_by_hand(model, idata),
            "a loop over dlogp, with no errors",
        ),
        "plot_update": (
            lambda: rendered(pme.plot_update(update, idata)),
            lambda: rendered(densities_by_hand(model, idata)),
            "prior draws and az.plot_dist",
        ),
        "plot_constraints": (
            lambda: rendered(pme.plot_constraints(update, idata)),
            lambda: rendered(az.plot_forest(idata, combined=True)),
            "az.plot_forest",
        ),
    }


def rows() -> Iterator[Row]:
    plt.switch_backend("agg")
    for count, draws in SIZES:
        for job, (ours, theirs, name) in jobs_for(count, draws).items():
            yield Row(job, f"{draws:,} draws × {count}", best_time(ours), best_time(theirs), name)
    for count in (3, 10, 100):
        targets = np.linspace(1, 5, count)
        ours = best_time(lambda t=targets: rendered(pme.plot_tradeoff(gamma_at, t)), 1)
        theirs = best_time(lambda t=targets: tradeoff_by_hand(t), 1)
        yield Row("plot_tradeoff", f"{count} targets", ours, theirs, "a loop and matplotlib")


def count_verdicts(runs: int = 200) -> Counter[str]:
    """How often `check` fails 4 chains of 500 draws under 50 constraints."""
    _, update = shifted_normals(50)
    rng, failed = np.random.default_rng(1), Counter[str]()
    for run in range(runs):
        rho = (0.0, 0.5, 0.8, -0.3)[run % 4]
        failed[f"correct, of {runs}"] += not update.check(
            posterior(0.1 + chains(rng, 2000, 50, rho))
        ).ok
    for _ in range(runs // 4):
        x = chains(rng, 2000, 50, 0.3)
        failed[f"untilted, of {runs // 4}"] += not update.check(posterior(x)).ok
        x[..., 0] += 0.2
        failed[f"one miss of 0.2 sd, of {runs // 4}"] += not update.check(posterior(x + 0.1)).ok
    return failed


if __name__ == "__main__":
    print(dict(count_verdicts()))
