"""Picking and maximising over the arms, in forms that XLA vectorises across the lanes.

On a CPU, XLA's own argmax and gather take several times as long as the same work spelled out row
by row. That is done for a few rows only, so that the time to compile stays bounded.
"""

from functools import reduce
from itertools import accumulate
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesbandit.numerics.arrays import Array, namespace

T = TypeVar("T")

UNROLLED = 16
"""The most rows that are spelled out."""


def stored(tree: T) -> T:
    """Compute arrays once. XLA may otherwise repeat the work, and its rounding, at each use."""
    compiled = any(isinstance(x, jax.Array) for x in jax.tree.leaves(tree))
    return lax.optimization_barrier(tree) if compiled else tree


def pick(table: Array, arm: Array) -> Array:
    """Return each lane's entry for its arm, (lanes,): `table[arm[i], i]` in lane i.

    Parameters
    ----------
    table
        A number for each arm, (arms, lanes or 1).
    arm
        Each lane's arm, as integers from 0: (lanes,).

    Examples
    --------
    >>> pick(np.array([[1, 2], [3, 4]]), np.array([1, 0])).tolist()
    [3, 2]
    """
    if namespace(arm) is np or len(table) > UNROLLED:
        return namespace(arm).take_along_axis(table, arm[None], 0)[0]
    entry, *rest = _rows(jnp.broadcast_to(table, (len(table), len(arm))))
    for index, row in enumerate(rest, 1):
        entry = lax.select(arm == index, row, entry)
    return entry


def highest_of_few(scores: Array, u: Array) -> Array:
    """Find each lane's highest of `scores` (arms, lanes); a uniform `u` picks among ties."""
    rows = _rows(stored(scores))
    # One check for NaN costs less than a maximum that passes it on.
    top = reduce(lambda a, b: lax.select(a > b, a, b), rows)
    has_nan = reduce(lax.bitwise_or, map(jnp.isnan, rows))
    *passed, tied = accumulate((row == top).astype(u.dtype) for row in rows)
    winner = sum(((count < u * tied).astype(jnp.int32) for count in passed), jnp.int32(0))
    return stored(jnp.where(has_nan, len(scores), winner))


def highest_of_many(scores: Array, words: Array) -> Array:
    """Do the same with a random word for each arm, in code whose length is fixed."""
    scores = stored(scores)
    priority = jnp.where(scores == scores.max(0), (words >> 2).astype(jnp.int32), -1)
    # XLA's reductions may skip a NaN, so it is given a priority above that of any tie.
    nan_priority = jnp.iinfo(jnp.int32).max
    priority = stored(jnp.where(jnp.isnan(scores), nan_priority, priority))
    top, arm = priority.max(0), jnp.arange(len(scores), dtype=jnp.int32)[:, None]
    return stored(
        jnp.where(top < nan_priority, jnp.where(priority == top, arm, 0).max(0), len(scores))
    )


def _rows(x: Array) -> list[Array]:
    return [lax.index_in_dim(x, i, keepdims=False) for i in range(len(x))]
