"""Proving how the outputs of a graph depend on its inputs.

Every rule is sound and none is complete: an operation without a rule gives "unknown".
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesbandit.tracing.graph import Graph, Key
from bayesbandit.tracing.op import Op, Variable

# Each output element is one element of the first operand; any other operands are indices.
SELECTIONS = frozenset(
    {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "dynamic_slice"}
    | {"gather", "split", "unstack", "tile", "copy", "convert_element_type"}
)
# Linear in all operands together.
SUMS = frozenset(
    {"add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "concatenate", "stack", "pad"}
)
# Linear in each operand while the other is held.
PRODUCTS = frozenset({"mul", "dot_general"})
# Linear in all operands but the one at this position, which says what goes where.
SWITCHES = {"select_n": 0, "scatter": 1, "scatter-add": 1}
FIXED_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0}


@dataclass(frozen=True)
class Form:
    """What is proved of an array, as a function of the inputs named as variables.

    Attributes
    ----------
    uses
        Every input that it may depend on, variable or not.
    affine
        Whether it is affine in all variables together.
    powers
        If not None, each element is a coefficient that is free of the variables, times one element
        of each of these variables raised to its power. Empty means free of all variables.
    number
        Its value, if it is one known number throughout.
    """

    uses: frozenset[Key]
    affine: bool = True
    powers: Mapping[Key, float] | None = None
    number: float | None = None

    @property
    def free(self) -> bool:
        return self.powers == {}


def forms_of(
    graph: Graph, variables: Collection[Key], signed: Collection[Key] = ()
) -> dict[Key, Form]:
    """Classify each output of a graph as a function of some of its inputs.

    The variables are taken to be positive, except for those that are `signed`.
    """
    scalars = {name for name, variable in graph.inputs.items() if math.prod(variable.shape) == 1}
    known = {
        variable: Form(frozenset({name}), powers={name: 1.0} if name in variables else {})
        for name, variable in graph.inputs.items()
    }

    def read(variable: Variable) -> Form:
        if (value := variable.value) is None:
            return known[variable]
        uniform = value.size > 0 and (value == value.flat[0]).all()
        return Form(frozenset(), powers={}, number=value.flat[0].item() if uniform else None)

    for op in graph.ops:
        form = _apply(op, [read(variable) for variable in op.inputs], scalars, set(signed))
        known.update(dict.fromkeys(op.outputs, form))
    return {name: read(variable) for name, variable in graph.outputs.items()}


def _apply(op: Op, operands: list[Form], scalars: set[Key], signed: set[Key]) -> Form:
    uses = frozenset().union(*(form.uses for form in operands))
    # A cast to anything coarser than float64 rounds, which is neither affine nor a power.
    exact = op.name != "convert_element_type" or op.params["new_dtype"] == np.float64
    if op.name in SELECTIONS and exact and all(form.free for form in operands[1:]):
        return replace(operands[0], uses=uses, number=None)
    if all(form.free for form in operands):
        return Form(uses, powers={})
    return Form(uses, _is_affine(op, operands), _powers(op, operands, scalars, signed))


def _powers(
    op: Op, operands: list[Form], scalars: set[Key], signed: set[Key]
) -> Mapping[Key, float] | None:
    if (first := operands[0].powers) is None:
        return None
    if (exponent := _exponent(op, operands)) is not None:
        if exponent % 1 and first.keys() & signed:
            return None  # the root of a square is the absolute value
        return {variable: power * exponent for variable, power in first.items()}
    if op.name not in ("mul", "div") or (second := operands[1].powers) is None:
        return None
    if not first.keys() & second.keys() <= scalars:
        return None  # the two sides may have taken different elements of one variable
    sign = 1 if op.name == "mul" else -1
    return {v: first.get(v, 0) + sign * second.get(v, 0) for v in {*first, *second}}


def _exponent(op: Op, operands: list[Form]) -> float | None:
    """Return the known power that an operation raises its first operand to."""
    name = op.name
    if name == "integer_pow":
        return op.params["y"]
    return operands[1].number if name == "pow" else FIXED_POWERS.get(name)


def _is_affine(op: Op, operands: list[Form]) -> bool:
    name = op.name
    if not all(form.affine for form in operands):
        return False
    if name in PRODUCTS:
        return any(form.free for form in operands)
    if name == "div":
        return operands[1].free
    if name in SWITCHES:
        return operands[SWITCHES[name]].free and _is_plain_scatter(op)
    return name in SUMS or _exponent(op, operands) == 1


def _is_plain_scatter(op: Op) -> bool:
    # `x.at[i].apply(f)` is a scatter too, with f as its update.
    return op.name != "scatter" or op.params["update_jaxpr"] is None
