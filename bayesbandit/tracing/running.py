"""Running a graph for many arms and lanes, on NumPy or on JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.compiling import Owner, call_on_host, compiled, jax_is_usable, padded
from bayesbandit.numerics.records import Record, static
from bayesbandit.tracing import numpy_rules
from bayesbandit.tracing.graph import Graph, Key, Links
from bayesbandit.tracing.jax_rules import replay
from bayesbandit.tracing.narrowing import replay_narrow
from bayesbandit.tracing.op import Op

# NumPy takes about a tenth of a second over this many intermediate numbers, as a compilation does.
MAX_NUMPY_WORK = 3 * 10**7
# Each step costs a microsecond or two at every call, however small its arrays are.
MAX_LOOPED_STEPS = 1000


class Runner(Owner):
    """Some outputs of a graph as a function.

    Its inputs and outputs have two more axes than the graph's, at the end: the arms and the lanes.
    An axis of length 1 there is shared.
    """

    def __init__(self, graph: Graph, outputs: tuple[Key, ...], links: Links = ()) -> None:
        super().__init__()
        self.plan = plan = graph.plan(outputs, links)
        self.inputs = tuple(plan.inputs)
        self._types = [variable.dtype for variable in plan.inputs.values()]
        self._work: float = sum(math.prod(v.shape) for op in plan.ops for v in op.outputs)
        if _looped_steps(plan.ops) > MAX_LOOPED_STEPS:
            self._work = math.inf
        self._on_numpy = numpy_rules.sequence(
            plan.ops, list(plan.inputs.values()), plan.aliases, plan.outputs
        )

    def on_numpy(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run in float64. Long work, and steps that NumPy lacks, are compiled."""
        arms = lanes = 1
        for x in arrays:
            arms, lanes = max(arms, x.shape[-2]), max(lanes, x.shape[-1])
        if self._on_numpy and (self._work * arms * lanes <= MAX_NUMPY_WORK or not jax_is_usable()):
            with np.errstate(all="ignore"):
                return self._on_numpy(
                    [x.astype(t, copy=False) for x, t in zip(arrays, self._types, strict=True)]
                )
        work = _Call(self, [padded(padded(x), -2) for x in arrays])
        results: list[Any] = call_on_host(_run, work)
        return [x[..., :arms, :lanes] for x in results]

    def on_jax(self, arrays: Sequence[Array], narrow: bool) -> list[jax.Array]:
        """Run while JAX traces: in float32 if `narrow`."""
        run = replay_narrow if narrow else replay
        function: Callable[..., list[jax.Array]] = lambda *xs: run(self.plan, xs)  # noqa: E731
        for axis in (-2, -1):
            function = _mapped(function, [x.shape[axis] != 1 for x in arrays])
        return function(*arrays)


def _looped_steps(ops: Sequence[Op]) -> float:
    """Count the steps that loops take. A `while` may take any number."""
    total = 0.0
    for op in ops:
        if op.name == "while":
            return math.inf
        for body in op.bodies:
            inner = _looped_steps(body.ops)
            total += op.params["length"] * (len(body.ops) + inner) if op.name == "scan" else inner
    return total


def _mapped(
    function: Callable[..., list[jax.Array]], varies: list[bool]
) -> Callable[..., list[jax.Array]]:
    """Map a function over the last axis of its arguments, without copying the shared ones."""

    def call(*arrays: Array) -> list[jax.Array]:
        own = [
            x if each else x.reshape(x.shape[:-1]) for x, each in zip(arrays, varies, strict=True)
        ]
        if not any(varies):
            return [result.reshape(*result.shape, 1) for result in function(*own)]
        return jax.vmap(function, [-1 if each else None for each in varies], -1)(*own)

    return call


class _Call(Record):
    runner: Runner = static()
    arrays: list[Array]


@compiled()
def _run(call: _Call) -> list[jax.Array]:
    return call.runner.on_jax(call.arrays, narrow=False)


def call(
    graph: Graph, outputs: tuple[Key, ...], inputs: Mapping[Key, jax.Array]
) -> list[jax.Array]:
    """Run a graph once, without batch axes, while a graph that is derived from it is recorded."""
    plan = graph.plan(outputs)
    return replay(plan, [inputs[name] for name in plan.inputs])
