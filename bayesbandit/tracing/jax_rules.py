"""Running a graph while JAX traces."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesbandit.numerics.arrays import Array
from bayesbandit.tracing.graph import Plan
from bayesbandit.tracing.op import Op, Variable

T = TypeVar("T")

CONTROL_FLOW = frozenset({"cond", "scan", "while"})


def replay(plan: Plan, arrays: Sequence[Array]) -> list[jax.Array]:
    """Run a plan on its inputs, without batch axes, in the types in which it was recorded."""
    given = [x.astype(v.dtype) for v, x in zip(plan.inputs.values(), arrays, strict=True)]
    results = interpret(plan, given, lambda x: x, lambda op, operands: list(op.bind(*operands)))
    return [jnp.asarray(x) for x in results]


def interpret(
    plan: Plan,
    given: Sequence[T],
    constant: Callable[[np.ndarray], T],
    step: Callable[[Op, list[T]], Sequence[T]],
) -> list[T]:
    """Walk through a plan, with something of any kind in the place of each array."""
    held = dict(zip(plan.inputs.values(), given, strict=True))

    def read(variable: Variable) -> T:
        while variable in plan.aliases:
            variable = plan.aliases[variable]
        if variable not in held and variable.value is not None:
            held[variable] = constant(variable.value)
        return held[variable]

    for op in plan.ops:
        held.update(zip(op.outputs, step(op, [read(v) for v in op.inputs]), strict=True))
    return [read(variable) for variable in plan.outputs]


def control_flow(op: Op, operands: list[T], run: Callable[[Plan, list[T]], list[T]]) -> list[T]:
    """Rebuild a branch or a loop over pytrees, of which the first leaf is the array itself."""
    plans = [body.whole for body in op.bodies]
    if op.name == "cond":
        branches = [lambda xs, plan=plan: run(plan, xs) for plan in plans]
        return lax.switch(jax.tree.leaves(operands[0])[0], branches, operands)
    carried = op.carried
    fixed, first, scanned = operands[: carried.start], operands[carried], operands[carried.stop :]
    if op.name == "while":
        return lax.while_loop(
            lambda carry: jax.tree.leaves(run(plans[0], fixed + carry))[0],
            lambda carry: run(plans[1], fixed + carry),
            first,
        )

    def step(carry: list[T], row: list[T]) -> tuple[list[T], list[T]]:
        results = run(plans[0], fixed + carry + row)
        return results[: len(carry)], results[len(carry) :]

    settings = {name: op.params[name] for name in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(step, first, scanned, **settings)
    return last + stacked
