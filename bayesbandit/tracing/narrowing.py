"""Running in 32 bits a graph that was recorded in 64.

A product of whole numbers may overflow 32 bits, so each is also computed as a float, which takes
its place once it is large. XLA drops whichever of the two is never used.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from bayesbandit.numerics.arrays import Array, namespace
from bayesbandit.tracing.graph import PRECISION_LIMITS, Plan, derivative_of, differentiable
from bayesbandit.tracing.jax_rules import CONTROL_FLOW, control_flow, interpret
from bayesbandit.tracing.op import Op

NARROWER = {np.dtype(f"{kind}8"): np.dtype(f"{kind}4") for kind in "fiu"}
NARROWER[np.dtype("c16")] = np.dtype("c8")
LARGE = 0.999 * 2**31  # short of the limit by more than the floats' rounding errors
# Steps that are right modulo 2³², and that give the same on floats as on integers.
MODULAR = frozenset(
    {"add", "sub", "mul", "neg", "square", "integer_pow", "dot_general", "select_n", "copy"}
    | {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "broadcast_in_dim", "reshape", "squeeze"}
    | {"transpose", "rev", "slice", "split", "unstack", "concatenate", "stack", "tile", "pad"}
    | {"gather", "dynamic_slice", "dynamic_update_slice", "scatter", "scatter-add"}
)
# Steps that are wrong on an integer that has overflowed.
BY_SIZE = frozenset(
    {"lt", "le", "gt", "ge", "eq", "ne", "abs", "sign", "max", "min", "clamp", "div", "rem"}
    | {"reduce_max", "reduce_min", "cummax", "cummin", "argmax", "argmin"}
)
SCATTERS: dict[str, Callable[..., jax.Array]] = {
    "scatter-add": lax.scatter_add,
    "scatter-sub": lax.scatter_sub,
    "scatter-mul": lax.scatter_mul,
    "scatter-min": lax.scatter_min,
    "scatter-max": lax.scatter_max,
}


class Whole(NamedTuple):
    """An int64 array in 32 bits: modulo 2³² as integers, and rounded as floats."""

    exact: Array
    rough: Array

    @classmethod
    def of(cls, x: Array) -> "Whole":
        if x.dtype.kind != "f":
            return cls(x.astype(np.int32), x.astype(np.float32))
        xp = namespace(x)
        x = xp.trunc(xp.where(x == x, x, 0))
        # XLA's cast would stop at the limit rather than wrap.
        wrapped = x - 2.0**32 * xp.floor(x / 2.0**32 + 0.5)
        return cls(xp.where(xp.isfinite(x), wrapped, 0).astype(np.int32), x.astype(np.float32))

    @property
    def is_large(self) -> Array:
        return namespace(self.rough).abs(self.rough) >= LARGE

    @property
    def as_float(self) -> jax.Array:
        return jnp.where(self.is_large, self.rough, self.exact.astype(np.float32))


Value: TypeAlias = Array | Whole


def replay_narrow(plan: Plan, arrays: Sequence[Array]) -> list[jax.Array]:
    """Run a plan on its inputs, without batch axes, in 32 bits."""
    given = [_narrowed(x, v.dtype) for v, x in zip(plan.inputs.values(), arrays, strict=True)]
    return [jnp.asarray(_exact(x)) for x in _run(plan, given)]


def _run(plan: Plan, given: Sequence[Value]) -> list[Value]:
    return interpret(plan, given, _constant, _step)


def _narrowed(x: Array, dtype: np.dtype) -> Value:
    with np.errstate(all="ignore"):
        return Whole.of(x) if dtype == np.int64 else x.astype(NARROWER.get(dtype, dtype))


def _constant(value: np.ndarray) -> Value:
    if value.dtype == np.float64:
        for limit, counterpart in PRECISION_LIMITS.items():
            value = np.where(value == limit, counterpart, value)
    return _narrowed(value, value.dtype)


def _exact(x: Value) -> Array:
    return x.exact if isinstance(x, Whole) else x


def _step(op: Op, operands: list[Value]) -> Sequence[Value]:
    if op.name in CONTROL_FLOW:
        return control_flow(op, operands, _run)
    if op.name in ("custom_jvp_call", "custom_linear_solve"):
        return _with_derivative(op, operands)
    first, dtype = (*operands, None)[0], op.outputs[0].dtype
    if op.name == "convert_element_type" and isinstance(first, Whole) and dtype.kind in "fb":
        return [_narrowed(first.as_float, dtype)]
    if op.name == "convert_element_type" and dtype == np.int64:
        return [Whole.of(_exact(operands[0]))]
    results = _bind(op, [_exact(x) for x in operands], np.dtype(np.int32))
    if op.name in MODULAR and dtype == np.int64 and not _applies_a_function(op):
        return list(map(Whole, results, _in_floats(op, operands)))
    if op.name in BY_SIZE and isinstance(first, Whole):
        return [_by_size(op, operands, results[0])]
    return [_narrowed(x, v.dtype) for x, v in zip(results, op.outputs, strict=True)]


def _in_floats(op: Op, operands: list[Value]) -> list[jax.Array]:
    """Compute a step on whole numbers with floats, except for its indices."""
    floats = [x.as_float if isinstance(x, Whole) else x.astype(np.float32) for x in operands]
    kept = slice(1) if op.name == "select_n" else op.index_operands
    floats[kept] = map(_exact, operands[kept])
    return _bind(op, floats, np.dtype(np.float32) if op.outputs[0].dtype == np.int64 else None)


def _by_size(op: Op, operands: list[Value], exact: jax.Array) -> Value:
    """Use the result on floats wherever an operand is too large for that on integers."""
    large = jnp.zeros((), bool)
    for x in operands:
        large |= x.is_large if isinstance(x, Whole) else False
    if op.name.startswith(("reduce", "arg", "cum")):
        large = large.any()
    (rough,) = _in_floats(op, operands)
    if op.outputs[0].dtype != np.int64:
        return jnp.where(large, rough, exact)
    pairs = zip(Whole.of(rough), Whole.of(exact), strict=True)
    return Whole(*(jnp.where(large, x, y) for x, y in pairs))


def _applies_a_function(op: Op) -> bool:
    """Say whether a step holds code, as a callback does, which has its types built in."""
    return op.name not in SCATTERS and any(
        callable(x) or isinstance(x, core.ClosedJaxpr | core.Jaxpr)
        for x in jax.tree.leaves(dict(op.params))
    )


def _bind(op: Op, operands: list[Array], whole: np.dtype | None) -> list[jax.Array]:
    """Apply a step to narrow operands. A sum of products of int64 gets the type `whole`."""
    p = op.params
    if op.name in SCATTERS:
        settings = {name: p[name] for name in ("indices_are_sorted", "unique_indices", "mode")}
        return [SCATTERS[op.name](*operands, p["dimension_numbers"], **settings)]
    if _applies_a_function(op):
        with jax.enable_x64(True):
            wide = (jnp.asarray(x, v.dtype) for x, v in zip(operands, op.inputs, strict=True))
            return [x.astype(NARROWER.get(x.dtype, x.dtype)) for x in op.bind(*wide)]
    changed: dict[str, Any] = {
        k: NARROWER.get(x, x) for k, x in p.items() if isinstance(x, np.dtype)
    }
    if op.name == "dot_general" and op.outputs[0].dtype == np.int64:
        changed["preferred_element_type"] = whole
    if op.name == "gather" and p["fill_value"] is not None and operands[0].dtype.kind in "iu":
        limits = np.iinfo(operands[0].dtype)
        changed["fill_value"] = min(max(p["fill_value"], limits.min), limits.max)
    return op.bind(*operands, **changed)


def _with_derivative(op: Op, operands: list[Value]) -> list[Value]:
    """Run a function that has its own rule of differentiation, which is narrowed in its turn."""

    @jax.custom_jvp
    def function(given: list[Value]) -> list[Value]:
        return _run(op.bodies[0].whole, given)

    @function.defjvp
    def rule(
        primals: tuple[list[Value]], tangents: tuple[list[Value]]
    ) -> tuple[list[Value], list[Value]]:
        (given,), graph = primals, derivative_of(op)
        along = [tangents[0][i] for i in differentiable(op)]
        found = dict(zip(graph.outputs, _run(graph.whole, given + along), strict=True))
        results = function(given)
        none = jax.tree.map(lambda x: np.zeros(x.shape, jax.dtypes.float0), results)
        return results, [found.get(i, zero) for i, zero in enumerate(none)]

    return function(operands)
