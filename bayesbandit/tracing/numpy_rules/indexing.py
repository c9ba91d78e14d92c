"""Steps that read or write at indices that are computed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from bayesbandit.numerics.arrays import Array
from bayesbandit.tracing.numpy_rules.table import Rule, alike, rule_for
from bayesbandit.tracing.op import Op

UPDATES: dict[str, np.ufunc] = {
    "scatter-add": np.add,
    "scatter-sub": np.subtract,
    "scatter-mul": np.multiply,
    "scatter-min": np.minimum,
    "scatter-max": np.maximum,
}


class _Windows(NamedTuple):
    """A gather, or a scatter described as one: its axes, one window and the shape that it moves."""

    axes: lax.GatherDimensionNumbers
    window: tuple[int, ...]
    moved: tuple[int, ...]

    @classmethod
    def of(cls, op: Op) -> "_Windows":
        axes = lax.GatherDimensionNumbers(*op.params["dimension_numbers"])
        if op.name == "gather":
            return cls(axes, op.params["slice_sizes"], op.outputs[0].shape)
        moved, rank = op.inputs[2].shape, len(op.inputs[0].shape)
        sizes = (moved[axis] for axis in axes.offset_dims)
        single = (*axes.collapsed_slice_dims, *axes.operand_batching_dims)
        return cls(axes, tuple(1 if axis in single else next(sizes) for axis in range(rank)), moved)


def indices(op: Op, operands: Sequence[Array]) -> list[tuple[Array, int]]:
    """Return the indices that a step uses, each with the last that is in range."""
    given = operands[op.index_operands]
    if not given:
        return []
    shape = op.inputs[0].shape
    if op.name.startswith("dynamic"):
        window = op.params["slice_sizes"] if op.name == "dynamic_slice" else op.inputs[1].shape
        return [(x, size - taken) for x, size, taken in zip(given, shape, window, strict=True)]
    axes, window, _ = _Windows.of(op)
    rows: tuple[Any, ...] = (slice(None),) * (len(op.inputs[1].shape) - 1)
    return [
        (given[0][(*rows, column)], shape[axis] - window[axis])
        for column, axis in enumerate(axes.start_index_map)
    ]


def _along(size: int, axis: int, rank: int) -> np.ndarray:
    """Count along one of `rank` axes, which the two batch axes follow."""
    return np.arange(size).reshape(-1, *(1,) * (rank + 1 - axis))


def _batch(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return indices that keep the last two axes as they are."""
    return np.arange(x.shape[-2])[:, None], np.arange(x.shape[-1])


def _clamped(start: Array, last: int) -> np.ndarray:
    return np.minimum(np.maximum(start, 0), np.int64(last)).astype(np.intp, copy=False)


@rule_for("dynamic_slice", "dynamic_update_slice")
def _dynamic_slice(op: Op) -> Rule:
    reads = op.name == "dynamic_slice"
    window = op.params["slice_sizes"] if reads else op.inputs[1].shape
    offsets = [_along(size, axis, len(window)) for axis, size in enumerate(window)]

    def address(operands: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        starts = (_clamped(start, last) for start, last in indices(op, operands))
        return (*map(np.add, starts, offsets), *_batch(operands[0]))

    def write(*operands: np.ndarray) -> np.ndarray:
        arrays = alike(operands)
        result = arrays[0].copy()
        result[address(arrays)] = arrays[1]
        return result

    return (lambda *operands: operands[0][address(operands)]) if reads else write


class _Addresses:
    """Where in its first operand a gather or a scatter finds each element that it moves."""

    def __init__(self, op: Op) -> None:
        axes, window, moved = _Windows.of(op)
        rows = [axis for axis in range(len(moved)) if axis not in axes.offset_dims]
        paired = dict(
            zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True)
        )
        spans = iter(axes.offset_dims)
        self.offsets: list[np.ndarray] = []
        for axis in range(len(window)):
            if axis in axes.collapsed_slice_dims:
                self.offsets.append(np.zeros((), int))
            else:
                target = rows[paired[axis]] if axis in paired else next(spans)
                self.offsets.append(_along(moved[target], target, len(moved)))
        self.op, self.moved, self.indexed = op, moved, axes.start_index_map
        self.aligned = tuple(size if axis in rows else 1 for axis, size in enumerate(moved))
        self.drops = op.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP

    def __call__(self, x: np.ndarray, starts: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return an index for each axis of `x`, and which of the elements count."""
        index, counts = list(self.offsets), np.ones((*self.moved, 1, 1), bool)
        for axis, (start, last) in zip(self.indexed, indices(self.op, (x, starts)), strict=True):
            start = start.reshape(self.aligned + start.shape[-2:])
            inside = _clamped(start, last)
            index[axis] = index[axis] + inside
            if self.drops:
                counts = counts & (inside == start)
        return [*index, *_batch(x)], counts


@rule_for("gather")
def _gather(op: Op) -> Rule:
    addresses = _Addresses(op)

    def gather(x: np.ndarray, starts: np.ndarray) -> np.ndarray:
        index, counts = addresses(x, starts)
        found = x[tuple(index)]
        if addresses.drops:
            return np.where(counts, found, np.asarray(op.params["fill_value"], x.dtype))
        return np.broadcast_to(found, addresses.moved + found.shape[-2:])

    return gather


@rule_for("scatter", *UPDATES)
def _scatter(op: Op) -> Rule | None:
    if op.name == "scatter" and op.params["update_jaxpr"] is not None:  # x.at[i].apply(f)
        return None
    addresses = _Addresses(op)

    def scatter(*operands: np.ndarray) -> np.ndarray:
        x, starts, updates = alike(operands)
        index, counts = addresses(x, starts)
        *index, counts, updates = np.broadcast_arrays(*index, counts, updates)
        result, where = x.copy(), tuple(i[counts] for i in index)
        if op.name == "scatter":
            result[where] = updates[counts]
        else:
            UPDATES[op.name].at(result, where, updates[counts])
        return result

    return scatter
