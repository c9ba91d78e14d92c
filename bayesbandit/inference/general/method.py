"""What a general route must supply: a way to renew one copy's draws."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesbandit.inference.general.target import Target
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.settings import whole_number


class Previous(NamedTuple):
    """Where a fit starts.

    Attributes
    ----------
    free, log_weights
        The draws so far (dimension, n), and their weights under the new evidence.
    warm
        Whether those weights still describe the posterior.
    kept
        As in `Cloud`.
    origin
        Draws from the prior, (dimension, n).
    """

    free: Array
    log_weights: Array
    warm: Array
    kept: Array
    origin: Array
    tuning: dict[str, Array]


class Refit(NamedTuple):
    """Equally weighted draws (dimension, n), which may be used only if `ok`."""

    free: Array
    log_likelihood: Array
    ok: Array
    tuning: dict[str, Array]
    stats: dict[str, Array]


class Inference(ABC):
    """A configured general route. Subclasses are frozen dataclasses."""

    route: ClassVar[str]
    failure: ClassVar[str]
    """What went wrong when a fit is not `ok`, and what may help."""

    @property
    def chains(self) -> int | None:
        """How many Markov chains the draws are, one after the other, if they are any."""
        return None

    @abstractmethod
    def size(self, dimension: int, live: bool) -> int:
        """Return how many draws a copy has: live, or in each run of a simulation."""

    @abstractmethod
    def refit(self, target: Target, previous: Previous, key: Array) -> Refit:
        """Draw from `target`, inside compiled code. `key` is uint32 (2,)."""

    def settle(self, target: Target, previous: Previous, key: Array) -> Refit:
        """Draw from a prior that cannot be sampled directly, given draws of its stand-in."""
        return self.refit(target, previous, key)

    def notes(self, target: Target, free: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the tuning and the statistics of draws that came straight from the prior."""
        return {}, {}

    @abstractmethod
    def findings(self, free: np.ndarray, stats: dict[str, np.ndarray]) -> dict[str, Any]:
        """Return this route's own fields of a `Fit`, from arrays with a first axis of copies."""

    def require(self, name: str, low: int) -> None:
        """Make a setting an int, or raise if it is not a whole number from `low` up."""
        object.__setattr__(self, name, whole_number(name, getattr(self, name), low))
