import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

from pymc_maxent import ConvergenceError, E, InfeasibleError, NotNormalizableError, P, solve

CASES = json.loads((Path(__file__).parents[2] / "cases" / "univariate.json").read_text())
ERRORS = {"infeasible": InfeasibleError, "not_normalizable": NotNormalizableError}
N = pm.Normal.dist


def stated(case, x):
    for item in case["constraints"]:
        mean, target = E(eval(item["f"], vars(pt) | {"x": x})), item["F"]
        plain = {"==": mean == target, "<=": mean <= target, ">=": mean >= target}[item["op"]]
        yield mean.near(target, item["sigma"]) if "sigma" in item else plain


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reference_cases(case):
    prior, expect = (
        getattr(pm, case["prior"]["family"]).dist(**case["prior"]["params"]),
        case["expect"],
    )
    if "error" in expect:
        with pytest.raises(ERRORS[expect["error"]]):
            solve(prior, lambda x: stated(case, x))
        return
    solution, rtol = solve(prior, lambda x: list(stated(case, x))), expect["rtol"]
    if expect["lam"] is not None:
        sd = np.array([value or 1 for value in expect["sd_f"]])
        assert solution.lam * sd == pytest.approx(expect["lam"] * sd, rel=rtol, abs=rtol)
    for name in ("log_z", "kl"):
        if expect[name] is not None:
            assert getattr(solution, name) == pytest.approx(expect[name], rel=rtol, abs=rtol)
    if expect["sd"] is not None:
        mean = solution.expect(lambda x: x)
        assert mean == pytest.approx(expect["mean"], abs=rtol * expect["sd"])
        assert solution.expect(lambda x: (x - mean) ** 2) ** 0.5 == pytest.approx(
            expect["sd"], rtol
        )


GRID = np.linspace(-9, 9, 1801)
NEAR_ONE = special.logit(stats.beta(0.1, 0.1).cdf(2.0**-30))
TWO_NORMALS = pm.Mixture.dist([0.2, 0.8], [N(4, 0.5), N(8, 0.2)])


@pytest.mark.parametrize(
    ("prior", "constraint", "lam", "rtol"),
    [
        (TWO_NORMALS, lambda x: E(x) == 5.7, 0.40180, 2e-5),
        (TWO_NORMALS, lambda x: E(x).near(5.7, 2.5), 0.15939, 5e-5),
        (
            pm.NormalMixture.dist([0.5, 0.5], [0, 9], [1, 1e-6]),
            lambda x: P(x > 8) == 0.9,
            -np.log(9),
            1e-7,
        ),
        (pm.Truncated.dist(N(), lower=8), lambda x: E(x) == 30, -30, 1e-9),
        (pm.Interpolated.dist(GRID, np.exp(-(GRID**2) / 2)), lambda x: E(x) == 0.5, -0.5, 1e-4),
        (pm.CustomDist.dist(2.0, logp=lambda x, a: -a * x**2), lambda x: E(x) == 1, -4, 1e-9),
        (pm.HurdleGamma.dist(0.7, 2, 1), lambda x: P(pt.eq(x, 0)) == 0.5, np.log(3 / 7), 1e-9),
        (pm.Poisson.dist(5000), lambda x: P(pt.eq(x % 2, 0)) == 0.9, -np.log(9), 1e-9),
        (
            pm.Categorical.dist([0.5, 0.5]),
            lambda x: E(pt.as_tensor([0, 1.0])[x]) == 0.9,
            -np.log(9),
            1e-9,
        ),
        (N(0, 10), lambda x: P(pt.sin(5 * x) > 0) == 0.8, -np.log(4), 1e-8),
        (N(), lambda x: P(abs(x - 5) < 1e-6) == 0.5, np.log(2e-6 * stats.norm.pdf(5)), 1e-8),
        (pm.Gamma.dist(0.001, 1), lambda x: E(pt.log(x)) == special.digamma(0.002), -0.001, 1e-8),
        (pm.Uniform.dist(0, 1), lambda x: E(x) == 1 - 1e-8, -1e8, 1e-6),
        (pm.HalfFlat.dist(), lambda x: [E(x) == 1, E(x**2) == 2], [1, 0], 1e-8),
        (pm.Cauchy.dist(0, 1), lambda x: E(x**2) >= 2, 0, 0),
        (pm.Pareto.dist(0.5, 1), lambda x: E(pt.log(x)) == 100, -0.49, 1e-9),
        (pm.Beta.dist(0.1, 0.1), lambda x: P(x > 1 - 2.0**-30) == 0.5, NEAR_ONE, 1e-6),
        (pm.SkewStudentT.dist(a=3, b=3), lambda x: P(x > 0) == 0.9, -np.log(9), 1e-8),
    ],
)
def test_awkward_priors_and_features(prior, constraint, lam, rtol):
    np.testing.assert_allclose(solve(prior, constraint).lam, lam, rtol=rtol)


@pytest.mark.parametrize(
    ("prior", "constraints", "error", "text"),
    [
        (pm.LogNormal.dist(0, 0.1), lambda x: E(x) == 1.02, NotNormalizableError, "lighter tail"),
        (pm.Weibull.dist(0.99, 1), lambda x: E(x) == 1.2, NotNormalizableError, "outgrows"),
        (pm.DiscreteWeibull.dist(0.7, 0.5), lambda x: E(x) == 30, NotNormalizableError, "outgrows"),
        (
            pm.Beta.dist(2, 3),
            lambda x: E(1 / (1 - x)) == 3,
            NotNormalizableError,
            "infinite at x = 1",
        ),
        (N(), lambda x: E(x**3) == 1e-3, NotNormalizableError, "outgrows"),
        (pm.Flat.dist(), lambda x: P(x > 0) == 0.3, NotNormalizableError, "improper"),
        (N(), lambda x: P(x > 1) == 0, NotNormalizableError, "edge"),
        (pm.Gamma.dist(2, 1), lambda x: E(x) == 0, InfeasibleError, "0 to inf"),
        (
            N(),
            lambda x: [E(x) == 2, P(x > 0) == 0.9, E(x**2) == 3],
            InfeasibleError,
            r"2 and E\[x\*\*2\] = 3 .* about 4",
        ),
        (N(0, -1), lambda x: E(x) == 1, ValueError, "sigma > 0"),
        (N(size=2), lambda x: E(x) == 1, ValueError, "ConstraintUpdate"),
    ],
)
def test_refusals(prior, constraints, error, text):
    with pytest.raises(error, match=text):
        solve(prior, constraints)


def test_an_upper_bound_on_an_infinite_mean_binds():
    solution = solve(pm.HalfCauchy.dist(1), lambda x: E(x) <= 30)
    assert solution.lam[0] == pytest.approx(np.exp(-15 * np.pi - np.euler_gamma), rel=1e-5, abs=0)


def test_an_expectation_that_does_not_exist_is_refused():
    with pytest.raises(ConvergenceError):
        solve(pm.Cauchy.dist(0, 1), lambda x: P(x > 0) == 0.7).expect(lambda x: x)


@pytest.mark.parametrize("solver", ["cg", "iis"])
def test_other_solvers_agree(solver):
    solution = solve(pm.Gamma.dist(2, 1), lambda x: [E(x) == 3], solver=solver)
    assert solution.lam == pytest.approx([-1 / 3])


@pytest.mark.parametrize("solver", ["cg", "iis"])
@pytest.mark.parametrize("name", ["scale-loc1e6-raw-moments", "multimodal-moments-12"])
def test_other_solvers_manage_nearly_collinear_features(name, solver):
    (case,) = (case for case in CASES if case["id"] == name)
    prior = getattr(pm, case["prior"]["family"]).dist(**case["prior"]["params"])
    solution = solve(prior, lambda x: list(stated(case, x)), solver=solver)
    assert solution.kl == pytest.approx(case["expect"]["kl"], rel=case["expect"]["rtol"])


PRIORS = [
    (lambda s: N(0, s), stats.norm()),
    (lambda s: pm.Gamma.dist(0.7, 1 / s), stats.gamma(0.7)),
    (lambda s: pm.StudentT.dist(4, sigma=s), stats.t(4)),
    (lambda s: pm.LogNormal.dist(np.log(s), 0.8), stats.lognorm(0.8)),
    (lambda s: pm.Uniform.dist(-s, 2 * s), stats.uniform(-1, 3)),
    (lambda s: pm.Laplace.dist(0, s), stats.laplace()),
]
FEATURES = [
    lambda xp, z, c: xp.tanh(z - c),
    lambda xp, z, c: z > c,
    lambda xp, z, c: xp.minimum(abs(z - c), 2),
    lambda xp, z, c: xp.exp(-((z - c) ** 2)),
]


def random_problem(seed):
    """Choose λ, and find by QUADPACK the targets that it gives. Returns solve's arguments and λ."""
    rng = np.random.default_rng(seed)
    (prior, known), scale = PRIORS[rng.integers(len(PRIORS))], 10 ** rng.uniform(-8, 8)
    chosen = rng.choice(len(FEATURES), rng.integers(1, 4), replace=False)
    places, lam = rng.uniform(0.2, 1.5, len(chosen)), rng.normal(0, 2, len(chosen))

    def features(xp, z):
        return [FEATURES[i](xp, z, c) for i, c in zip(chosen, places, strict=True)]

    def integrand(z):
        f = np.array(features(np, z), dtype=float)
        return np.append(1, f) * known.pdf(z) * np.exp(-lam @ f)

    cuts = np.unique(
        np.clip([-np.inf, 0, *places, *(places - 2), *(places + 2), np.inf], *known.support())
    )
    total = sum(integrate.quad_vec(integrand, a, b, epsrel=1e-11)[0] for a, b in pairwise(cuts))
    units = 10 ** rng.uniform(-8, 8, len(lam))
    targets = units * total[1:] / total[0]

    def constraints(x):
        return [
            E(u * f) == t for u, f, t in zip(units, features(pt, x / scale), targets, strict=True)
        ]

    return prior(scale), constraints, lam / units


@pytest.mark.parametrize("seed", range(12))
def test_random_problems_at_any_scale(seed):
    prior, constraints, lam = random_problem(seed)
    np.testing.assert_allclose(solve(prior, constraints).lam, lam, rtol=1e-5)
