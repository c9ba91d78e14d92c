"""Running steps one after another, and the steps that hold others: calls, branches and loops."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from bayesbandit.tracing.numpy_rules.table import MAKERS, Rule, alike
from bayesbandit.tracing.op import Op, Variable

Function: TypeAlias = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


def find(op: Op) -> Rule | None:
    """Return a step as a function of NumPy arrays, or None if only JAX can run it."""
    types = (variable.dtype for variable in (*op.inputs, *op.outputs))
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in types):
        return None
    if not op.bodies:
        return MAKERS[op.name](op) if op.name in MAKERS else None
    bodies = []
    for body in op.bodies:
        run = sequence(body.ops, list(body.inputs.values()), {}, list(body.outputs.values()))
        if run is None:
            return None
        bodies.append(run)
    return {"cond": _cond, "scan": _scan, "while": _while}.get(op.name, _call)(op, bodies)


def sequence(
    ops: Sequence[Op],
    inputs: Sequence[Variable],
    aliases: Mapping[Variable, Variable],
    outputs: Sequence[Variable],
) -> Function | None:
    """Return some steps as one function from `inputs` to `outputs`, if NumPy can run them all."""
    place = {variable: i for i, variable in enumerate(inputs)}
    rest: list[np.ndarray] = []
    pending = np.empty(0)

    def at(variable: Variable) -> int:
        while variable in aliases:
            variable = aliases[variable]
        if variable not in place:
            place[variable] = len(inputs) + len(rest)
            rest.append(pending if variable.value is None else variable.value[..., None, None])
        return place[variable]

    steps = []
    for op in ops:
        if (rule := find(op)) is None:
            return None
        operands, (first, *_) = [at(v) for v in op.inputs], [at(v) for v in op.outputs]
        several = op.primitive.multiple_results
        steps.append((rule, operands, slice(first, first + len(op.outputs)) if several else first))
    results = [at(variable) for variable in outputs]

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        held = [*arrays, *rest]
        for rule, operands, target in steps:
            held[target] = rule(*[held[i] for i in operands])
        return [held[i] for i in results]

    return run


def _call(op: Op, bodies: list[Function]) -> Rule:
    return lambda *operands: bodies[0](operands)


def _cond(op: Op, branches: list[Function]) -> Rule:
    def cond(*operands: np.ndarray) -> list[np.ndarray]:
        by_output = zip(*(branch(operands) for branch in branches), strict=True)
        return [np.choose(operands[0], cases, mode="clip") for cases in by_output]

    return cond


def _scan(op: Op, bodies: list[Function]) -> Rule | None:
    carried, steps = op.carried, range(op.params["length"])
    direction, n_carried = -1 if op.params["reverse"] else 1, carried.stop - carried.start

    def scan(*operands: np.ndarray) -> list[np.ndarray]:
        fixed, carry, rows = operands[: carried.start], list(operands[carried]), []
        for i in steps[::direction]:
            results = bodies[0]([*fixed, *carry, *(x[i] for x in operands[carried.stop :])])
            carry = results[:n_carried]
            rows.append(results[n_carried:])
        return carry + [np.stack(alike(ys)) for ys in zip(*rows[::direction], strict=True)]

    return scan if steps else None


def _while(op: Op, bodies: list[Function]) -> Rule:
    (test, step), carried = bodies, op.carried

    def loop(*operands: np.ndarray) -> list[np.ndarray]:
        state = list(operands)
        while (going := test(state)[0]).any():
            pairs = zip(step(state), state[carried], strict=True)
            state[carried] = [np.where(going, new, old) for new, old in pairs]
        return state[carried]

    return loop
