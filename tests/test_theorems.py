"""What Davis and Dębowski prove, as properties of the solvers on randomly drawn problems."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, optimize, special

from pymc_maxent import E, NotNormalizableError, solve
from pymc_maxent.solvers.dual import Nodes, Targets, node_moments, target_term, tilt_nodes
from pymc_maxent.solvers.fit import fit_nodes

SEEDS = range(8)


def problem(seed, states=12, features=3):
    """A lopsided prior on a few states, features, and targets that some distribution meets."""
    rng = np.random.default_rng(seed)
    p0 = rng.dirichlet(np.full(states, 2.0))
    f = rng.gamma(2, size=(features, states)) - 1
    return rng, p0, f, f @ rng.dirichlet(np.full(states, 3.0))


def exactly(values):
    values = np.atleast_1d(values).astype(float)
    return Targets(values, values, np.zeros(len(values)), np.zeros(len(values)))


def update(p0, f, targets):
    fit = fit_nodes(Nodes(np.atleast_2d(f).astype(float), np.log(p0)), exactly(targets))
    assert fit.converged
    return fit


def kl(p, q):
    return special.rel_entr(p, q).sum()


# Davis's condition (b): updating u, and updating f(u) as a variable of its own, agree.


@pytest.mark.parametrize("seed", SEEDS)
def test_states_with_the_same_feature_can_be_merged(seed):
    rng, p0, _, _ = problem(seed, states=40)
    f = rng.permutation(np.arange(40) % 5)
    target = rng.uniform(0.5, 3.5)
    on_u, on_f = update(p0, f, target), update(np.bincount(f, p0), np.arange(5), target)
    np.testing.assert_allclose(on_u.lam, on_f.lam, rtol=1e-7)
    np.testing.assert_allclose(np.bincount(f, on_u.weights), on_f.weights, rtol=1e-7)


@pytest.mark.parametrize(
    ("prior", "f", "pushed_forward", "target"),
    [
        (lambda: pm.Normal.dist(), pt.square, lambda: pm.ChiSquared.dist(1), 2.5),
        (lambda: pm.Normal.dist(0.2, 0.7), pt.exp, lambda: pm.LogNormal.dist(0.2, 0.7), 0.9),
        (lambda: pm.Beta.dist(2, 1), lambda u: -pt.log(u), lambda: pm.Exponential.dist(2), 1.3),
    ],
)
def test_a_feature_can_be_updated_as_a_variable(prior, f, pushed_forward, target):
    on_u = solve(prior(), lambda u: [E(f(u)) == target])
    on_f = solve(pushed_forward(), lambda x: [E(x) == target])
    assert (*on_u.lam, on_u.log_z, on_u.kl) == pytest.approx(
        (*on_f.lam, on_f.log_z, on_f.kl), rel=1e-7
    )
    assert on_u.expect(lambda u: pt.tanh(f(u))) == pytest.approx(on_f.expect(pt.tanh), rel=1e-7)


# His condition (c): independent systems can be updated apart or together.


@pytest.mark.parametrize("seed", SEEDS)
def test_independent_systems_stay_independent(seed):
    (_, p1, f1, target1), (_, p2, f2, target2) = problem(seed, 7, 2), problem(seed + 100, 5, 1)
    first, second = update(p1, f1, target1), update(p2, f2, target2)
    features = np.vstack([np.repeat(f1, 5, axis=1), np.tile(f2, 7)])
    joint = update(np.kron(p1, p2), features, np.append(target1, target2))
    np.testing.assert_allclose(joint.lam, np.append(first.lam, second.lam), rtol=1e-6)
    np.testing.assert_allclose(joint.weights, np.kron(first.weights, second.weights), rtol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_constraint_on_a_sum_shares_one_multiplier_only_at_its_own_split(seed):
    (_, p1, (f1,), (target1,)), (_, p2, (f2,), (target2,)) = (
        problem(seed, 7, 1),
        problem(seed + 100, 5, 1),
    )
    total = update(np.kron(p1, p2), np.add.outer(f1, f2).ravel(), target1 + target2)
    share = np.repeat(f1, 5) @ total.weights
    first, second = update(p1, f1, share), update(p2, f2, target1 + target2 - share)
    np.testing.assert_allclose([first.lam, second.lam], [total.lam, total.lam], rtol=1e-6)
    assert (
        update(p1, f1, share + 0.02).lam
        < total.lam
        < update(p2, f2, target1 + target2 - share - 0.02).lam
    )


def test_davis_identity_holds_for_a_field_that_vanishes_at_the_edge():
    """Eq. 19 on an exponential prior, whose log density has slope −1."""
    solution = solve(pm.Exponential.dist(1), lambda x: [E(x**2) == 0.5])
    lam = solution.lam[0]
    for v in (lambda x: x, pt.sin, lambda x: x**2 / (1 + x)):
        left = solution.expect(lambda x, v=v: pt.grad(v(x), x) - v(x))
        assert left == pytest.approx(lam * solution.expect(lambda x, v=v: v(x) * 2 * x), rel=1e-6)
    # For v = 1 the two sides differ by the density at 0, which is 1 / Z.
    gap = lam * solution.expect(lambda x: 2 * x) + 1
    assert gap == pytest.approx(np.exp(-solution.log_z), rel=1e-6)


# Dębowski's theorems.


@pytest.mark.parametrize("seed", SEEDS)
def test_the_derivatives_of_log_z_are_the_moments(seed):
    rng, p0, f, _ = problem(seed)
    nodes, lam, h = Nodes(f, np.log(p0)), rng.normal(0, 0.5, 3), 1e-4

    def log_z(lam):
        return special.logsumexp(-lam @ f, b=p0)

    def slope(at):
        return np.array([log_z(at + d) - log_z(at - d) for d in h * np.eye(3)]) / (2 * h)

    value, weights = tilt_nodes(nodes, lam)
    mean, cov = node_moments(nodes, weights)
    assert value == pytest.approx(log_z(lam))
    np.testing.assert_allclose(-mean, slope(lam), atol=1e-6)
    curvature = [(slope(lam + d) - slope(lam - d)) / (2 * h) for d in h * np.eye(3)]
    np.testing.assert_allclose(cov, curvature, atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_dual_is_convex_and_least_at_the_solution(seed):
    rng, p0, f, targets = problem(seed)

    def dual(lam):
        return tilt_nodes(Nodes(f, np.log(p0)), lam)[0] + target_term(exactly(targets), lam)

    fit = update(p0, f, targets)
    assert -dual(fit.lam) == pytest.approx(kl(fit.weights, p0))
    for (a, b), t in zip(rng.normal(0, 2, (50, 2, 3)), rng.random(50), strict=True):
        assert dual(t * a + (1 - t) * b) < t * dual(a) + (1 - t) * dual(b)
        assert dual(fit.lam + 0.01 * a) > dual(fit.lam)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_other_distribution_that_meets_the_constraints_has_lower_kl(seed):
    rng, p0, f, targets = problem(seed)
    p = update(p0, f, targets).weights
    np.testing.assert_allclose(f @ p, targets, atol=1e-8)
    free = linalg.null_space(np.vstack([np.ones(len(p)), f]))
    for direction in rng.normal(size=(50, free.shape[1])) @ free.T:
        q = p + direction * rng.uniform(0.01, 1) * np.min(p / np.abs(direction))
        assert kl(q, p0) > kl(p, p0)
        assert kl(q, p0) == pytest.approx(kl(q, p) + kl(p, p0), abs=1e-7)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_minimising_kl_directly_gives_the_same_distribution(seed):
    _, p0, f, targets = problem(seed)
    primal = optimize.minimize(
        kl, p0, args=(p0,), method="SLSQP", bounds=[(1e-12, 1)] * len(p0), tol=1e-13,
        constraints={"type": "eq", "fun": lambda p: np.append(f @ p - targets, p.sum() - 1)},
    )  # fmt: skip
    np.testing.assert_allclose(update(p0, f, targets).weights, primal.x, atol=1e-5)


def test_lambda_is_the_price_of_the_target_and_the_variance_its_stiffness():
    h = 1e-3
    low, mid, high = (
        solve(pm.Weibull.dist(1.5, 2), lambda x, t=t: [E(x) == t]) for t in (3 - h, 3, 3 + h)
    )
    assert (high.kl - low.kl) / (2 * h) == pytest.approx(-mid.lam[0], rel=1e-5)
    assert (high.lam[0] - low.lam[0]) / (2 * h) == pytest.approx(-1 / mid.sd[0] ** 2, rel=1e-5)


def test_three_moments_on_the_line_have_no_maximum_entropy_density():
    with pytest.raises(NotNormalizableError):
        solve(pm.Flat.dist(), lambda x: [E(x) == 0, E(x**2) == 1, E(x**3) == 0.5])
