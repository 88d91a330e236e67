"""The updates whose solutions commit 68d0f4f stored in released_v1.nc, a group for each."""

import numpy as np
import pymc as pm

from pymc_maxent import E, P, Quantile, Var, predictive


def _problem(statement, pull=None, on="prior", **prior):
    def make():
        with pm.Model() as model:
            a, s, k = pm.Normal("a", **prior), pm.HalfNormal("s"), pm.Poisson("k", 5)
            pm.Weibull("w", 1.5, 2)
            pm.StudentT("t", 5, mu=a, sigma=s + k, shape=2)
            pm.Normal("y", a, s + 1, observed=np.array([0.3, 1.2]))
            if pull:
                pm.Potential("pull", -0.5 * (a - 2) ** 2)
        return model, statement(model), {"on": on, "potentials": {"pull": pull} if pull else None}

    return make


WALL = pm.distributions.transforms.Interval(-1.0, 5.0)
STORED = {
    "plain": _problem(lambda m: P(m.a + m.s > 1) == 0.5),
    "hierarchy": _problem(lambda m: E(pm.math.tanh(m.t[0] - m.t[1] / 2)) == 0.1),
    "posterior": _problem(lambda m: E(m.a) == 0.5, on="posterior"),
    "closed form": _problem(lambda m: E(m.a) == 0.5),
    "quadrature": _problem(lambda m: Var(m.w) == 1),
    "median of counts": _problem(lambda m: Quantile(m.k, 0.5) == 8),
    "outcome": _problem(lambda m: Var(predictive(m.y)[0]) == 4),
    "prior potential": _problem(lambda m: E(m.a + m.s) == 1, "prior"),
    "likelihood potential": _problem(lambda m: E(m.a + m.s) == 1, "likelihood"),
    "chosen transform": _problem(lambda m: E(m.a + m.s) == 1, default_transform=WALL),
}
