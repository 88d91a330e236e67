"""What the figures draw, read back from the backend that only records it."""

import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_maxent import (
    ConstraintUpdate,
    E,
    InfeasibleError,
    P,
    analytic,
    plot_constraints,
    plot_tradeoff,
    plot_update,
    solve,
)


def drawn(figure, visual):
    return list(figure.viz[visual].values) if visual in figure.viz else []


@pytest.fixture(scope="module")
def gamma():
    """Gamma(3, 1) becomes Gamma(3, 2)."""
    with pm.Model() as model:
        x = pm.Gamma("x", 3, 1)
    return ConstraintUpdate(model, [E(x) == 1.5])


@pytest.fixture(scope="module")
def fitted():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        x, z = pm.Normal("x", dims="side"), pm.Normal("z")
        pm.Normal("y", x[0], 1, observed=4.0)
    constraints = [E(x + z) == [1, 0.5], P(z > 1) <= 0.1, E(z**2).between(0.1, 3)]
    update = ConstraintUpdate(model, constraints, on="prior", random_seed=1)
    rng = np.random.default_rng(1)
    fit = {"x": rng.normal(3, 0.5, (2, 500, 2)), "z": rng.normal(0, 1, (2, 500))}
    return update, az.from_dict({"posterior": fit}, dims={"x": ["side"]})


def test_plot_update_draws_both_densities_the_analytic_one_and_the_target(gamma):
    figure = plot_update(gamma, draws=20_000, backend="none")
    (before, after), (exact,) = drawn(figure, "dist"), drawn(figure, "analytic")
    x = before["x"]
    np.testing.assert_allclose(before["y"], stats.gamma.pdf(x, 3), atol=0.03)
    np.testing.assert_allclose(after["y"], stats.gamma.pdf(x, 3, scale=0.5), atol=0.07)
    np.testing.assert_allclose(exact["y"], stats.gamma.pdf(x, 3, scale=0.5), rtol=1e-6)
    assert [line["x"] for line in drawn(figure, "target")] == [1.5]


def test_plot_update_shows_an_event_as_a_threshold_and_the_fit_as_a_third_curve(fitted):
    figure = plot_update(*fitted, draws=500, backend="none")
    assert list(figure.viz["plot"].panel.values) == ["x + z[0]", "x + z[1]", "z", "z**2"]
    assert list(figure.aes["color"].group.values) == ["before", "after", "after data", "target"]
    assert [line["x"] for line in drawn(figure, "threshold")] == [1]
    assert [line["x"] for line in drawn(figure, "target")] == [1, 0.5, 0.1, 3]
    named = plot_update(*fitted, var_names="x", draws=500, backend="none")
    assert list(named.viz["plot"].panel.values) == ["x[left]", "x[right]"]


def test_plot_update_draws_integers_as_bars():
    with pm.Model() as model:
        face = pm.DiscreteUniform("face", 1, 6)
    figure = plot_update(ConstraintUpdate(model, [E(face) == 4.5]), draws=20_000, backend="none")
    before, after = (bars["y_top"][1::4] for bars in drawn(figure, "dist"))
    np.testing.assert_allclose(before, 1 / 6, atol=0.01)
    np.testing.assert_allclose(after, [0.054, 0.079, 0.114, 0.165, 0.240, 0.347], atol=0.01)


def test_plot_constraints_measures_from_the_target_in_standard_deviations(gamma):
    before, after = drawn(plot_constraints(gamma, backend="none"), "point")
    assert (*before["x"], *after["x"]) == pytest.approx((1.5 / (3**0.5 / 2), 0), abs=1e-6)
    draws = np.random.default_rng(2).gamma(3, 0.6, (4, 1000))
    figure = plot_constraints(gamma, az.from_dict({"posterior": {"x": draws}}), backend="none")
    (bar,) = drawn(figure, "interval")
    expected = (draws.mean() + np.array([-2, 2]) * draws.std() / 4000**0.5 - 1.5) / (3**0.5 / 2)
    np.testing.assert_allclose(bar["x"], expected, atol=0.005)


def test_plot_constraints_takes_a_stored_solution_and_shades_what_is_allowed():
    solution = solve(pm.Normal.dist(), lambda x: [E(x).between(1, 1.5), E(x**2) <= 1e3])
    figure = plot_constraints(solution.to_datatree(), backend="none")
    band = next(item for item in drawn(figure, "target") if item["function"] == "fill_between_y")
    assert band["x"][0] == pytest.approx(0, abs=1e-6)
    assert band["x"][1] == pytest.approx(0.5)


def test_plot_tradeoff_follows_the_closed_form_and_says_why_it_stops():
    targets = np.array([-1, 0.5, 1, 2])
    figure = plot_tradeoff(
        lambda t: analytic(pm.Exponential.dist(1), lambda x: [E(x) == t]), targets, backend="none"
    )
    kl, lam = (curve["y"] for curve in drawn(figure, "curve"))
    t = np.where(targets > 0, targets, np.nan)
    np.testing.assert_allclose([kl, lam], [t - 1 - np.log(t), 1 / t - 1], atol=1e-7)
    assert {text["string"] for text in drawn(figure, "reason")} == {"impossible"}
    heavy = plot_tradeoff(
        lambda t: solve(pm.LogNormal.dist(), lambda x: [E(x) == t]), [1, 3], backend="none"
    )
    assert {text["string"] for text in drawn(heavy, "reason")} == {"no tilt exists"}


def test_every_figure_renders_with_matplotlib(fitted, tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    die = pm.DiscreteUniform.dist(1, 6)
    for figure in (
        plot_update(*fitted, draws=300, col_wrap=2, visuals={"dist": {"width": 3}, "face": False}),
        plot_constraints(*fitted, figure_kwargs={"figsize": (7, 3)}),
        plot_tradeoff(lambda t: solve(die, lambda x: [E(x) == t]), [2, 4, 7]),
    ):
        figure.savefig(tmp_path / "figure.png")
        assert isinstance(figure, az.PlotCollection)
        assert not drawn(figure, "face")
    pyplot.close("all")


def test_refusals(gamma):
    with pytest.raises(ValueError, match="no visuals named"):
        plot_constraints(gamma, visuals={"colour": False}, backend="none")
    with pytest.raises(ValueError, match="named 'nope'"):
        plot_update(gamma, var_names=["nope"], backend="none")
    with pytest.raises(ImportError, match=r"pymc-maxent\[plot\]"):
        plot_constraints(gamma, backend="absent")
    with pytest.raises(TypeError, match="ConstraintUpdate"):
        plot_update(gamma.solution)
    with pytest.raises(TypeError, match="function of the target"):
        plot_tradeoff(gamma, [1, 2])
    with pytest.raises(InfeasibleError):
        plot_tradeoff(lambda t: solve(pm.Beta.dist(2, 2), lambda x: [E(x) == t]), [2, 3])


def test_importing_the_package_loads_no_plotting_library():
    code = "import sys, pymc_maxent; print({'matplotlib', 'arviz_plots'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
