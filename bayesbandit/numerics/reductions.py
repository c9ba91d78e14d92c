"""Picking and maximising over the arms, in forms that XLA vectorises across the lanes.

On a CPU, XLA's own argmax and gather take several times as long as the same work spelled out row
by row. That is done for a few rows at a time, so that the time to compile stays bounded.
"""

from collections.abc import Callable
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
    """Compute arrays once. On a CPU, XLA may otherwise repeat the work wherever they are used."""
    compiled = any(isinstance(x, jax.Array) for x in jax.tree.leaves(tree))
    return lax.optimization_barrier(tree) if compiled and jax.default_backend() == "cpu" else tree


def pick(table: Array, arm: Array) -> Array:
    """Take each lane's entry for its `arm` (lanes,) from a `table` (arms, lanes or 1)."""
    if namespace(arm) is np or len(table) > UNROLLED:
        return namespace(arm).take_along_axis(table, arm[None], 0)[0]
    entry, *rest = _rows(jnp.broadcast_to(table, (len(table), len(arm))))
    for index, row in enumerate(rest, 1):
        entry = lax.select(arm == index, row, entry)
    return entry


def tournament(scores: Array, weights: Array, uniforms: Callable[[], Array]) -> Array:
    """Find each lane's highest of `scores` (arms, lanes), or give `arms` if one is NaN.

    Tied arms win in proportion to their `weights`. Groups of arms play first, and then their
    winners, each weighted by the ties behind it. `uniforms()` draws (lanes,) for one round.
    """
    arms, lanes = scores.shape
    groups = -(-arms // UNROLLED)
    if groups > 1:
        spare = ((0, -arms % groups), (0, 0))
        scores = jnp.pad(scores, spare, constant_values=-jnp.inf).reshape(-1, groups, lanes)
        weights = jnp.pad(weights, spare).reshape(-1, groups, lanes)
    rows = _rows(stored(scores))
    top = reduce(lax.max, rows)
    ties = [
        jnp.where(row == top, weight, 0) for row, weight in zip(rows, _rows(weights), strict=True)
    ]
    *passed, tied = accumulate(ties)
    mark = uniforms() * tied
    winner = sum(((count < mark).astype(jnp.int32) for count in passed), jnp.int32(0))
    if groups == 1:
        return stored(jnp.where(tied > 0, winner, arms))
    group = tournament(top, stored(tied), uniforms)
    return stored(jnp.where(group < groups, pick(stored(winner), group) * groups + group, arms))


def _rows(x: Array) -> list[Array]:
    return [lax.index_in_dim(x, i, keepdims=False) for i in range(len(x))]
