import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import expit

from pymc_maxent.graph.basic import evaluate, substitute
from pymc_maxent.model.slopes import smoothed

x, k = pt.dvector("x"), pt.lscalar("k")
AT = np.array([0.3, -0.2])
A, B = expit(AT / 0.5)


def at(graph, point=AT):
    return evaluate(
        substitute([graph], {x: pt.as_tensor(point), k: pt.constant(2, dtype="int64")})
    )[0]


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        (x > 0, [A, B]),
        (x[0] <= 0, 1 - A),
        ((x[0] > 0) & (x[1] > 0), A * B),
        ((x[0] > 0) | ~(x[1] > 0), 1 - (1 - A) * B),
        ((x > 0).astype("int8").sum(), A + B),
        ((x > 0).all(), A * B),
        ((x > 0).any(), 1 - (1 - A) * (1 - B)),
        ((x > 0).mean(), (A + B) / 2),
        (pt.stack([x[0] > 0, x[1] > 0])[1], B),
        (pt.switch(x[0] > 0, 3.0, x[1]), 3 * A - 0.2 * (1 - A)),
        ((x[0] > 0) & (k > 1), A),
        ((x[0] > 0) * x[1], -0.2 * A),
    ],
)
def test_comparisons_become_sigmoids(feature, expected):
    np.testing.assert_allclose(at(smoothed(feature, lambda *_: 0.5)), expected)
    np.testing.assert_allclose(at(smoothed(feature, lambda *_: 1e-4)), at(feature), atol=1e-12)


@pytest.mark.parametrize(
    "feature",
    [
        k > 1,
        x**2,
        x[(x[0] > 0).astype("int64")],
        pt.as_tensor([1.0, 2.0]) > 1.5,
        pm.Poisson.dist(pm.Exponential.dist(1)) > 1,
    ],
)
def test_what_has_no_slope_is_left_alone(feature):
    assert smoothed(feature, lambda *_: 0.5) is feature


def test_a_width_of_none_keeps_the_jump():
    feature = x > 0
    assert smoothed(feature, lambda *_: None) is feature


def test_walls_and_undefined_branches_stay_sharp():
    wall = smoothed(pt.switch(x > 0, 0.0, -np.inf), lambda *_: 0.5)
    np.testing.assert_array_equal(at(wall), [0, -np.inf])
    assert at(smoothed(pt.switch(x > 0, pt.log(x), 7.0), lambda *_: 0.5))[1] == 7
