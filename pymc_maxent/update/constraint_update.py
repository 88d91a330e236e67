"""`ConstraintUpdate`: a model goes in, and the model that meets the constraints comes out."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model import BaseModel
from pymc.util import RandomState
from pytensor.graph import Variable

from pymc_maxent.constraints.language import Constraint, as_constraints
from pymc_maxent.diagnostics.check import CheckReport, check_record
from pymc_maxent.diagnostics.log_prior import annotate, compute_log_prior
from pymc_maxent.graph.basic import as_generator
from pymc_maxent.graph.threads import one_at_a_time
from pymc_maxent.jumps import fit_to_data, sample_with_jumps, soften_jumps
from pymc_maxent.model import roles
from pymc_maxent.model.drawable import require_no_atoms
from pymc_maxent.model.measure import Measure
from pymc_maxent.predictive import integrate_out
from pymc_maxent.results.record import Record
from pymc_maxent.results.reuse import reused
from pymc_maxent.results.solution import Solution
from pymc_maxent.routes.draws.driver import solve_on_draws
from pymc_maxent.sampling.weighted_prior import draw_prior
from pymc_maxent.update.confirmation import require_tilt
from pymc_maxent.update.guards import require_fresh
from pymc_maxent.update.model_edits import uncensored
from pymc_maxent.update.plan import Plan


class ConstraintUpdate:
    """Update a model so that it has given expectations, and change nothing else.

    The result is p(u) = p0(u) · exp(−λ·f(u)) / Z, the closest to the old one in KL divergence
    among all that meet the constraints. λ is solved for when the update is made.

    Parameters
    ----------
    model : pm.Model
        The model to update. It is left untouched.
    constraints : list of constraints
        Statements made with `E`, `P`, `Var` and the like, about the model's free variables.
    on : {"prior", "posterior"}, optional
        Whether the constraints hold before the data or together with them. A model with data
        must say which.
    tol : float, default 0.01
        The largest standard error allowed in each ⟨f⟩, in standard deviations of f, on routes
        that use draws.
    random_seed : int, Generator or RandomState, optional
        The same seed gives the same λ.
    progressbar : bool, default True
        Whether long solves and `sample` show their progress.
    solution : Solution or DataTree, optional
        An earlier solution for the same model and constraints, to be used without solving.
    idata : DataTree, optional
        Draws of the original model that you already have, to serve as the first round.
    max_draws : int, optional
        A cap on the draws that the whole solve may take.
    potentials : dict, optional
        "prior" or "likelihood" for each `pm.Potential` of the model, by name.

    Attributes
    ----------
    model : pm.Model
        A copy of the model. A lone variable with fixed parameters gets a tilted distribution, and
        any other tilt is a Potential that adds −λ·f − log Z.
    solution : Solution
        λ, log Z, the KL divergence, and their errors.

    Raises
    ------
    InfeasibleError
        If no distribution on the prior's support meets the constraints.
    NotNormalizableError
        If some do, but no exponential tilt of the prior does.
    ConvergenceError
        If the targets cannot be reached to within `tol`.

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
    parts: Record

    @one_at_a_time
    def __init__(
        self,
        model: pm.Model,
        constraints: Constraint | Iterable[Constraint],
        *,
        on: Literal["prior", "posterior"] | None = None,
        tol: float = 0.01,
        random_seed: RandomState = None,
        progressbar: bool = True,
        solution: Solution | xr.DataTree | None = None,
        idata: xr.DataTree | None = None,
        max_draws: float | None = None,
        potentials: Mapping[str | Variable, roles.Role] | None = None,
    ) -> None:
        _require_sound_arguments(model, tol, max_draws)
        stated = as_constraints(constraints)
        stated = (
            integrate_out(model, stated) if all(c.statistic.is_symbolic for c in stated) else stated
        )
        roles.require_own_expressions(model, stated)
        known = roles.classify_potentials(model, potentials or {})
        has_data = roles.has_data(model, known)
        roles.require_timing(on, has_data)
        on = "posterior" if on == "posterior" and has_data else "prior"

        model, stated = uncensored(model, stated)
        plan = Plan(model, stated, known, with_data=on == "posterior")
        identity = plan.fingerprint
        solving_rng, jump_rng = as_generator(random_seed).spawn(2)
        on_draws = partial(
            solve_on_draws, tol=tol, rng=solving_rng, progressbar=progressbar, first_round=idata
        )
        solve = partial(plan.solve, on_draws, np.inf if max_draws is None else float(max_draws))
        if solution is None:
            solution = replace(solve(), fingerprint=identity)
        else:
            stored = (
                solution if isinstance(solution, Solution) else Solution.from_datatree(solution)
            )
            solution = reused(stored, identity, solve)

        new = plan.apply(solution)
        if new.tilt_name is not None:
            soften_jumps(new.model, new.tilt_name, jump_rng)
        fit_to_data(new.model, jump_rng)
        self.model, self.solution, self._progressbar = new.model, solution, progressbar
        self.parts = Record(
            original=model,
            statement=plan.statement,
            solution=solution,
            on=on,
            has_data=has_data,
            fingerprint=identity,
            **new._asdict(),
        )
        require_tilt(self.parts)

    def sample(self, draws: int = 1000, **kwargs: Any) -> xr.DataTree:
        """Sample the updated model, and store the solution beside the draws as the group `maxent`.

        Takes the arguments of `pm.sample`.
        """
        kwargs = {"progressbar": self._progressbar, **kwargs}
        constrained = Measure(self.model, self.parts.features, []).variables
        require_no_atoms(constrained)
        if isinstance(kwargs.get("random_seed"), np.random.RandomState):  # pm.sample takes none
            kwargs["random_seed"] = as_generator(kwargs["random_seed"])
        # A standard distribution has one mode.
        tilted = [rv for rv in constrained if rv.name not in self.parts.closed_forms]
        idata = sample_with_jumps(self.model, tilted, draws, **kwargs)
        return annotate(self.parts, idata, kwargs) if isinstance(idata, xr.DataTree) else idata

    @one_at_a_time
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

        This stands in for `pm.sample_prior_predictive`, which cannot see a Potential, and its
        arguments and result are the same.
        """
        if not isinstance(draws, Integral) or draws < 1:
            raise ValueError(f"draws must be a positive integer, not {draws!r}.")
        if self.parts.on == "posterior":
            raise ValueError(
                'With on="posterior" the multipliers depend on the data, so there is no updated '
                "prior. Call pm.sample_prior_predictive on the original model."
            )
        model = self.model
        require_fresh(model.potentials)
        if var_names is None:
            var_names = [variable.name for variable in model.basic_RVs + model.deterministics]
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        if unknown := [name for name in names if name not in model]:
            raise ValueError(f"The model has no variables named {unknown}.")
        outputs = [model[name] for name in names]
        potentials = roles.prior_potentials(model, self.parts.roles)
        values = draw_prior(model, potentials, outputs, draws, as_generator(random_seed))
        prior = {output.name: value for output, value in zip(outputs, values, strict=True)}
        if not return_inferencedata:
            return prior
        return pm.to_inference_data(prior=prior, **{"model": model, **(idata_kwargs or {})})

    @one_at_a_time
    def compute_log_prior(self, idata: xr.DataTree) -> xr.DataTree:
        """Add the group `log_prior`, with the tilt and every other Potential of the prior."""
        return compute_log_prior(self.parts, idata)

    @one_at_a_time
    def check(self, idata: xr.DataTree) -> CheckReport:
        """Test whether draws meet the constraints, allowing for Monte Carlo error.

        Constraints on the prior of a model with data are tested on the `prior` group only, and the
        report shows where the posterior went.

        Returns
        -------
        CheckReport
            The verdict as `.ok`, and one row per constraint as `.table`.
        """
        require_fresh(self.model.potentials)
        return check_record(self.parts, idata)

    def __repr__(self) -> str:
        return f"ConstraintUpdate. {self.solution!r}"

    def _repr_html_(self) -> str:
        return self.solution._repr_html_()


def _require_sound_arguments(model: Any, tol: Any, max_draws: Any) -> None:
    if not isinstance(model, BaseModel):
        raise TypeError(f"ConstraintUpdate takes a pm.Model first, not a {type(model).__name__}.")
    if model.parent is not None:
        raise ValueError("This model is nested in another. Update the outermost, model.root.")
    if not (isinstance(tol, Real) and 0 < float(tol) <= 0.5):
        raise ValueError(f"tol must be above 0 and at most 0.5 standard deviations, not {tol!r}.")
    if max_draws is not None and not (isinstance(max_draws, Real) and float(max_draws) >= 1):
        raise ValueError(f"max_draws must be a positive number, not {max_draws!r}.")
