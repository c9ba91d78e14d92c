"""The model-free estimate of each arm's value."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesbandit.inference.evidence import ArmPosterior, ByArm, Totals, by_lane, in_one_lane
from bayesbandit.inference.posterior import Posterior
from bayesbandit.inference.values import Values
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, namespace, widen
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.settings import in_range

NO_POSTERIOR = "Average() has only a mean. For a posterior, use a model such as bb.models.gaussian."


@dataclass
class Average:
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

    def __post_init__(self) -> None:
        self.initial = in_range("initial", self.initial, low=-math.inf)
        if self.step_size is not None:
            self.step_size = in_range("step_size", self.step_size, high=1)
            if self.step_size == 0:
                raise ValueError("A step_size of 0 never learns. Use None for the sample mean.")

    def start(self, n_arms: int) -> Posterior:
        """Return the estimate before any reward."""
        if self.step_size is None:
            return SampleMean(Totals.empty(n_arms), self.initial)
        estimate = np.full((n_arms, 1), self.initial)
        return ConstantStep(Totals.empty(n_arms), estimate, 1 - self.step_size)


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

    evidence: Totals
    route = "average"

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        raise ValueError(NO_POSTERIOR)


class SampleMean(Estimate):
    """The mean of each arm's rewards."""

    initial: float

    def values(self, context: Array | None, rng: Random) -> Values:
        tried = self.count > 0
        mean = self.evidence.total / rng.xp.where(tried, self.count, 1)
        return PointValues(rng, rng.xp.where(tried, mean, self.initial))


class ConstantStep(Estimate):
    """A mean in which each reward leaves the share `keep` of what came before."""

    estimate: Array
    keep: float

    def values(self, context: Array | None, rng: Random) -> Values:
        return PointValues(rng, self.estimate)

    def observe(self, rows: Rows, rng: Random) -> Self:
        return self._step(rows, by_lane(rows.arm, len(self.count)), later=0.0)

    def learn(self, rows: Rows, rng: Random) -> Self:
        by_arm = in_one_lane(rows.arm, len(self.count))
        order = np.argsort(rows.arm, kind="stable")
        so_far = np.cumsum(np.broadcast_to(rows.count, order.shape)[order])
        last = np.searchsorted(rows.arm[order], rows.arm[order], side="right") - 1
        later = np.empty(len(order))
        later[order] = so_far[last] - so_far
        return self._step(rows, by_arm, later)

    def _step(self, rows: Rows, by_arm: ByArm, later: Array) -> Self:
        """Take all steps at once; `later` counts the observations of a row's arm that follow it."""
        pull = (1 - self.keep**rows.count) * self.keep**later
        target = rows.reward / namespace(rows.reward).where(rows.trials > 0, rows.trials, 1)
        estimate = self.estimate * (1 - by_arm(pull)) + by_arm(pull * target)
        return self.replace(estimate=estimate, evidence=self.evidence + Totals.of(rows, by_arm))

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        raise ValueError("An Average with a step_size depends on order, so it cannot be merged.")

    def inherit(self, old: Self, rng: Random) -> Self:
        estimate = np.concatenate([old.estimate, self.estimate[len(old.estimate) :]])
        return super().inherit(old, rng).replace(estimate=estimate)

    def widen(self, lanes: int, steps: int) -> Self:
        return super().widen(lanes, steps).replace(estimate=widen(self.estimate, lanes))
