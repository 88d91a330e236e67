"""A fingerprint changes with everything that λ depends on, and with nothing else."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_maxent import ConstraintUpdate, CVaR, E, P, Sd, Var
from pymc_maxent.update.plan import Plan


def fingerprint_of(
    prior=lambda: pm.Normal("x", 0, 1),
    constraints=lambda m: [E(m.x * m.t) == 1],
    t=2.0,
    y=(0.5, 1.5),
    extra=lambda m: None,
    on="prior",
    roles=None,
):
    with pm.Model() as model:
        x, _ = prior(), pm.Normal("twin", 0, 1)
        pm.Data("t", t)
        pm.Normal("y", x, 1, observed=np.array(y))
        extra(model)
    roles = roles or {
        p.name: "likelihood" if on == "posterior" else "prior" for p in model.potentials
    }
    with pytest.raises(Solving) as stopped, mock.patch.object(Plan, "solve", stop):
        ConstraintUpdate(model, constraints(model), on=on, potentials=roles)
    return stopped.value.args[0]


class Solving(Exception):
    """Carries the fingerprint out of the public call, which saves solving each variant."""


def stop(plan, *_):
    raise Solving(plan.fingerprint)


def custom(scale):
    return lambda: pm.CustomDist("x", logp=lambda v: -abs(v) / scale, random=lambda rng, size: 0)


def walk(gain):
    from pytensor import scan

    def constraints(m):
        path = scan(lambda v: gain * v + 1, outputs_info=[m.x], n_steps=3, return_updates=False)
        return [E(path[-1]) == 1]

    return constraints


def test_whatever_lambda_depends_on_counts():
    grid = np.arange(4.0).reshape(2, 2)
    variants = [
        {},
        {"t": 2.000001},
        {"on": "posterior"},
        {"on": "posterior", "y": (0.5, 1.6)},
        {"on": "posterior", "extra": lambda m: pm.Potential("p", -m.x * m.y.sum())},
        {"extra": lambda m: pm.Potential("p", -m.x)},
        {"extra": lambda m: pm.Potential("p", -2 * m.x)},
        *({"prior": prior} for prior in [
            lambda: pm.Normal("x", 0, 1.01),
            lambda: pm.Normal("x", 1, 0.5),
            lambda: pm.Normal("x", 0.5, 1),
            lambda: pm.Laplace("x", 0, 1),
            lambda: pm.Normal("x", pm.Normal("mu", 0, 1), 1),
            lambda: pm.Normal("x", pm.Normal("mu", 0, 2), 1),
            lambda: pm.Truncated("x", pm.Laplace.dist(0, 1), lower=0),
            lambda: pm.Truncated("x", pm.Logistic.dist(0, 1), lower=0),
            lambda: pm.NormalMixture("x", [0.5, 0.5], [-1, 1]),
            lambda: pm.NormalMixture("x", [0.5, 0.5], [-1, 2]),
            lambda: pm.CustomDist("x", dist=lambda size: pm.Normal.dist(size=size) + 1),
            lambda: pm.CustomDist("x", dist=lambda size: pm.Normal.dist(size=size) + 2),
            custom(1.0),
            custom(2.0),
        ]),
        *({"constraints": constraints} for constraints in [
            lambda m: [E(m.x * m.t) == 1.000001],
            lambda m: [E(m.x * m.t) <= 1],
            lambda m: [E(m.x * m.t).near(1, 0.1)],
            lambda m: [E(m.twin * m.t) == 1],
            lambda m: [E(m.x - m.twin) == 1],
            lambda m: [E(m.twin - m.x) == 1],
            lambda m: [E(m.x) == 1, E(m.twin) == 1],
            lambda m: [E(m.twin) == 1, E(m.x) == 1],
            lambda m: [P(m.x > 5) == 0.1],
            lambda m: [P(m.x > 5.1) == 0.1],
            lambda m: [Var(m.x) == 1],
            lambda m: [Sd(m.x) == 1],
            lambda m: [CVaR(m.x, 0.9) == 1],
            lambda m: [CVaR(m.x, 0.8) == 1],
            lambda m: [E((m.x * grid).sum(0)) == 1],
            lambda m: [E((m.x * grid).sum(1)) == 1],
            lambda m: [E((m.x * grid).T.sum(0)[0]) == 1],
            lambda m: [E((m.x * grid).sum(0)[0]) == 1],
            lambda m: [E((m.x * grid).sum(0)[1]) == 1],
            lambda m: [E(pt.cast(m.x * m.t, "int64")) == 1],
            walk(0.5),
            walk(0.6),
        ]),
    ]  # fmt: skip
    first = [fingerprint_of(**variant) for variant in variants]
    assert len(set(first)) == len(variants)
    assert [fingerprint_of(**variant) for variant in variants] == first


@pytest.mark.parametrize(
    "variant",
    [
        {"y": (7.0, 8.0, 9.0)},
        {"t": np.nextafter(2, 3)},
        {"prior": lambda: pm.Normal("x", 0.0, np.float32(1), initval=0.3)},
        {"extra": lambda m: pm.Deterministic("d", pm.Gamma("unrelated", 2, 1) + m.x)},
        {"extra": lambda m: pm.Potential("p", -m.x), "roles": {"p": "likelihood"}},
        {"constraints": lambda m: [E(pm.Deterministic("named", m.x * m.t, model=m)) == 1]},
    ],
)
def test_nothing_else_counts(variant):
    assert fingerprint_of(**variant) == fingerprint_of()


def test_another_process_agrees(request):
    code = (
        "from tests.results.test_fingerprint import *;"
        "print(fingerprint_of(custom(2.0), walk(0.5), on='posterior'))"
    )
    there = subprocess.check_output(
        [sys.executable, "-c", code], cwd=request.config.rootpath, text=True
    )
    assert there.strip() == fingerprint_of(custom(2.0), walk(0.5), on="posterior")
