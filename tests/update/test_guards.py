import numpy as np
import pymc as pm
import pytest

from pymc_maxent import ConstraintUpdate, E, ForwardSamplingError, StaleUpdateError
from tests.cases import models

QUICK = {"chains": 1, "tune": 100, "random_seed": 1, "progressbar": False}


def regression(lone=False):
    with pm.Model() as model:
        x, y = pm.Data("x", [1.0, 2.0]), pm.Data("y", [1.0, 2.5])
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Normal("out", a + b * x, 0.1, observed=y)
    mean = (b * x if lone else a + b * x).mean()
    return ConstraintUpdate(model, [E(mean) == 1], on="prior", random_seed=1)


def test_forward_sampling_names_the_call_that_is_right():
    model = regression().model
    with pytest.raises(ForwardSamplingError, match=r"update\.sample_prior_predictive"):
        pm.draw(model["a"])
    with pytest.raises(ForwardSamplingError), pytest.warns(UserWarning, match="Potentials"):
        pm.sample_prior_predictive(model=model)
    assert model.eval_rv_shapes()["a"] == ()


def test_smc_finds_the_evidence():
    case = models.orings()
    model = ConstraintUpdate(case.model, case.constraints, on="prior", random_seed=1).model
    idata = pm.sample_smc(2000, model=model, chains=1, cores=1, random_seed=1, progressbar=False)
    evidence = np.hstack(idata.sample_stats["log_marginal_likelihood"].values.ravel()).astype(float)
    assert evidence[np.isfinite(evidence)][-1] == pytest.approx(-12.124731, abs=0.15)


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "numpyro"])
def test_fitting_after_set_data_raises(sampler):
    update = regression()
    pm.set_data({"x": [3.0, 4.0]}, model=update.model)
    with pytest.raises(StaleUpdateError, match="'x'"):
        update.sample(10, nuts_sampler=sampler, **QUICK)


def test_a_compiled_density_notices_new_data_that_lam_depends_on():
    model = regression().model
    logp, point = model.compile_logp(mode="FAST_COMPILE"), {"a": 0.0, "b": 0.0}
    before = logp(point)
    pm.set_data({"y": [0.0, 0.0]}, model=model)
    assert logp(point) > before
    pm.set_data({"x": [3.0, 4.0]}, model=model)
    with pytest.raises(StaleUpdateError):
        logp(point)


@pytest.mark.filterwarnings("ignore:The effect of Potentials")
@pytest.mark.parametrize("lone", [False, True])
def test_predicting_on_new_data_uses_the_fit(lone):
    model = regression(lone).model
    fit = pm.to_inference_data(prior={"a": np.full(50, -0.5), "b": np.full(50, 1.5)}, model=model)
    pm.set_data({"x": [10.0, 20.0, 30.0], "y": np.zeros(3)}, model=model)
    new = pm.sample_posterior_predictive(
        fit.prior.to_dataset(), model, random_seed=1, progressbar=False
    )
    means = new.posterior_predictive["out"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, [14.5, 29.5, 44.5], atol=0.1)


def test_a_target_in_data_is_guarded_too():
    with pm.Model() as model:
        target, x = pm.Data("target", 1.0), pm.Normal("x")
    update = ConstraintUpdate(model, [E(x) == target])
    assert update.solution.lam[0] == pytest.approx(-1)
    pm.set_data({"target": 2.0}, model=update.model)
    with pytest.raises(StaleUpdateError):
        update.model.compile_logp(mode="FAST_COMPILE")
    with pytest.raises(StaleUpdateError):
        update.sample_prior_predictive()
