"""The interface between every route and every policy."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from bayesbandit.inference.fit import Fit
from bayesbandit.inference.values import Values
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Record
from bayesbandit.numerics.random import Random


class Posterior(Record, ABC):
    """What is known of all arms: an immutable pytree.

    A live posterior has one lane and holds NumPy float64 arrays. `widen` prepares it for compiled
    code, where each lane is a run and shapes never change. `observe`, `decay` and `values` work on
    both; the other methods are for a live posterior.
    """

    route: ClassVar[str]
    needs_float64: ClassVar[bool] = False
    """Whether `simulate` should avoid float32 whatever the problem."""

    @property
    @abstractmethod
    def count(self) -> Array:
        """Each arm's observations, with weights, trials and decay counted: (arms, lanes)."""

    @abstractmethod
    def values(self, context: Array | None, rng: Random) -> Values:
        """Return the distribution of the arms' values at `context` (features, lanes or 1)."""

    @abstractmethod
    def observe(self, rows: Rows, rng: Random) -> Self:
        """Learn from one row in each lane. A row of weight 0 changes nothing."""

    @abstractmethod
    def learn(self, rows: Rows, rng: Random) -> Self:
        """Learn from any number of rows in the one lane."""

    @abstractmethod
    def decay(self, factor: Array, rng: Random) -> Self:
        """Multiply all evidence so far by `factor` (a number, or (lanes,)); the prior stays."""

    @abstractmethod
    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        """Add the evidence that `other` has and its ancestor `base` has not."""

    @abstractmethod
    def inherit(self, old: Self, rng: Random) -> Self:
        """Give this prior the evidence of `old`, whose arms are the first of these arms."""

    @abstractmethod
    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        """Draw every latent site, anew for each of the lanes of `rng`.

        A site is (*shape, *site, lanes) if the model is joint, else (*shape, arms, *site, lanes).
        """

    @abstractmethod
    def widen(self, lanes: int, steps: int) -> Self:
        """Copy the one lane to `lanes` runs, each with room for `steps` more rows.

        It is called inside compiled code, after `to_jax`.
        """

    def fit(self, rng: Random) -> Fit | None:
        """Return the draws that stand for a live posterior, or None if it has a closed form."""
        return None

    @property
    def failed(self) -> Array:
        """Whether a fit has failed in compiled code, which cannot raise: (lanes,) or False.

        Such a lane has stopped learning, so whoever runs the code must check this at the end.
        """
        return False
