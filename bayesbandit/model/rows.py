"""Observations as the posteriors receive them."""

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
