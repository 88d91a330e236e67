"""A digest of everything that λ depends on.

It hashes what graphs compute rather than how they print, and leaves out whatever a library adds
for its own bookkeeping. Two ways of writing one model may differ, which costs a new solve at worst.
"""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

import numpy as np
import scipy
from pymc import Model, logp
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Op, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_maxent.constraints.printing import operation_name
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.measures.prior import Prior

SCHEME = "1"
KEPT_BITS = 40  # machines differ in the last few bits of exp, log and linear algebra
UNSEEN = {"viewop", "identity", "deepcopyop", "specifyshape", "noforwarddraws", "solvedfor"}
UNSEEN_SETTINGS = {"dtype", "acc_dtype", "inplace", "view", "overwrite_a", "overwrite_b", "msg"}
# Their class names fix their densities, while their ways of drawing change between releases.
STANDARD_FAMILIES = ("pymc.distributions.continuous", "pymc.distributions.discrete")


def fingerprint(
    model: Model, statement: Statement, on: str | None, roles: Mapping[str, str] | None = None
) -> str:
    """Identify an update by its timing, its model and its constraints.

    Before the data, only the part of the prior that the constraints reach counts, so new
    observations keep the fingerprint. `roles` says which Potentials belong to the likelihood.
    """
    observed = set(model.observed_RVs)
    potentials = [
        potential
        for potential in model.potentials
        if (roles or {}).get(potential.name) != "likelihood"
        and observed.isdisjoint(ancestors([potential]))
    ]
    with_data = on == "posterior" and bool(observed or model.potentials)
    prior = Prior.of(model, statement.expressions, potentials)
    terms = [*prior.variables, *prior.potentials]
    if with_data:
        terms = [*model.basic_RVs, *model.potentials]

    # Each variable stands for its name elsewhere, so that two with the same prior stay distinct.
    names = {rv: rv.name for rv in model.basic_RVs}
    theta = 0.5 + np.arange(statement.blocks[-1].nuisance.stop)
    features = _graph_digests(statement.tensors(theta), names)
    parts = {
        "scheme": SCHEME,
        "on": "posterior" if with_data else "prior",
        "model": _digest(sorted(_term_digest(model, term, names) for term in terms)),
        "constraints": _digest([features, statement.lower, statement.upper, statement.sigma]),
    }
    return " ".join(f"{key}={value}" for key, value in parts.items())


def _term_digest(model: Model, term: Variable, names: Mapping[Variable, str]) -> str:
    others = {rv: name for rv, name in names.items() if rv is not term}
    graphs = [term, model.rvs_to_values[term]] if term in model.observed_RVs else [term]
    transform = getattr(model.rvs_to_transforms.get(term), "name", None)
    return _digest([names.get(term), _graph_digests(graphs, others), transform])


def _graph_digests(outputs: Sequence[Variable], given: Mapping[Variable, str]) -> list[str]:
    known, unnamed_draws = dict(given), 0

    def digest_of(variable: Variable) -> str:
        if variable not in known:
            known[variable] = _leaf_digest(variable)
        return known[variable]

    for node in toposort(outputs, blockers=list(given)):
        inputs = [digest_of(x) for x in node.inputs if not isinstance(x.type, RandomType)]
        if _changes_nothing(node):
            known.setdefault(node.outputs[0], digest_of(node.inputs[0]))
            continue
        is_random = len(inputs) < len(node.inputs)
        unnamed_draws += is_random
        own = [node.op, inputs, unnamed_draws * is_random, _custom_density(node, inputs)]
        results = [output for output in node.outputs if not isinstance(output.type, RandomType)]
        for place, output in enumerate(results):
            known.setdefault(output, _digest([own, place]))
    return [digest_of(output) for output in outputs]


def _leaf_digest(variable: Variable) -> str:
    if isinstance(variable, Constant):
        return _digest(variable.data)
    if isinstance(variable, SharedVariable):
        return _digest(variable.get_value(borrow=True))
    return "input"


def _changes_nothing(node: Apply) -> bool:
    name = operation_name(node.op)
    if name == "dimshuffle":
        added = node.outputs[0].ndim - node.inputs[0].ndim
        return tuple(node.op.new_order) == ("x",) * added + tuple(range(node.inputs[0].ndim))
    return name in UNSEEN or (name == "cast" and node.outputs[0].dtype == "float64")


def _custom_density(node: Apply, inputs: list[str]) -> list[str]:
    """A CustomDist's logp is a Python function, which its node does not show."""
    if not any(kind.__name__.startswith("Custom") for kind in type(node.op).__mro__):
        return []
    rv = node.default_output()
    parameters = [x for x in node.inputs if not isinstance(x.type, RandomType)]
    try:
        density = logp(rv, rv.type(), warn_rvs=False)
    except NotImplementedError:
        return []
    given = dict(zip(parameters, inputs, strict=True))
    return _graph_digests([density], {**given, rv: "itself"})


def _op_parts(op: Op) -> list[Any]:
    if isinstance(op, RandomVariable):
        return ["rv", op.name]
    if type(op).__module__ in STANDARD_FAMILIES:
        return ["rv", type(op).__name__.lower().removesuffix("rv")]
    if type(op).__name__ in ("Elemwise", "Blockwise"):
        return _op_parts(getattr(op, "scalar_op", None) or op.core_op)
    parts: list[Any] = [operation_name(op)]
    if hasattr(op, "inner_outputs"):
        places = {x: f"input {place}" for place, x in enumerate(op.inner_inputs)}
        return [*parts, _graph_digests(op.inner_outputs, places), getattr(op, "info", None)]
    settings = [name for name in getattr(op, "__props__", ()) if name not in UNSEEN_SETTINGS]
    wrapped = [value for name, value in vars(op).items() if name.endswith("__fn")]
    return [*parts, *(getattr(op, name) for name in settings), *wrapped, getattr(op, "o_type", 0)]


def _digest(value: Any) -> str:
    hasher = sha256()
    for piece in _pieces(value):
        hasher.update(len(piece).to_bytes(8, "little") + piece)
    return hasher.hexdigest()[:16]


def _pieces(value: Any) -> Iterable[bytes]:
    """A value as bytes that depend on no address, hash seed, dtype or byte order."""
    if isinstance(value, Op) or hasattr(value, "output_types_preference"):
        value = _op_parts(value)
    elif scipy.sparse.issparse(value):
        entries = value.tocoo()
        value = [entries.shape, entries.row, entries.col, entries.data]
    elif isinstance(value, slice):
        value = ["slice", value.start, value.stop, value.step]
    elif hasattr(value, "__dataclass_fields__"):
        value = [getattr(value, name) for name in value.__dataclass_fields__]

    if isinstance(value, list | tuple):
        yield b"("
        for item in value:
            yield from _pieces(item)
        yield b")"
    elif isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
        yield from _numbers(np.asarray(value))
    elif isinstance(value, str | None):
        yield str(value).encode()
    else:
        name = getattr(value, "__qualname__", None) or getattr(value, "dtype", type(value).__name__)
        yield str(name).encode()


def _numbers(array: np.ndarray) -> Iterable[bytes]:
    shape = array.shape
    while shape[:1] == (1,):
        shape = shape[1:]
    yield str(shape).encode()
    if array.dtype.kind not in "biuf":
        yield str(array.tolist()).encode()
        return
    mantissa, exponent = np.frexp(array.astype(np.float64))
    rounded = np.ldexp(np.round(mantissa * 2.0**KEPT_BITS), exponent - KEPT_BITS) + 0.0
    yield np.where(np.isnan(rounded), np.nan, rounded).astype("<f8").tobytes()
