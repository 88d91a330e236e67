import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_maxent import ConstraintUpdate, Corr, E, P, Quantile, Sd, Var
from tests.cases import models

QUICK = {"chains": 2, "tune": 400, "random_seed": 1, "progressbar": False}


def updated(case, **kwargs):
    return ConstraintUpdate(case.model, case.constraints, on=case.on, random_seed=1, **kwargs)


def logp_at(model, **point):
    return model.compile_logp(mode="FAST_COMPILE")(point)


@pytest.mark.parametrize(
    "name", ["orings", "correlated_normal", "hierarchy", "die_constraint_then_data", "rare_event"]
)
def test_reference_cases_are_right_within_tol_and_their_own_errors(name):
    case = getattr(models, name)()
    solution = updated(case).solution
    assert np.all(np.abs(solution.lam - case.lam) * case.sd_f < 0.01)
    assert np.all(np.abs(solution.lam - case.lam) <= 4 * solution.lam_se + 1e-8)
    if case.kl is not None:
        assert abs(solution.kl - case.kl) <= 4 * solution.kl_se + 1e-8
        assert abs(solution.log_z - case.log_z) <= 4 * solution.log_z_se + 1e-8


def test_a_seed_fixes_the_answer_and_the_model_is_untouched():
    case = models.orings()
    before = case.model.str_repr(), list(case.model.named_vars), case.model["a"].owner.inputs[0]
    state = before[2].get_value().bit_generator.state
    np.testing.assert_array_equal(updated(case).solution.lam, updated(case).solution.lam)
    assert (case.model.str_repr(), list(case.model.named_vars)) == before[:2]
    assert before[2].get_value().bit_generator.state == state


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "numpyro"])
def test_every_sampler_finds_the_posterior(sampler):
    case = models.orings()
    idata = updated(case).sample(1000, nuts_sampler=sampler, **QUICK)
    for name, mean in case.means.items():
        assert idata.posterior[name].mean() == pytest.approx(mean, abs=0.15)
    assert "maxent" in idata.children


def test_the_evidence_is_right():
    model = updated(models.orings()).model
    a, b = np.meshgrid(np.linspace(-7, 4, 111), np.linspace(-12, 5, 171))
    new = dict(zip(model.value_vars, map(pt.constant, (a, b)), strict=True))
    logp = pytensor.graph.vectorize_graph(model.logp(), new).eval(mode="FAST_COMPILE")
    assert np.log(np.exp(logp).sum() * 0.01) == pytest.approx(-12.124731, abs=0.01)


def test_prior_draws_meet_the_constraints():
    update = updated(models.orings())
    idata = update.sample_prior_predictive(4000, random_seed=2)
    cold = 1 / (1 + np.exp(-(idata.prior["a"] - 1.5 * idata.prior["b"])))
    assert cold.mean() == pytest.approx(0.6, abs=0.025)
    assert idata.prior_predictive["damaged"].shape == (1, 4000, 23)
    assert update.check(idata).ok


def test_a_lone_variable_is_swapped_so_plain_pymc_is_right():
    with pm.Model() as model:
        rate = pm.Weibull("rate", 1.5, 2, initval=1.25)
        share = pm.Beta("share", 1, 1)
        pm.Poisson("count", rate * share, observed=[1, 2])
    constraints = [E(rate) == 3, E(pt.log(share)) == -0.25]
    update = ConstraintUpdate(model, constraints, on="prior")
    assert not update.model.potentials
    np.testing.assert_allclose(update.solution.lam, [-0.5375840899959423, -3])
    assert update.model.rvs_to_initial_values[update.model["rate"]] == 1.25

    idata = pm.sample_prior_predictive(4000, model=update.model, random_seed=1)
    assert idata.prior["rate"].mean() == pytest.approx(3, abs=0.1)
    assert stats.kstest(idata.prior["share"].values.ravel(), stats.beta(4, 1).cdf).pvalue > 1e-3
    logp = update.model.compile_logp(update.model["rate"], jacobian=False, mode="FAST_COMPILE")
    expected = stats.weibull_min(1.5, scale=2).logpdf(1) + 0.53758409 - 1.25193138
    assert logp({"rate_log__": 0.0, "share_logodds__": 0.0}) == pytest.approx(expected)


def test_independent_elements_are_exact_and_follow_their_labels():
    with pm.Model(coords={"site": ["a", "b", "c"]}) as model:
        x = pm.Normal("x", [0, 1, 2], 2, dims="site")
    targets = pd.Series({"c": 0.0, "a": 4.0, "b": 1.0})
    update = ConstraintUpdate(model, [E(x) == targets, Sd(x) <= [1, 3, 3]])
    summary = update.solution.summary()
    np.testing.assert_allclose(summary.loc[["E[x][a]", "E[x][c]"], "after"], [4, 0], atol=1e-9)
    assert list(summary["active"][3:]) == [True, False, False]
    point = np.array([3.0, 0.5, 1])
    expected = stats.norm([4, 1, 0], [1, 2, 2]).logpdf(point).sum()
    assert logp_at(update.model, x=point) == pytest.approx(expected)
    assert update.model.named_vars_to_dims["x"] == ("site",)


def test_exact_and_drawn_parts_add_up():
    with pm.Model() as model:
        a, b, c = pm.Normal("a"), pm.Normal("b"), pm.Flat("c")
    update = ConstraintUpdate(model, [E(c) == 1, E(a + b) == 1, Var(c) == 4], random_seed=1)
    np.testing.assert_allclose(update.solution.lam, [0, -0.5, 0.125], atol=0.01)
    expected = stats.norm([0.5, 0.5, 1], [1, 1, 2]).logpdf(0.3).sum()
    assert logp_at(update.model, a=0.3, b=0.3, c=0.3) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("joint", [False, True])
def test_updates_chain(joint):
    with pm.Model() as model:
        a, b = pm.Logistic("a"), pm.Logistic("b")
    first = ConstraintUpdate(model, [E(a + b if joint else a) == 1], random_seed=1)
    second = ConstraintUpdate(first.model, [E(first.model["a"]) == -1], random_seed=1)
    assert second.solution.before[0] == pytest.approx(0.5 if joint else 1, abs=0.05)
    prior = second.sample_prior_predictive(4000, random_seed=1).prior
    assert prior["a"].mean() == pytest.approx(-1, abs=0.12)
    assert prior["b"].mean() == pytest.approx(0.5 if joint else 0, abs=0.12)


def test_a_prior_potential_counts_and_a_likelihood_does_not():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("narrow", -(x**2) / 2)
        pm.Potential("data", -((x - 5) ** 2))
    roles = {"narrow": "prior", "data": "likelihood"}
    update = ConstraintUpdate(model, [E(x) == 0.5], on="prior", potentials=roles, random_seed=1)
    assert update.solution.lam[0] == pytest.approx(-1, abs=0.015)


def test_discrete_variables_with_parents():
    with pm.Model() as model:
        k = pm.Bernoulli("k", pm.Beta("p", 2, 6))
    update = ConstraintUpdate(model, [P(pt.eq(k, 1)) == 0.5], random_seed=1)
    assert update.solution.lam[0] == pytest.approx(-np.log(3), abs=0.02)


def test_other_statistics_of_several_variables():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")

    def kl(*constraints):
        return ConstraintUpdate(model, constraints, random_seed=1).solution.kl

    # With the spreads free, the nearest normal of correlation r keeps unit variances.
    assert kl(Corr(a, b) == 0.5) == pytest.approx(-np.log(0.75) / 2, abs=0.005)
    assert kl(Var(a + b) == 1) == pytest.approx((0.5 - 1 + np.log(2)) / 2, abs=0.005)
    chances = [0.1, 0.9], [stats.norm.sf(1 / np.sqrt(2)), stats.norm.cdf(1 / np.sqrt(2))]
    assert kl(Quantile(a + b, 0.9) == 1) == pytest.approx(stats.entropy(*chances), abs=0.005)


def test_named_models_named_dims_and_pickling():
    with pm.Model("outer", coords={"site": ["a", "b"]}) as model:
        x = pmd.Normal("x", pmd.Normal("mu"), dims="site")
    update = ConstraintUpdate(model, [E(x.sum("site")) == 3], random_seed=1)
    assert update.solution.lam[0] == pytest.approx(-0.5, abs=0.01)
    point = {"outer::mu": 0.0, "outer::x": np.zeros(2)}
    copy = cloudpickle.loads(cloudpickle.dumps(update))
    assert logp_at(copy.model, **point) == pytest.approx(logp_at(model, **point) - 0.75, abs=0.02)


def test_single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            a, b, c = pm.Normal("a"), pm.Normal("b"), pm.Weibull("c", 1.5, 2)
        update = ConstraintUpdate(model, [E(a + b) == 1, E(c) == 3], random_seed=1)
        assert update.model["c"].dtype == "float32"
        assert np.isfinite(logp_at(update.model, **update.model.initial_point()))
    np.testing.assert_allclose(update.solution.lam, [-0.5, -0.53758], atol=0.01)
