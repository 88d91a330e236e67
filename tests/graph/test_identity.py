"""Graphs that compute different things never share a key or a stored solution."""

from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Op

from pymc_maxent import E, Solution, StaleUpdateError, Tilted
from pymc_maxent.graph.identity import Identity
from tests.cases.released import STORED
from tests.cases.updating import update_of

x, z = pt.dscalar("x"), pt.dscalar()


class Times(Op):
    """It has a setting, and no `__props__` to declare it."""

    itypes = otypes = (pt.dscalar,)

    def __init__(self, factor):
        self.factor = factor

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] * self.factor)


def in_a_scan(table):
    return pytensor.scan(
        lambda v: (v * table).sum(), outputs_info=[x], n_steps=2, return_updates=False
    )


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda k: OpFromGraph([z], [(z * np.eye(2000)[k] * np.arange(2000)).sum()])(x),
        lambda k: in_a_scan(np.eye(2000)[k] * np.arange(2000)),
        lambda k: Times(k)(x),
        lambda k: pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda v: v * k)(x),
        lambda k: x * pytensor.shared(float(k)),
        lambda k: pm.logp(pm.Interpolated.dist(np.arange(4.0), np.array([1, 2, k, 1.0])), x),
        lambda k: Tilted.dist(pm.Normal.dist(), lambda v: [pt.tanh(k * v)], [1.0]),
        lambda k: pm.CustomDist.dist(random=lambda rng, size: rng.normal(k, size=size)),
    ],
)
def test_whatever_is_computed_counts(make, exact):
    first, again, other = (Identity(exact).of(make(k)) for k in (1000, 1000, 1001))
    assert first != other
    assert exact or first == again


def test_two_families_that_differ_inside_an_inner_graph():
    grid = np.linspace(0, 1, 11)
    for peak, mean in ((3, 0.323), (7, 0.677)):
        bump = OpFromGraph([z], [(pt.exp(-(((z - grid) / 0.15) ** 2)) * np.eye(11)[peak]).sum()])
        tilted = Tilted.dist(pm.Uniform.dist(0, 1), lambda x, bump=bump: [bump(x)], lam=[-4.0])
        assert pm.draw(tilted, 4000, random_seed=1).mean() == pytest.approx(mean, abs=0.02)


def test_a_stored_solution_knows_the_roles_of_potentials():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Potential("pull", -0.5 * (a - 2) ** 2)
    old = update_of(model, E(a + b) == 0.5, on="prior", potentials={"pull": "likelihood"}).solution
    with pytest.raises(StaleUpdateError):
        update_of(model, E(a + b) == 0.5, on="prior", potentials={"pull": "prior"}, solution=old)


def test_a_stored_solution_knows_the_bounds_of_transforms():
    def problem(lower):
        with pm.Model() as model:
            interval = pm.distributions.transforms.Interval(lower, 5.0)
            a = pm.Normal("a", default_transform=interval, initval=2.0)
            return model, E(a + pm.Normal("b")) == 1

    old = update_of(*problem(-1.0)).solution
    assert update_of(*problem(-1.0), solution=old).solution.lam == old.lam
    with pytest.raises(StaleUpdateError):
        update_of(*problem(1.0), solution=old)


RELEASED = Path(__file__).parents[1] / "cases" / "released_v1.nc"


@pytest.mark.parametrize("name", STORED)
def test_solutions_that_the_first_release_stored_can_be_reused(name):
    stored = Solution.from_datatree(az.from_netcdf(RELEASED)[name])
    model, constraint, options = STORED[name]()
    # Where the old fingerprint says enough, nothing is drawn.
    limit = {"max_draws": 1} if name in ("plain", "posterior", "hierarchy") else {}
    assert update_of(
        model, constraint, solution=stored, **options, **limit
    ).solution.lam == pytest.approx(stored.lam)


def test_the_first_releases_fingerprint_is_not_trusted_for_roles():
    model, constraint, options = STORED["likelihood potential"]()
    options["potentials"] = {"pull": "prior"}
    with pytest.raises(StaleUpdateError):
        update_of(
            model, constraint, solution=az.from_netcdf(RELEASED)["likelihood potential"], **options
        )
