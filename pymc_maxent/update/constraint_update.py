"""`ConstraintUpdate`: a model goes in, and the model that meets the constraints comes out."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model import BaseModel
from pymc.util import RandomState
from pytensor.graph import Variable

from pymc_maxent.constraints.language import Constraint, as_constraints
from pymc_maxent.constraints.lowering import symbolic_parts
from pymc_maxent.diagnostics.check import CheckReport, check_draws, report_fitted
from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.measures.forward import ForwardDraws
from pymc_maxent.measures.prior import Prior
from pymc_maxent.solvers.solution import Solution
from pymc_maxent.update import roles
from pymc_maxent.update.guards import require_fresh
from pymc_maxent.update.model_edits import copy_with_tilt
from pymc_maxent.update.prior_draws import draw_prior


class ConstraintUpdate:
    """Update a model's prior so that it has given expectations, and change nothing else.

    The new prior is p(u) = p0(u) · exp(−λ·f(u)) / Z, the closest to the old one in KL divergence
    among all that meet the constraints. λ is solved for when the update is made.

    Parameters
    ----------
    model : pm.Model
        The model to update. It is left untouched.
    constraints : list of constraints
        Statements made with `E` and `P` about any expressions of the model's free variables.
    on : "prior", optional
        Says that the constraints hold before the data. A model with data requires it.
    tol : float, default 0.01
        The largest standard error allowed in each ⟨f⟩, in standard deviations of f.
    random_seed : int or Generator, optional
        The same seed gives the same λ.
    progressbar : bool, default True
        Whether long solves and `sample` show their progress.
    potentials : dict, optional
        "prior" or "likelihood" for each `pm.Potential` of the model, by name.

    Attributes
    ----------
    model : pm.Model
        A copy of the model, with a Potential that adds −λ·f − log Z.
    solution : Solution
        λ, log Z, the KL divergence, and their errors.

    Raises
    ------
    InfeasibleError
        If no distribution on the prior's support meets the constraints.
    NotNormalizableError
        If some do, but no exponential tilt of the prior does.
    ConvergenceError
        If draws from the prior cannot reach the targets to within `tol`.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     a, b = pm.Normal("a"), pm.Normal("b")
    >>> update = ConstraintUpdate(model, [E(a + b) == 1], random_seed=1)
    >>> update.solution.lam.round(1)
    array([-0.5])
    >>> update.check(update.sample_prior_predictive(random_seed=2)).ok
    True
    """

    model: pm.Model
    solution: Solution

    def __init__(
        self,
        model: pm.Model,
        constraints: Constraint | Iterable[Constraint],
        *,
        on: Literal["prior", "posterior"] | None = None,
        tol: float = 0.01,
        random_seed: RandomState = None,
        progressbar: bool = True,
        potentials: Mapping[str | Variable, roles.Role] | None = None,
    ) -> None:
        if not isinstance(model, BaseModel):
            raise TypeError(f"ConstraintUpdate takes a pm.Model first, not a {type(model).__name__}.")
        if model.parent is not None:
            raise ValueError("This model is nested in another. Update the outermost, model.root.")
        if not (isinstance(tol, Real) and 0 < tol <= 0.5):
            raise ValueError(f"tol must be above 0 and at most 0.5 standard deviations, not {tol!r}.")
        constraints = as_constraints(constraints)
        roles.require_own_expressions(model, constraints)
        known = roles.classify_potentials(model, potentials or {})
        roles.require_timing(on, roles.has_data(model, known))

        features = [constraint.statistic.feature for constraint in constraints]
        prior = Prior.of(model, features, roles.prior_potentials(model, known))
        draws = ForwardDraws(prior, constraints, np.random.default_rng(random_seed), progressbar)
        self.solution = draws.solve(tol)

        targets = symbolic_parts([(c.lower, c.upper, c.sigma) for c in constraints])
        self.model, self._features = copy_with_tilt(
            model, features, [*prior.potentials, *targets], draws.statement, self.solution, known
        )
        self._progressbar = progressbar

    def sample(self, draws: int = 1000, **kwargs: Any) -> xr.DataTree:
        """Sample the updated model's posterior. Takes the arguments of `pm.sample`."""
        with self.model:
            return pm.sample(draws, **{"progressbar": self._progressbar, **kwargs})

    def sample_prior_predictive(
        self,
        draws: int = 500,
        *,
        var_names: Iterable[str] | None = None,
        random_seed: RandomState = None,
        return_inferencedata: bool = True,
        idata_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """Draw from the updated prior, and simulate data from it.

        This stands in for `pm.sample_prior_predictive`, which cannot see the tilt, and its
        arguments and result are the same.
        """
        if not isinstance(draws, Integral) or draws < 1:
            raise ValueError(f"draws must be a positive integer, not {draws!r}.")
        model = self.model
        if var_names is None:
            var_names = [variable.name for variable in model.basic_RVs + model.deterministics]
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        if unknown := [name for name in names if name not in model]:
            raise ValueError(f"The model has no variables named {unknown}.")
        outputs = [model[name] for name in names]
        potentials = roles.prior_potentials(model, roles.classify_potentials(model, {}))
        values = draw_prior(model, potentials, outputs, draws, np.random.default_rng(random_seed))
        prior = {output.name: value for output, value in zip(outputs, values, strict=True)}
        if not return_inferencedata:
            return prior
        return pm.to_inference_data(prior=prior, **{"model": model, **(idata_kwargs or {})})

    def check(self, idata: xr.DataTree) -> CheckReport:
        """Test whether draws meet the constraints, allowing for Monte Carlo error.

        Without data, this tests the `posterior` group, or else the `prior` group. With data, only
        the `prior` group has to meet them, and the report shows where the posterior went.

        Returns
        -------
        CheckReport
            The verdict as `.ok`, and one row per constraint as `.table`.
        """
        groups = [name for name in ("posterior", "prior") if name in getattr(idata, "children", ())]
        if not groups:
            raise ValueError(
                "check takes a DataTree with a posterior or prior group, as from update.sample() "
                "or update.sample_prior_predictive()."
            )
        require_fresh(self.model.potentials)
        f = {name: features_of(self.model, self._features, idata[name]) for name in groups}
        known = roles.classify_potentials(self.model, {})
        if "posterior" not in f or not roles.has_data(self.model, known):
            return check_draws(self.solution, f[groups[0]], groups[0])
        prior_report = check_draws(self.solution, f["prior"], "prior") if "prior" in f else None
        return report_fitted(self.solution, f["posterior"], prior_report)

    def __repr__(self) -> str:
        return f"ConstraintUpdate. {self.solution!r}"

    def _repr_html_(self) -> str:
        return self.solution._repr_html_()
