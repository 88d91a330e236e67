"""Inputs large enough for subsamples, blocks, threads and BFGS, and random ones of every kind."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

from pymc_maxent import E, InfeasibleError, P, reweight
from pymc_maxent.reweighting import expectations
from pymc_maxent.solvers import rows as table
from tests.reweighting.oracles import assert_optimal, tilted

N = 200_000


def normal(rng):
    return rng.normal(size=(N, 6)) + rng.normal(size=(N, 1))


def categories(rng):
    chances = np.geomspace(1, 1e-4, 6)
    return np.eye(6)[rng.choice(6, N, p=chances / chances.sum())]


TABLES = {
    "normal": normal,
    "by column": lambda rng: np.asfortranarray(normal(rng)),
    "sorted": lambda rng: np.sort(normal(rng), axis=0),
    "offset": lambda rng: normal(rng) * np.geomspace(1e-3, 1e3, 6) + 1e3,
    "float32": lambda rng: normal(rng).astype("float32"),
    "heavy tails": lambda rng: rng.standard_t(2.5, (N, 6)),
    "rare categories": categories,
    "wide": lambda rng: rng.normal(size=(3000, 200)) + rng.normal(size=(3000, 1)),
    "wide and collinear": lambda rng: rng.normal(size=(5000, 80)) @ rng.normal(size=(80, 80)),
    "raking": lambda rng: np.eye(20)[rng.integers(20, size=(20_000, 5))].reshape(-1, 100),
}


@pytest.mark.parametrize("kind", TABLES)
def test_hard_tables_are_solved_the_quick_way(kind, monkeypatch):
    monkeypatch.delattr(expectations, "_minimise")
    rng = np.random.default_rng(0)
    data = TABLES[kind](rng)
    f = data.astype(float)
    shape = np.tanh((f - f.mean(axis=0)) / f.std(axis=0))
    target = tilted(shape, rng.normal(size=f.shape[1]) / np.sqrt(f.shape[1])) @ f
    assert_optimal(reweight(E(data) == target), f, target, target)
    base = rng.exponential(size=len(f)) * (np.arange(len(f)) > len(f) // 100)
    assert_optimal(reweight(E(data) >= target, weights=base), f, target, np.inf, base)


@pytest.mark.parametrize("solver", ["newton", "cg"])
def test_effective_size_of_one_percent(solver):
    f, lam = normal(np.random.default_rng(1)), np.full(6, 0.35)
    result = reweight(E(f) == tilted(f, lam) @ f, solver=solver)
    assert result.ess < 0.02 * N
    np.testing.assert_allclose(result.solution.lam, lam, rtol=1e-8)


def test_edges_and_conflicts_on_many_rows():
    f = categories(np.random.default_rng(2))
    shares = np.array([0.5, 0.2, 0, 0.2, 0.1, 0])
    for data in (f, sparse.csr_array(f)):
        np.testing.assert_allclose(reweight(P(data) == shares).weights, f @ (shares / f.sum(0)))
    with pytest.raises(InfeasibleError, match=r"\[0\] = 0.6, P\[f\]\[1\] = 0.6.*add up to 1.24"):
        reweight(P(f) == [0.6, 0.6, 0.01, 0.01, 0.01, 0.01])


def test_powers_of_a_distant_feature():
    x = np.random.default_rng(3).normal(size=1000)
    expected = tilted(np.c_[x, x**2], [0.3, 0.2])
    f = np.c_[x + 1e4, (x + 1e4) ** 2]
    np.testing.assert_allclose(reweight(E(f) == expected @ f).weights, expected, rtol=1e-5)


def peak_memory(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "state",
    [
        lambda f: E(f) == 0.02,
        lambda f: E(f[:, 1:]).between(0.02, 0.03),
        lambda f: E(pd.DataFrame(f, copy=False)) == 0.02,
        lambda f: E(pd.DataFrame(f, copy=False).assign(flag=f[:, 0] > 0)) >= 0.02,
        lambda f: [E(column) == 0.02 for column in f.T],
    ],
    ids=["matrix", "slice", "frame", "mixed frame", "columns"],
)
def test_a_float64_matrix_is_not_copied(state, monkeypatch):
    monkeypatch.setattr(table, "MAX_THREADS", 2)  # each has a block of its own
    f = np.random.default_rng(4).normal(size=(100_000, 60))
    constraints = state(f)
    result, peak = peak_memory(lambda: reweight(constraints))
    assert peak < f.nbytes / 4
    assert np.all(np.asarray(result.weights) @ f[:, 1:] > 0.02 - 1e-8)


@pytest.mark.parametrize("solver", ["cg", "iis"])
def test_thousands_of_sparse_constraints_need_no_hessian(solver):
    rng, n, m = np.random.default_rng(5), 30_000, 3000
    f = sparse.random_array((n, m), density=0.002, format="csr", rng=rng)
    lam = rng.normal(size=m) / 5
    target = tilted(f, lam) @ f
    result, peak = peak_memory(lambda: reweight(E(f) == target, solver=solver))
    assert peak < 8 * m * m / 3
    np.testing.assert_allclose(result.solution.lam, lam, atol=1e-7)


@pytest.mark.parametrize("solver", ["newton", "cg", "iis"])
def test_sparse_beside_dense(solver):
    rng = np.random.default_rng(6)
    flags, year = sparse.csr_array(rng.random((500, 4)) < 0.1), rng.normal(2000, 3, 500)
    lam = np.array([0.5, -0.5, 1, 0, 0.1])
    expected = tilted(np.c_[flags.toarray(), year], lam)
    result = reweight([P(flags) == expected @ flags, E(year) == expected @ year], solver=solver)
    np.testing.assert_allclose(result.solution.lam, lam, atol=1e-8)


def test_iterative_scaling_will_not_shift_sparse_features():
    with pytest.raises(ValueError, match=r"shifting E\[f\]\[1\].*solver='cg'"):
        reweight(E(sparse.csr_array([[1, 0], [0, -1], [0, 1]])) == 0.1, solver="iis")


@pytest.mark.parametrize("seed", range(40))
def test_random_statements_are_met_or_rightly_refused(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(10, 300), rng.integers(1, 7)
    makers = [rng.standard_normal, rng.standard_exponential, lambda n: rng.random(n) < 0.4]
    z = np.column_stack([makers[rng.integers(3)](n) for _ in range(m)]) + 0.0
    goal = z.mean(axis=0) + rng.normal(size=m) * z.std(axis=0) * rng.choice([0.2, 1.0])
    low = goal - rng.choice([0, 0, 0.2, np.inf], m)
    high = goal + np.where(low == goal, rng.choice([0, 0, np.inf], m), 0)
    base = rng.exponential(size=n)
    sides, bounds = np.vstack([z.T, -z.T]), np.append(high, -low)
    finite = np.isfinite(bounds)
    is_feasible = optimize.linprog(base, sides[finite], bounds[finite], [np.ones(n)], [1]).success

    scale, shift = 10.0 ** rng.integers(-8, 9, m), rng.choice([0, 100], m)
    f, lower, upper = ((x + shift) * scale for x in (z, low, high))
    for solver in ("newton", "cg", "iis"):
        if is_feasible:
            result = reweight(E(f).between(lower, upper), weights=base, solver=solver)
            assert_optimal(result, f, lower, upper, base)
        else:
            with pytest.raises(InfeasibleError):
                reweight(E(f).between(lower, upper), weights=base, solver=solver)
