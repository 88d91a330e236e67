"""A batch of independent draws from one random variable, with batched parameters."""

from collections.abc import Callable, Sequence

import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random import basic as rv
from pytensor.tensor.random.op import RandomVariable


def draws_in_batches(op: RandomVariable) -> bool:
    """Whether the Op is known to accept batched parameters. A user's function may not."""
    if isinstance(op, rv.MvNormalRV | rv.DirichletRV):
        return True
    scalar_families = (rv.__name__, "pymc.distributions.continuous", "pymc.distributions.discrete")
    return op.ndim_supp == 0 and type(op).__module__ in scalar_families


def draw_batch(node: Apply, inputs: Sequence[Variable], n: Variable) -> TensorVariable:
    """Redraw a random variable's node `n` times, from `inputs` that may have a batch axis."""
    op, (_, size, *params) = node.op, inputs
    own_ndim = op.batch_ndim(node)
    # Each parameter becomes (n or 1, the variable's own batch axes, core axes).
    aligned = []
    for old, new, core_ndim in zip(node.inputs[2:], params, op.ndims_params, strict=True):
        new = new if new.ndim > old.ndim else new[None]
        aligned.append(pt.expand_dims(new, tuple(range(1, 2 + own_ndim + core_ndim - new.ndim))))
    if own_ndim and not isinstance(size.type, TensorType):
        core_free = [
            param[(0, ..., *(0,) * core_ndim)]
            for param, core_ndim in zip(aligned, op.ndims_params, strict=True)
        ]
        size = pt.broadcast_shape(*core_free)
    size = (n, *(size[i] for i in range(own_ndim)))
    if type(op) in FASTER_DRAWS:
        return FASTER_DRAWS[type(op)](*aligned, size).astype(node.outputs[1].dtype)
    return op.make_node(pt.random.shared_rng(seed=None), size, *aligned).outputs[1]


def fresh(op: Callable, *params: object, size: tuple | None = None) -> TensorVariable:
    """A random variable with a generator of its own."""
    return op(*params, size=size, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]


def _categorical(p: TensorVariable, size: tuple) -> TensorVariable:
    cumulative = p.cumsum(axis=-1)
    uniform = fresh(rv.uniform, size=size)[..., None]
    return (uniform * cumulative[..., -1:] >= cumulative).sum(axis=-1)


def _dirichlet(alpha: TensorVariable, size: tuple) -> TensorVariable:
    # Gamma(α) is Gamma(α + 1) · U^(1/α), which in logs cannot underflow for a small α.
    size, alpha = (*size, alpha.shape[-1]), alpha.astype("float64")
    log_gamma = pt.log(fresh(rv._gamma, alpha + 1, 1.0, size=size))
    return pt.special.softmax(log_gamma - fresh(rv.exponential, size=size) / alpha, axis=-1)


# Without Numba, PyTensor draws these one at a time.
FASTER_DRAWS: dict[type, Callable[..., TensorVariable]] = {
    rv.CategoricalRV: _categorical,
    rv.DirichletRV: _dirichlet,
}
