"""Updated fits in ArviZ, in netCDF files, and as `solution=`."""

import warnings
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_maxent import ConstraintUpdate, E, Solution, StaleUpdateError, Var, solve
from pymc_maxent.diagnostics.log_prior import annotate
from tests.cases import models

# Written by format version 1, from orings() with random_seed=1. Never write it again: a release
# that cannot read it cannot read users' files either.
STORED = Path(__file__).with_name("orings_v1.nc")


@pytest.fixture(scope="module")
def fitted():
    case = models.orings()
    update = ConstraintUpdate(
        case.model, case.constraints, on="prior", random_seed=1, progressbar=False
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        idata = update.sample(500, chains=2, cores=1, random_seed=1)
    assert "log_prior" not in idata
    return case, update, annotate(update.parts, idata, {"idata_kwargs": {"log_prior": True}})


def test_a_fit_passes_its_check_and_is_reused_from_a_file(fitted, tmp_path):
    _, update, idata = fitted
    idata.to_netcdf(tmp_path / "fit.nc")
    loaded, case = az.from_netcdf(tmp_path / "fit.nc"), models.orings()
    again = ConstraintUpdate(
        case.model, case.constraints, on="prior", solution=loaded, random_seed=9
    )
    # Another seed would give another λ, had it been solved for.
    np.testing.assert_array_equal(again.solution.lam, update.solution.lam)
    report = again.check(loaded)
    assert report.ok
    assert report.density is not None


def test_the_stored_fixture_still_loads_and_matches_its_model():
    case, stored = models.orings(), az.from_netcdf(STORED)
    update = ConstraintUpdate(case.model, case.constraints, on="prior", solution=stored)
    assert np.all(np.abs(update.solution.lam - case.lam) < 4 * update.solution.lam_se)
    assert update.check(stored).ok


def test_the_log_prior_includes_the_tilt(fitted):
    _, update, idata = fitted
    a, b = idata.posterior["a"].values, idata.posterior["b"].values
    f = special.expit([a - 1.5 * b, a + 0.5 * b])
    tilt = -np.tensordot(update.solution.lam, f, 1) - update.solution.log_z
    expected = stats.norm.logpdf([a, b], 0, 2.5).sum(axis=0) + tilt
    np.testing.assert_allclose(sum(idata["log_prior"].data_vars.values()), expected)


def test_psense_sees_the_tilt():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 1), pm.Normal("b", 0, 1)
    update = ConstraintUpdate(model, [E((a + b) ** 2) == 0.1], random_seed=1)
    total, gap = np.random.default_rng(1).normal(0, np.sqrt([0.1, 2])[:, None, None], (2, 4, 1000))
    idata = az.from_dict(
        {"posterior": {"a": (total + gap) / 2, "b": (total - gap) / 2, "total": total}}
    )
    seen = az.psense(update.compute_log_prior(idata), var_names=["total"])["total"].item()
    exact = az.from_dict(
        {"posterior": {"total": total}, "log_prior": {"x": -(total**2) / 0.2 - gap**2 / 4}}
    )
    assert seen == pytest.approx(az.psense(exact)["total"].item(), rel=0.05)
    pm.stats.compute_log_prior(idata, model=model, progressbar=False)
    assert az.psense(idata, var_names=["total"])["total"].item() < seen / 5


def test_arviz_works_on_an_updated_fit(fitted):
    _, update, idata = fitted
    idata = pm.compute_log_likelihood(idata.copy(), model=update.model, progressbar=False)
    assert set(az.summary(idata).index) == {"a", "b"}
    assert list(idata["log_likelihood"].data_vars) == ["damaged"]
    assert -14 < az.loo(idata).elpd < -10
    thinned = idata.sel(draw=slice(0, 300))
    assert set(az.compare({"all": idata, "some": thinned}).index) == {"all", "some"}
    assert set(az.psense_summary(idata).index) == {"a", "b"}
    for plot in (az.plot_dist, az.plot_trace, az.plot_forest, az.plot_psense_dist):
        plot(idata, backend="none")


def two_normals(scale=1.0, target=2.0, y=0.0, **kwargs):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, scale), pm.Normal("b")
        pm.Normal("y", a, 1, observed=y)
    kwargs = {"on": "prior", "random_seed": 1, "tol": 0.05, **kwargs}
    return ConstraintUpdate(model, [E(a + b) == target, Var(a - b) == 1.5], **kwargs)


def test_a_solution_is_reused_only_for_its_own_update():
    first = two_normals()
    stored = first.solution.to_datatree()
    again = two_normals(y=3.0, solution=stored)
    assert again.solution.nuisance == first.solution.nuisance != ()
    for change, match in [
        ({"scale": 1.1}, "another model"),
        ({"target": 2.1}, "other constraints"),
        ({"on": "posterior"}, "other value of `on`"),
    ]:
        with pytest.raises(StaleUpdateError, match=match):
            two_normals(solution=stored, **change)
    with pytest.raises(StaleUpdateError, match="does not say which model"):
        two_normals(solution=solve(pm.Normal.dist(), lambda x: [E(x) == 1]))
    with pytest.raises(StaleUpdateError, match="another way"):
        two_normals(solution=replace(Solution.from_datatree(stored), fingerprint="scheme=0"))
