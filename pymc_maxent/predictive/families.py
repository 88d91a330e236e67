"""What is known in closed form about a likelihood, given its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pymc.logprob.transforms import Transform
from pytensor.graph import FunctionGraph, Variable, ancestors, rewrite_graph
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_maxent.graphs import is_random, shapes_of, substitute
from pymc_maxent.internals import default_transform, op_logp
from pymc_maxent.measures.drawable import has_atoms
from pymc_maxent.predictive.special import betainc, gammainc

type Formula = Callable[..., Any]


@dataclass(frozen=True)
class Family:
    """A row of the table below. Each formula takes the parameters of PyMC's Op, in order."""

    mean: Formula
    variance: Formula
    above: Formula
    """P(y > c), for c inside the support. It takes c first."""
    frame: Formula | None = None
    """The centre and width of y in its unconstrained space."""
    log_density: Formula | None = None
    """In that space, where y itself would round to the end of its support. It takes u first."""
    tail_index: Formula | None = None
    """Moments exist only below this order."""


def _normal_above(z: TensorVariable) -> TensorVariable:
    return pt.erfc(z / np.sqrt(2)) / 2


def _student_above(c: Any, nu: Any, mu: Any, sigma: Any) -> TensorVariable:
    # This form, unlike the usual one, is smooth at z = 0.
    z = (c - mu) / sigma
    return betainc(nu / 2, nu / 2, (1 - z / pt.sqrt(z * z + nu)) / 2)


FAMILIES = {
    "normal": Family(
        lambda mu, sigma: mu,
        lambda mu, sigma: sigma**2,
        lambda c, mu, sigma: _normal_above((c - mu) / sigma),
        lambda mu, sigma: (mu, sigma),
    ),
    "studentt": Family(
        lambda nu, mu, sigma: mu,
        lambda nu, mu, sigma: sigma**2 * nu / (nu - 2),
        _student_above,
        lambda nu, mu, sigma: (mu, sigma),
        tail_index=lambda nu, mu, sigma: nu,
    ),
    "lognormal": Family(
        lambda mu, sigma: pt.exp(mu + sigma**2 / 2),
        lambda mu, sigma: pt.expm1(sigma**2) * pt.exp(2 * mu + sigma**2),
        lambda c, mu, sigma: _normal_above((pt.log(c) - mu) / sigma),
        lambda mu, sigma: (mu, sigma),
    ),
    "gamma": Family(
        lambda a, scale: a * scale,
        lambda a, scale: a * scale**2,
        lambda c, a, scale: gammainc(a, c / scale, upper=True),
        lambda a, scale: (pt.log((a + 0.5) * scale), 1 / pt.sqrt(a + 0.5)),
        lambda u, a, scale: a * (u - pt.log(scale)) - pt.exp(u) / scale - pt.gammaln(a),
    ),
    "exponential": Family(
        lambda scale: scale,
        lambda scale: scale**2,
        lambda c, scale: pt.exp(-c / scale),
        lambda scale: (pt.log(scale), 1.0),
    ),
    "beta": Family(
        lambda a, b: a / (a + b),
        lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
        lambda c, a, b: betainc(b, a, 1 - c),
        lambda a, b: (pt.log((a + 0.5) / (b + 0.5)), pt.sqrt(1 / (a + 0.5) + 1 / (b + 0.5))),
        lambda u, a, b: -a * pt.softplus(-u) - b * pt.softplus(u) - pt.special.betaln(a, b),
    ),
    "bernoulli": Family(lambda p: p, lambda p: p * (1 - p), lambda c, p: p * (c < 1)),
    "binomial": Family(
        lambda n, p: n * p,
        lambda n, p: n * p * (1 - p),
        lambda c, n, p: (c < n) * betainc(c + 1, pt.maximum(n - c, 1), p),
    ),
    "poisson": Family(lambda mu: mu, lambda mu: mu, lambda c, mu: gammainc(c + 1, mu, upper=False)),
    "negative_binomial": Family(
        lambda n, p: n * (1 - p) / p,
        lambda n, p: n * (1 - p) / p**2,
        lambda c, n, p: betainc(c + 1, n, 1 - p),
    ),
}


class CannotIntegrate(Exception):
    """Says why. It reaches the user with the constraint's name."""


@dataclass(frozen=True, eq=False)
class Law:
    """A likelihood at symbolic parameters. Methods give None for what has no closed form."""

    rv: TensorVariable
    name: str
    parameters: list[TensorVariable] | None
    """If the variable has one scalar of each for every element."""

    @classmethod
    def of(cls, rv: TensorVariable, name: str) -> "Law":
        op, parameters = rv.owner.op, None
        is_elementwise = getattr(op, "ndim_supp", 1) == 0 and not any(
            getattr(op, "ndims_params", None) or [1]
        )
        if isinstance(op, RandomVariable | SymbolicRandomVariable) and is_elementwise:
            parameters = list(op.dist_params(rv.owner)) if isinstance(op, RandomVariable) else None
        return cls(rv, name, parameters)

    @staticmethod
    def plain(rv: Variable) -> TensorVariable:
        """A variable of `pymc.dims` as the plain random variable that it stands for."""
        if isinstance(rv, TensorVariable):
            return rv
        upstream = model_variables(rv.owner.inputs)
        dummies = {x: x.type() for x in upstream}
        (copy,) = substitute([rv.owner.clone().outputs[rv.index].values], dummies)
        lowered = rewrite_graph(
            FunctionGraph(outputs=[copy], copy_inputs=False), include=("lower_xtensor",)
        )
        (result,) = substitute(lowered.outputs, {dummy: x for x, dummy in dummies.items()})
        while not is_random(result):
            result = result.owner.inputs[0]
        return result

    def with_parameters(self, parameters: Sequence[TensorVariable]) -> "Law":
        return replace(
            self,
            rv=self.rv.owner.op(*parameters, rng=self.rv.owner.inputs[0], return_next_rng=True)[1],
            parameters=list(parameters),
        )

    @property
    def op_name(self) -> str:
        return str(getattr(self.rv.owner.op, "name", "")).lower()

    @cached_property
    def family(self) -> Family | None:
        is_pymc = type(self.rv.owner.op).__module__.startswith(
            ("pymc.distributions.cont", "pytensor")
        )
        name = {"t": "studentt"}.get(self.op_name, self.op_name)
        return FAMILIES.get(name) if is_pymc and self.parameters is not None else None

    @property
    def shape(self) -> tuple[int, ...]:
        """What the parameters give, whatever the shape of the data."""
        if self.parameters is None:
            return shapes_of([self.rv])[0]
        return np.broadcast_shapes(*shapes_of(self.parameters))

    @property
    def is_discrete(self) -> bool:
        return not self.rv.dtype.startswith("float")

    @cached_property
    def transform(self) -> Transform | None:
        return default_transform(self.rv.owner.op, self.rv)

    def formula(self, name: str, *first: TensorVariable) -> Any:
        function = getattr(self.family, name, None)
        if function is None or self.parameters is None:
            return None
        return function(*first, *(p.astype("float64") for p in self.parameters))

    def mean(self) -> TensorVariable | None:
        if self.family:
            return self.formula("mean")
        try:
            return mean(self.rv)
        except NotImplementedError:
            return None
        except UndefinedMomentException:
            raise CannotIntegrate(f"the likelihood of {self.name!r} has no mean") from None

    def above(self, c: TensorVariable) -> TensorVariable | None:
        """P(y > c) for any c, which is whole if y is."""
        if self.family is None:
            try:
                return -pt.expm1(pm.logcdf(self.rv, c.astype(self.rv.dtype), warn_rvs=False))
            except NotImplementedError:
                return None
        if self.is_discrete:
            return _unless(c < 0, 1.0, lambda safe: self.formula("above", safe), c, 0.0)
        if self.transform is None:
            return self.formula("above", c)
        is_outside = (c <= 0) | (c >= (1 if self.op_name == "beta" else np.inf))
        return _unless(is_outside, c <= 0, lambda safe: self.formula("above", safe), c, 0.5)

    def logp(self, x: TensorVariable) -> TensorVariable:
        """The log density, which for counts extends to values between the integers."""
        if self.family:
            return op_logp(self.rv.owner.op, (x,), *self.rv.owner.inputs)
        try:
            return pm.logp(self.rv, x.astype(self.rv.dtype), warn_rvs=False)
        except NotImplementedError:
            raise CannotIntegrate(f"the likelihood of {self.name!r} has no logp") from None

    def require_univariate(self) -> None:
        if getattr(self.rv.owner.op, "ndim_supp", 1) != 0:
            raise CannotIntegrate(
                f"the elements of {self.name!r} are drawn jointly, so only their means are known"
            )
        if not self.is_discrete and has_atoms(self.rv):
            raise CannotIntegrate(f"{self.name!r} mixes a density with a point mass")


def _unless(
    is_outside: TensorVariable, value: Any, formula: Formula, c: TensorVariable, safe: float
) -> TensorVariable:
    return pt.where(is_outside, value, formula(pt.where(is_outside, safe, c)))


def model_variables(outputs: Sequence[Variable]) -> list[Variable]:
    """The random variables of a graph that belong to a model, unlike a mixture's components."""
    return [x for x in ancestors(outputs) if x.name and is_random(x)]
