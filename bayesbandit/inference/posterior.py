"""The interface between every route and every policy."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Self

from bayesbandit.inference.fit import Fit
from bayesbandit.inference.route import Route
from bayesbandit.inference.statistics import Saved
from bayesbandit.inference.values import Values
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import Record


class Posterior(Record, ABC):
    """What is known of all arms: an immutable pytree.

    Attributes
    ----------
    faults
        In compiled code that can go wrong, the lanes in which it has: (lanes,).
    """

    faults: Array | None = dataclasses.field(default=None, kw_only=True)

    @property
    @abstractmethod
    def inference(self) -> Route:
        """The route that made it."""

    @property
    @abstractmethod
    def count(self) -> Array:
        """Each arm's observations, with weights, trials and decay counted: (arms, lanes)."""

    @abstractmethod
    def values(self, context: Array | None, rng: Random, candidates: Array | None = None) -> Values:
        """Return the values of `candidates` (or all arms) at `context` (features, lanes or 1)."""

    @abstractmethod
    def decay(self, factor: Numeric, rng: Random) -> Self:
        """Multiply all evidence so far by `factor` (a number, or (lanes,)); the prior stays."""

    @property
    def needs_float64(self) -> bool:
        """Whether `simulate` should avoid float32 whatever the problem."""
        return False

    @property
    def failed(self) -> Array | bool:
        """Whether compiled code, which cannot raise, has gone wrong: (lanes,) or False.

        A fit has failed there, or a row had an index that is out of range. Whoever runs the code
        must check this at the end.
        """
        return False if self.faults is None else self.faults


class LanePosterior(Posterior):
    """A posterior in compiled code, where each lane is a run and shapes never change."""

    @abstractmethod
    def broadcast_runs(self, lanes: int, steps: int) -> Self:
        """Copy the one lane to `lanes` runs, each with room for `steps` more rows."""

    @abstractmethod
    def update_lanes(self, rows: Rows, rng: Random) -> Self:
        """Learn from one row in each lane. A row of weight 0 changes nothing."""


class LivePosterior(Posterior):
    """A posterior with one lane, in NumPy float64 arrays."""

    @abstractmethod
    def describe(self) -> str:
        """Say in a sentence how it learns."""

    @abstractmethod
    def update_batch(self, rows: Rows, rng: Random) -> Self:
        """Learn from any number of rows."""

    def update_one(self, row: Rows, rng: Random) -> Self:
        """Learn from a row of Python numbers, with work on its arm alone."""
        return self.update_batch(row.filled(), rng)

    @abstractmethod
    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        """Add the evidence that `other` has and its ancestor `base` has not."""

    @abstractmethod
    def prior(self) -> Self:
        """Return the posterior before any row."""

    @abstractmethod
    def with_arm(self, model: Model | None, rng: Random) -> Self | None:
        """Append the last arm of `model`, or return None if a new prior must `inherit` instead."""

    @abstractmethod
    def inherit(self, old: Self, model: Model, old_model: Model, rng: Random) -> Self:
        """Give this prior the evidence of `old`, whose arms are the first of these arms."""

    @abstractmethod
    def latents(self, rng: Random, draws: int = 1, arms: Array | None = None) -> dict[str, Array]:
        """Draw the latents of `model.select(arms)`. Their last axis is `draws` × the lanes."""

    @abstractmethod
    def compilable(self) -> LanePosterior:
        """Return the posterior in a form for compiled code, still with one lane and in NumPy."""

    @abstractmethod
    def saved(self) -> Saved:
        """Name what it has learned. These names are the saved format, so they never change."""

    @abstractmethod
    def restored(self, arrays: Saved) -> Self:
        """Give this prior the result of `saved`."""

    def fit(self, rng: Random) -> Fit | None:
        """Return the draws that stand for the posterior, or None if it has a closed form."""
        return None
