"""Posteriors that are a table of independent arms: prior parameters and sufficient statistics."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import numpy as np

from bayesbandit.inference.posterior import LanePosterior, LivePosterior
from bayesbandit.inference.statistics import (
    ONE_ROW,
    ByArm,
    Counted,
    Saved,
    by_lane,
    in_one_lane,
    section,
    within,
)
from bayesbandit.inference.values import Values
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, appended, broadcast_runs
from bayesbandit.numerics.random import Random


class ArmPosterior(LivePosterior, LanePosterior):
    """A posterior whose `statistics` and other `columns` are arrays (arms, ..., lanes or 1).

    `one_arm` gives the same class with Python floats for arrays. On those the same formulas run
    several times faster than on NumPy, which is what makes a single step cheap.
    """

    statistics: Counted
    columns: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def summarise(self) -> Callable[[Rows, ByArm], Counted]:
        """The function that gives the statistics of some rows."""

    @abstractmethod
    def arm_values(self, rng: Random) -> Values:
        """Return the distribution of each arm's mean reward."""

    @property
    def count(self) -> Array:
        return self.statistics.count

    @property
    def is_scalar(self) -> bool:
        """Whether each arm is a few single numbers, so that `one_arm` serves it."""
        return True

    def values(self, context: Array | None, rng: Random, candidates: Array | None = None) -> Values:
        return self.select(candidates).arm_values(rng)

    def each(self, function: Callable[..., Numeric], *others: Self) -> Self:
        """Apply a function to every column, with its counterparts in `others`."""
        changed = {k: function(*(getattr(x, k) for x in (self, *others))) for k in self.columns}
        statistics = self.statistics.each(function, *(x.statistics for x in others))
        return self.replace(statistics=statistics, **changed)

    def select(self, arms: Array | slice | None) -> Self:
        return self if arms is None else self.each(lambda x: x[arms])

    def one_arm(self, arm: int) -> Self:
        return self.each(lambda x: x.item(arm))

    def plus(self, row: Rows) -> Self:
        """Add a row of Python numbers to the result of `one_arm`."""
        one = object.__new__(type(self))  # `replace`, at half its cost
        one.__dict__ = held = self.__dict__.copy()
        held["statistics"] += self.summarise(row, ONE_ROW)
        return one

    def with_rows(self, arms: Mapping[int, Self]) -> Self:
        """Write the statistics of some results of `one_arm` back."""
        statistics = self.statistics.each(np.ndarray.copy)
        for arm, one in arms.items():
            for name, number in vars(one.statistics).items():
                getattr(statistics, name)[arm] = number
        return self.replace(statistics=statistics)

    def update_one(self, row: Rows, rng: Random) -> Self:
        if not self.is_scalar:
            return super().update_one(row, rng)
        arm: int = row.arm  # type: ignore[assignment]
        return self.with_rows({arm: self.one_arm(arm).plus(row)})

    def update_lanes(self, rows: Rows, rng: Random) -> Self:
        news = self.summarise(rows, by_lane(rows.arm, len(self.count)))
        return self.replace(statistics=self.statistics + news)

    def update_batch(self, rows: Rows, rng: Random) -> Self:
        news = self.summarise(rows, in_one_lane(rows.arm, len(self.count)))
        return self.replace(statistics=self.statistics + news)

    def decay(self, factor: Numeric, rng: Random) -> Self:
        return self.replace(statistics=self.statistics * factor)

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        return self.replace(statistics=self.statistics + other.statistics + base.statistics * -1.0)

    def prior(self) -> Self:
        return self.replace(statistics=self.statistics.each(lambda x: np.zeros(x.shape)))

    def with_arm(self, model: Model | None, rng: Random) -> Self | None:
        return self.each(appended, self.select(slice(1)).prior())

    def inherit(self, old: Self, model: Model, old_model: Model, rng: Random) -> Self:
        return self.replace(statistics=old.statistics.padded(len(self.count)))

    def compilable(self) -> Self:
        return self

    def broadcast_runs(self, lanes: int, steps: int) -> Self:
        return self.replace(statistics=broadcast_runs(self.statistics, lanes))

    def saved(self) -> Saved:
        return within("statistics", self.statistics.saved())

    def restored(self, arrays: Saved) -> Self:
        return self.replace(statistics=self.statistics.restored(section(arrays, "statistics")))
