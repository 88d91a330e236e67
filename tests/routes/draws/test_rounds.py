"""Rounds of Markov chains. Each model compiles once, and its tests share it."""

from copy import copy
from dataclasses import replace
from functools import cache

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

from pymc_maxent import ConvergenceError, E, NotNormalizableError, P, Var
from pymc_maxent.routes.draws.given import given_round
from pymc_maxent.sampling import chains
from pymc_maxent.sampling.modes import Modes
from pymc_maxent.sampling.nuts import Nuts
from pymc_maxent.sampling.weighted_prior import draw_prior
from tests.cases import models
from tests.routes.draws.entries import on_draws, on_rounds, tilt_of


@cache
def shared(make):
    case = make()
    return case, tilt_of(case.model, case.constraints)


def assert_right(solution, lam, sd, log_z=None, kl=None):
    assert np.all(np.abs(solution.lam - lam) * sd < 0.01)
    assert np.all(np.abs(solution.lam - lam) < 4.5 * solution.lam_se + 1e-6)
    assert log_z is None or abs(solution.log_z - log_z) < 4 * solution.log_z_se < 0.5
    assert kl is None or abs(solution.kl - kl) < 4 * solution.kl_se < 0.5


@pytest.mark.parametrize("make", [models.die_constraint_with_data, models.schools])
def test_posterior_updates(make):
    case, tilt = shared(make)
    assert_right(on_rounds(tilt), case.lam, case.sd_f, case.log_z, case.kl)


def test_a_far_target_escalates_from_forward_draws():
    case = models.far_logistic(dim=16)
    solution = on_draws(case.model, case.constraints)
    assert solution.method == "NUTS draws"
    assert_right(solution, case.lam, case.sd_f, case.log_z, case.kl)


def test_a_narrow_target_is_reached_and_not_called_infeasible():
    with pm.Model() as model:
        gap = pm.Normal("x") + pm.Normal("y") - 0.5
    solution = on_draws(model, [E(gap**2) == 1e-8])
    assert_right(solution, 0.5e8, np.sqrt(2) * 1e-8, np.log(0.5e-8) / 2 - 0.0625)


def test_a_heavy_tail_is_refused_by_name():
    _, tilt = shared(models.schools_half_cauchy)
    with pytest.raises(NotNormalizableError, match=r"E\[tau\] = 6.*Give tau a lighter tail"):
        on_rounds(tilt)


def test_the_same_heavy_tail_can_be_tilted_down():
    m, t = np.meshgrid(np.linspace(-15, 35, 250), np.linspace(0.025, 99.975, 2000))
    spread = np.hypot(t[..., None], models.EFFECT_SE)
    logp = stats.norm.logpdf(models.EFFECT, m[..., None], spread).sum(axis=-1)
    weights = special.softmax(logp - m**2 / 50 - np.log1p(t**2 / 25) + 0.5 * m - 0.2 * t)
    means = np.array([np.sum(weights * m), np.sum(weights * t)])
    tilt = copy(shared(models.schools_half_cauchy)[1])
    tilt.statement = replace(tilt.statement, lower=means, upper=means)
    solution = on_rounds(tilt, tol=0.02)
    np.testing.assert_allclose(solution.lam, [-0.5, 0.2], atol=0.006)


def test_events_walls_and_jumps_do_not_bias_the_answer():
    with pm.Model() as model:
        a, b, c = (pm.Normal(name) for name in "abc")
        pm.Potential("wall", pt.switch(a > -1, 0.0, -np.inf))
        pm.Potential("jump", pt.switch(b > 0.5, 2.0, 0.0))
    x = np.linspace(-9, 9, 180_000, endpoint=False) + 5e-5
    walled, jumped = (
        special.softmax(np.where(x > -1, -(x**2) / 2 - 0.4 * x, -np.inf)),
        special.softmax(-(x**2) / 2 + 2 * (x > 0.5) - 0.7 * x),
    )
    constraints = [E(a) == walled @ x, E(b) == jumped @ x, P(c > 1.5) == 0.5]
    solution = on_rounds(tilt_of(model, constraints), tol=0.02)
    exact = [0.4, 0.7, special.logit(stats.norm.sf(1.5))]
    assert np.all(np.abs(solution.lam - exact) < 4 * solution.lam_se)
    assert np.all(solution.lam_se * solution.sd < 0.02)


def test_discrete_variables_use_compound_steps():
    with pm.Model() as model:
        x = pm.Normal("x", 2 * pm.Bernoulli("k", 0.3), 1)
        pm.Normal("y", x, 1, observed=1.0)
    # The posterior is 0.7 N(1/2, 1/2) + 0.3 N(3/2, 1/2).
    lam = optimize.brentq(lambda t: special.expit(special.logit(0.3) - t) - t / 2 - 1.5, -9, 9)
    solution = on_draws(model, [E(x) == 2], with_data=True, tol=0.03)
    assert solution.method == "compound-step draws"
    assert abs(solution.lam[0] - lam) < 4 * solution.lam_se[0] < 0.15
    assert [rv.name for rv in model.free_RVs] == ["k", "x"]
    assert not model.potentials


def test_a_far_variance_bound_and_noisy_target_under_a_flat_prior():
    with pm.Model() as model:
        x = pm.Flat("x", shape=3)
        pm.Normal("y", x, 1, observed=np.zeros(3))
    constraints = [Var(x[0]) == 0.05, E(x[1]) >= 3, E(x[1]) <= 9, E(x[2]).near(5, 0.5)]
    solution = on_draws(model, constraints, with_data=True)
    assert_right(solution, [9.5, -3, 0, -4], [0.05 * np.sqrt(2), 1, 1, 1])
    assert solution.lam[2] == 0


def test_chains_that_cannot_pass_between_modes_are_refused(monkeypatch):
    monkeypatch.setattr(Modes, "propose", lambda _, x, rng: (x, np.zeros(len(x))))
    monkeypatch.setattr(chains, "LONGEST_RETRY", 300)
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3)
        pm.Normal("y", x**2, 0.3, observed=4.0)
    with pytest.raises(ConvergenceError, match="R-hat"):
        on_draws(model, [E(x) == 1], with_data=True)


def test_divergences_never_pass(monkeypatch):
    _, tilt = shared(models.die_constraint_with_data)
    run = Nuts.run
    monkeypatch.setattr(Nuts, "run", lambda *args: run(*args)._replace(divergences=1))
    with pytest.raises(ConvergenceError, match=r"diverged.*bends too sharply"):
        on_rounds(tilt)


def test_the_seed_decides_the_answer():
    _, tilt = shared(models.die_constraint_with_data)
    first, again, other = (on_rounds(tilt, seed).lam for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_max_draws_caps_the_rounds():
    _, tilt = shared(models.schools)
    with pytest.raises(ConvergenceError, match="max_draws"):
        on_rounds(tilt, max_draws=1300)


def test_an_interrupt_stops_every_chain(monkeypatch):
    import nutpie

    _, tilt = shared(models.die_constraint_with_data)
    cancelled = []

    class Interrupted:
        def wait(self):
            raise KeyboardInterrupt

        def cancel(self):
            cancelled.append(self)

    monkeypatch.setattr(nutpie, "sample", lambda *_, **__: Interrupted())
    with pytest.raises(KeyboardInterrupt):
        on_rounds(tilt, progressbar=True)
    assert len(cancelled) == 4


def test_progress_shows_the_round_residual_and_kl(monkeypatch):
    _, tilt = shared(models.die_constraint_with_data)
    shown = []
    monkeypatch.setattr("rich.progress.Progress.update", lambda *_, **kw: shown.append(kw))
    on_rounds(tilt, progressbar=True)
    assert all(word in shown[0]["description"] for word in ("Round 2", "residual", "KL"))


def die_draws(counts=(12, 3, 8), **groups):
    theta = np.random.default_rng(0).dirichlet(counts, (4, 500))
    return az.from_dict({"posterior": {"theta": theta}, **groups})


def first_round(idata):
    _, tilt = shared(models.die_constraint_with_data)
    return given_round(tilt, idata, ["posterior"], np.random.default_rng(0))


def test_given_draws_are_the_first_round():
    case, tilt = shared(models.die_constraint_with_data)
    solution = on_rounds(tilt, first=first_round(die_draws()))
    assert_right(solution, case.lam, case.sd_f, case.log_z)


def test_given_draws_are_enough_for_a_near_target():
    model = models.die_constraint_with_data().model
    constraints = [E(model["theta"][0]) == 0.5]
    solution = on_draws(model, constraints, with_data=True, first_round=die_draws(), max_draws=1)
    x = np.linspace(0, 1, 2001)
    tilted = stats.beta.pdf(x, 12, 11) * np.exp(-solution.lam * x)
    assert abs(np.average(x, weights=tilted) - 0.5) < 0.001


@pytest.mark.parametrize(
    ("idata", "message"),
    [
        (die_draws(counts=(3, 3, 8)), "do not follow this model"),
        (die_draws(counts=(1, 1)), "shape"),
        (die_draws().isel(draw=slice(20)), "at least"),
        (az.from_dict({"posterior": {"other": np.zeros((2, 200))}}), "lacks"),
        (az.from_dict({"posterior": {"theta": np.full((2, 200, 3), np.nan)}}), "NaN"),
        ({"theta": 1}, "DataTree"),
    ],
)
def test_wrong_given_draws_are_refused(idata, message):
    with pytest.raises(ValueError, match=message):
        first_round(idata)


def test_divergent_given_draws_are_set_aside():
    diverging = np.arange(2000).reshape(4, 500) == 7
    with pytest.warns(UserWarning, match="divergences"):
        assert first_round(die_draws(sample_stats={"diverging": diverging})) is None


def test_prior_draws_beyond_resampling():
    with pm.Model() as model:
        x = pm.Normal("x", shape=8)
        child = pm.Normal("child", x.sum(), 1)
        tilt = pm.Potential("tilt", 3 * x.sum() + 2.0 * (x[0] > 4))
    x, child = draw_prior(model, [tilt], [x, child], 1000, np.random.default_rng(0))
    assert stats.kstest(x[:, 1:].ravel(), stats.norm(3).cdf).pvalue > 0.001
    assert stats.kstest(child - x.sum(axis=1), stats.norm.cdf).pvalue > 0.001
    chance = special.expit(special.logit(stats.norm.sf(1)) + 2)
    assert stats.binomtest(np.sum(x[:, 0] > 4), 1000, chance).pvalue > 0.001
    assert len(np.unique(x[:, 0])) > 950
