"""Sufficient statistics for each arm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, Self, TypeAlias, TypeVar, cast

import numpy as np

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, namespace, one_hot, share
from bayesbandit.numerics.records import Record

ByArm: TypeAlias = Callable[[Numeric], Array]
"""Sums a quantity of the rows, (rows,) or one number, for each arm: (arms, lanes)."""

ONE_ROW = cast(ByArm, float)
"""The `ByArm` of one row of Python numbers. Floats then stand in for the arrays of its arm."""

Saved: TypeAlias = Mapping[str, np.ndarray]
"""Arrays under the names that a saved file gives them."""


def by_lane(arm: Array, n_arms: int) -> ByArm:
    """Sum by arm where each row is in a lane of its own."""
    chosen = one_hot(arm, n_arms)
    return lambda x: namespace(arm).where(chosen, x, 0)


def in_one_lane(arm: Array, n_arms: int) -> ByArm:
    """Sum by arm where all rows are in one lane."""

    def by_arm(x: Numeric) -> Array:
        if getattr(x, "ndim", 0):
            return np.bincount(arm, x, n_arms)[:, None]
        return (x * np.bincount(arm, None, n_arms))[:, None]

    return by_arm


def section(arrays: Saved, name: str) -> dict[str, np.ndarray]:
    """Return the arrays whose names start with `name` and a slash, without that."""
    return {k.removeprefix(f"{name}/"): x for k, x in arrays.items() if k.startswith(f"{name}/")}


def within(name: str, arrays: Mapping[str, Array]) -> dict[str, np.ndarray]:
    """Undo `section`."""
    return {f"{name}/{k}": np.asarray(x) for k, x in arrays.items()}


def without_lane(**arrays: Array) -> dict[str, np.ndarray]:
    """Name some live arrays (..., 1) for saving, without their last axis."""
    return {name: np.asarray(x)[..., 0] for name, x in arrays.items()}


class SufficientStats(Record, ABC):
    """Statistics (arms, ..., lanes) that can be added and scaled. All zeros mean no rows."""

    @abstractmethod
    def __add__(self, other: Self) -> Self: ...

    @abstractmethod
    def __mul__(self, factor: Numeric) -> Self: ...

    @abstractmethod
    def saved(self) -> Saved:
        """Name the statistics of one lane, without that axis."""

    @abstractmethod
    def restored(self, arrays: Saved) -> Self:
        """Return statistics of this kind from the result of `saved`."""

    def each(self, function: Callable[..., Numeric], *others: Self) -> Self:
        """Apply a function to every array, with its counterparts in `others`."""
        mine = vars(self)
        theirs = ([getattr(other, name) for name in mine] for other in others)
        return type(self)(*map(function, mine.values(), *theirs))

    def padded(self, n_arms: int) -> Self:
        """Append arms without rows, up to `n_arms`."""
        return self.each(lambda x: np.pad(x, [(0, n_arms - len(x))] + [(0, 0)] * (x.ndim - 1)))


Stats = TypeVar("Stats", bound=SufficientStats)


class Counted(SufficientStats):
    """Statistics that start with the number of observations."""

    count: Array


class Totals(Counted):
    """The number of observations and the sum of their rewards."""

    total: Array

    @classmethod
    def empty(cls, n_arms: int) -> Self:
        return cls(np.zeros((n_arms, 1)), np.zeros((n_arms, 1)))

    @classmethod
    def of(cls, rows: Rows, by_arm: ByArm) -> Self:
        return cls(by_arm(rows.weight * rows.trials), by_arm(rows.weight * rows.reward))

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.count + other.count, self.total + other.total)

    def __mul__(self, factor: Numeric) -> "Totals":
        return Totals(self.count * factor, self.total * factor)

    def saved(self) -> Saved:
        return without_lane(count=self.count, sum=self.total)

    def restored(self, arrays: Saved) -> "Totals":
        return Totals(arrays["count"][..., None], arrays["sum"][..., None])


class Moments(Counted):
    """The count, the mean and the squares about the mean, which stay accurate far from zero."""

    mean: Array
    scatter: Array

    @classmethod
    def empty(cls, n_arms: int) -> Self:
        return cls(*np.zeros((3, n_arms, 1)))

    @classmethod
    def of(cls, rows: Rows, by_arm: ByArm) -> Self:
        count = by_arm(rows.weight)
        mean = share(by_arm(rows.weight * rows.reward), count)
        if by_arm is ONE_ROW or mean.shape[1:] == rows.arm.shape:  # one row in each lane
            return cls(count, mean, 0 * count)
        return cls(count, mean, by_arm(rows.weight * (rows.reward - mean[rows.arm, 0]) ** 2))

    @property
    def total(self) -> Array:
        return self.count * self.mean

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        step = share(other.count, count) * gap
        scatter = self.scatter + other.scatter + self.count * step * gap
        return Moments(count, self.mean + step, scatter * (scatter > 0))

    def __mul__(self, factor: Numeric) -> "Moments":
        return Moments(self.count * factor, self.mean, self.scatter * factor)

    def saved(self) -> Saved:
        return without_lane(count=self.count, mean=self.mean, scatter=self.scatter)

    def restored(self, arrays: Saved) -> "Moments":
        return Moments(*(arrays[name][:, None] for name in ("count", "mean", "scatter")))


class Pair(Generic[Stats], SufficientStats):
    """Two kinds of statistics of the same rows."""

    first: Totals
    second: Stats

    def __add__(self, other: "Pair[Stats]") -> "Pair[Stats]":
        return Pair(self.first + other.first, self.second + other.second)

    def __mul__(self, factor: Numeric) -> "Pair[Stats]":
        return Pair(self.first * factor, self.second * factor)

    def each(self, function: Callable[..., Numeric], *others: "Pair[Stats]") -> "Pair[Stats]":
        first = self.first.each(function, *(other.first for other in others))
        return Pair(first, self.second.each(function, *(other.second for other in others)))

    def saved(self) -> Saved:
        return within("0", self.first.saved()) | within("1", self.second.saved())

    def restored(self, arrays: Saved) -> "Pair[Stats]":
        first = self.first.restored(section(arrays, "0"))
        return Pair(first, self.second.restored(section(arrays, "1")))
