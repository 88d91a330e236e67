"""Rebuilding a distribution from other parameters."""

from collections.abc import Callable

import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph import Variable
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_maxent.graph.basic import shapes_of
from pymc_maxent.graph.internals import MixtureOp, distribution_name

type Mapper = Callable[[TensorVariable, int], TensorVariable]


class ReweightedRV(SymbolicRandomVariable):
    """Another distribution's density times some factor. It can be rebuilt from its parameters."""

    def prior(self, rng: Variable, size: Variable, *parameters: Variable) -> TensorVariable:
        """That other distribution, at these inputs."""
        raise NotImplementedError


def map_parameters(rv: TensorVariable, mapper: Mapper, mixed: int = 0) -> TensorVariable:
    """Rebuild a distribution, without its size, from mapper(parameter, core dimensions).

    With `mixed`, the last axis lists that many components of a mixture, and stays.
    """
    op, inputs, extra = rv.owner.op, rv.owner.inputs, int(mixed > 0)
    size = (mixed,) if mixed else None
    if isinstance(op, MixtureOp):
        _, weights, *parts = inputs
        count = shapes_of([weights])[0][-1] if len(parts) == 1 else 0
        return op.rv_op(mapper(weights, 1), *(map_parameters(x, mapper, count) for x in parts))
    if isinstance(op, TruncatedRV | CensoredRV):
        bounds = [mapper(bound, extra) for bound in inputs[-2:]]
        if isinstance(op, CensoredRV):
            return op.rv_op(map_parameters(inputs[0], mapper, mixed), *bounds)
        base = op.base_rv_op.make_node(*inputs[:-2]).default_output()
        return op.rv_op(map_parameters(base, mapper, mixed), *bounds, op.max_n_steps)
    if isinstance(op, RandomVariable | ReweightedRV) or hasattr(op, "rv_op"):
        pairs = zip(op.dist_params(rv.owner), op.ndims_params, strict=True)
        parameters = [mapper(parameter, ndim + extra) for parameter, ndim in pairs]
        if isinstance(op, RandomVariable):
            return op.make_node(pt.random.shared_rng(seed=None), size, *parameters).outputs[1]
        return op.rebuild_rv(*parameters, size=size)
    if rv.ndim > extra:
        raise NotImplementedError(
            f"A batched {distribution_name(op)} cannot be a prior here. Give it scalar parameters, "
            "and pass the shape to MaxEnt or Tilted."
        )
    mapped = [mapper(x, x.ndim) if isinstance(x.type, TensorType) else x for x in inputs]
    return rv.owner.clone_with_new_inputs(mapped, strict=False).outputs[rv.index]
