"""Steps that run along an axis: sums, running sums and sorts."""

import functools

import numpy as np

from bayesbandit.tracing.numpy_rules.table import Rule, alike, rule_for
from bayesbandit.tracing.op import Op

REDUCTIONS: dict[str, np.ufunc] = {
    "reduce_sum": np.add,
    "reduce_prod": np.multiply,
    "reduce_max": np.maximum,
    "reduce_min": np.minimum,
    "reduce_and": np.bitwise_and,
    "reduce_or": np.bitwise_or,
}
ACCUMULATIONS: dict[str, np.ufunc] = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "cumlogsumexp": np.logaddexp,
}


@rule_for(*REDUCTIONS)
def _reduce(op: Op) -> Rule:
    dtype, axes = op.outputs[0].dtype, tuple(op.params["axes"])
    reduce = functools.partial(REDUCTIONS[op.name].reduce, axis=axes, dtype=dtype)
    if op.name in ("reduce_max", "reduce_min") and dtype.kind == "f":  # the axis may be empty
        return functools.partial(reduce, initial=-np.inf if op.name == "reduce_max" else np.inf)
    return reduce


@rule_for(*ACCUMULATIONS)
def _accumulate(op: Op) -> Rule:
    accumulate, axis = ACCUMULATIONS[op.name].accumulate, op.params["axis"]
    turned = (axis,) if op.params["reverse"] else ()
    return lambda x: np.flip(accumulate(np.flip(x, turned), axis, x.dtype), turned)


@rule_for("argmax", "argmin")
def _position(op: Op) -> Rule:
    find, (axis,), dtype = getattr(np, op.name), op.params["axes"], op.outputs[0].dtype
    return lambda x: find(x, axis).astype(dtype)


@rule_for("sort")
def _sort(op: Op) -> Rule:
    axis, n_keys = op.params["dimension"], op.params["num_keys"]

    def sort(*operands: np.ndarray) -> list[np.ndarray]:
        arrays = alike(operands)
        order = np.lexsort(arrays[:n_keys][::-1], axis)
        return [np.take_along_axis(x, order, axis) for x in arrays]

    return sort if len(op.inputs) > 1 else lambda x: [np.sort(x, axis)]


@rule_for("top_k")
def _top_k(op: Op) -> Rule:
    axis, first = op.params["axis"], np.arange(op.params["k"])

    def top_k(x: np.ndarray) -> list[np.ndarray]:
        # Turned twice, so that the first of equal elements comes first.
        rising = np.argsort(np.flip(x, axis), axis, kind="stable")
        order = x.shape[axis] - 1 - np.flip(rising, axis).take(first, axis)
        return [np.take_along_axis(x, order, axis), order.astype(op.outputs[1].dtype)]

    return top_k
