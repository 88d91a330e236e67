"""Names, dims, seeds, settings and threads, as users have them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
from scipy import stats

import pymc_maxent as pme
from pymc_maxent import E, MaxEnt, P, predictive
from tests.cases.updating import QUIET, prior_of, update_of


@pytest.mark.parametrize("name", ["1|herd_sigma", "poly(x, 2)", "float64", "a$b$"])
def test_any_variable_name(name):
    with pm.Model() as model:
        a, b = pm.Normal(name), pm.Normal("b")
        w = pm.Weibull(f"{name}:w", 1, 1)
        MaxEnt("y", pm.Gamma.dist(2, 1), lambda x: [E(x) == pm.math.exp(a)])
    update = update_of(model, E(a + b) == 1, P(b > 0) >= 0.8, E(w) == 2, E(a) <= 9)
    assert update.solution.after[:3] == pytest.approx([1, 0.8, 2])
    draws = update.sample_prior_predictive(2000, var_names=[name, "b", w.name], random_seed=1)
    assert update.check(draws).ok
    pme.plot_update(update, draws, backend="matplotlib").viz["figure"].item().canvas.draw()


def hierarchy():
    with pm.Model(coords={"group": list("abc"), "row": range(6)}) as model:
        tau = pmd.HalfNormal("tau", 0.5)
        theta = pmd.Normal("mu") + tau * pmd.Normal("z", dims="group")
        rows = theta.isel(group=pmd.as_xtensor(np.arange(6) % 3, dims=("row",)))
        y = pmd.Normal(
            "y",
            rows,
            pmd.Gamma("s", 9, 9),
            observed=pmd.as_xtensor(np.arange(6.0) / 5, dims=("row",)),
        )
    return model, theta, y


@pytest.mark.parametrize(
    ("statement", "on"),
    [
        (lambda theta, y: E(theta.mean()) == 0.4, "prior"),
        (lambda theta, y: E(pmd.math.tanh(theta)) == {"c": 0.6}, "posterior"),
        (lambda theta, y: P(theta.sum() > 1) == 0.7, "prior"),
        (lambda theta, y: P((predictive(y) > 0).mean()) == 0.7, "prior"),
    ],
)
def test_named_dimensions_keep_their_gradient(statement, on):
    model, theta, y = hierarchy()
    update = update_of(model, statement(theta, y), on=on, tol=0.02)
    idata = update.sample(500, chains=2, quiet=True, **QUIET)
    assert "diverging" in idata.sample_stats
    if on == "prior":
        idata.update(update.sample_prior_predictive(2000, random_seed=1))
    assert update.check(idata).ok


def test_a_centred_hierarchy_of_named_dimensions():
    with pm.Model(coords={"group": list("abc")}) as model:
        theta = pmd.Normal("theta", pmd.Normal("mu"), 1, dims="group")
    update = update_of(model, E(theta.sum()) == 1.2)
    assert update.solution.lam == pytest.approx([-0.1], abs=0.005)
    assert np.isfinite(update.model.compile_dlogp()(update.model.initial_point())).all()
    assert float(prior_of(update)["theta"].mean()) == pytest.approx(0.4, abs=0.05)


def test_without_the_numba_cache():
    program = """
import numpy as np, pymc_maxent as pme, pytensor
pytensor.config.numba__cache = False
target = pytensor.tensor.dscalar()
lam = pme.solve_multipliers(np.arange(1.0, 7)[:, None], np.zeros(6), [target])
assert abs(pytensor.function([target], lam, mode="NUMBA")(4.5)[0] + 0.371049) < 1e-6
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "seed", [np.random.RandomState, np.random.default_rng, lambda k: [k, 2], np.int32]
)
def test_every_seed_that_pymc_takes(seed):
    with pm.Model() as model:
        total = pm.Normal("a") + pm.Normal("b")
    first, again = (
        update_of(model, E(total) == 1, random_seed=seed(1), max_draws=1e6) for _ in "ab"
    )
    assert first.solution.lam == again.solution.lam == pytest.approx([-0.5], abs=0.02)
    assert "prior" in first.sample_prior_predictive(10, random_seed=seed(1))
    assert "posterior" in first.sample(10, tune=10, chains=1, quiet=True, random_seed=seed(1))


def test_max_draws_is_for_the_whole_update():
    with pm.Model() as model:
        sums = [pm.Normal(f"a{i}") + pm.Normal(f"b{i}") for i in range(4)]
    stated = [E(total) == 0.3 for total in sums]
    assert update_of(model, *stated, tol=0.05, max_draws=8000).solution.n_draws <= 8000
    for wrong in (0, -1, np.nan, "many"):
        with pytest.raises(ValueError, match="max_draws must be a positive number"):
            update_of(model, *stated, max_draws=wrong)


def test_pymcs_own_log_prior_counts_the_tilt():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Normal("y", a, observed=[1.0])
    update = update_of(model, E(a + b) == 1, on="prior")
    fit = update.sample(100, chains=1, quiet=True, **QUIET)
    exact = stats.norm.logpdf(fit.posterior["a"], 0.5) + stats.norm.logpdf(fit.posterior["b"], 0.5)
    terms = pm.stats.compute_log_prior(
        fit, model=update.model, extend_inferencedata=False, progressbar=False
    )
    assert sum(terms.values()).values == pytest.approx(exact, abs=0.05)
    with update.model:
        pm.stats.compute_log_prior(fit, progressbar=False)
    assert fit.log_prior.to_dataset().equals(terms)
    assert set(pm.stats.compute_log_prior(fit, model=model, progressbar=False).log_prior) == {
        "a",
        "b",
    }


def test_threads_leave_the_configuration_alone():
    with pm.Model() as model:
        total = pm.Normal("a") + pm.Gamma("b", 2, 1)

    def job(mean):
        solution = pme.solve(pm.Weibull.dist(1.5, 2), lambda x: [E(x) == mean])
        return [*solution.after, *update_of(model, E(total) == mean, tol=0.05).solution.after]

    def settings():
        config = pytensor.config
        return config.cxx, config.mode, config.optdb__max_use_ratio, config.traceback__limit

    before, means = settings(), np.linspace(1, 1.5, 12)
    with ThreadPoolExecutor(3) as pool:
        assert np.array(list(pool.map(job, means))) == pytest.approx(np.c_[means, means])
    assert settings() == before


@pytest.mark.parametrize("plot", ["constraints", "tradeoff"])
def test_labels_stay_text_in_plots(plot):
    bands = pd.get_dummies(pd.Series(["$0_to_$25k", "$25,000 to $49,999"] * 5))

    def solve_at(share):
        return pme.reweight(P(bands) == {"$0_to_$25k": share, "$25,000 to $49,999": 1 - share})

    given = (solve_at(0.4),) if plot == "constraints" else (solve_at, [0.3, 0.4])
    figure = getattr(pme, f"plot_{plot}")(*given, backend="matplotlib").viz["figure"].item()
    figure.canvas.draw()
    texts = [text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))]
    assert any(r"\$0_to_\$25k" in text for text in texts)
