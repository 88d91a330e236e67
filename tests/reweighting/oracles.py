"""Answers that owe nothing to the package's solvers."""

import numpy as np
from scipy import optimize, special


def tilted(f, lam, base=None):
    """Weights with known multipliers. Their means are targets whose answer is these weights."""
    with np.errstate(divide="ignore"):
        return special.softmax((0 if base is None else np.log(base)) - f @ lam)


def kl(weights, base=None):
    base = np.full(len(weights), 1 / len(weights)) if base is None else base / base.sum()
    return special.rel_entr(weights, base).sum()


def primal(n, equal=(), at_least=(), penalty=lambda w: 0.0):
    """The least divergence from equal weights, searched for over the weights themselves."""
    constraints = [{"type": "eq", "fun": lambda z, g=g: g(special.softmax(z))} for g in equal]
    constraints += [{"type": "ineq", "fun": lambda z, g=g: g(special.softmax(z))} for g in at_least]
    found = optimize.minimize(
        lambda z: kl(special.softmax(z)) + penalty(special.softmax(z)),
        np.zeros(n),
        method="SLSQP",
        constraints=constraints,
        options={"ftol": 1e-14, "maxiter": 1000},
    )
    assert found.success, found.message
    return special.softmax(found.x)


def assert_optimal(result, f, lower, upper, base=None):
    """The Karush–Kuhn–Tucker conditions, which only the answer meets."""
    weights, lam = np.asarray(result.weights), result.solution.lam
    centre = np.median(f, axis=0)
    np.testing.assert_allclose(weights, tilted(f - centre, lam, base), rtol=1e-7, atol=1e-300)
    mean = weights @ (f - centre)
    slack = 1e-8 * np.sqrt(weights @ (f - centre - mean) ** 2) + 1e-14 * np.abs(centre)
    above, below = mean - (upper - centre), (lower - centre) - mean
    assert np.all((above <= slack) & (below <= slack))
    assert np.all((lam <= 0) | (np.abs(above) <= slack))
    assert np.all((lam >= 0) | (np.abs(below) <= slack))
