"""Observations as the posteriors receive them."""

from collections.abc import Iterator
from typing import Self

import jax
import numpy as np

from bayesbandit.numerics.arrays import Array, Record


class Rows(Record):
    """Checked observations, with the rows on the last axis.

    Attributes
    ----------
    arm
        Integers from 0, (rows,).
    reward
        (rows,)
    context
        (features, rows), or None for a model without one.
    trials, weight
        Each row's size and its number of repeats: (rows,), or one number for all rows.
    """

    arm: Array
    reward: Array
    context: Array | None = None
    trials: Array = 1.0
    weight: Array = 1.0

    @property
    def count(self) -> Array:
        """How many observations each row stands for."""
        return self.weight * self.trials

    def __getitem__(self, index: Array) -> Self:
        """Take some rows, by a slice or an array."""
        return jax.tree.map(lambda x: x[..., index] if np.ndim(x) else x, self)

    def by_arm(self) -> Iterator[Self]:
        """Give the rows of each arm that has any, in their order."""
        # NumPy sorts small integers in linear time.
        order = np.argsort(self.arm.astype(np.min_scalar_type(self.arm.max())), kind="stable")
        ends = np.cumsum(np.bincount(self.arm))
        return (self[index] for index in np.split(order, ends[:-1]) if len(index))
