"""Products and factorisations. As in JAX, a matrix that is at fault gives NaN, and only itself."""

import functools
import string

import numpy as np

from bayesbandit.tracing.numpy_rules.table import Rule, rule_for
from bayesbandit.tracing.op import Op


def _batch_first(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, (-2, -1), (0, 1))


def _batch_last(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, (0, 1), (-2, -1))


@rule_for("dot_general")
def _dot(op: Op) -> Rule:
    letters = iter(string.ascii_letters)
    left, right = ([next(letters) for _ in v.shape] for v in op.inputs)
    summed, shared = op.params["dimension_numbers"]
    for i, j in zip((*summed[0], *shared[0]), (*summed[1], *shared[1]), strict=True):
        right[j] = left[i]
    free = [letter for letter in left + right if (left + right).count(letter) == 1]
    result = [left[i] for i in shared[0]] + free
    formula = "{}...,{}...->{}...".format(*map("".join, (left, right, result)))
    return functools.partial(np.einsum, formula, dtype=op.outputs[0].dtype, casting="unsafe")


@rule_for("eigh")
def _eigh(op: Op) -> Rule | None:
    def eigh(x: np.ndarray) -> list[np.ndarray]:
        x = _batch_first(x)
        valid = np.isfinite(np.tril(x)).all((-2, -1), keepdims=True)
        values, vectors = np.linalg.eigh(np.where(valid, x, 0))
        results = np.where(valid, vectors, np.nan), np.where(valid[..., 0], values, np.nan)
        return [_batch_last(result) for result in results]

    return eigh if op.params["lower"] and op.params["subset_by_index"] is None else None


@rule_for("cholesky")
def _cholesky(op: Op) -> Rule:
    def factor(x: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.cholesky(x)
        except np.linalg.LinAlgError:
            return np.full_like(x, np.nan) if x.ndim == 2 else np.stack([factor(y) for y in x])

    return lambda x: _batch_last(factor(_batch_first(x)))


@rule_for("triangular_solve")
def _triangular_solve(op: Op) -> Rule:
    # Every case is turned into a @ x = b.
    left, unit = op.params["left_side"], op.params["unit_diagonal"]
    flipped = op.params["transpose_a"] == left
    lower = op.params["lower"] != flipped

    def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = _batch_first(a), _batch_first(b)
        a, b = a.mT if flipped else a, b if left else b.mT
        x = np.zeros(np.broadcast_shapes(a[..., :1].shape, b.shape), b.dtype)
        for i in range(a.shape[-1])[:: 1 if lower else -1]:
            solved = slice(i) if lower else slice(i + 1, None)
            rest = b[..., i, :] - (a[..., i, None, solved] @ x[..., solved, :])[..., 0, :]
            x[..., i, :] = rest if unit else rest / a[..., i, i, None]
        return _batch_last(x if left else x.mT)

    return solve


@rule_for("lu")
def _lu(op: Op) -> Rule:
    *_, height, width = op.inputs[0].shape

    def lu(x: np.ndarray) -> list[np.ndarray]:
        """Eliminate with partial pivoting. Return both factors in one, the swaps and the order."""
        x = _batch_first(x)
        a = x.reshape(-1, height, width).copy()
        each, order = np.arange(len(a)), np.tile(np.arange(height, dtype=np.int32), (len(a), 1))
        swaps = np.zeros((len(a), min(height, width)), np.int32)
        for i in range(min(height, width)):
            swaps[:, i] = pivot = i + np.abs(a[:, i:, i]).argmax(1)
            for rows in (a, order):
                rows[each, i], rows[each, pivot] = rows[each, pivot], rows[each, i]
            a[:, i + 1 :, i] /= np.where(a[:, i, i, None] == 0, 1, a[:, i, i, None])
            a[:, i + 1 :, i + 1 :] -= a[:, i + 1 :, i, None] * a[:, i, None, i + 1 :]
        return [_batch_last(y.reshape(x.shape[:-2] + y.shape[1:])) for y in (a, swaps, order)]

    return lu
