"""The result of solving for the multipliers, however it was done."""

import re
from dataclasses import dataclass, field, fields
from html import escape
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_maxent.constraints.language import describe_target
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.solvers.dual import Array

GROUP = "maxent"
FORMAT_VERSION = 1  # raise it when an older reader would misread a newer file
ARRAYS = ("lam", "lam_se", "before", "after", "after_se", "sd")
SCALARS = ("log_z", "log_z_se", "kl", "kl_se")


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The multipliers of p = p0 · exp(−λ·f) / Z, and what the update does and costs.

    Arrays are flat and read-only, with one entry per scalar constraint, in the order given.
    Standard errors measure Monte Carlo error, and are 0 where nothing was drawn.

    Attributes
    ----------
    lower, upper, sigma
        Each target's bounds and its error. `targets` has them as text.
    lam, lam_se
        λ and its standard error. λ is positive where an expectation was pushed down, negative
        where it was pushed up, and exactly 0 for a slack bound or a redundant constraint.
    log_z, log_z_se
        log Z, the log of the prior mean of exp(−λ·f), and its standard error.
    kl, kl_se
        KL(p ‖ p0) in nats, the information that the constraints add, and its standard error.
    method
        How the expectations were computed.
    before, before_se
        ⟨f⟩ under the prior, and its standard error. Both are NaN where the prior gives it no
        value, or has a tail too heavy for draws to estimate one.
    after, after_se, sd
        ⟨f⟩ under the update, its standard error, and the standard deviation of f there.
    n_draws
        How many draws were used.
    nuisance
        The means, spreads and quantiles that f is built from, for statistics such as `Var`.
    fingerprint
        Identifies the model and the constraints, so that a stored solution is used for no others.
    """

    labels: list[str]
    lower: Array
    upper: Array
    sigma: Array
    method: str
    lam: Array
    log_z: float
    before: Array
    after: Array
    sd: Array
    kl: float
    lam_se: Array = field(default_factory=lambda: np.zeros(1))
    after_se: Array = field(default_factory=lambda: np.zeros(1))
    log_z_se: float = 0.0
    kl_se: float = 0.0
    n_draws: int = 0
    nuisance: tuple[float, ...] = ()
    fingerprint: str = ""
    before_se: Array = field(default_factory=lambda: np.zeros(1))

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if isinstance(value, np.ndarray):
                array = np.broadcast_to(value, len(self.labels)) + 0.0
                array.flags.writeable = False
                object.__setattr__(self, item.name, array)

    @classmethod
    def of(cls, statement: Statement, method: str, **numbers: Any) -> Self:
        """The solution of a statement, with the other attributes as `numbers`."""
        return cls(
            statement.labels, statement.lower, statement.upper, statement.sigma, method, **numbers
        )

    @property
    def targets(self) -> list[str]:
        return list(map(describe_target, self.lower, self.upper, self.sigma))

    def summary(self) -> pd.DataFrame:
        """One row per constraint: its target, ⟨f⟩ before and after, λ, and whether it binds."""
        columns = {
            "target": self.targets,
            "before": self.before,
            "after": self.after,
            "after_se": self.after_se,
            "lam": self.lam,
            "lam_se": self.lam_se,
            "active": (self.lower == self.upper) | (self.lam != 0),
            "before_se": self.before_se,
        }
        return pd.DataFrame(columns, index=pd.Index(self.labels, name="constraint"))

    def to_datatree(self) -> xr.DataTree:
        """A tree with one group, `maxent`, that netCDF can store and `from_datatree` reads."""
        # Labels are coordinates, since netCDF refuses names with "/" in them.
        dataset = xr.Dataset(
            {
                **{
                    name: ("constraint", getattr(self, name).copy())
                    for name in (*ARRAYS, "before_se")
                },
                **{name: float(getattr(self, name)) for name in SCALARS},
                "target": ("constraint", list(self.targets)),
            },
            coords={"constraint": list(self.labels)},
            attrs={
                "format_version": FORMAT_VERSION,
                "method": self.method,
                "n_draws": int(self.n_draws),
                "fingerprint": self.fingerprint,
            },
        )
        if len(self.nuisance):
            dataset["nuisance"] = ("entry", np.array(self.nuisance, dtype=float))
        return xr.DataTree.from_dict({GROUP: dataset})

    @staticmethod
    def from_datatree(idata: xr.DataTree) -> "Solution":
        """Read the solution that `to_datatree` or `ConstraintUpdate.sample` stored.

        Parameters
        ----------
        idata : DataTree
            A tree with a `maxent` group, or that group itself.

        Examples
        --------
        >>> from pymc_maxent import solve
        >>> stored = solve(pm.Normal.dist(), lambda x: [E(x) == 2]).to_datatree()
        >>> Solution.from_datatree(stored).lam.round(6)
        array([-2.])
        """
        group = _stored_group(idata)
        lower, upper, sigma = np.transpose([_read_target(str(x)) for x in group["target"].values])
        unknown = np.nan if group.attrs["n_draws"] else 0.0
        return Solution(
            labels=[str(label) for label in group["constraint"].values],
            lower=lower,
            upper=upper,
            sigma=sigma,
            method=str(group.attrs["method"]),
            n_draws=int(group.attrs["n_draws"]),
            fingerprint=str(group.attrs.get("fingerprint", "")),
            nuisance=tuple(group["nuisance"].values.tolist()) if "nuisance" in group else (),
            before_se=np.asarray(group.get("before_se", unknown)),  # which 0.1.0 did not store
            **{name: group[name].values for name in ARRAYS},
            **{name: group[name].values.item() for name in SCALARS},
        )

    def _headline(self) -> str:
        if not self.n_draws:
            return f"Solved by {self.method}: KL = {self.kl:.6g} nats, log Z = {self.log_z:.6g}"
        return (
            f"Solved on {self.n_draws:,} {self.method}: KL = {self.kl:.4g} ± {self.kl_se:.2g} "
            f"nats, log Z = {self.log_z:.4g} ± {self.log_z_se:.2g}"
        )

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.summary().to_string(**TABLE_STYLE)}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._headline())}</p>{self.summary().to_html(**TABLE_STYLE)}"


def _read_target(text: str) -> tuple[float, float, float]:
    """The bounds and the error of a stored target, which the format holds as text of ten digits."""
    first, *rest = map(float, re.findall(r"-?(?:inf|[\d.]+(?:e[-+]?\d+)?)", text))
    if text.startswith("in"):
        return first, rest[0], 0.0
    if text.startswith("="):
        return first, first, rest[0] if rest else 0.0
    return (-np.inf, first, 0.0) if text.startswith("<") else (first, np.inf, 0.0)


def _stored_group(idata: xr.DataTree) -> Any:
    if not isinstance(idata, xr.DataTree | xr.Dataset):
        raise TypeError(
            f"A solution is read from a DataTree, not a {type(idata).__name__}. "
            "Load a file with arviz.from_netcdf first."
        )
    group = getattr(idata, "children", {}).get(GROUP, idata)
    if "format_version" not in group.attrs:
        raise ValueError(
            f"These draws have no {GROUP!r} group. update.sample() adds it, and pm.sample() does "
            "not: add it with idata.update(update.solution.to_datatree())."
        )
    if group.attrs["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"The {GROUP!r} group has format version {group.attrs['format_version']}, and this "
            f"release reads version {FORMAT_VERSION}. Upgrade pymc-maxent, or solve again."
        )
    missing = [name for name in (*ARRAYS, *SCALARS, "target") if name not in group]
    if missing := missing + [name for name in ("method", "n_draws") if name not in group.attrs]:
        raise ValueError(f"The {GROUP!r} group lacks {missing}. Store it whole, or solve again.")
    return group


TABLE_STYLE: dict = {"float_format": "{:.4g}".format, "max_rows": 40, "index_names": False}
