"""Catching an index that is out of range, which JAX would silently clamp or wrap.

Each element is followed through the graph by flags, so that a `where` can discard a faulty one.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.numerics.arrays import Array
from bayesbandit.tracing import numpy_rules
from bayesbandit.tracing.graph import Graph, Key, Plan
from bayesbandit.tracing.jax_rules import CONTROL_FLOW, control_flow, interpret
from bayesbandit.tracing.op import Op, Variable

# The flags: an element comes from the unsigned input, is an index from there that JAX has wrapped
# around, or comes from a look-up that is out of range.
UNSIGNED, WRAPPED, FAULTY = np.int8(1), np.int8(2), np.int8(4)
# Each element of the result is one element of an operand that is not an index.
MOVES = frozenset(
    {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "split", "unstack"}
    | {"concatenate", "stack", "tile", "pad", "dynamic_slice", "gather"}
)


class Flagged(NamedTuple):
    """An array, and flags of the same shape unless it is known to have none."""

    value: Array
    flags: Array | None = None

    @property
    def spelled(self) -> Array:
        return jnp.zeros(self.value.shape, np.int8) if self.flags is None else self.flags


def index_sources(graph: Graph, outputs: tuple[Key, ...]) -> set[Key] | None:
    """Return the inputs that may enter an index behind some outputs, or None if none is used."""
    plan, found = graph.plan(outputs), list[frozenset[Key]]()
    uses = {variable: frozenset({name}) for name, variable in plan.inputs.items()}
    for op in plan.ops:
        sources = [uses.get(variable, frozenset()) for variable in op.inputs]
        uses.update(dict.fromkeys(op.outputs, frozenset().union(*sources)))
        found += sources[op.index_operands]
        if _looks_up_inside(op):
            found += sources
    return set[Key]().union(*found) if found else None


def _looks_up_inside(op: Op) -> bool:
    if op.name == "custom_linear_solve":  # its indices are a permutation
        return False
    inner = (step for body in op.bodies for step in body.ops)
    return any(step.inputs[step.index_operands] or _looks_up_inside(step) for step in inner)


def out_of_range(
    graph: Graph, outputs: tuple[Key, ...], inputs: Mapping[Key, jax.Array], unsigned: Key
) -> jax.Array:
    """Say, while JAX traces, whether an index that is out of range reaches any of some outputs.

    An index that comes from the input `unsigned` may not count from the end either. A look-up whose
    result a `where` discards does no harm, and neither does one that asks to be clipped.
    """
    plan = graph.plan(outputs)
    given = [
        Flagged(inputs[name], jnp.full(variable.shape, UNSIGNED) if name == unsigned else None)
        for name, variable in plan.inputs.items()
    ]
    return jnp.stack([jnp.any(x.spelled & FAULTY) for x in _run(plan, given)]).any()


def _run(plan: Plan, given: Sequence[Flagged]) -> list[Flagged]:
    maker = {variable: op for op in plan.ops for variable in op.outputs}

    def step(op: Op, operands: list[Flagged]) -> list[Flagged]:
        if _looks_up_inside(op):
            return _inside(op, operands)
        values = op.bind(*(x.value for x in operands))
        if op.inputs[op.index_operands]:
            return [Flagged(values[0], _of_look_up(op, operands))]
        if all(x.flags is None for x in operands):
            return [Flagged(x) for x in values]
        flags = _passed_on(op, operands)
        if _wraps(op, maker):
            counted_back = operands[0].value & (operands[1].spelled & UNSIGNED > 0)
            flags = [flags[0] | counted_back * WRAPPED]
        if _shortens(op):
            changed = values[0].astype(op.inputs[0].dtype) != operands[0].value
            flags = [flags[0] | changed * WRAPPED]
        return [
            Flagged(x, jnp.broadcast_to(f, x.shape)) for x, f in zip(values, flags, strict=True)
        ]

    return interpret(plan, given, Flagged, step)


def _inside(op: Op, operands: list[Flagged]) -> list[Flagged]:
    """Follow the flags through the bodies of a step."""

    def spelled(arrays: list[Flagged]) -> list[Flagged]:
        return [Flagged(x.value, x.spelled) for x in arrays]

    if op.name not in CONTROL_FLOW:
        return _run(op.bodies[0].whole, operands)
    results = control_flow(op, spelled(operands), lambda plan, given: spelled(_run(plan, given)))
    if op.name == "cond":
        return [Flagged(x.value, x.spelled | operands[0].spelled & FAULTY) for x in results]
    return results


def _passed_on(op: Op, operands: list[Flagged]) -> list[Array]:
    """Return the flags of a step's results, in shapes that broadcast to theirs."""
    if op.name in MOVES:
        return list(op.bind(*(x.spelled for x in operands)))
    if op.name == "select_n":
        test, *cases = operands
        return [op.bind(test.value, *(x.spelled for x in cases))[0] | test.spelled & ~WRAPPED]
    flags = [x.flags for x in operands if x.flags is not None]
    if op.name not in numpy_rules.ELEMENTWISE:
        flags = [_any(x) for x in flags]
    return [functools.reduce(jnp.bitwise_or, flags)] * len(op.outputs)


def _of_look_up(op: Op, operands: list[Flagged]) -> Array:
    """Return the flags of the result of a step that takes indices."""
    values, where = [x.value for x in operands], op.index_operands
    flags = functools.reduce(jnp.bitwise_or, [x.spelled for x in operands[where]])
    if not op.name.startswith("dynamic"):  # the last axis holds the parts of one index
        flags = _any(flags, -1)
    if not _asks_to_clip(op):
        outside = [(x < 0) | (x > last) for x, last in numpy_rules.indices(op, values)]
        flags |= functools.reduce(jnp.logical_or, outside, flags & WRAPPED > 0) * FAULTY
    flags &= ~WRAPPED
    if op.name not in MOVES:
        for x in operands:
            flags = _any(flags) | _any(x.spelled) & ~WRAPPED
    else:
        changed = {}
        if op.name == "gather":
            flags = jnp.expand_dims(flags, op.params["dimension_numbers"].offset_dims)
            changed["fill_value"] = 0
        if operands[0].flags is not None:
            flags |= op.bind(operands[0].flags, *values[1:], **changed)[0]
    return jnp.broadcast_to(flags, op.outputs[0].shape)


def _any(flags: Array, axis: int | None = None) -> Array:
    """Return the flags that any element has."""
    return jnp.bitwise_or.reduce(flags, axis=axis)


def _asks_to_clip(op: Op) -> bool:
    # `vmap` turns `x[i]` into a gather that clips, unasked. Only that one keeps the indexed axis.
    mapped = op.name == "gather" and not op.params["dimension_numbers"].collapsed_slice_dims
    return op.params.get("mode") == jax.lax.GatherScatterMode.CLIP and not mapped


def _shortens(op: Op) -> bool:
    """Recognise JAX's cast of an index to 32 bits, which may wrap a large one into range."""
    types = [variable.dtype for variable in (*op.inputs, *op.outputs)]
    return op.name == "convert_element_type" and types == [np.int64, np.int32]


def _wraps(op: Op, maker: Mapping[Variable, Op]) -> bool:
    """Recognise JAX's reading of a negative index: where(i < 0, i + length, i)."""
    if op.name != "select_n" or len(op.inputs) != 3 or op.outputs[0].dtype.kind != "i":
        return False
    test, shifted = maker.get(op.inputs[0]), maker.get(op.inputs[2])
    if test is None or shifted is None or (test.name, shifted.name) != ("lt", "add"):
        return False
    return test.inputs[0] is op.inputs[1] is shifted.inputs[0]
