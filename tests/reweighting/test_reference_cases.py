import numpy as np
import pytest

from pymc_maxent import E, InfeasibleError, P, reweight

pytestmark = pytest.mark.parametrize("solver", ["newton", "cg", "iis"])

DIE = np.arange(1, 7)
JAYNES = [0.05435317, 0.07877155, 0.11415998, 0.16544680, 0.23977444, 0.34749407]


def test_jaynes_die(solver):
    result = reweight([E(DIE) == 4.5], solver=solver)
    np.testing.assert_allclose(result.weights, JAYNES, atol=1e-8)
    solution = result.solution
    assert solution.lam == pytest.approx([-0.371049], abs=1e-6)
    assert solution.log_z == pytest.approx(np.log(np.exp(0.371049 * DIE).mean()), abs=1e-5)
    assert solution.kl == pytest.approx(JAYNES @ np.log(np.multiply(JAYNES, 6)), abs=1e-7)
    assert [*solution.before, *solution.after] == pytest.approx([3.5, 4.5])
    assert solution.sd == pytest.approx([np.sqrt(JAYNES @ (DIE - 4.5) ** 2)])
    assert result.ess == pytest.approx(1 / np.square(JAYNES).sum())


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e4), (1, 1e12), (-1e80, 0)])
def test_units_do_not_matter(solver, scale, shift):
    result = reweight([E(DIE * scale + shift) == 4.5 * scale + shift], solver=solver)
    np.testing.assert_allclose(result.weights, JAYNES, atol=1e-8)
    assert result.solution.lam * scale == pytest.approx([-0.371049], abs=1e-6)


def test_mean_beyond_every_face(solver):
    with pytest.raises(InfeasibleError, match=r"face = 7.*from 1 to 6"):
        reweight([E(DIE, name="face") == 7], solver=solver)


def test_conflict_names_only_the_constraints_at_fault(solver):
    constraints = [E(DIE, name="x") == 3.5, P(DIE == 1, name="one") <= 0.5]
    with pytest.raises(InfeasibleError, match=r"x = 3.5 and x2 = 10.*12.5 to 18.5") as caught:
        reweight([*constraints, E(DIE**2, name="x2") == 10], solver=solver)
    assert "one <=" not in str(caught.value)


def test_repeated_feature(solver):
    with pytest.raises(InfeasibleError, match=r"x = 4.5 and 2x = 8"):
        reweight([E(DIE, name="x") == 4.5, E(2 * DIE, name="2x") == 8], solver=solver)
    result = reweight([E(DIE) == 4.5, E(2 * DIE) == 9], solver=solver)
    np.testing.assert_allclose(result.weights, JAYNES, atol=1e-8)


def test_base_weights(solver):
    result = reweight([E([0, 0, 1, 1]) == 0.6], weights=[1, 3, 2, 2], solver=solver)
    np.testing.assert_allclose(result.weights, [0.1, 0.3, 0.3, 0.3])
    assert result.solution.kl == pytest.approx(0.6 * np.log(1.2) + 0.4 * np.log(0.8))


def test_event_that_no_row_has(solver):
    with pytest.raises(InfeasibleError, match="no row has the event"):
        reweight([P(DIE > 6) == 0.2], solver=solver)


def test_base_weight_of_zero(solver):
    weights = reweight([E(DIE) == 3.5], weights=[1, 1, 1, 1, 1, 0], solver=solver).weights
    assert weights[5] == 0
    assert weights @ DIE == pytest.approx(3.5, abs=1e-9)
    assert np.diff(np.log(weights[:5]), 2) == pytest.approx(0, abs=1e-12)
    with pytest.raises(InfeasibleError, match="from 1 to 5"):
        reweight([E(DIE) == 5.5], weights=[1, 1, 1, 1, 1, 0], solver=solver)


def test_margins_give_independence(solver):
    pairs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    weights = reweight([P(pairs) == [1 / 3, 1 / 4]], solver=solver).weights
    np.testing.assert_allclose(weights, np.array([6, 2, 3, 1]) / 12)


def test_lalonde(solver):
    causaldata = pytest.importorskip("causaldata")
    controls = causaldata.cps_mixtape.load_pandas().data
    treated = causaldata.nsw_mixtape.load_pandas().data.query("treat == 1")
    names = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
    means = treated[[*names, "re78"]].astype(float).mean()
    result = reweight([E(controls[names]) == means[names[::-1]]], solver=solver)
    assert means["re78"] - result.weights @ controls["re78"] == pytest.approx(1270.735, abs=1e-3)
    assert result.ess == pytest.approx(417.677, abs=1e-3)


@pytest.mark.parametrize(
    ("constraints", "expected", "lam"),
    [
        ([P(DIE == 6) == 0], [1, 1, 1, 1, 1, 0], [np.inf]),
        ([P(DIE > 4) >= 1], [0, 0, 0, 0, 1, 1], [-np.inf]),
        ([E(DIE) == 6], [0, 0, 0, 0, 0, 1], [-np.inf]),
        ([P(DIE > 2) == 0, E(DIE) == 1.75], [1, 3, 0, 0, 0, 0], [np.inf, -np.log(3)]),
        ([P(DIE > 2) == 0, E(DIE) == 2], [0, 1, 0, 0, 0, 0], [np.inf, -np.inf]),
        ([P(DIE > 6) == 0], [1, 1, 1, 1, 1, 1], [0]),
    ],
)
def test_target_on_an_edge_gives_the_limit(solver, constraints, expected, lam):
    result = reweight(constraints, solver=solver)
    expected = np.divide(expected, sum(expected))
    np.testing.assert_allclose(result.weights, expected)
    np.testing.assert_allclose(result.solution.lam, lam)
    assert result.solution.kl == pytest.approx(sum(p * np.log(6 * p) for p in expected if p))


def test_edges_that_exclude_each_other(solver):
    with pytest.raises(InfeasibleError, match="low = 1 and high = 1"):
        reweight([P(DIE < 3, name="low") == 1, P(DIE > 4, name="high") == 1], solver=solver)


def test_targets_on_an_edge_together_give_the_limit(solver):
    weights = reweight([E(DIE) == 3.5, E(DIE**2) == 12.5], solver=solver).weights
    np.testing.assert_allclose(weights, [0, 0, 0.5, 0.5, 0, 0], atol=1e-7)
    weights = reweight([P(DIE > 2) == 0.4, P(DIE > 4) == 0.4], solver=solver).weights
    np.testing.assert_allclose(weights, [0.3, 0.3, 0, 0, 0.2, 0.2], atol=1e-7)
