"""`reweight` beside entropy pooling and entropy balancing packages, on the same tables.

Each row is against one peer. The notes give both sides' worst residual in standard deviations,
as `entropy_pooling` has no tolerance to set and stops short of 1e-8. They also give our time in
reads of the matrix, which is the machine's limit.
"""

import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from itertools import product
from time import perf_counter, sleep
from typing import NamedTuple

import empirical_calibration
import numpy as np
import pandas as pd
from ebal import ebal_bin
from entropy_pooling import ep
from scipy import sparse, special
from skfolio.prior import EntropyPooling

from benchmarks.harness import Row, best_time
from pymc_maxent import E, reweight

type Run = Callable[[], np.ndarray]


class Case(NamedTuple):
    f: np.ndarray
    target: np.ndarray
    is_bound: bool = False

    @property
    def size(self) -> str:
        return f"{self.f.shape[0]:,} × {self.f.shape[1]:,}"

    def residual(self, weights: np.ndarray) -> float:
        weights = np.ravel(weights) / np.sum(weights)
        miss = self.target - weights @ self.f
        sd = np.sqrt(weights @ self.f**2 - (weights @ self.f) ** 2)
        with np.errstate(divide="ignore"):  # a peer that fails can put all the weight on one row
            return float(((miss if self.is_bound else np.abs(miss)) / sd).max(initial=0))


def tilted(f: np.ndarray, strength: float = 0.7, squash: Callable = lambda f: f) -> Case:
    """Targets that leave an effective size of about exp(−strength²) of the rows."""
    score = squash(f) @ np.random.default_rng(1).normal(size=f.shape[1])
    return Case(f, special.softmax(strength * score / score.std()) @ f)


def correlated(n: int, m: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    f = rng.normal(size=(n, m))
    f += 0.5 * rng.normal(size=(n, 1))
    return f


def hard_cases(n: int = 400_000, m: int = 10) -> Iterator[tuple[str, Case]]:
    rng, f = np.random.default_rng(2), correlated(n, m)
    yield "sorted rows", tilted(f[np.argsort(f[:, 0])])
    chances = np.geomspace(1, 1e-4, m + 1)
    chances /= chances.sum()
    shares = chances**0.8 / (chances**0.8).sum()
    yield "rare categories", Case(np.eye(m + 1)[rng.choice(m + 1, n, p=chances), 1:], shares[1:])
    yield "heavy tails", tilted(rng.standard_t(3, (n, m)), squash=np.tanh)
    yield "inequalities", tilted(f)._replace(is_bound=True)
    yield "effective size 1%", tilted(f, np.sqrt(np.log(100)))


def ours(case: Case, solver: str = "newton") -> np.ndarray:
    mean = E(case.f)
    constraint = mean >= case.target if case.is_bound else mean == case.target
    return reweight(constraint, solver=solver).weights


# Each peer's inputs are put in the form it wants before the clock starts.
def pooling(case: Case) -> Run:
    n = len(case.f)
    prior, ones, target = np.full((n, 1), 1 / n), np.ones((1, n)), case.target[:, None]
    if case.is_bound:
        return partial(ep, prior, ones, np.ones((1, 1)), -case.f.T, -target)
    return partial(ep, prior, np.vstack([ones, case.f.T]), np.vstack([[1.0], target]))


def calibration(case: Case) -> Run:
    entropy = empirical_calibration.Objective.ENTROPY
    return lambda: empirical_calibration.calibrate(case.f, case.target[None], objective=entropy)[0]


def balancing(case: Case) -> Run:
    table = np.vstack([case.f, case.target])
    treated = np.append(np.zeros(len(case.f)), 1)
    options = {"constraint_tolerance": 1e-8, "print_level": -1, "PCA": False}
    return lambda: ebal_bin(**options).ebalance(treated, table, treated)["w"][:-1]


def skfolio(case: Case) -> Run:
    table = pd.DataFrame(case.f).add_prefix("x")
    sign = ">=" if case.is_bound else "=="
    views = [f"{name} {sign} {x:.15f}" for name, x in zip(table, case.target, strict=True)]
    return lambda: EntropyPooling(mean_views=views).fit(table).return_distribution_.sample_weight


# A peer, and whether it can finish a table of n × m in well under 20 s.
PEERS = {
    "entropy_pooling": (pooling, lambda n, m: True),
    "empirical_calibration": (calibration, lambda n, m: n * m * m <= 6e9),
    "ebal": (balancing, lambda n, m: n * m <= 4e6),
    "skfolio": (skfolio, lambda n, m: n * m <= 4e6),
}


def timed(run: Run) -> tuple[float, np.ndarray]:
    sleep(0.2)  # BLAS's threads spin for a while after the last job, and would slow this one
    start = perf_counter()
    weights = run()
    first = perf_counter() - start
    repeats = min(20, int(0.5 / first))
    return min(first, best_time(run, repeats)) if repeats else first, weights


def compare(job: str, case: Case, peers: list[str], solver: str = "newton") -> Iterator[Row]:
    seconds, weights = timed(partial(ours, case, solver))
    passes = seconds / best_time(lambda: case.f @ case.target, 5)
    note = f"{passes:.0f} reads; residual {case.residual(weights):.0e}"
    for name in peers:
        prepare, is_quick = PEERS[name]
        theirs, remark = None, "peer skipped: too slow at this size"
        if case.is_bound and prepare in (calibration, balancing):
            remark = "peer takes no inequalities"
        elif is_quick(*case.f.shape):
            try:
                with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
                    theirs, weights = timed(prepare(case))
                remark = f"peer's {case.residual(weights):.0e}"
            except Exception as error:
                theirs, remark = None, f"peer failed: {type(error).__name__}"
        yield Row(job, case.size, seconds, theirs, name, f"{note}; {remark}")


def rows() -> Iterator[Row]:
    everyone, fastest = list(PEERS), list(PEERS)[:2]
    for n, m in [(5_000, 6), (1_000_000, 2), (100_000, 20), (4_000, 500)]:
        yield from compare("reweight", tilted(correlated(n, m)), everyone)
    for n, m in [(20_000, 100), (1_000_000, 20), (10_000_000, 2), (20_000, 500)]:
        yield from compare("reweight", tilted(correlated(n, m)), fastest)
    for name, case in hard_cases():
        yield from compare(f"reweight, {name}", case, fastest)
    for solver, size in product(("cg", "iis"), [(5_000, 6), (100_000, 20), (1_000_000, 20)]):
        case = tilted(correlated(*size))
        yield from compare(f"reweight, {solver}", case, fastest[:1], solver)
    yield from scaling()


def scaling() -> Iterator[Row]:
    few, many = (tilted(correlated(n, 10)) for n in (1_000_000, 10_000_000))
    small, large = (timed(partial(ours, case))[0] for case in (few, many))
    tracemalloc.start()
    ours(many)
    vectors = tracemalloc.get_traced_memory()[1] / (8 * len(many.f))
    tracemalloc.stop()
    note = f"{large / small:.1f} times the time; extra memory is {vectors:.1f} vectors"
    yield Row(
        "reweight, ten times the rows", many.size, large, 10 * small, f"10 × {few.size}", note
    )

    case = tilted(sparse.random_array((200_000, 5_000), density=1e-3, format="csr", rng=3))
    seconds = timed(partial(ours, case, "cg"))[0]
    yield Row("reweight, cg, sparse", case.size, seconds, None, "none takes sparse features")
