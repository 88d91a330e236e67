"""`ConstraintUpdate` on a prior, and the model that it returns, beside a hand-written Potential."""

import numpy as np
import pymc as pm
from scipy import optimize, special

from benchmarks.harness import Row, best_time, in_new_process
from pymc_maxent import ConstraintUpdate
from tests.cases.models import orings


def by_update():
    case = orings()
    return ConstraintUpdate(case.model, case.constraints, on="prior", random_seed=1)


def features(case):
    return pm.math.stack([constraint.statistic.arguments[0] for constraint in case.constraints])


def by_hand(draws):
    """Draw the features from the prior, and minimise the dual."""
    f = pm.draw(features(orings()), draws, random_seed=1) - [0.6, 0.15]

    def dual(lam):
        return special.logsumexp(-f @ lam), -special.softmax(-f @ lam) @ f

    return optimize.minimize(dual, np.zeros(2), jac=True).x


def with_potential():
    case = orings()
    pm.Potential("tilt", -features(case) @ case.lam - case.log_z, model=case.model)
    return case.model


def per_gradient(model):
    function = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
    function.trust_input, point = True, np.array([-1.0, -2.0])
    return best_time(lambda: [function(point) for _ in range(20_000)], 9) / 20_000


def per_effective_draw(model):
    import arviz as az

    idata = pm.sample(10_000, model=model, chains=2, random_seed=1, progressbar=False, quiet=True)
    return idata.posterior.attrs["sampling_time"] / float(az.ess(idata).dataset.to_array().min())


def timed(code, cold=False):
    return in_new_process(
        "from resource import *; from benchmarks.updates import *\n"
        "before = getrusage(RUSAGE_SELF).ru_maxrss\n"
        f"print(best_time(lambda: {code}, 1), (getrusage(RUSAGE_SELF).ru_maxrss - before) / 1024)",
        cold,
    )


def rows():
    code = "import pymc, time; t = time.time(); import pymc_maxent; print(time.time() - t)"
    yield Row("import", "after pymc", min(in_new_process(code)[0] for _ in range(3)), None, "")
    draws, name = by_update().solution.n_draws, "pm.draw and BFGS, as many draws"
    for cold, cache in ((True, "cold cache"), (False, "new process")):
        ours, megabytes = timed("by_update()", cold)
        theirs = timed(f"by_hand({draws})", cold)[0]
        yield Row("orings update", cache, ours, theirs, name, f"{megabytes:.0f} MB beyond imports")
    yield Row(
        "orings update",
        "repeated",
        best_time(by_update),
        best_time(lambda: by_hand(draws), 1),
        name,
    )

    models, name = (by_update().model, with_potential()), "Potential with λ known"
    yield Row("orings gradient", "one", *map(per_gradient, models), name)
    yield Row("orings sampling", "an effective draw", *map(per_effective_draw, models), name)
    options = "chains=4, random_seed=1, progressbar=False, quiet=True"
    jobs = f"by_update().sample({options})", f"pm.sample(model=with_potential(), {options})"
    yield Row("orings update and fit", "cold cache", *(timed(job, True)[0] for job in jobs), name)
