"""`estimate_multipliers`: read λ off draws, with no Z and no targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import scipy
import xarray as xr
from pymc import Model
from pymc.model import BaseModel
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.type import RandomType

from pymc_maxent.constraints.kinds import MEAN
from pymc_maxent.constraints.language import Constraint, Statistic
from pymc_maxent.constraints.printing import describe
from pymc_maxent.diagnostics.density_at_draws import density_of_group
from pymc_maxent.errors import ConvergenceError
from pymc_maxent.graph.basic import shapes_of
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.model.flat_density import element_name
from pymc_maxent.results.precision import mean_ess
from pymc_maxent.results.solution import TABLE_STYLE
from pymc_maxent.sampling.davis import steps
from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.newton import CONVERGED, minimise

MIN_DRAWS = 40
COLLINEAR = 1e-10  # an eigenvalue of the correlation matrix of the features' changes


@dataclass(frozen=True, eq=False, repr=False)
class MultiplierEstimate:
    """The outcome of `estimate_multipliers`.

    Attributes
    ----------
    labels
        The name of each scalar feature.
    lam, lam_se
        λ and its standard error, which allows for autocorrelation.
    """

    labels: list[str]
    lam: Array
    lam_se: Array

    def summary(self) -> pd.DataFrame:
        """One row per feature: λ and its standard error."""
        index = pd.Index(self.labels, name="feature")
        return pd.DataFrame({"lam": self.lam, "lam_se": self.lam_se}, index=index)

    def __repr__(self) -> str:
        return self.summary().to_string(**TABLE_STYLE)

    def _repr_html_(self) -> str:
        return self.summary().to_html(**TABLE_STYLE)


@one_at_a_time
def estimate_multipliers(
    model: Model,
    features: Any,
    idata: xr.DataTree,
    *,
    group: Literal["posterior", "prior"] | None = None,
    potentials: Mapping[str, Literal["prior", "likelihood"]] | None = None,
) -> MultiplierEstimate:
    """Find the λ for which draws come from p0 · exp(−λ·f) / Z, by Davis's identity.

    The identity, ⟨∇·v + v·∇log p0⟩ = λ·⟨v·∇f⟩ for any field v, involves neither Z nor the targets.
    It is used here in finite steps, which also covers bounded supports, indicators and integers.

    Parameters
    ----------
    model : pm.Model
        The model before the tilt, which gives p0.
    features : tensor or list of tensors
        f, as expressions of the model's free variables. `E(...)`, `P(...)` and constraints on
        them stand for their expressions.
    idata : DataTree
        Draws from the tilted model.
    group : {"posterior", "prior"}, optional
        Which draws to use, by default the first of these that `idata` has. For "posterior", p0
        includes the likelihood.
    potentials : dict, optional
        "prior" or "likelihood" for each `pm.Potential`, by name. Only "prior" draws need it.

    Returns
    -------
    MultiplierEstimate
        With `lam` and `lam_se`, flat and in the order given, and `summary()`.

    Raises
    ------
    ConvergenceError
        If the draws do not determine λ, as when features are collinear or an event never occurs.

    Examples
    --------
    A Gamma(3, 1) tilted by exp(−x) is a Gamma(3, 2).

    >>> import arviz as az
    >>> with pm.Model() as model:
    ...     x = pm.Gamma("x", 3, 1)
    >>> draws = np.random.default_rng(1).gamma(3, 1 / 2, size=(4, 2000))
    >>> estimate_multipliers(model, [x], az.from_dict({"posterior": {"x": draws}})).lam.round(1)
    array([1.])
    """
    if not isinstance(model, BaseModel):
        raise TypeError(
            f"estimate_multipliers takes a pm.Model first, not a {type(model).__name__}."
        )
    wanted = [group] if group else ["posterior", "prior"]
    found = [name for name in wanted if name in getattr(idata, "children", ())]
    if not found or found[0] not in ("posterior", "prior"):
        raise ValueError(
            f"estimate_multipliers needs a DataTree with a {' or '.join(wanted)} group."
        )
    names, tensors = _named_tensors(model, features)
    labels = [
        element_name(name, index)
        for name, shape in zip(names, shapes_of(tensors), strict=True)
        for index in np.ndindex(shape)
    ]
    density = density_of_group(
        model, _terms(model, found[0], potentials or {}), tensors, idata.children[found[0]]
    )
    if len(density.u) < (needed := max(MIN_DRAWS, 4 * len(labels))):
        raise ConvergenceError(
            f"{len(density.u)} draws cannot give λ an error. Take {needed} or more."
        )

    d_log_p, d_f = map(np.array, zip(*(step[:2] for step in steps(density)), strict=True))
    whitener = _whitener(d_log_p, d_f, labels)
    d_f = whitener @ d_f
    lam = _solve(d_log_p, d_f, labels)
    chance = scipy.special.expit(d_log_p - lam @ d_f)
    flow = np.einsum("kn,kjn->jn", chance, d_f)
    influence = whitener.T @ np.linalg.solve(_gram(chance * (1 - chance), d_f), flow)
    ess = mean_ess(influence.reshape(len(lam), density.chains, -1))
    # The largest term stands in for larger ones that were not drawn.
    se = np.sqrt((influence**2).sum(axis=1) * influence.shape[1] / ess + (influence**2).max(axis=1))
    return MultiplierEstimate(labels, lam @ whitener, se)


def _named_tensors(model: Model, features: Any) -> tuple[list[str], list[Variable]]:
    names, tensors = [], []
    for feature in features if isinstance(features, list | tuple) else [features]:
        feature = feature.statistic if isinstance(feature, Constraint) else feature
        if isinstance(feature, Statistic) and feature.kind is MEAN and not feature.quantile:
            name, feature = feature.name, feature.arguments[0]
        elif isinstance(feature, Variable):
            name = describe(feature)
        if not isinstance(feature, Variable):
            raise TypeError(
                f"A feature is an expression of the model's variables, such as x or x**2, not "
                f"{feature if isinstance(feature, Statistic) else type(feature).__name__}."
            )
        upstream = list(ancestors([feature], blockers=model.free_RVs))
        if any(isinstance(v.type, RandomType) for v in upstream) or not set(model.free_RVs) & set(
            upstream
        ):
            raise ValueError(
                f"{name} must depend on this model's free variables, and on nothing else that is "
                "random. Pass the model from before the update, and expressions of that model."
            )
        names.append(name)
        tensors.append(pt.as_tensor(feature, allow_xtensor_conversion=True))
    if not tensors:
        raise ValueError("There are no features. Give one, such as [x].")
    return names, tensors


def _terms(model: Model, group: str, roles: Mapping[str, str]) -> list[Variable]:
    if group == "posterior":
        return [*model.basic_RVs, *model.potentials]
    if unknown := [
        p.name for p in model.potentials if roles.get(p.name) not in ("prior", "likelihood")
    ]:
        raise ValueError(
            f"Prior draws follow only those Potentials that belong to the prior. Say which of "
            f'{unknown} do: potentials={{"{unknown[0]}": "prior"}}, or "likelihood".'
        )
    return [*model.free_RVs, *(p for p in model.potentials if roles[p.name] == "prior")]


def _whitener(d_log_p: Array, d_f: Array, labels: Sequence[str]) -> Array:
    """The matrix that makes the features' changes uncorrelated, so that units never matter."""
    gram = _gram(np.isfinite(d_log_p), d_f)
    size = np.sqrt(np.diag(gram))
    if not size.all():
        raise ConvergenceError(
            f"{labels[int(size.argmin())]} does not change near any draw, so they say nothing "
            "of its multiplier. Leave it out, or take more draws."
        )
    values, vectors = np.linalg.eigh(gram / np.outer(size, size))
    if values[0] < COLLINEAR:
        involved = [label for label, x in zip(labels, vectors[:, 0], strict=True) if abs(x) > 1e-3]
        raise ConvergenceError(
            f"A combination of {', '.join(involved[:6])} is constant, so their multipliers cannot "
            "be told apart. Leave one out."
        )
    return (vectors / np.sqrt(values)).T / size


def _gram(weights: Array, d_f: Array) -> Array:
    return np.sum([(change * w) @ change.T for w, change in zip(weights, d_f, strict=True)], axis=0)


def _solve(d_log_p: Array, d_f: Array, labels: Sequence[str]) -> Array:
    """The root of ⟨Δf · σ(Δlog p0 − λ·Δf)⟩, as the minimum of a convex function."""

    def loss(_: None, lam: Array) -> tuple[float, Array]:
        odds = d_log_p - lam @ d_f
        return np.logaddexp(0, odds).sum(), scipy.special.expit(odds)

    def derivatives(_: None, chance: Array) -> tuple[Array, Array]:
        return np.einsum("kn,kjn->j", chance, d_f), _gram(chance * (1 - chance), d_f)

    # Least squares on Δlog p = 0 starts near the root, however far the tilt has moved the draws.
    finite, zeros = np.isfinite(d_log_p), np.zeros(d_f.shape[1])
    pull = np.einsum("kn,kjn->j", np.where(finite, d_log_p, 0), d_f)
    start = min(
        zeros, np.linalg.solve(_gram(finite, d_f), pull), key=lambda lam: loss(None, lam)[0]
    )
    end = minimise(loss, derivatives, None, Targets(zeros, zeros, zeros, zeros), start, -np.inf)
    if end.status == CONVERGED:
        return end.lam
    raise ConvergenceError(
        f"The draws put no bound on the multipliers of {', '.join(labels[:6])}, as when they all "
        "lie on one side of an event. Take more draws, or leave that feature out."
    )
