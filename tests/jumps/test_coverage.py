"""A warp is used only where it covers the event, so that no piece goes unsampled."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

from pymc_maxent import E, P
from tests.cases.updating import posterior_of, update_of


def pair():
    with pm.Model() as model:
        return model, pm.Normal("a", 1, 1), pm.Normal("b", 2, 2), pm.Gamma("s", 4, 4)


@pytest.mark.parametrize(
    ("event", "is_covered"),
    [
        (lambda a, b, s: a + b > 4, True),
        (lambda a, b, s: b / s > 3, True),
        (lambda a, b, s: a + s * b > 4, True),
        (lambda a, b, s: (a - b > 0) & (a - b < 1), True),
        (lambda a, b, s: abs(a - b) > 3, True),
        (lambda a, b, s: b / a > 3, False),
        (lambda a, b, s: (b / a > 3) & (b / a < 6), False),
        (lambda a, b, s: (a + 4) * (b + 8) > 50, False),  # a second piece that no draw shows
        (lambda a, b, s: (a > 1) & (b > -8), False),
        (lambda a, b, s: (pt.stack([a, b + 9]) > 1).all(), False),
    ],
)
def test_which_events_are_warped(event, is_covered):
    model, *variables = pair()
    update = update_of(model, P(event(*variables)) == 0.85, tol=0.05)
    names = {
        getattr(transform, "name", None) for transform in update.model.rvs_to_transforms.values()
    }
    assert ("jumps" in names) == is_covered


@pytest.mark.parametrize(
    ("event", "target"),
    [
        (lambda a, b: (b / a > 3) & (b / a < 6), 0.9),
        (lambda a, b: b / a > 3, 0.8),
        (lambda a, b: a * (b - 1) > 2, 0.95),
    ],
)
def test_an_event_with_a_second_piece(event, target):
    model, a, b, _ = pair()
    fit = posterior_of(update_of(model, P(event(a, b)) == target), 5000)
    x, y = np.meshgrid(np.linspace(-5, 7, 2000), np.linspace(-10, 14, 2001))
    inside = event(x, y)
    weights = special.softmax(np.where(inside, -((x - 1) ** 2) / 2 - (y - 2) ** 2 / 8, -np.inf))
    piece = (event(fit["a"], fit["b"]) & (fit["a"] < 0)).values.astype(float)
    assert piece.mean() == pytest.approx(
        target * weights[x < 0].sum(), abs=min(0.012, 4 * az.mcse(piece))
    )


def test_check_fails_chains_that_disagree_on_a_constrained_variable():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
    update, rng = update_of(model, E(a * b) == 0.5), np.random.default_rng(0)
    lam = update.solution.lam[0]
    draws = rng.multivariate_normal([0, 0], np.linalg.inv([[1, lam], [lam, 1]]), (4, 1000))
    assert update.check(az.from_dict({"posterior": {"a": draws[..., 0], "b": draws[..., 1]}})).ok
    # Each chain keeps to one sign of a + b, which leaves a·b and the pooled draws right.
    draws *= (np.sign(draws.sum(axis=-1)) * np.array([[1], [-1], [1], [-1]]))[..., None]
    report = update.check(az.from_dict({"posterior": {"a": draws[..., 0], "b": draws[..., 1]}}))
    assert not report.ok
    assert "chains disagree on" in report.message
