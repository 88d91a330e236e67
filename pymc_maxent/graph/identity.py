"""A structural hash: two graphs with one digest compute the same thing.

It hashes what graphs compute rather than how they print, inner graphs included. Two ways of writing
one thing may differ, which costs a new solve or a new compilation at worst.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, singledispatch
from hashlib import sha256
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import uuid4

import numpy as np
import scipy
from pymc import logp
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_maxent.graph.basic import operation_name

KEPT_BITS = 40  # machines differ in the last few bits of exp, log and linear algebra
UNSEEN = {"viewop", "identity", "deepcopyop", "specifyshape", "noforwarddraws", "solvedfor"}
UNSEEN_SETTINGS = {"dtype", "acc_dtype", "inplace", "view", "overwrite_a", "overwrite_b", "msg"}
# Their class names fix their densities, while their ways of drawing change between releases.
STANDARD_FAMILIES = ("pymc.distributions.continuous", "pymc.distributions.discrete")
LIBRARIES = {"pymc", "pymc_maxent", "pytensor"}


@singledispatch
def parts_of(value: Any) -> Any:
    """What identifies an object that an Op holds. By default, all of its attributes."""
    if hasattr(value, "__dataclass_fields__"):
        return [getattr(value, name) for name in value.__dataclass_fields__]
    return [type(value).__name__, getattr(value, "__dict__", None)]


class Identity:
    """Digests of graphs and of plain values.

    By default they hold on any machine: they leave out dtypes, the last bits of numbers, and what a
    library adds for its own bookkeeping. An `exact` one, which keys compiled code, leaves out
    nothing, and is unique wherever Python code has a part.
    """

    def __init__(self, exact: bool = False) -> None:
        self._exact = exact
        self._inputs: dict[Variable, str] = {}
        self._open: set[int] = set()

    def of(self, value: Any) -> str:
        hasher = sha256()
        for piece in self._pieces(value):
            hasher.update(len(piece).to_bytes(8, "little") + piece)
        return hasher.hexdigest()[: 64 if self._exact else 16]

    def of_graphs(self, outputs: Sequence[Variable], given: Mapping[Variable, str]) -> list[str]:
        """A digest for each output, in which the `given` variables stand for some names."""
        known, unnamed_draws = dict(given), 0

        def digest_of(variable: Variable) -> str:
            if variable not in known:
                known[variable] = self._of_leaf(variable)
            return known[variable]

        for node in toposort(outputs, blockers=list(given)):
            inputs = [digest_of(x) for x in node.inputs if not isinstance(x.type, RandomType)]
            if not self._exact and _changes_nothing(node):
                known.setdefault(node.outputs[0], digest_of(node.inputs[0]))
                continue
            is_random = len(inputs) < len(node.inputs)
            unnamed_draws += is_random
            own = [node.op, inputs, unnamed_draws * is_random, self._custom_density(node, inputs)]
            results = [output for output in node.outputs if not isinstance(output.type, RandomType)]
            for place, output in enumerate(results):
                known.setdefault(output, self.of([own, place, *self._type(output)]))
        return [digest_of(output) for output in outputs]

    def _type(self, variable: Variable) -> list[str]:
        return [str(variable.type)] if self._exact else []

    def _of_leaf(self, variable: Variable) -> str:
        if isinstance(variable, Constant | SharedVariable):
            is_constant = isinstance(variable, Constant)
            value = variable.data if is_constant else variable.get_value(borrow=True)
            return self.of([value, *self._type(variable)] if self._exact else value)
        number = str(len(self._inputs) or "")
        return self._inputs.setdefault(variable, "".join(["input", number, *self._type(variable)]))

    def _custom_density(self, node: Apply, inputs: list[str]) -> list[str]:
        """A CustomDist's logp is a Python function, which its node does not show."""
        if not any(kind.__name__.startswith("Custom") for kind in type(node.op).__mro__):
            return []
        rv, value = node.default_output(), node.default_output().type()
        parameters = [x for x in node.inputs if not isinstance(x.type, RandomType)]
        try:
            density = logp(rv, value, warn_rvs=False)
        except NotImplementedError:
            return []
        given = dict(zip(parameters, inputs, strict=True))
        return self.of_graphs([density], {**given, rv: "itself", value: "input"})

    def _op_parts(self, op: Op) -> list[Any]:
        is_library = type(op).__module__.split(".")[0] in LIBRARIES
        if isinstance(op, RandomVariable):
            # A CustomDist or a Simulator that has no logp is known by how it draws.
            draws = [getattr(op, name) for name in ("_random_fn", "fn") if getattr(op, name, None)]
            return ["rv", op.name, *draws]
        if type(op).__module__ in STANDARD_FAMILIES and hasattr(op, "ndim_supp"):
            return ["rv", type(op).__name__.lower().removesuffix("rv")]
        if type(op).__name__ in ("Elemwise", "Blockwise"):
            return self._op_parts(getattr(op, "scalar_op", None) or op.core_op)
        parts: list[Any] = [operation_name(op)]
        if inner := getattr(op, "fgraph", None):
            places = {x: f"input {place}" for place, x in enumerate(inner.inputs)}
            return [*parts, self.of_graphs(inner.outputs, places), getattr(op, "info", None)]
        unseen = () if self._exact else UNSEEN_SETTINGS
        parts += [getattr(op, name) for name in getattr(op, "__props__", ()) if name not in unseen]
        parts += [value for name, value in vars(op).items() if name.endswith("__fn")]
        own_code = [] if is_library else [vars(op), getattr(type(op), "perform", None)]
        return [*parts, getattr(op, "o_type", 0), *own_code]

    def _pieces(self, value: Any) -> Iterator[bytes]:
        """A value as bytes that depend on no address, hash seed or byte order."""
        if isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
            yield from self._numbers(np.asarray(value))
        elif isinstance(value, str | bytes | None):
            yield str(value).encode()
        elif isinstance(value, list | tuple):
            yield b"("
            for item in value:
                yield from self._pieces(item)
            yield b")"
        elif id(value) not in self._open:  # an object may hold itself
            self._open.add(id(value))
            yield from self._pieces(self._opened(value))
            self._open.remove(id(value))

    def _opened(self, value: Any) -> Any:
        if isinstance(value, Op):
            return self._op_parts(value)
        if isinstance(value, Variable):
            return self.of_graphs([value], {})
        if isinstance(value, FunctionType | MethodType | partial):
            return uuid4().hex if self._exact else _code_parts(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, Mapping):
            return sorted(value.items(), key=lambda item: str(item[0]))
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if isinstance(value, slice):
            return ["slice", value.start, value.stop, value.step]
        if scipy.sparse.issparse(value):
            entries = value.tocoo()
            return [entries.shape, entries.row, entries.col, entries.data]
        if isinstance(value, type | ModuleType) or (callable(value) and hasattr(value, "__name__")):
            return value.__name__
        if hasattr(value, "__array__"):
            return np.asarray(value)
        if isinstance(value, np.dtype) or hasattr(value, "dtype"):
            return str(getattr(value, "dtype", value))
        return parts_of(value)

    def _numbers(self, array: np.ndarray) -> Iterator[bytes]:
        shape = array.shape
        while shape[:1] == (1,) and not self._exact:
            shape = shape[1:]
        yield str(shape).encode()
        if array.dtype.kind not in "biuf":
            yield str(array.tolist()).encode()
        elif self._exact:
            yield array.dtype.str.encode() + array.tobytes()
        else:
            mantissa, exponent = np.frexp(array.astype(np.float64))
            rounded = np.ldexp(np.round(mantissa * 2.0**KEPT_BITS), exponent - KEPT_BITS) + 0.0
            yield np.where(np.isnan(rounded), np.nan, rounded).astype("<f8").tobytes()


def _changes_nothing(node: Apply) -> bool:
    name = operation_name(node.op)
    if name == "dimshuffle":
        added = node.outputs[0].ndim - node.inputs[0].ndim
        return tuple(node.op.new_order) == ("x",) * added + tuple(range(node.inputs[0].ndim))
    return name in UNSEEN or (name == "cast" and node.outputs[0].dtype == "float64")


def _code_parts(function: Any) -> list[Any]:
    """A user's function by its code and the values that it reads; a library's by its name."""
    if isinstance(function, partial):
        return [function.func, function.args, function.keywords]
    if isinstance(function, MethodType):
        return [function.__func__, function.__self__]
    if "site-packages" in function.__code__.co_filename and not function.__closure__:
        return [function.__qualname__]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    names = sorted(_names_in(function.__code__) & function.__globals__.keys())
    read = [function.__globals__[name] for name in names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, read]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(item) for item in code.co_consts if isinstance(item, CodeType))
    return set(code.co_names).union(*inner)
