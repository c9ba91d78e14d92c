"""The model-free estimate of each arm's value."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from bayesbandit.inference.by_arm import ArmPosterior
from bayesbandit.inference.route import Route
from bayesbandit.inference.statistics import (
    ByArm,
    Saved,
    Totals,
    by_lane,
    in_one_lane,
    without_lane,
)
from bayesbandit.inference.values import Values
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, broadcast_runs, share
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.settings import in_range

NO_POSTERIOR = "Average() has only a mean. For a posterior, use a model such as bb.models.gaussian."


@dataclass
class Average(Route):
    """Estimate each arm's value without a model, for policies that need only a mean.

    Parameters
    ----------
    step_size
        None gives the sample mean. A number α gives Q ← Q + α (reward - Q), which follows drift.
    initial
        The estimate of an arm that has no reward yet.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(2, bb.Average(step_size=0.5, initial=4), policy=bb.EpsilonGreedy(0.1))
    >>> bandit.update(0, 1.0)
    >>> bandit.summary()["mean"].tolist()
    [2.5, 4.0]
    """

    step_size: float | None = None
    initial: float = 0.0

    route = "average"
    has_uncertainty = False

    def __post_init__(self) -> None:
        self.initial = in_range("initial", self.initial, low=-math.inf)
        if self.step_size is not None:
            self.step_size = in_range("step_size", self.step_size, high=1)
            if self.step_size == 0:
                raise ValueError("A step_size of 0 never learns. Use None for the sample mean.")

    def start(self, model: Model | None, capacity: int, rng: Random) -> "Estimate":
        """Return the estimate of `capacity` arms before any reward."""
        initial = np.full((capacity, 1), self.initial)
        if self.step_size is None:
            return SampleMean(Totals.empty(capacity), initial)
        return ConstantStep(Totals.empty(capacity), initial, initial, 1 - self.step_size)


@dataclass(eq=False)
class PointValues(Values):
    """An estimate that says nothing of its uncertainty."""

    estimate: Array

    def draw(self, *shape: int) -> Array:
        raise ValueError(NO_POSTERIOR)

    @property
    def mean(self) -> Array:
        return self.estimate


class Estimate(ArmPosterior):
    """What both kinds of average share."""

    statistics: Totals
    initial: Array
    columns: ClassVar[tuple[str, ...]] = ("initial",)
    summarise = Totals.of

    @property
    def inference(self) -> Route:
        return Average()

    def describe(self) -> str:
        return "It uses no model."

    def latents(self, rng: Random, draws: int = 1, arms: Array | None = None) -> dict[str, Array]:
        raise ValueError(NO_POSTERIOR)


class SampleMean(Estimate):
    """The mean of each arm's rewards."""

    def arm_values(self, rng: Random) -> Values:
        count = self.statistics.count
        untried = count == 0
        total = self.statistics.total + untried * self.initial
        return PointValues(rng, total / (count + untried))


class ConstantStep(Estimate):
    """A mean in which each reward leaves the share `keep` of what came before."""

    estimate: Array
    keep: float
    columns = ("initial", "estimate")

    @property
    def is_scalar(self) -> bool:
        return False

    def arm_values(self, rng: Random) -> Values:
        return PointValues(rng, self.estimate)

    def update_lanes(self, rows: Rows, rng: Random) -> Self:
        return self._step(rows, by_lane(rows.arm, len(self.count)), later=0.0)

    def update_one(self, row: Rows, rng: Random) -> Self:
        chosen = np.zeros(self.count.shape)
        chosen[row.arm] = 1
        return self._step(row, chosen.__mul__, later=0.0)

    def update_batch(self, rows: Rows, rng: Random) -> Self:
        by_arm = in_one_lane(rows.arm, len(self.count))
        order = np.argsort(rows.arm, kind="stable")
        so_far = np.cumsum(np.broadcast_to(rows.count, order.shape)[order])
        last = np.searchsorted(rows.arm[order], rows.arm[order], side="right") - 1
        later = np.empty(len(order))
        later[order] = so_far[last] - so_far
        return self._step(rows, by_arm, later)

    def _step(self, rows: Rows, by_arm: ByArm, later: Numeric) -> Self:
        """Take all steps at once; `later` counts the observations of a row's arm that follow it."""
        pull = (1 - self.keep**rows.count) * self.keep**later
        reward = share(rows.reward, rows.trials)
        estimate = self.estimate * (1 - by_arm(pull)) + by_arm(pull * reward)
        return self.replace(estimate=estimate, statistics=self.statistics + Totals.of(rows, by_arm))

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        raise ValueError("An Average with a step_size depends on order, so it cannot be merged.")

    def prior(self) -> Self:
        return super().prior().replace(estimate=self.initial)

    def broadcast_runs(self, lanes: int, steps: int) -> Self:
        estimate = broadcast_runs(self.estimate, lanes)
        return super().broadcast_runs(lanes, steps).replace(estimate=estimate)

    def saved(self) -> Saved:
        return {**super().saved(), **without_lane(estimate=self.estimate)}

    def restored(self, arrays: Saved) -> Self:
        return super().restored(arrays).replace(estimate=arrays["estimate"][:, None])
