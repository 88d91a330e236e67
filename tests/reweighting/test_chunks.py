import numpy as np
import pytest
import xarray as xr

from pymc_maxent import E, InfeasibleError, P, Quantile, Var, reweight
from tests.reweighting.oracles import tilted

da = pytest.importorskip("dask.array")

F = np.random.default_rng(0).normal(size=(6000, 3)) + np.array([0, 1e4, 0])
LAM = np.array([0.4, -0.3, 0.2])
BASE = np.maximum(np.arange(6000.0) - 1500, 0)  # the first chunk has no weight at all
LAZY = da.from_array(F, chunks=(1400, 2))


@pytest.mark.parametrize("solver", ["newton", "cg", "iis"])
def test_chunks_give_the_same_weights(solver):
    expected = tilted(F, LAM, BASE)
    constraints = [E(LAZY[:, :2]) == expected @ F[:, :2], E(F[:, 2]) == expected @ F[:, 2]]
    result = reweight(constraints, weights=da.from_array(BASE, 2500), solver=solver)
    assert isinstance(result.weights, da.Array)
    np.testing.assert_allclose(result.weights.compute(), expected, rtol=1e-8)
    assert result.ess == pytest.approx(1 / (expected @ expected))
    assert result.pareto_k == pytest.approx(reweight(E(F) == expected @ F, weights=BASE).pareto_k)


def test_on_a_cluster_without_gathering_the_rows():
    distributed = pytest.importorskip("distributed")
    expected = tilted(F, LAM)
    # TCP serialises every task. Worker processes would too, but can hang on closing under load.
    options = {"processes": False, "protocol": "tcp://", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        draws = xr.DataArray(client.persist(LAZY).reshape(2, 3000, 3), dims=["chain", "draw", "k"])
        result = reweight(E(draws) == expected @ F)
        assert isinstance(result.weights.data, da.Array)
        np.testing.assert_allclose(result.weights.to_numpy().ravel(), expected, rtol=1e-8)
    np.testing.assert_allclose(result.solution.lam, LAM, rtol=1e-8)


def test_edges_quantiles_and_spreads():
    x = LAZY[:, 0]
    kept = F[:, 0] <= 1
    np.testing.assert_allclose(reweight(P(x > 1) == 0).weights.compute(), kept / kept.sum())
    assert reweight(Quantile(x, 0.7) == 1).weights.compute() @ kept == pytest.approx(0.7)
    weights = reweight(Var(x) == 0.5).weights
    assert np.cov(F[:, 0], aweights=weights, ddof=0) == pytest.approx(0.5)


def test_refusals():
    with pytest.raises(ValueError, match=r"\[0\] is NaN or missing at row 4000"):
        reweight(E(da.where((da.arange(6000) == 4000)[:, None], np.nan, LAZY)) == 0)
    with pytest.raises(ValueError, match="at row 0 is -1"):
        reweight(E(LAZY) == 0, weights=da.from_array(BASE - 1, 2500))
    with pytest.raises(InfeasibleError, match="can range from"):
        reweight(E(LAZY[:, 0]) == 9)
