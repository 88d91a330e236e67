"""Each entry point's first call in a new process, on a cold and on a warm compile cache."""

from collections.abc import Callable, Iterator
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_maxent as pme
from benchmarks.harness import Row, first_call

type Pair = tuple[Callable, Callable]  # ours, and the alternative


def update() -> Pair:
    from benchmarks.updates import by_hand, by_update

    return by_update, partial(by_hand, 2**15)


def update_and_fit() -> Pair:
    from benchmarks.updates import by_update, with_potential

    options = {"chains": 4, "random_seed": 1, "progressbar": False, "quiet": True}
    return lambda: by_update().sample(**options), lambda: pm.sample(
        model=with_potential(), **options
    )


def solve() -> Pair:
    from benchmarks.distributions import by_scipy

    prior = pm.Weibull.dist(1.5, 2)
    return partial(pme.solve, prior, lambda x: [pme.E(x) == 3]), partial(by_scipy, 3)


def draws() -> Pair:
    from benchmarks.distributions import by_scipy, inversion

    def ours() -> np.ndarray:
        prior = pm.Weibull.dist(1.5, 2)
        return pm.draw(pme.MaxEnt.dist(prior, lambda x: [pme.E(x) == 3], size=10**6))

    return ours, lambda: inversion(by_scipy(3)).rvs(10**6)


def symbolic_target(other: str = "given") -> Pair:
    from benchmarks.distributions import gradient_of, model_with

    return lambda: gradient_of(model_with("MaxEnt")), lambda: gradient_of(model_with(other))


def reweight() -> Pair:
    from benchmarks.reweighting import correlated, ours, pooling, tilted

    case = tilted(correlated(1_000_000, 20))
    return partial(ours, case), pooling(case)


def diagnostic(name: str) -> Pair:
    from benchmarks.diagnostics import jobs_for

    plt.switch_backend("agg")
    return jobs_for(5, 4000)[name][:2]


JOBS: dict[str, tuple[Callable[[], Pair], str]] = {
    "orings update": (update, "pm.draw and BFGS"),
    "orings update and fit": (update_and_fit, "a Potential with λ known"),
    "solve": (solve, "quad and secant"),
    "a million MaxEnt draws": (draws, "quad, secant and UNU.RAN"),
    "gradient, symbolic target": (symbolic_target, "the model with λ given"),
    "gradient, symbolic target, again": (partial(symbolic_target, "root"), "optimize.root"),
    "reweight, 1,000,000 × 20": (reweight, "entropy_pooling"),
    "check": (partial(diagnostic, "check"), "az.summary"),
    "estimate_multipliers": (partial(diagnostic, "estimate_multipliers"), "a loop over dlogp"),
    "plot_update": (partial(diagnostic, "plot_update"), "prior draws and az.plot_dist"),
}


def rows() -> Iterator[Row]:
    seconds = min(first_call("import pymc", "import pymc_maxent")[0][0] for _ in range(3))
    yield Row("import, after pymc", "new process", seconds, None, "")
    for name, (_, alternative) in JOBS.items():
        setup = f"from benchmarks.first_calls import JOBS; pair = JOBS[{name!r}][0]()"
        ours, theirs = (first_call(setup, f"pair[{side}]()") for side in (0, 1))
        for cache, (own, memory), (other, _) in zip(("cold", "warm"), ours, theirs, strict=True):
            yield Row(name, f"{cache} cache", own, other, alternative, f"{memory:.0f} MB more")
