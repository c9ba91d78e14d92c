"""Proving that a graph treats its arms one by one, and all alike.

The graph is traced with a symbol for the number of arms, so the proof holds for every number, and
an array's shape shows which of its axes runs over the arms. Every rule is sound and none is
complete: a step without a rule mixes the arms.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import jax

from bayesbandit.tracing.graph import Graph, Key
from bayesbandit.tracing.numpy_rules import ACCUMULATIONS, ELEMENTWISE, REDUCTIONS
from bayesbandit.tracing.op import Op, Variable


class Coupling(IntEnum):
    """How an array ties the arms together. Each level allows those below it."""

    NONE = 0
    """What belongs to one arm depends on that arm's own inputs and on shared ones."""
    BY_INDEX = 1
    """It may also depend on the arm's index, so arms are not exchangeable."""
    MIXED = 2
    """It may depend on other arms, or on their number."""


class Mark(NamedTuple):
    """What is proved of an array.

    Attributes
    ----------
    role
        "index": its entries are the row's arm, or if `column` is set, those at that place of its
        last axis. "sum": it is a sum of one term for each arm. "size": it is the number of arms.
        "terms": each entry belongs to one arm, but a reshape has merged their axis with others.
    """

    coupling: Coupling = Coupling.NONE
    role: str | None = None
    column: int | None = None

    @property
    def as_number(self) -> Coupling:
        """The coupling of whatever is computed from this array."""
        roles = {None: Coupling.NONE, "index": Coupling.BY_INDEX}
        return max(self.coupling, roles.get(self.role, Coupling.MIXED))


MIXED = Mark(Coupling.MIXED)
RESHAPES = frozenset({"reshape", "squeeze", "broadcast_in_dim", "convert_element_type", "copy"})
# These keep the arms apart as long as their result still has the axis of the arms.
AXIS_KEEPING = frozenset(
    {*ELEMENTWISE, *REDUCTIONS, "squeeze", "slice", "dynamic_slice", "argmax", "argmin"}
    | {"broadcast_in_dim", "transpose", "concatenate", "stack", "split", "unstack", "tile"}
    | {"bitcast_convert_type"}
)


def arm_axes(shape: tuple[int, ...]) -> list[int]:
    """Return the axes whose length follows the number of arms."""
    return [axis for axis, size in enumerate(shape) if not isinstance(size, int)]


def marks_of(graph: Graph, n_arms: int, index: Key) -> dict[Key, Mark]:
    """Mark each output of a graph whose input `index` is the row's arm. `n_arms` is the symbol."""
    marks = _marks(graph, n_arms, {graph.inputs[index]: Mark(role="index")})
    # In `rate - rate[arm]`, say, each arm's part depends on the arm of the row.
    return {
        name: MIXED if arm_axes(graph.outputs[name].shape) and index in graph.uses(name) else mark
        for name, mark in marks.items()
    }


def _marks(graph: Graph, n_arms: int, marks: dict[Variable, Mark]) -> dict[Key, Mark]:
    maker = {variable: op for op in graph.ops for variable in op.outputs}
    for op in graph.ops:
        operands = [marks.get(variable, Mark()) for variable in op.inputs]
        if any([v.shape[i] for i in arm_axes(v.shape)] not in ([], [n_arms]) for v in op.outputs):
            merges = op.name == "reshape" and operands[0].role is None
            mark = Mark(operands[0].coupling, "terms") if merges else MIXED
        elif op.bodies:
            mark = _of_bodies(op, operands, n_arms)
        else:
            mark = _of_role(op, operands, maker) or _of_arms(op, operands)
        marks.update(dict.fromkeys(op.outputs, mark))
    return {name: marks.get(variable, Mark()) for name, variable in graph.outputs.items()}


def _of_bodies(op: Op, operands: list[Mark], n_arms: int) -> Mark:
    """Mark a branch or a loop. Its bodies may hold the number of arms without being given it."""
    if _holds_the_size(op.params.get("length")):
        return MIXED
    inner = [mark for body in op.bodies for mark in _marks(body, n_arms, {}).values()]
    return Mark(max(mark.as_number for mark in (*operands, *inner)))


def _holds_the_size(params: object) -> bool:
    return any(map(jax.export.is_symbolic_dim, jax.tree.leaves(params)))


def _is_zero(variable: Variable, maker: dict[Variable, Op]) -> bool:
    while variable in maker and maker[variable].name in RESHAPES:
        variable = maker[variable].inputs[0]
    return variable.value is not None and not variable.value.any()


def _of_role(op: Op, operands: list[Mark], maker: dict[Variable, Op]) -> Mark | None:
    """Follow the row's arm into a look-up, and sums over the arms into one another."""
    roles = [mark.role for mark in operands]
    coupling = max((mark.coupling for mark in operands), default=Coupling.NONE)
    shaped = bool(arm_axes(op.outputs[0].shape))
    if op.name == "dim_as_value":
        return Mark(role="size")
    if op.name == "reduce_sum" and roles == ["terms"]:  # as in the density of `to_event(2)`
        return MIXED if op.outputs[0].shape else Mark(coupling, "sum")
    if op.name in RESHAPES and roles[0] and operands[0].column is None and not shaped:
        (before,), (after,) = op.inputs, op.outputs
        if roles[0] == "sum":  # rounding it, or repeating it, would leave no sum
            exact = after.dtype in (before.dtype, float)
            exact &= math.prod(after.shape) == math.prod(before.shape)
        else:
            exact = roles[0] == "size" or after.dtype in ("int32", "int64", "uint32", "uint64")
        return operands[0] if exact else None
    if op.name == "select_n" and operands[1][1:] == ("index", None) and not shaped:
        # JAX's reading of a negative index, where(arm < 0, ..., arm), leaves an arm as it is.
        test = maker.get(op.inputs[0])
        negative = test and test.name == "lt" and test.inputs[0] is op.inputs[1]
        return operands[1] if test and negative and _is_zero(test.inputs[1], maker) else None
    if op.name == "concatenate" and roles.count("index") == 1 and not shaped:
        at, columns = roles.index("index"), op.params["dimension"] == len(op.outputs[0].shape) - 1
        if columns and operands[at].column is None and all(v.shape[-1] == 1 for v in op.inputs):
            others = max(mark.as_number for i, mark in enumerate(operands) if i != at)
            return Mark(max(coupling, others), "index", at)
    if op.name == "gather" and roles == [None, "index"] and (axes := arm_axes(op.inputs[0].shape)):
        looked_up, column = op.params["dimension_numbers"].start_index_map, operands[1].column
        own = list(looked_up) == axes if column is None else [looked_up[column]] == axes
        return Mark(coupling) if own and op.params["slice_sizes"][axes[0]] == 1 else MIXED
    if op.name == "reduce_sum" and roles == [None] and arm_axes(op.inputs[0].shape) and not shaped:
        return Mark(coupling, "sum")
    if "sum" in roles and not shaped:
        added = op.name in ("add", "sub", "neg", "reduce_sum") and set(roles) == {"sum"}
        scaled = op.name in ("mul", "div") and roles == ["sum", None]
        scaled &= op.name == "mul" or op.outputs[0].dtype.kind == "f"
        scaled |= op.name == "mul" and roles == [None, "sum"]
        return Mark(coupling, "sum") if added or scaled else MIXED
    return None


def _of_arms(op: Op, operands: list[Mark]) -> Mark:
    """Mark a step that computes with numbers, some of which may lie along the axis of the arms."""
    mark = Mark(max((operand.as_number for operand in operands), default=Coupling.NONE))
    given = [arm_axes(variable.shape) for variable in op.inputs]
    made = [arm_axes(variable.shape) for variable in op.outputs]
    if not any(given):
        if op.name == "iota" and made[0]:
            return Mark(Coupling.BY_INDEX) if made[0] == [op.params["dimension"]] else mark
        if op.name == "broadcast_in_dim":
            return mark
        return MIXED if any(made) or _holds_the_size(dict(op.params)) else mark
    return mark if all(made) and _keeps_apart(op, given, made[0][0]) else MIXED


def _keeps_apart(op: Op, given: list[list[int]], axis: int) -> bool:
    """Say whether each arm's part of the result, along `axis`, comes from that arm's part alone."""
    p = op.params
    if op.name in AXIS_KEEPING:
        return op.name != "integer_pow" or not _holds_the_size(p["y"])
    if op.name.startswith("scatter"):
        # Each window spans all arms, as in `x.at[:, 0].set(y)`.
        plain = op.name != "scatter" or p["update_jaxpr"] is None
        indexed = p["dimension_numbers"].scatter_dims_to_operand_dims
        spans = given[2] and set(given[2]) <= set(p["dimension_numbers"].update_window_dims)
        return plain and bool(spans) and axis not in indexed
    if op.name in ACCUMULATIONS or op.name == "top_k":
        return p["axis"] != axis
    match op.name:
        case "reshape" if p["dimensions"] is None:
            return math.prod(op.inputs[0].shape[: given[0][0]]) == math.prod(
                op.outputs[0].shape[:axis]
            )
        case "rev":
            return axis not in p["dimensions"]
        case "pad":
            return not any(p["padding_config"][axis])
        case "dot_general":
            summed = p["dimension_numbers"][0]
            return not any(set(axes) & set(own) for axes, own in zip(given, summed, strict=True))
        case "sort":
            return axis != p["dimension"]
        case "gather":
            numbers = p["dimension_numbers"]
            return all(
                own not in numbers.start_index_map
                and (own in numbers.operand_batching_dims or _holds_the_size(p["slice_sizes"][own]))
                for own in given[0]
            )
        case "cholesky":
            return axis < len(op.outputs[0].shape) - 2
        case "triangular_solve":  # the right-hand sides are solved one by one
            rank = len(op.outputs[0].shape)
            return axis != (rank - 2 if p["left_side"] else rank - 1)
    return False
