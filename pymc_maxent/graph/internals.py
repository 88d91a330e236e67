"""Every private interface of PyMC and PyTensor that the package relies on."""

from collections.abc import Callable
from functools import wraps
from typing import Any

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
