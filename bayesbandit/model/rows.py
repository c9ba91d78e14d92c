"""Observations as the posteriors receive them."""

from collections.abc import Callable, Iterator
from typing import Self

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

    @property
    def total(self) -> float:
        """How many observations all the rows stand for."""
        count = self.count
        return count.sum() if getattr(count, "ndim", 0) else count * len(self.arm)

    def __getitem__(self, index: Array) -> Self:
        """Take some rows, by a slice, a mask or their numbers."""
        if isinstance(index, slice) or index.dtype == bool:
            return self.each(lambda column: column[..., index])
        # Callers' contexts lie row by row in memory, and whole rows are taken ten times faster.
        return self.each(lambda column: column.T.take(index, axis=0).T)

    def each(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function to every field that has an axis of rows."""
        fields = self.arm, self.reward, self.context, self.trials, self.weight
        return type(self)(*[function(x) if getattr(x, "ndim", 0) else x for x in fields])

    def by_arm(self) -> Iterator[Self]:
        """Give the rows of each arm that has any, in their order."""
        # NumPy sorts small integers in linear time.
        order = np.argsort(self.arm.astype(np.min_scalar_type(self.arm.max())), kind="stable")
        ends = np.cumsum(np.bincount(self.arm))
        # `take` would copy a scattered array anew for every arm.
        packed = self.each(lambda column: np.ascontiguousarray(column.T).T)
        return (packed[index] for index in np.split(order, ends[:-1]) if len(index))
