"""`ConstraintUpdate` on a prior, and the model that it returns, beside a hand-written Potential."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
from scipy import optimize, special

from benchmarks.distributions import by_scipy
from benchmarks.harness import Row, best_time, in_turns
from pymc_maxent import ConstraintUpdate, E
from tests.cases.models import orings


def by_update():
    case = orings()
    return ConstraintUpdate(case.model, case.constraints, on="prior", random_seed=1)


def features(case):
    return pm.math.stack([constraint.statistic.arguments[0] for constraint in case.constraints])


def by_hand(draws):
    return reweighted(features(orings()) - [0.6, 0.15], draws)


def reweighted(gaps, draws):
    """Draw f − F from the prior, and minimise the dual."""
    f = pm.draw(gaps, draws, random_seed=1)

    def dual(lam):
        return special.logsumexp(-f @ lam), -special.softmax(-f @ lam) @ f

    return optimize.minimize(dual, np.zeros(f.shape[1]), jac=True).x


def with_potential():
    case = orings()
    pm.Potential("tilt", -features(case) @ case.lam - case.log_z, model=case.model)
    return case.model


def gradient_timer(model):
    function = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
    function.trust_input, point = True, np.array([-1.0, -2.0])
    return lambda: best_time(lambda: [function(point) for _ in range(20_000)]) / 20_000


def per_effective_draw(model):
    idata = pm.sample(40_000, model=model, chains=2, random_seed=1, progressbar=False, quiet=True)
    return idata.posterior.attrs["sampling_time"] / float(
        az.ess(idata).dataset.to_dataarray().min()
    )


def closed_form(n):
    with pm.Model() as model:
        x = pm.MvNormal("x", np.zeros(n), np.eye(n) + 0.3)
    return model, x, np.full(n, 0.2)


def quadrature(n):
    with pm.Model() as model:
        x = pm.Weibull("x", 1.5, 2, shape=n)
    return model, x, np.linspace(1, 3, n)


def forward_draws(n):
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("mu"), pm.Gamma("s", 8, 8), shape=10 * n)
    return model, pm.math.tanh(x.reshape((n, 10))).mean(axis=1), np.full(n, 0.2)


def route_rows():
    for route, sizes in (
        (closed_form, (2, 20, 200)),
        (quadrature, (1, 10, 100)),
        (forward_draws, (1, 3, 30)),
    ):
        for n in sizes:
            model, f, targets = route(n)
            update = partial(
                ConstraintUpdate, model, E(f) == targets, random_seed=1, progressbar=False
            )
            draws = update().solution.n_draws or 40_000
            theirs, name = (
                partial(reweighted, f - targets, draws),
                f"{draws:,} by pm.draw, and BFGS",
            )
            if route is quadrature:
                theirs, name = lambda t=targets: list(map(by_scipy, t)), "quad and secant"
            job = f"update by {route.__name__.replace('_', ' ')}"
            yield Row(
                job,
                f"{n} constraint" + "s" * (n > 1),
                best_time(update, 2),
                best_time(theirs, 1),
                name,
            )


def rows():
    draws = by_update().solution.n_draws
    times = best_time(by_update), best_time(partial(by_hand, draws), 2)
    yield Row("orings update", "2 constraints", *times, f"{draws:,} by pm.draw, and BFGS")
    yield from route_rows()
    models, name = (by_update().model, with_potential()), "a Potential with λ known"
    yield Row("orings gradient", "one", *in_turns(*map(gradient_timer, models)), name)
    times = in_turns(*(partial(per_effective_draw, model) for model in models))
    yield Row("orings sampling", "an effective draw", *times, name)
