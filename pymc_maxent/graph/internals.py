"""Every private interface of PyMC, PyTensor and nutpie that the package relies on."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
from pymc import Model, modelcontext
from pymc.distributions.distribution import _support_point
from pymc.distributions.mixture import _BaseMixtureRV as MixtureOp
from pymc.distributions.transforms import _default_transform as default_transform
from pymc.logprob.abstract import _icdf, _logccdf, _logcdf
from pymc.logprob.abstract import _logprob as op_logp
from pymc.stats import log_density
from pytensor.graph import Op, Variable
from pytensor.graph.replace import _vectorize_node as vectorize_node
from pytensor.tensor import _as_tensor_variable
from xarray import Dataset, DataTree

__all__ = ["MixtureOp", "default_transform", "op_logp", "vectorize_node"]

register_as_tensor = _as_tensor_variable.register
register_icdf = _icdf.register
register_logccdf = _logccdf.register
register_logcdf = _logcdf.register
register_support_point = _support_point.register


def distribution_name(op: Op) -> str:
    return op._print_name[0]


def set_distribution_name(op: Op, text: str, latex: str) -> None:
    op._print_name = (text, latex)


def set_target_accept(step: Any, target_accept: float) -> None:
    """Change it on a NUTS step that is already compiled."""
    step.step_adapt._target = target_accept


def model_view(model: Model, **attributes: Any) -> Model:
    """A model that shares all of another's variables, but has some other attributes."""
    view = object.__new__(type(model))
    view.__dict__.update({k: v for k, v in vars(model).items() if k != "_cache"}, **attributes)
    return view


def replace_potential(model: Model, name: str, new: Variable) -> None:
    old = model[name]
    # PyMC's list refuses item assignment, which is only unclear in a nested model.
    list.__setitem__(model.potentials, model.potentials.index(old), new)
    model.named_vars[name] = new
    old.name, new.name = None, name
    if getattr(model, model.name_of(name), None) is old:
        setattr(model, model.name_of(name), new)


def extend_log_prior(extend: Callable[[Dataset, Model, DataTree], Dataset]) -> None:
    """Pass each result of `pm.stats.compute_log_prior`, with its model and draws, to `extend`.

    PyMC has no hook for this, so the function that it looks up on each call is wrapped.
    """
    original = log_density.compute_log_density

    @wraps(original)
    def compute_log_density(idata: DataTree, **options: Any) -> Any:
        result = original(idata, **options)
        if options.get("kind") != "prior" or options.get("var_names") is not None:
            return result
        given: tuple = modelcontext(options.get("model")), idata["posterior"]
        if isinstance(result, Dataset):
            return extend(result, *given)
        result["log_prior"] = extend(result["log_prior"].to_dataset(), *given)
        return result

    log_density.compute_log_density = compute_log_density


def uses_data(compiled: Any, name: str) -> bool:
    """Whether a model that nutpie compiled holds some shared variable."""
    return any(variable.name == name for variable in compiled.shared_var_keys)


def starting_at(compiled: Any, position: np.ndarray) -> Any:
    return replace(compiled, initial_point_func=lambda _: position)


def nutpie_model_of(density: Callable[[np.ndarray], tuple], start: np.ndarray) -> Any:
    """A model of one vector, z, from a function that gives its log density and gradient."""
    from nutpie.compiled_pyfunc import from_pyfunc

    return from_pyfunc(
        len(start),
        lambda: density,
        lambda *_: lambda z: {"z": np.array(z)},
        [np.dtype("float64")],
        [start.shape],
        ["z"],
        make_initial_point_fn=lambda _: start,
    )


def nutpie_columns(trace: Any) -> Callable[[str], np.ndarray]:
    """A reader of one chain's raw trace: its draws and its statistics, tuning included."""
    import pyarrow

    tables = [pyarrow.record_batch(chains[0]) for chains in trace.get_arrow_trace()]

    def column(name: str) -> np.ndarray:
        array = next(table[name] for table in tables if name in table.schema.names)
        if hasattr(array, "flatten"):
            return array.flatten().to_numpy(zero_copy_only=False).reshape(len(array), -1)
        return array.to_numpy(zero_copy_only=False)

    return column
