"""Random statements at scales from 1e−8 to 1e8, judged by independent oracles.

Run as python -m benchmarks.stress [kind ...]. Every outcome should be right, or a named error.
"""

import sys
from collections import Counter
from multiprocessing import get_context

import numpy as np
import pymc as pm
from scipy import optimize, special

from benchmarks.pairs import two_variables
from pymc_maxent import (
    ConstraintUpdate,
    E,
    InfeasibleError,
    MaxEntError,
    NotNormalizableError,
    reweight,
    solve,
)
from tests.routes.exact.test_solve import random_problem


def one_variable(seed):
    """Targets that a chosen λ gives, by QUADPACK."""
    prior, constraints, lam = random_problem(seed)
    return np.allclose(solve(prior, constraints).lam, lam, rtol=1e-5, atol=0)


def heavy_tail(seed):
    """The mean of a heavy tail can be lowered, but not raised."""
    rng = np.random.default_rng(seed)
    scale, shape, ratio = 10 ** rng.uniform(-8, 8), rng.uniform(0.2, 0.95), rng.uniform(0.5, 1.5)
    prior, mean = [
        (pm.LogNormal.dist(np.log(scale), shape), np.exp(shape**2 / 2)),
        (pm.Weibull.dist(shape, scale), special.gamma(1 + 1 / shape)),
        (pm.InverseGamma.dist(1 + 1 / shape, scale), shape),
    ][seed % 3]
    try:
        return solve(prior, lambda x: [E(x) == ratio * mean * scale]).lam[0] > 0 and ratio < 1
    except NotNormalizableError:
        return ratio > 1


def table(seed):
    """Feasibility by linear programming; then the weights must meet the targets and be a tilt."""
    rng = np.random.default_rng(seed)
    m = rng.integers(1, 6)
    f, target, unit = rng.standard_t(4, (40, m)), rng.normal(0, 1, m), 10 ** rng.uniform(-8, 8, m)
    design = np.column_stack([f, np.ones(40)])
    is_feasible = optimize.linprog(np.zeros(40), A_eq=design.T, b_eq=[*target, 1]).success
    try:
        result = reweight([E(f * unit) == target * unit])
    except InfeasibleError:
        return not is_feasible
    tilt = special.softmax(-(f * unit) @ result.solution.lam)
    return np.allclose(tilt @ f, target, atol=1e-7) and np.allclose(tilt, result.weights)


def joint_model(seed):
    """Linear statements about a random chain of normals, whose λ is known."""
    rng = np.random.default_rng(seed)
    d, scale = rng.integers(2, 6), 10 ** rng.uniform(-8, 8)
    with pm.Model() as model:
        chain = [pm.Normal("x0", 0, scale)]
        for i in range(1, d):
            chain.append(pm.Normal(f"x{i}", chain[-1], scale))
    rows = rng.normal(size=(rng.integers(1, d), d))
    cov = rows @ (1 + np.minimum.outer(range(d), range(d))) @ rows.T * scale**2
    sd = np.sqrt(np.diag(cov))
    lam = rng.normal(0, 0.4, len(rows)) / sd
    constraints = [E(rows @ pm.math.stack(chain)) == -cov @ lam]
    solution = ConstraintUpdate(model, constraints, random_seed=seed, progressbar=False).solution
    return np.all(np.abs(cov @ (solution.lam - lam)) < 0.03 * sd)


KINDS = {one_variable: 200, heavy_tail: 100, table: 120, joint_model: 80, two_variables: 200}


def outcome(kind, seed):
    try:
        return "right" if kind(seed) else "wrong"
    except MaxEntError as error:
        return type(error).__name__


if __name__ == "__main__":
    for kind, count in KINDS.items():
        if sys.argv[1:] and kind.__name__ not in sys.argv:
            continue
        seeds = range(1000, 1000 + count)
        # New processes now and then, as each compiled model stays in memory.
        with get_context("fork").Pool(maxtasksperchild=20) as pool:
            found = pool.starmap(outcome, [(kind, seed) for seed in seeds], chunksize=1)
        outcomes = dict(zip(seeds, found, strict=True))
        others = [seed for seed, result in outcomes.items() if result != "right"]
        print(kind.__name__, dict(Counter(outcomes.values())), *others, flush=True)
