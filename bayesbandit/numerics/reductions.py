"""Reductions over the first axis, in the forms that XLA vectorises across the lanes."""

import functools
from collections.abc import Callable

import numpy as np

from bayesbandit.numerics.arrays import Array, namespace

UNROLLED = 16
"""The most rows that are combined one by one, which bounds the time to compile."""


def fold(combine: Callable[[Array, Array], Array], x: Array) -> Array:
    return functools.reduce(combine, list(x))


def total(x: Array) -> Array:
    """Sum over the first axis."""
    xp = namespace(x)
    return x.sum(0) if xp is np or len(x) > UNROLLED else fold(xp.add, x)


def highest(x: Array) -> Array:
    """Take the maximum over the first axis."""
    xp = namespace(x)
    return x.max(0) if xp is np or len(x) > UNROLLED else fold(xp.maximum, x)


def pick(table: Array, arm: Array) -> Array:
    """Take each lane's entry for its `arm` (lanes,) from a `table` (arms, lanes or 1)."""
    xp = namespace(arm)
    return xp.take_along_axis(table, arm[None], 0)[0]
