"""`update.check` on exact draws, right and wrong, independent and autocorrelated."""

from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import signal, stats

from pymc_maxent import ConstraintUpdate, E, P, Sd
from pymc_maxent.diagnostics.means import means_table

SIZE = (4, 1000)
TARGETS = np.linspace(-0.1, 0.1, 50)


def ar1(rng, rho, *shape):
    """Standard normal chains with lag-one correlation rho."""
    noise = rng.normal(size=(shape[0], 200 + shape[1], *shape[2:]))
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=1)[:, 200:]


def tree(**groups):
    return az.from_dict(groups)


@pytest.fixture(scope="module")
def fifty():
    with pm.Model() as model:
        x = pm.Normal("x", shape=50)
    return ConstraintUpdate(model, [E(x) == TARGETS], random_seed=1)


@pytest.fixture(scope="module")
def shifted():
    """Two standard normals whose sum is raised to 2, so that each becomes Normal(1, 1)."""
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
    return ConstraintUpdate(model, [E(a + b) == 2], random_seed=1)


def with_data(on):
    """The prior, Normal(0, 1), meets a datum of 4 with unit noise, and a mean of 1."""
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Normal("y", x, 1, observed=pm.Data("seen", [4.0]))
    return ConstraintUpdate(model, [E(x) == 1], on=on, random_seed=1, progressbar=False)


def test_means_of_fifty_constraints_rarely_raise_a_false_alarm(fifty):
    rng, solution, alarms = np.random.default_rng(1), fifty.solution, 0
    for _ in range(40):
        f = np.moveaxis(ar1(rng, 0.7, 2, 500, 50) + TARGETS, -1, 0)
        alarms += not means_table(solution, f, 0.005)["ok"].all()
    assert alarms <= 2


def test_the_whole_check_passes_correct_draws_and_catches_one_small_miss(fifty):
    rng = np.random.default_rng(2)
    for _ in range(3):
        draws = ar1(rng, 0.3, 4, 500, 50) + TARGETS
        assert fifty.check(tree(posterior={"x": draws})).ok
        draws[..., 17] += 0.2
        report = fifty.check(tree(posterior={"x": draws}))
        assert not report.ok
        assert list(report.table.index[~report.table["ok"]]) == ["E[x][17]"]


def test_the_error_in_lambda_is_allowed_for(shifted):
    f = np.random.default_rng(3).normal(2.05, np.sqrt(2), (1, 4, 50_000))
    for after_se, passes in [(0.0, False), (0.03, True)]:
        solution = replace(shifted.solution, after_se=np.array([after_se]))
        assert means_table(solution, f, 0.005)["ok"].all() == passes


def test_an_untilted_run_fails(shifted):
    a, b = np.random.default_rng(4).normal(size=(2, *SIZE))
    report = shifted.check(tree(posterior={"a": a, "b": b}))
    assert not report
    assert "miss E[a + b]" in report.message
    assert not report.density.loc[("posterior", "the tilt on E[a + b]"), "ok"]
    assert shifted.check(tree(posterior={"a": a + 1, "b": b + 1}))


@pytest.mark.parametrize(
    ("distort", "failed"),
    [
        (lambda a, b: (a + 1.3, b + 0.7), "the location of a"),
        (lambda a, b: (a + 1, 1.2 * b + 1), "the scale of b"),
    ],
)
def test_the_right_mean_from_the_wrong_density_fails(shifted, distort, failed):
    a, b = distort(*np.random.default_rng(5).normal(size=(2, *SIZE)))
    report = shifted.check(tree(posterior={"a": a, "b": b}))
    assert report.table["ok"].all()
    assert not report.ok
    assert failed in report.message


def test_short_or_stuck_chains_are_not_vouched_for(shifted):
    rng = np.random.default_rng(6)
    for a, b in (
        ar1(rng, 0, 1, 10, 2).T.swapaxes(1, 2),
        np.moveaxis(ar1(rng, 0.995, 4, 200, 2), -1, 0),
    ):
        report = shifted.check(tree(posterior={"a": a + 1, "b": b + 1}))
        assert not report.ok
        assert "Take more" in report.message


def test_a_prior_constraint_need_not_hold_after_fitting():
    update, rng = with_data("prior"), np.random.default_rng(7)
    fit, prior = {"x": rng.normal(2.5, 0.5**0.5, SIZE)}, {"x": rng.normal(1, 1, SIZE)}
    report = update.check(tree(posterior=fit))
    assert report.ok
    assert "need not hold" in report.message
    both = update.check(tree(posterior=fit, prior=prior))
    assert both.ok
    assert both.table[["achieved", "after_data"]].iloc[0].tolist() == pytest.approx(
        [1, 2.5], abs=0.05
    )
    assert not update.check(tree(posterior=fit, prior={"x": prior["x"] - 1})).ok
    # The fit of the original model: only Davis's identity can tell.
    assert not update.check(tree(posterior={"x": fit["x"] - 0.5})).ok


def test_a_constraint_with_the_data_must_hold_in_the_posterior():
    update, rng = with_data("posterior"), np.random.default_rng(8)
    noise = rng.normal(0, 0.5**0.5, SIZE)
    assert update.check(tree(posterior={"x": 1 + noise})).ok
    assert "miss E[x]" in update.check(tree(posterior={"x": 2 + noise})).message


def test_data_that_were_reset_after_the_fit_raise_no_alarm():
    update, rng = with_data("prior"), np.random.default_rng(9)
    old = tree(
        posterior={"x": rng.normal(2.5, 0.5**0.5, SIZE)}, constant_data={"seen": np.array([4.0])}
    )
    pm.set_data({"seen": [-5.0]}, model=update.model)
    report = update.check(old)
    assert report.ok
    assert "another value of 'seen'" in report.message
    refit = update.check(tree(posterior={"x": rng.normal(-2, 0.5**0.5, SIZE)}))
    assert refit.ok
    assert refit.density is not None


def test_a_rare_event_that_is_never_drawn_raises_no_alarm():
    with pm.Model() as model:
        x = pm.Normal("x")
    update = ConstraintUpdate(model, [P(x > 1) == 0.001], random_seed=1)
    rng = np.random.default_rng(10)
    below = stats.truncnorm.rvs(-np.inf, 1, size=(1, 500), random_state=rng)
    assert update.check(tree(prior={"x": below})).ok
    assert not update.check(tree(prior={"x": rng.normal(size=(1, 500))})).ok


def test_bounds_and_statistics_with_a_nuisance():
    with pm.Model() as model:
        x = pm.Normal("x")
    update = ConstraintUpdate(model, [E(x) <= 3, Sd(x) == 0.5], random_seed=1)
    draws = np.random.default_rng(11).normal(size=SIZE)
    assert update.check(tree(posterior={"x": draws / 2})).ok
    assert not update.check(tree(posterior={"x": draws * 0.6})).ok


def test_a_closed_form_is_compared_with():
    with pm.Model() as model:
        x = pm.Gamma("x", 3, 1)
    update = ConstraintUpdate(model, [E(x) == 1.5], random_seed=1)
    rng = np.random.default_rng(12)
    right = update.check(tree(posterior={"x": rng.gamma(3, 0.5, SIZE)}))
    assert right.ok
    assert right.closed_form["cdf_gap"].abs().max() < 0.03
    wrong = update.check(tree(posterior={"x": rng.gamma(2, 0.75, SIZE)}))
    assert wrong.table["ok"].all()
    assert "differ from the closed form of x" in wrong.message


def test_the_draws_are_left_alone_and_the_report_prints(shifted):
    a, b = np.random.default_rng(13).normal(1, 1, (2, 2, 200))
    idata = tree(posterior={"a": a, "b": b})
    copy = idata.copy(deep=True)
    report = shifted.check(idata)
    assert idata.identical(copy)
    assert report.message in repr(report)
    assert "<table" in report._repr_html_()
    with pytest.raises(ValueError, match="posterior or prior group"):
        shifted.check(tree(sample_stats={"a": a}))
