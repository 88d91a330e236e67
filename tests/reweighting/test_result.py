import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats

from pymc_maxent import ConvergenceError, E, P, reweight


@pytest.fixture(scope="module")
def idata():
    rng = np.random.default_rng(0)
    mu = rng.normal(size=(4, 1000))
    groups = {
        "posterior": {"mu": mu, "theta": mu[..., None] + np.arange(3)},
        "log_likelihood": {"y": -0.1 * (mu[..., None] - np.arange(5) / 5) ** 2},
        "sample_stats": {"diverging": mu > 3},
        "log_prior": {"mu": -(mu**2) / 2},
        "prior": {"mu": rng.normal(size=(1, 700))},
        "observed_data": {"y": np.arange(5) / 5},
    }
    return az.from_dict(groups, dims={"theta": ["school"]}, coords={"school": list("abc")})


def test_resampling_keeps_groups_together(idata):
    original = idata.copy(deep=True)
    result = reweight(E(idata.posterior["mu"]) == 0.7)
    new = result.resample(idata, random_seed=1)
    mu = new.posterior["mu"]
    assert mu.sizes == {"chain": 4, "draw": 1000}
    assert [mu.mean(), mu.std()] == pytest.approx([0.7, 1], abs=0.06)
    np.testing.assert_allclose(new.posterior["theta"].sel(school="c"), mu + 2)
    np.testing.assert_allclose(new.log_likelihood["y"][..., 0], -0.1 * mu**2)
    np.testing.assert_allclose(new.log_prior["mu"], -(mu**2) / 2)
    for group in ("prior", "observed_data"):
        xr.testing.assert_identical(new[group].to_dataset(), idata[group].to_dataset())
    xr.testing.assert_identical(new, result.resample(idata, random_seed=1))
    xr.testing.assert_identical(idata, original)


def test_arviz_can_use_the_result_and_sees_the_repeats(idata):
    result = reweight(E(idata.posterior["mu"]) == 1.0)
    new = result.resample(idata, random_seed=1)
    summary = az.summary(new, var_names="mu", round_to="none").loc["mu"]
    assert summary["r_hat"] < 1.02
    # Importance sampling a unit normal shifted by 1 leaves its mean a variance of 2e / n.
    assert summary["ess_bulk"] == pytest.approx(4000 / (2 * np.e), rel=0.3)
    assert np.isfinite(az.loo(new).elpd)


def test_other_containers_of_draws(idata):
    mu = idata.posterior["mu"]
    result = reweight(E(mu) == 0.5)
    expected = result.resample(idata, draws=300, random_seed=2).posterior["mu"]
    assert expected.shape == (4, 300)
    shuffled = mu.T.isel(draw=slice(None, None, -1))
    stacked, plain = az.extract(idata), {"mu": mu.to_numpy()}
    for data in (idata.posterior, idata.posterior.to_dataset(), shuffled, stacked, plain):
        new = result.resample(data, draws=300, random_seed=2)
        np.testing.assert_array_equal(new.posterior["mu"], expected)


def test_prior_draws_are_found_by_their_number(idata):
    new = reweight(E(idata.prior["mu"]) == 0.5).resample(idata, random_seed=3)
    assert new.prior["mu"].mean() == pytest.approx(0.5, abs=0.06)
    xr.testing.assert_identical(new.posterior["mu"], idata.posterior["mu"])


def test_other_draws_are_refused(idata):
    result = reweight(E(idata.posterior["mu"]) == 0.5)
    with pytest.raises(ValueError, match="has 4 × 500 rows"):
        result.resample(idata.isel(draw=slice(500), missing_dims="ignore"))
    with pytest.raises(ValueError, match="no group 'predictions'"):
        result.resample(idata, group="predictions")
    with pytest.raises(ValueError, match="positive integer"):
        result.resample(idata, draws=0)


def test_collapsed_chains_cannot_be_resampled_but_a_table_can(idata):
    mu = idata.posterior["mu"]
    result = reweight(E(mu) == 3)
    assert (result.weights * mu).sum() == pytest.approx(3)
    with pytest.raises(ConvergenceError, match="ConstraintUpdate"):
        result.resample(idata)

    table = pd.DataFrame({"mu": mu.to_numpy().ravel(), "label": "a"})
    new = reweight(E(table["mu"]) == 3).resample(table, random_seed=4)
    assert new.posterior["mu"].mean() == pytest.approx(3, abs=0.01)


def test_each_row_is_drawn_in_proportion():
    result = reweight(E(np.arange(6)) == 3, weights=[0, 1, 1, 1, 1, 0])
    rows = result.resample(np.arange(6), draws=1000, random_seed=5).posterior["x"]
    counts = np.bincount(rows.to_numpy().ravel(), minlength=6)
    assert np.abs(counts - 1000 * result.weights).max() < 1
    assert counts[0] == counts[5] == 0


@pytest.mark.parametrize("target", [0.3, 1.0, 2.0])
def test_pareto_k_agrees_with_arviz(idata, target):
    result = reweight(E(idata.posterior["mu"]) == target)
    expected = array_stats.psislw(-np.log(result.weights.to_numpy().ravel()))[1]
    assert result.pareto_k == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("cut", "chance"), [(0, 0.9), (2.2, 0.1), (2.2, 0.001), (9, 0)])
def test_flat_and_two_valued_weights_have_no_tail(idata, cut, chance):
    result = reweight(P(idata.posterior["mu"] > cut) == chance)
    assert result.pareto_k == 0
    assert "Effective size" in repr(result)
    assert (result.resample(idata).posterior["mu"] > cut).mean() == pytest.approx(chance, abs=0.01)


@pytest.mark.parametrize(("source", "other"), [("prior", "posterior"), ("posterior", "prior")])
@pytest.mark.parametrize("event", [lambda x: x > 0.7, lambda x: abs(x) > 1.2])
def test_the_group_that_was_weighted_is_the_one_resampled(source, other, event):
    rng = np.random.default_rng(0)
    idata = az.from_dict({name: {"x": rng.normal(size=(2, 1000))} for name in (source, other)})
    drawn = reweight(P(event(idata[source]["x"])) == 0.4).resample(idata, random_seed=1)
    assert float(event(drawn[source]["x"]).mean()) == pytest.approx(0.4, abs=0.02)
    assert drawn[other].equals(idata[other])
