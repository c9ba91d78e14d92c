"""The one schema of observations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from bayesbandit.numerics.arrays import Array, Numeric, namespace
from bayesbandit.numerics.records import Record

COLUMNS = ("arm", "reward", "context", "trials", "weight", "arm_context", "sd", "time")
"""In the order of the fields. They are also the names in a saved file."""


class Rows(Record):
    """Checked observations as they were given, with the rows on the last axis.

    A single live row may hold Python numbers in place of arrays.

    Attributes
    ----------
    arm
        Integers from 0, (rows,).
    reward
        (rows,)
    context, arm_context
        The features of the request and of the chosen arm in it: (features, rows), or None.
    trials, weight
        Each row's size and its number of repeats: (rows,), or one number for all rows.
    sd
        (rows,), or None. Where it is not NaN, the row is a summary: `reward` is the mean of
        `trials` rewards, and this is their sample sd. A model is never given it.
    time
        When each row was seen: (rows,), or None.
    """

    arm: Array
    reward: Array
    context: Array | None = None
    trials: Numeric = 1.0
    weight: Numeric = 1.0
    arm_context: Array | None = None
    sd: Array | None = None
    time: Array | None = None

    @property
    def count(self) -> Array:
        """How many observations each row stands for: one number for all, unless `filled`."""
        return self.weight * self.trials  # type: ignore[return-value]

    @property
    def total(self) -> float:
        """How many observations all the rows stand for."""
        count = self.count
        return float(count.sum() if getattr(count, "ndim", 0) else count * len(self.arm))

    @property
    def columns(self) -> dict[str, Array]:
        """The columns that it has."""
        return {name: x for name in COLUMNS if (x := getattr(self, name)) is not None}

    def __getitem__(self, index: Array | slice) -> Self:
        """Take some rows, by a slice, a mask or their numbers."""
        if isinstance(index, slice) or index.dtype == bool:
            return self.each(lambda column: column[..., index])
        # Callers' contexts lie row by row in memory, and whole rows are taken ten times faster.
        return self.each(lambda column: column.T.take(index, axis=0).T)

    def each(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function to every column that has an axis of rows."""
        fields = {k: function(x) if getattr(x, "ndim", 0) else x for k, x in vars(self).items()}
        return type(self)(**fields)

    def filled(self) -> Self:
        """Give every row its own trials and weight, and make a single row's numbers arrays."""
        xp = namespace(self.arm)
        arm = xp.atleast_1d(self.arm)
        reward, trials, weight = (
            x if np.ndim(x) else xp.full(arm.shape, x)
            for x in (self.reward, self.trials, self.weight)
        )
        return self.replace(arm=arm, reward=reward, trials=trials, weight=weight)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put rows one after the other. Where some lack an optional column, it is NaN for them."""
        tables: list[Mapping[str, Array]] = [part.filled().columns for part in parts]
        like, xp = {k: x for table in tables for k, x in table.items()}, namespace(parts[0].arm)

        def column(table: Mapping[str, Array], name: str) -> Array:
            if name in table:
                return table[name]
            return xp.full(like[name].shape[:-1] + table["arm"].shape, np.nan)

        return cls(**{name: xp.concatenate([column(t, name) for t in tables], -1) for name in like})

    def without(self, others: Self) -> Self:
        """Take out one equal row for each of `others`, wherever it is."""
        both = type(self).joined([others, self])
        table = np.ascontiguousarray(np.vstack(list(both.columns.values())).T)
        _, kind = np.unique(
            table.view(f"V{table.itemsize * table.shape[1]}").ravel(), return_inverse=True
        )
        taken, kind = np.bincount(kind[: len(others.arm)], None, len(kind)), kind[len(others.arm) :]
        order = np.argsort(kind, kind="stable")
        earlier = np.empty_like(order)
        earlier[order] = np.arange(len(order)) - kind[order].searchsorted(kind[order])
        return self[earlier >= taken[kind]]

    def as_bernoulli(self) -> Self:
        """Turn each count of successes into a row of failures and one of successes."""
        if np.all(self.trials == 1):
            return self
        rows = self.filled()
        failures, successes = (rows.trials - rows.reward) * rows.weight, rows.reward * rows.weight
        repeats = np.stack([failures, successes], -1).ravel()
        twice = rows[np.repeat(np.arange(len(rows.arm)), 2)]
        outcomes = np.tile([0.0, 1.0], len(rows.arm))
        split = twice.replace(reward=outcomes, trials=np.ones(len(repeats)), weight=repeats)
        return split[repeats > 0]

    @property
    def is_summary(self) -> np.ndarray:
        """Say for each row whether its reward is the mean of `trials` rewards."""
        return np.zeros(len(self.arm), bool) if self.sd is None else ~np.isnan(self.sd)

    def totals(self, x: Numeric) -> Array:
        """Turn something like the rewards, (..., rows), into sums where rows are summaries."""
        return np.asarray(x) if self.sd is None else x * np.where(self.is_summary, self.trials, 1)

    def as_means(self) -> Self:
        """Turn each summary into its mean, repeated: all that a sum of rewards needs."""
        if self.sd is None:
            return self
        repeats = np.where(self.is_summary, self.trials, 1.0)
        return self.replace(trials=self.trials / repeats, weight=self.weight * repeats, sd=None)

    def as_pairs(self) -> Self:
        """Turn each summary into two repeated rewards with its count, mean and scatter.

        A Normal likelihood cannot tell these from the rewards that were summarised.
        """
        if self.sd is None:
            return self
        step = np.nan_to_num(self.sd) * np.sqrt(1 - 1 / np.maximum(self.trials, 1))
        parts = 1 + (step > 0)
        source = np.repeat(np.arange(len(parts)), parts)
        side = np.where(np.diff(source, prepend=-1), -1, 1)
        rows = self.as_means()[source]
        reward = rows.reward + side * step[source]
        return rows.replace(reward=reward, weight=rows.weight / parts[source])

    def by_arm(self) -> Iterator[Self]:
        """Give the rows of each arm that has any, in their order."""
        # NumPy sorts small integers in linear time.
        order = np.argsort(self.arm.astype(np.min_scalar_type(self.arm.max())), kind="stable")
        counts = np.bincount(self.arm)
        # `take` would copy a scattered array anew for every arm.
        packed = self.each(lambda column: np.ascontiguousarray(column.T).T)
        return (packed[index] for index in np.split(order, np.cumsum(counts[counts > 0])[:-1]))
