import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from pymc_maxent.graph.basic import evaluate, substitute
from pymc_maxent.graph.inversion import guarded_roots, roots

x, a = pt.dscalar("x"), pt.dscalar("a")
NAN = np.nan

CASES = {
    "affine, x twice": (3 * x - (x + 1) / 2 - 2, [1.0]),
    "through a dot": (pt.stack([x, 2.0, -x]) @ np.array([3.0, 1, 1]), [-1.0]),
    "through a join": (pt.concatenate([x[None], np.ones(2)]).sum(), [-2.0]),
    "exp": (pt.exp(2 * x) - 5, [np.log(5) / 2]),
    "exp never negative": (pt.exp(x) + 1, [NAN]),
    "log of log1p": (pt.log(pt.log1p(x)) - 1, [np.expm1(np.e)]),
    "sigmoid": (0.2 - pt.sigmoid(1 - x), [1 - special.logit(0.2)]),
    "softplus": (pt.softplus(x) - 2, [np.log(np.expm1(2))]),
    "tanh": (pt.tanh(x) + 0.5, [np.arctanh(-0.5)]),
    "sqrt": (pt.sqrt(x) - 3, [9.0]),
    "sqrt never negative": (pt.sqrt(x) + 3, [NAN]),
    "reciprocal": (2 / (x + 1) - 4, [-0.5]),
    "odds": (pt.log(x / (1 - x)) - 1, [special.expit(1)]),
    "abs": (abs(x - 1) - 2, [-1.0, 3.0]),
    "abs touches": (abs(x - 1), [NAN, 1.0]),
    "even power": ((x - 1) ** 4 - 16, [-1.0, 3.0]),
    "x * x": (x * x - 4, [-2.0, 2.0]),
    "odd power": (x**3 + 8, [-2.0]),
    "fractional power": (x**1.5 - 8, [4.0]),
    "exponent": (2.0**x - 8, [3.0]),
    "cast": (pt.exp(x).astype("float32") - 1, [0.0]),
    "maximum": (pt.maximum(x, 1) - 0.5, [NAN]),
    "switch": (pt.where(x > 0, x, 2 * x) + 1, [NAN, -0.5]),
    "flat": (0 * x + 1, [NAN]),
}


def test_roots_match_closed_forms():
    found = {name: roots(expression, x) for name, (expression, _) in CASES.items()}
    values = evaluate([pt.stack(own) for own in found.values()])
    for (name, (_, expected)), value in zip(CASES.items(), values, strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    "expression", [pt.sin(x), pt.exp(x) + x, x.astype("int64") - 1, x * (x + 1) - 1, pt.floor(x)]
)
def test_none_where_it_cannot_invert(expression):
    assert roots(expression, x) is None


def test_no_roots_without_x():
    assert roots(a - 1, x) == []


def test_each_element_has_its_own_root():
    (root,) = evaluate(roots(pt.exp(x * np.array([1.0, 2])) - np.array([3.0, 5]), x))
    np.testing.assert_allclose(root, [np.log(3), np.log(5) / 2])


@pytest.mark.parametrize(("at", "expected"), [(2.0, 0.5), (-2.0, 0.0)])
def test_gradient_is_right_and_never_nan(at, expected):
    ((value, _),) = guarded_roots(pt.exp(x) - a, x)
    (slope,) = evaluate(substitute([pt.grad(value, a)], {a: pt.constant(np.float64(at))}))
    assert slope == pytest.approx(expected)


def test_roots_look_through_indexing_and_stacking():
    rows = pt.exp(x + np.array([1.0, 2, 3]))[[2, 0]][:, None] - np.array([1.0, np.e])
    stacked = pt.stack([pt.exp(x), pt.sqrt(x)]) - np.array([np.e, 3])
    table, first, second = evaluate([*roots(rows, x), *roots(stacked, x)])
    np.testing.assert_allclose(table, [[-3, -2], [-1, 0]], atol=1e-15)
    np.testing.assert_allclose([first, second], [[1, NAN], [NAN, 9]])
