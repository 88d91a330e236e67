"""Quasi-random forward draws, in independent replicates whose scatter gives their error."""

import warnings
from math import prod

import numpy as np
import pytensor.tensor as pt
import scipy
from pymc import Normal, icdf
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random import basic as rv

from pymc_maxent.graph.basic import shapes_of, substitute
from pymc_maxent.model.measure import Measure
from pymc_maxent.solvers.dual import Array

REPLICATES = 32
MAX_DIMENSION = 32
BITS = 44


def _multivariate(q: TensorVariable, mean: TensorVariable, cov: TensorVariable) -> TensorVariable:
    variances, axes = pt.linalg.eigh(cov)
    # The largest axis comes first, where the points are most even.
    return mean + (
        axes
        * (pt.sqrt(variances.clip(0, np.inf)) * icdf(Normal.dist(), q)[..., ::-1])[..., None, :]
    ).sum(-1)


# Their quantile functions are quick, and accurate far into both tails.
BY_QUANTILES = {
    rv.UniformRV, rv.NormalRV, rv.HalfNormalRV, rv.LogNormalRV, rv.ExponentialRV, rv.LogisticRV,
    rv.GumbelRV, rv.GammaRV, rv.MvNormalRV,
}  # fmt: skip


def _at_quantile(node: Apply, q: TensorVariable) -> TensorVariable:
    parameters = [x.astype("float64") for x in node.op.dist_params(node)]
    if isinstance(node.op, rv.MvNormalRV):
        return _multivariate(q, *parameters)
    return icdf(node.op.make_node(node.inputs[0], None, *parameters).default_output(), q)


class SobolPoints:
    """Makes a prior's leading variables from scrambled Sobol points, and leaves the rest random.

    Attributes
    ----------
    uniforms
        A symbolic point of the unit cube.
    replacements
        Each of the prior's variables, in terms of that point.
    """

    def __init__(self, prior: Measure, rng: np.random.Generator) -> None:
        self.uniforms = pt.dvector("uniforms")
        self.replacements: dict[Variable, Variable] = {}
        self.dimension = 0
        for variable, shape in zip(prior.variables, shapes_of(prior.variables), strict=True):
            node, graph, stop = variable.owner, variable, self.dimension + prod(shape)
            if type(node.op) in BY_QUANTILES and stop <= MAX_DIMENSION and _is_cheap(variable):
                q = self.uniforms[self.dimension : stop].reshape(shape)
                graph = _at_quantile(node, q).astype(variable.dtype)
                graph, self.dimension = variable.type.filter_variable(graph), stop
            self._replace(variable, graph)
        self._engines = [
            scipy.stats.qmc.Sobol(self.dimension, bits=BITS, rng=child)
            for child in rng.spawn(REPLICATES)
        ]

    def points(self, count: int) -> Array:
        """The next points, dealt to the replicates in turn."""
        if not self.dimension:
            return np.empty((count, 0))
        with warnings.catch_warnings():  # that a count is not a power of two
            warnings.simplefilter("ignore", UserWarning)
            points = np.stack([e.random(count // REPLICATES) for e in self._engines], axis=1)
        return points.reshape(count, self.dimension) + 2.0 ** -(BITS + 1)

    def _replace(self, variable: Variable, graph: Variable) -> None:
        # Each copy is remembered, or each use of a random one would get its own draw.
        nodes = variable.owner.outputs if graph is variable else [variable]
        copies = substitute(nodes if graph is variable else [graph], self.replacements)
        self.replacements |= dict(zip(nodes, copies, strict=True))


def _is_cheap(variable: Variable) -> bool:
    """False for a covariance that would need factorising at every draw."""
    node = variable.owner
    return not (isinstance(node.op, rv.MvNormalRV) and rvs_in_graph(node.inputs[-1:]))
