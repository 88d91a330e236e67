"""Test whether draws come from an updated model: by their means, their density and closed forms."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors

from pymc_maxent.diagnostics.against_closed_form import closed_form_table
from pymc_maxent.diagnostics.density_at_draws import UnusableDrawsError, density_of_group
from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.diagnostics.log_prior import prior_potential_names
from pymc_maxent.diagnostics.means import MAX_R_HAT, MIN_ESS, means_table
from pymc_maxent.results.precision import r_hat
from pymc_maxent.results.solution import TABLE_STYLE
from pymc_maxent.sampling.davis import DensityAtDraws, identity_table

if TYPE_CHECKING:
    from pymc_maxent.results.record import Record

# How often each kind of test may fail correct draws, whatever the number of its rows.
MEANS_RATE, DENSITY_RATE, CLOSED_FORM_RATE = 0.005, 0.002, 0.001
SHOWN = ["target", "achieved", "se", "z", "ess", "ok"]


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport:
    """The outcome of `ConstraintUpdate.check`.

    Attributes
    ----------
    ok
        False if the draws fail any test, or are too few to be judged.
    table
        One row per constraint: the `achieved` mean, its standard error `se`, its distance `z`
        from the solution's value in those units, the effective sample size `ess`, and `ok`.
    message
        The verdict in words.
    density
        Davis's identity, with a row per group and test. None where it could not be applied.
    closed_form
        The comparison with a standard distribution, with a row per group and element, if any.
    """

    ok: bool
    table: pd.DataFrame
    message: str
    density: pd.DataFrame | None = None
    closed_form: pd.DataFrame | None = None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{self.message}\n{self.table.to_string(**TABLE_STYLE)}"

    def _repr_html_(self) -> str:
        text = escape(self.message).replace("\n", "<br>")
        return f"<p>{text}</p>{self.table.to_html(**TABLE_STYLE)}"


class Finding(NamedTuple):
    """One kind of test on one group."""

    ok: bool
    sentence: str
    table: Any = None
    """A DataFrame, unless the test could not be made."""


def check_record(record: Record, idata: xr.DataTree) -> CheckReport:
    """Run every test that applies to the posterior and prior groups of `idata`."""
    bound, with_data = constrained_group(record, idata), has_data(record)
    others = [name for name in ("posterior", "prior") if with_data and name != bound]
    groups = [name for name in (bound, *others) if name in idata.children]

    means, chains, densities, closed_forms = {}, {}, {}, {}
    for name in groups:
        f = features_of(record.model, record.features, idata.children[name])
        table = means_table(record.solution, f, MEANS_RATE)
        means[name] = _judge_means(table, name) if name == bound else _excuse_means(table, name)
        if apart := _disagreeing(record, idata.children[name]):
            chains[name] = Finding(
                False,
                f"The {name} chains disagree on {_listed(pd.Index(apart))}, so they may lie in "
                "different modes, or in different pieces of an event. Take more draws.",
            )
        densities[name] = _judge_density(record, idata, name, DENSITY_RATE / len(groups))
        if record.closed_forms and (name == "prior" or not with_data):
            closed_forms[name] = _judge_closed_forms(record, idata.children[name])

    findings = [
        kind[name]
        for name in groups
        for kind in (means, chains, densities, closed_forms)
        if name in kind
    ]
    sentences = [finding.sentence for finding in findings]
    table = means[groups[0]].table
    if bound not in groups:
        call = "sample_prior_predictive" if bound == "prior" else "sample"
        sentences.append(f"To test the constraints themselves, check update.{call}().")
    elif len(groups) > 1:
        other = "after_data" if bound == "prior" else "before_data"
        table = table.assign(**{other: means[groups[1]].table["achieved"].to_numpy()})
    ok = all(finding.ok for finding in findings)
    return CheckReport(ok, table, "\n".join(sentences), _stacked(densities), _stacked(closed_forms))


def has_data(record: Record) -> bool:
    """Whether the updated model has data, which may have been added to it since the update."""
    return record.has_data or bool(record.model.observed_RVs)


def constrained_group(record: Record, idata: xr.DataTree) -> str:
    """The group that has to meet the constraints. `idata` may hold only the other one."""
    groups = [name for name in ("posterior", "prior") if name in getattr(idata, "children", ())]
    if not groups:
        raise ValueError(
            "Expected a DataTree with a posterior or prior group, as from update.sample() "
            "or update.sample_prior_predictive()."
        )
    if not has_data(record):
        return groups[0]
    return "posterior" if record.has_data and record.on == "posterior" else "prior"


def _judge_means(table: pd.DataFrame, group: str) -> Finding:
    if not table["on_target"].all():
        sentence = f"The {group} draws miss {_listed(table.index[~table['on_target']])}."
    elif not table["mixed"].all():
        sentence = (
            f"The {group} draws are too few, or mix too poorly, to judge "
            f"{_listed(table.index[~table['mixed']])}. Take more."
        )
    else:
        sentence = (
            f"The {group} draws meet every constraint, within Monte Carlo error "
            f"({table['margin'].max():.2g} sd)."
        )
    return Finding(bool(table["ok"].all()), sentence, table[SHOWN])


def _excuse_means(table: pd.DataFrame, group: str) -> Finding:
    sentence = {
        "posterior": "describe the prior, so they need not hold after fitting the data",
        "prior": "hold together with the data, so they need not hold in the prior",
    }[group]
    return Finding(True, f"The constraints {sentence}.", table[SHOWN].assign(ok=True))


def _disagreeing(record: Record, group: xr.DataTree) -> list[str]:
    """The constrained variables that the chains place or spread differently."""
    upstream, found = set(ancestors(record.features)), []
    if group.sizes.get("chain", 1) == 1:
        return []
    for rv in record.model.free_RVs:
        if rv in upstream and rv.name in group:
            draws = group[rv.name].transpose(..., "chain", "draw").to_numpy().astype(float)
            draws = draws.reshape(-1, *draws.shape[-2:])
            low, middle, high = np.quantile(draws, [0.02, 0.5, 0.98], axis=(1, 2), keepdims=True)
            offset = draws.clip(low, high) - middle
            if r_hat(np.concatenate([offset, abs(offset)])).max() > MAX_R_HAT:
                found.append(rv.name)
    return found


def _judge_density(record: Record, idata: xr.DataTree, group: str, rate: float) -> Finding:
    untested = f"Davis's identity was not tested on the {group} draws."
    if changed := _changed_data(record.model, idata, group):
        return Finding(True, f"{untested} They were made for another value of {changed!r}.")
    if idata.children[group].sizes.get("chain", 1) * idata.children[group].sizes["draw"] < MIN_ESS:
        return Finding(True, f"{untested} They are too few.")
    try:
        density = _density(record, idata.children[group])
    except UnusableDrawsError as error:
        return Finding(True, f"{untested} {error}")
    table = identity_table(density, record.solution.labels, rate)
    if table["ok"].all():
        return Finding(
            True, f"The {group} draws follow the updated density, by Davis's identity.", table
        )
    failed = table[~table["ok"]].sort_values("z", key=np.abs, ascending=False)
    return Finding(
        False,
        f"The {group} draws do not follow the updated density: Davis's identity fails for "
        f"{_listed(failed.index)}. Draw them from the update, and look for divergences.",
        table,
    )


def _density(record: Record, group: xr.DataTree) -> DensityAtDraws:
    """The density that `group` should follow."""
    model = record.model
    if group.name == "posterior":
        terms = [*model.basic_RVs, *model.potentials]
    else:
        names = prior_potential_names(record)
        terms = [*model.free_RVs, *(p for p in model.potentials if p.name in names)]
    return density_of_group(model, terms, record.features, group)


def _changed_data(model: Model, idata: xr.DataTree, group: str) -> str | None:
    """A datum that has been reset since the draws were made, as it is for predictions."""
    now = {datum.name: ("constant_data", datum) for datum in model.data_vars}
    if group == "posterior":
        now |= {rv.name: ("observed_data", model.rvs_to_values[rv]) for rv in model.observed_RVs}
    for name, (place, datum) in now.items():
        while datum.owner and len(datum.owner.inputs) == 1:  # a cast
            datum = datum.owner.inputs[0]
        if isinstance(datum, SharedVariable | Constant) and name in idata.children.get(place, ()):
            value = datum.data if isinstance(datum, Constant) else datum.get_value(borrow=True)
            then = np.asarray(idata[place][name])
            if np.size(value) != then.size or not np.allclose(
                np.ravel(value), then.ravel(), rtol=1e-6, atol=0, equal_nan=True
            ):
                return name
    return None


def _judge_closed_forms(record: Record, group: xr.DataTree) -> Finding:
    table = closed_form_table(record.model, record.closed_forms, group, CLOSED_FORM_RATE)
    if table["ok"].all():
        return Finding(
            True, f"They match the closed form of {', '.join(record.closed_forms)}.", table
        )
    return Finding(
        False, f"They differ from the closed form of {_listed(table.index[~table['ok']])}.", table
    )


def _stacked(findings: dict[str, Finding]) -> pd.DataFrame | None:
    tables = {name: found.table for name, found in findings.items() if found.table is not None}
    return pd.concat(tables, names=["group"]) if tables else None


def _listed(labels: pd.Index) -> str:
    return ", ".join(labels[:5]) + (f" and {len(labels) - 5} more" if len(labels) > 5 else "")
