"""The table of Ops, and the interval arithmetic that says which denominators can vanish."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Op

from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.graph.ranges import Ranges
from pymc_maxent.graph.smoothness import jumps_of

a, s, p = pm.Normal.dist(1, 1), pm.Gamma.dist(2, 1), pm.Uniform.dist(1, 3)
z = pt.dscalar()


class Exp(Op):
    """A user's own Op, with the name of a smooth one."""

    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.floor(inputs[0])


def scanned(step):
    return pytensor.scan(step, outputs_info=[a], n_steps=2, return_updates=False)[-1]


@pytest.mark.parametrize(
    ("expression", "flaws"),
    [
        (abs(a) + pt.maximum(a, s) + pt.special.softmax(pt.stack([a, s]), axis=0)[0], []),
        (pt.tanh(a / s) + pt.tanh(a / (p - 1)) + pt.tanh(s / (1 + a**2)), []),
        (s / a, []),  # infinite there, which is no jump
        (pt.tanh(s / a), ["pole"]),
        (pt.tanh(s / (p - 2)), ["pole"]),
        (pt.arctan(a**-1.0), ["pole"]),
        (pt.sin(pt.tan(a)), ["pole"]),
        (s / a > 3, ["step", "pole"]),
        (pt.floor(a) > 3, ["step"]),
        (a.astype("int64") + pt.argmax(pt.stack([a, s])), ["step", "step"]),
        (a % 1 + pt.arctan2(a, s), ["wrap", "wrap"]),
        (OpFromGraph([z], [z * (z > 1)])(a), ["step"]),
        (scanned(pt.sin), []),
        (scanned(pt.floor), ["unknown"]),
        (Exp()(a), ["unknown"]),
    ],
)
def test_what_jumps(expression, flaws):
    assert [jump.flaw for jump in jumps_of(expression, [a, s, p], Ranges())] == flaws


UNARY = [pt.exp, pt.tanh, abs, pt.sqr, pt.neg, pt.sigmoid, pt.softplus, pt.sin, pt.reciprocal]
UNARY += [lambda x: x**3, lambda x: x**-2, lambda x: x.astype("int64"), lambda x: pt.clip(x, -1, 2)]
BINARY = [pt.add, pt.sub, pt.mul, pt.true_div, pt.maximum, pt.minimum]
BINARY += [lambda x, y: pt.stack([x, y]).mean(), lambda x, y: pt.where(x > 0, y, -1.0)]


@pytest.mark.parametrize("seed", range(5))
def test_every_draw_lies_in_its_range(seed):
    rng, pool = np.random.default_rng(seed), [a, s, p, pt.constant(-2.0), pm.Poisson.dist(3) * 1.0]
    for _ in range(40):
        function = rng.choice(UNARY + BINARY)
        picks = rng.integers(len(pool), size=1 + (function in BINARY))
        pool.append(function(*(pool[i] for i in picks)).astype("float64"))
    for expression, draws in zip(pool, BatchFunction(pool)(500, rng=rng), strict=True):
        (low, high), draws = Ranges()[expression], draws[abs(draws) < 1e15]
        assert np.all((draws >= low - 1e-6) & (draws <= high + 1e-6))
