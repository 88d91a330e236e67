"""The expectation of an expression over the new observations in it, given the parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, product
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from pymc_maxent.graph.basic import (
    evaluate,
    is_constant,
    is_random,
    lower_dims,
    moved_by,
    operation_name,
    shapes_of,
    substitute,
)
from pymc_maxent.graph.inversion import SELECTING
from pymc_maxent.graph.smoothness import inlined
from pymc_maxent.predictive.laws import CannotIntegrate, Law, is_joint, model_variables
from pymc_maxent.predictive.marker import observations_in
from pymc_maxent.predictive.pointwise import Audit, expect_pointwise

type View = Callable[[TensorVariable], TensorVariable] | None

type Leaf = tuple[Variable, View]

SUMS = {"add", "sub", "neg", "sum", "join", "makevector", "identity", "viewop", "specifyshape"}
JOINT = (
    "it is a nonlinear function of several rows at once. Apply the function or the comparison to "
    "each row first, and then take a sum or a mean, as in (predictive(y) > 3).mean()"
)


def prepared(expressions: Sequence[Variable]) -> list[TensorVariable]:
    """Plain tensor graphs that mention each new observation once, and only for its value."""
    first: dict[object, Variable] = {}
    same = {x: first.setdefault(x.owner.op, x) for x in observations_in(expressions)}
    outputs = substitute(expressions, same)
    leaves = [*first.values(), *model_variables(outputs)]
    outputs = inlined(lower_dims(outputs, leaves), leaves)
    return _without_shapes_of(list(first.values()), outputs)


def _without_shapes_of(
    sources: Sequence[Variable], outputs: Sequence[Variable]
) -> list[TensorVariable]:
    """Put constants for the shapes that a graph takes from `sources`."""
    below, shapes, filled = set(sources), [], []
    for node in toposort(outputs, blockers=[*sources, *model_variables(outputs)]):
        name = operation_name(node.op)
        if name in ("shape", "shape_i") and node.inputs[0] in below:
            shapes.append(node.outputs[0])
        elif name == "second" and node.inputs[0] in below and node.inputs[1] not in below:
            filled.append(node.outputs[0])
        elif not below.isdisjoint(node.inputs):
            below.update(node.outputs)
    new = dict(zip(shapes, map(pt.constant, evaluate(shapes)), strict=True))
    for x, shape in zip(filled, shapes_of(filled), strict=True):
        new[x] = pt.broadcast_to(x.owner.inputs[1], shape)
    return substitute(outputs, new)


def expect(expression: TensorVariable, audit: Audit) -> TensorVariable:
    """For an expression from `prepared`. The result has the same shape."""
    observations = observations_in([expression])
    if not observations:
        return expression
    moving, done = moved_by([expression], observations), {}

    def of(x: Variable) -> TensorVariable:
        if x not in moving:
            return x
        if x not in done:
            inputs = _independent_inputs(x, moving)
            if inputs is None:
                done[x] = _pointwise(x, moving, audit)
            else:
                done[x] = _apply(x, [of(own) for own in inputs])
        return done[x]

    result = of(expression)
    known = set(ancestors(model_variables([result])))
    unnamed = [x for x in ancestors([result]) if is_random(x) and x not in known]
    return _without_shapes_of(unnamed, [result])[0]


def _independent_inputs(x: Variable, moving: set[Variable]) -> list[Variable] | None:
    """The inputs of x, if its expectation is the same operation on theirs."""
    name, inputs = operation_name(x.owner.op), x.owner.inputs
    places = [i for i, own in enumerate(inputs) if own in moving]
    is_linear = (
        name in SUMS
        or (name in {*SELECTING, "truediv"} and places == [0])
        or (name == "cumop" and x.owner.op.mode == "add")
        or (name == "switch" and places[:1] != [0])
        or (name == "cast" and (x.dtype.startswith("float") or inputs[0].dtype == "bool"))
    )
    if name in SELECTING and places == [0] and _selects_from_observation(x):
        return None
    if name in ("mul", "dot") or (name == "and" and x.dtype == "bool"):
        sets = [set(observations_in([inputs[i]])) for i in places]
        is_linear = sum(map(len, sets)) == len(set().union(*sets)) or (
            name != "dot" and _use_other_rows([inputs[i] for i in places], moving)
        )
    if name == "switch" and places[:1] == [0] and len(places) > 1 and inputs[0].dtype == "bool":
        is_linear = all(_use_other_rows([inputs[0], inputs[i]], moving) for i in places[1:])
    return inputs if is_linear and places else None


def _use_other_rows(factors: list[Variable], moving: set[Variable]) -> bool:
    """Whether no two factors share a row in any element, which makes them independent given θ."""
    try:
        leaves = [_lifted(factor, moving, pt.dscalar())[1] for factor in factors]
    except CannotIntegrate:
        return False
    for first, second in combinations(leaves, 2):
        for a, b in product(first, second):
            if a[0] is b[0]:
                if is_joint(a[0].owner.op.law):
                    return False
                rows = _rows([a, b]) if a[1] or b[1] else None
                if rows is None or np.any(rows[0] == rows[1]):
                    return False
    return True


def _selects_from_observation(x: Variable) -> bool:
    while operation_name(x.owner.op) in SELECTING:
        x = x.owner.inputs[0]
    return observations_in([x])[0] is x


def _apply(x: Variable, inputs: list[TensorVariable]) -> TensorVariable:
    name = operation_name(x.owner.op)
    if name == "cast":
        return inputs[0].astype("float64")
    if name == "switch" and inputs[0] is not x.owner.inputs[0]:  # the condition is now a chance
        chance, chosen, other = inputs
        return pt.where(chance > 0, chance * chosen, 0) + pt.where(
            chance < 1, (1 - chance) * other, 0
        )
    if name == "sum":  # the Op itself may be tied to an integer type
        return inputs[0].sum(axis=x.owner.op.axis)
    return {"and": pt.mul, "makevector": lambda *items: pt.stack(items)}.get(name, x.owner.op)(
        *inputs
    )


def _lifted(
    expression: Variable, moving: set[Variable], y: Variable
) -> tuple[TensorVariable, list[Leaf]]:
    """The expression with y for each observation in it, and which rows those were."""
    leaves: list[Leaf] = []

    def lifted(x: Variable, view: View) -> TensorVariable:
        """x laid out as the whole expression is, with y for the observation."""
        if x not in moving:
            return _seen(x, view)
        name, inputs = operation_name(x.owner.op), x.owner.inputs
        if name == "newobservation":
            leaves.append((x, view))
            return y
        if name in ("identity", "viewop", "specifyshape"):
            return lifted(inputs[0], view)
        if name in SELECTING and moving.isdisjoint(inputs[1:]):
            (shape,) = shapes_of(inputs[:1])
            return lifted(
                inputs[0], lambda a: _seen(x.owner.op(pt.broadcast_to(a, shape), *inputs[1:]), view)
            )
        if not isinstance(x.owner.op, Elemwise):
            raise CannotIntegrate(JOINT)
        (shape,) = shapes_of([x]) if view else ((),)
        inner = view and (lambda a: view(pt.broadcast_to(a, shape)))
        return x.owner.op(*(lifted(own, inner) for own in inputs))

    return lifted(expression, None), leaves


def _pointwise(expression: Variable, moving: set[Variable], audit: Audit) -> TensorVariable:
    g, leaves = _lifted(expression, moving, y := pt.dscalar("y"))
    observation, view = leaves[0]
    _require_one_row_each(leaves)
    law: Law = observation.owner.op.law
    try:
        value = expect_pointwise(
            g, y, law.picked(partial(_seen, view=view)) if view else law, audit
        )
    except NotImplementedError:  # a likelihood that cannot be rebuilt from some of its rows
        if not (view and all(g.type.broadcastable)):
            raise CannotIntegrate(
                "with this likelihood, rows that are picked out can only be compared with one "
                "value. State a constraint for each row"
            ) from None
        value = view(expect_pointwise(g.squeeze(), y, law, audit))
    (shape,) = shapes_of([expression])
    return value if value.type.shape == shape else pt.broadcast_to(value, shape)


def _seen(a: TensorVariable, view: View) -> TensorVariable:
    if view is None:
        return a
    return a.squeeze() if all(a.type.broadcastable) else view(a)


def _require_one_row_each(leaves: list[Leaf]) -> None:
    if len({observation for observation, _ in leaves}) > 1:
        raise CannotIntegrate(JOINT)
    if len(leaves) == 1 or all(view is None for _, view in leaves):
        return
    rows = _rows(leaves)
    if rows is None or any(np.any(other != rows[0]) for other in rows[1:]):
        raise CannotIntegrate(JOINT)


def _rows(leaves: list[Leaf]) -> list[np.ndarray] | None:
    """The row of one observation behind each element, or None if the parameters choose it."""
    shape = leaves[0][0].type.shape
    rows = pt.constant(np.arange(prod(shape)).reshape(shape))
    picked = [rows if view is None else view(rows) for _, view in leaves]
    return None if not is_constant(*picked) and model_variables(picked) else evaluate(picked)
