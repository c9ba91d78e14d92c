"""Sufficient statistics for each arm, and the posteriors that keep nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import jax
import numpy as np

from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Record, namespace, one_hot, widen
from bayesbandit.numerics.random import Random

ByArm = Callable[[Array], Array]
"""Sums a quantity of the rows, (rows,) or one number, for each arm: (arms, lanes)."""


def by_lane(arm: Array, n_arms: int) -> ByArm:
    """Sum by arm where each row is in a lane of its own."""
    chosen = one_hot(arm, n_arms)
    return lambda x: namespace(arm).where(chosen, x, 0)


def in_one_lane(arm: Array, n_arms: int) -> ByArm:
    """Sum by arm where all rows are in one lane."""

    def by_arm(x: Array) -> Array:
        sums = (
            np.bincount(arm, x, n_arms)
            if getattr(x, "ndim", 0)
            else x * np.bincount(arm, None, n_arms)
        )
        return sums[:, None]

    return by_arm


class Evidence(Record, ABC):
    """Statistics (..., arms, lanes) that can be added and scaled. All zeros mean no rows."""

    count: Array

    @abstractmethod
    def __add__(self, other: Self) -> Self: ...

    @abstractmethod
    def __mul__(self, factor: Array) -> Self: ...

    def padded(self, n_arms: int) -> Self:
        """Append arms without rows, up to `n_arms`."""
        extra = n_arms - len(self.count)
        return jax.tree.map(
            lambda x: np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, extra), (0, 0)]), self
        )


class Totals(Evidence):
    """The number of observations and the sum of their rewards."""

    total: Array

    @classmethod
    def empty(cls, n_arms: int) -> Self:
        return cls(np.zeros((n_arms, 1)), np.zeros((n_arms, 1)))

    @classmethod
    def of(cls, rows: Rows, by_arm: ByArm) -> Self:
        return cls(by_arm(rows.count), by_arm(rows.weight * rows.reward))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.count + other.count, self.total + other.total)

    def __mul__(self, factor: Array) -> Self:
        return type(self)(self.count * factor, self.total * factor)


class Moments(Evidence):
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
        if np.shape(mean)[1:] == np.shape(rows.arm):  # one row in each lane
            return cls(count, mean, 0.0)
        return cls(count, mean, by_arm(rows.weight * (rows.reward - mean[rows.arm, 0]) ** 2))

    def __add__(self, other: Self) -> Self:
        count, gap = self.count + other.count, other.mean - self.mean
        step = share(other.count, count) * gap
        scatter = self.scatter + other.scatter + self.count * step * gap
        return type(self)(count, self.mean + step, scatter * (scatter > 0))

    def __mul__(self, factor: Array) -> Self:
        return type(self)(self.count * factor, self.mean, self.scatter * factor)


def share(part: Array, whole: Array) -> Array:
    """Divide, where `part` is 0 whenever `whole` is."""
    return part / (whole + (whole == 0))


class ArmPosterior(Posterior):
    """A posterior that follows from a prior and from each arm's sufficient statistics."""

    evidence: Evidence

    def summarise(self, rows: Rows, by_arm: ByArm) -> Evidence:
        """Return the statistics of some rows."""
        return self.evidence.of(rows, by_arm)  # type: ignore[attr-defined]

    @property
    def count(self) -> Array:
        return self.evidence.count

    def observe(self, rows: Rows, rng: Random) -> Self:
        news = self.summarise(rows, by_lane(rows.arm, len(self.count)))
        return self.replace(evidence=self.evidence + news)

    def learn(self, rows: Rows, rng: Random) -> Self:
        news = self.summarise(rows, in_one_lane(rows.arm, len(self.count)))
        return self.replace(evidence=self.evidence + news)

    def decay(self, factor: Array, rng: Random) -> Self:
        return self.replace(evidence=self.evidence * factor)

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        return self.replace(evidence=self.evidence + other.evidence + base.evidence * -1.0)

    def inherit(self, old: Self, rng: Random) -> Self:
        return self.replace(evidence=old.evidence.padded(len(self.count)))

    def widen(self, lanes: int, steps: int) -> Self:
        return self.replace(evidence=widen(self.evidence, lanes))
