"""What the package assumes of private interfaces, and that it uses them in one file only."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.stats import log_density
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


def test_nutpie_starts_where_it_is_told_and_gives_its_raw_columns():
    start = np.array([1e3, -1e3])
    visited = []

    def density(z):
        visited.append(np.array(z))
        return -((z - start) ** 2).sum() / 2, start - z

    options = {"tune": 20, "draws": 30, "chains": 1, "seed": 0, "progress_bar": False}
    trace = nutpie.sample(
        internals.nutpie_model_of(density, start + 1), return_raw_trace=True, **options
    )
    column = internals.nutpie_columns(trace)
    np.testing.assert_array_equal(visited[0], start + 1)
    assert column("z").shape == (50, 2)
    np.testing.assert_allclose(column("logp"), -((column("z") - start) ** 2).sum(axis=1) / 2)


def test_a_compiled_model_shows_its_data_and_takes_a_start():
    with pm.Model() as model:
        pm.Normal("x", pm.Data("centre", 1e6))
    compiled = nutpie.compile_pymc_model(model)
    assert internals.uses_data(compiled, "centre")
    assert not internals.uses_data(compiled, "x")
    options = {"tune": 1, "draws": 1, "chains": 1, "seed": 0, "progress_bar": False}
    trace = nutpie.sample(internals.starting_at(compiled, np.array([1e6 + 1])), **options)
    assert abs(trace.posterior["x"].item() - 1e6) < 10


def test_the_log_prior_passes_through_the_wrapped_function(monkeypatch):
    monkeypatch.setattr(log_density, "compute_log_density", log_density.compute_log_density)
    internals.extend_log_prior(lambda terms, *_: terms.assign(extra=terms["x"] * 0 + 1))
    with pm.Model():
        pm.Normal("x")
        idata = az.from_dict({"posterior": {"x": np.zeros((1, 2))}})
        pm.stats.compute_log_prior(idata, progressbar=False)
    assert idata["log_prior"]["extra"].values.tolist() == [[1, 1]]


def test_no_two_files_or_classes_share_a_name():
    files = [f for f in Path(internals.__file__).parents[1].rglob("*.py") if f.stem != "__init__"]
    classes = [re.findall(r"^class _?(\w+)", f.read_text("utf-8"), re.MULTILINE) for f in files]
    for names in ([f.name for f in files], list(chain(*classes))):
        assert [name for name, count in Counter(names).items() if count > 1] == []
