"""Proving how the outputs of a jaxpr depend on its inputs.

Every rule is sound and none is complete: an operation without a rule gives "unknown".
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.extend import core

# Each output element is one element of the first operand; any other operands are indices.
SELECTIONS = frozenset(
    {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "dynamic_slice"}
    | {"gather", "split", "unstack", "tile", "copy", "convert_element_type"}
)
# Linear in all operands together.
SUMS = frozenset({"add", "sub", "neg", "reduce_sum", "cumsum", "concatenate", "stack", "pad"})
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

    uses: frozenset[Any]
    affine: bool = True
    powers: Mapping[Any, float] | None = None
    number: float | None = None

    @property
    def free(self) -> bool:
        return self.powers == {}


class Structure:
    """A function of a dict of arrays, traced once so that its outputs can be classified.

    Attributes
    ----------
    indexed_by
        The inputs that `forms` has seen to enter an index.
    """

    def __init__(self, function: Callable[[Any], Any], inputs: Mapping[Any, Any]) -> None:
        self.indexed_by: set[Any] = set()
        self.jaxpr, shapes = jax.make_jaxpr(
            lambda x: function(dict(zip(inputs, x, strict=True))), return_shape=True
        )(list(inputs.values()))
        self.names = list(inputs)
        self.tree: Any = jax.tree.structure(shapes)
        self.scalars = {name for name, array in inputs.items() if math.prod(array.shape) == 1}

    def forms(self, variables: Collection[Any], signed: Collection[Any] = ()) -> Any:
        """Return the function's output with a `Form` in place of each array.

        The variables are taken to be positive, except for those that are `signed`.
        """
        self.signed = set(signed)
        inputs = [
            Form(frozenset({name}), powers={name: 1.0} if name in variables else {})
            for name in self.names
        ]
        return self.tree.unflatten(self._walk(self.jaxpr, inputs))

    def _walk(self, closed: Any, inputs: list[Form]) -> list[Form]:
        known = dict(zip(closed.jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> Form:
            if isinstance(atom, core.Literal):
                value = np.asarray(atom.val)
                return Form(
                    frozenset(), powers={}, number=value.item() if value.size == 1 else None
                )
            return known[atom]

        # Constants may be tracers or large arrays; only their independence matters.
        known |= dict.fromkeys(closed.jaxpr.constvars, Form(frozenset(), powers={}))
        for equation in closed.jaxpr.eqns:
            operands = [read(atom) for atom in equation.invars]
            if equation.primitive.name == "jit":
                results = self._walk(equation.params["jaxpr"], operands)
            else:
                results = [self._apply(equation, operands)] * len(equation.outvars)
            known.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in closed.jaxpr.outvars]

    def _apply(self, equation: Any, operands: list[Form]) -> Form:
        name = equation.primitive.name
        uses = frozenset().union(*(form.uses for form in operands))
        if name in ("gather", "dynamic_slice"):
            self.indexed_by.update(*(form.uses for form in operands[1:]))
        # A cast to anything coarser than float64 rounds, which is neither affine nor a power.
        exact = name != "convert_element_type" or equation.params["new_dtype"] == np.float64
        if name in SELECTIONS and exact and all(form.free for form in operands[1:]):
            number = None if name == "gather" else operands[0].number
            return replace(operands[0], uses=uses, number=number)
        if all(form.free for form in operands):
            return Form(uses, powers={})
        return Form(uses, _is_affine(equation, operands), self._powers(equation, operands))

    def _powers(self, equation: Any, operands: list[Form]) -> Mapping[Any, float] | None:
        name, first = equation.primitive.name, operands[0].powers
        if first is None:
            return None
        exponent = _exponent(equation, operands)
        if exponent is not None:
            if exponent % 1 and first.keys() & self.signed:
                return None  # the root of a square is the absolute value
            return {variable: power * exponent for variable, power in first.items()}
        if name not in ("mul", "div") or (second := operands[1].powers) is None:
            return None
        if not first.keys() & second.keys() <= self.scalars:
            return None  # the two sides may have taken different elements of one variable
        sign = 1 if name == "mul" else -1
        return {v: first.get(v, 0) + sign * second.get(v, 0) for v in {*first, *second}}


def _exponent(equation: Any, operands: list[Form]) -> float | None:
    """Return the known power that an operation raises its first operand to."""
    name = equation.primitive.name
    if name == "integer_pow":
        return equation.params["y"]
    return operands[1].number if name == "pow" else FIXED_POWERS.get(name)


def _is_affine(equation: Any, operands: list[Form]) -> bool:
    name = equation.primitive.name
    if not all(form.affine for form in operands):
        return False
    if name in PRODUCTS:
        return any(form.free for form in operands)
    if name == "div":
        return operands[1].free
    if name in SWITCHES:
        return operands[SWITCHES[name]].free and _is_plain_scatter(equation)
    return name in SUMS or _exponent(equation, operands) == 1


def _is_plain_scatter(equation: Any) -> bool:
    # `x.at[i].apply(f)` is a scatter too, with f as its update.
    return equation.primitive.name != "scatter" or equation.params["update_jaxpr"] is None
