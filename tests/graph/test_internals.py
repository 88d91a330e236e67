"""What the package assumes of private interfaces, and that it uses them in one file only."""

import re
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_maxent.graph import internals
from pymc_maxent.graph.basic import evaluate


def test_no_other_file_imports_a_private_name():
    private = re.compile(r"^from (pymc|pytensor)\b[\w.]* import .*\b_[A-Za-z]", re.MULTILINE)
    files = Path(internals.__file__).parents[1].rglob("*.py")
    assert [f.name for f in files if private.search(f.read_text("utf-8"))] == ["internals.py"]


def test_dispatch_on_a_distribution():
    rv = pm.Gamma.dist(2, 1)
    op = rv.owner.op
    assert internals.distribution_name(op) == "Gamma"
    assert internals.default_transform(op, rv).name == "log"
    (logp,) = evaluate([internals.op_logp(op, (pt.constant(1.5),), *rv.owner.inputs)])
    assert logp == pytest.approx(stats.gamma.logpdf(1.5, 2))
    assert isinstance(pm.HurdlePoisson.dist(0.5, 1).owner.op, internals.MixtureOp)


def test_vectorize_node_adds_a_leading_axis():
    node = pt.vector().sum().owner
    result = internals.vectorize_node(node.op, node, pt.ones((2, 3)))
    np.testing.assert_array_equal(evaluate(getattr(result, "outputs", result))[0], [3, 3])


def test_a_view_and_a_replaced_potential_change_the_density():
    with pm.Model() as model:
        x = pm.Flat("x")
        pm.Potential("p", x + 1)

    def logp(model):
        return model.compile_logp(mode="FAST_COMPILE")({"x": 0.0})

    assert (logp(internals.model_view(model, potentials=[])), logp(model)) == (0, 1)
    internals.replace_potential(model, "p", x + 2)
    assert logp(model) == 2
    assert model["p"] is model.potentials[0]


def test_a_new_target_accept_steers_the_step_size():
    with pm.Model():
        pm.Normal("x")
        step = pm.NUTS(compile_kwargs={"mode": "FAST_COMPILE"})
    sizes = []
    for target in (0.6, 0.99):
        step.step_adapt.reset()
        internals.set_target_accept(step, target)
        step.step_adapt.update(0.8, tune=True)
        sizes.append(step.step_adapt.current(tune=True))
    assert sizes[0] > sizes[1]
