"""Choosing how a model is updated."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from bayesbandit.errors import ModelError
from bayesbandit.inference import conjugate
from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.contract import Checked
from bayesbandit.numerics.random import Random


class Start(NamedTuple):
    """A model's prior on some route, and the reason for that route in a sentence or two."""

    prior: Posterior
    reason: str


class Inference(ABC):
    """A configured general route. Subclasses are dataclasses."""

    @abstractmethod
    def start(self, checked: Checked, rng: Random) -> Posterior:
        """Return a model's prior on this route."""


def start(checked: Checked, inference: str | Inference, rng: Random) -> Start:
    """Return a model's prior on the route that `inference` asks for."""
    if inference not in ("auto", "conjugate"):
        raise ValueError(f"inference must be 'auto' or 'conjugate', not {inference!r}.")
    if (prior := conjugate.find(checked)) is None:
        raise ModelError("The model is not proved conjugate.")
    return Start(prior, f"The model's structure proves it to be {prior.describe()}.")
