"""What a route of particles must supply: a way to renew one block's draws."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import jax
import numpy as np

from bayesbandit.inference.families import family_of
from bayesbandit.inference.fit import Fit
from bayesbandit.inference.particles.collapsed import CollapsedSite
from bayesbandit.inference.particles.fitting import Named, Previous, Refit
from bayesbandit.inference.particles.posterior import ParticlePosterior
from bayesbandit.inference.particles.target import Space, Target
from bayesbandit.inference.route import Route
from bayesbandit.model.model import Model
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.settings import whole_number


class ParticleRoute(Route):
    """A configured route for any model. Subclasses are frozen dataclasses."""

    refits = True
    collapses: ClassVar[bool] = False
    """Whether it fits a hierarchy without the arms' own latents, where those are conjugate."""
    tries_harder: ClassVar[bool] = False
    """Whether a later attempt may succeed where one has failed. If not, `refit` does all it can."""
    failure: ClassVar[str]
    """What went wrong when a fit is not `ok`, and what may help."""

    @property
    def chains(self) -> int | None:
        """How many Markov chains the draws are, one after the other, if they are any."""
        return None

    def space(self, model: Model, capacity: int) -> Space:
        """Return the latents that a fit would move."""
        if not self.collapses:
            return Space.of(model, capacity, None)
        return Space.of(model, capacity, CollapsedSite.find(model, family_of(model.structure)))

    def start(self, model: Model, capacity: int, rng: Random) -> ParticlePosterior:
        space, seed = self.space(model, capacity), rng.key_data()[0]
        return ParticlePosterior.start(self, model, space, capacity, seed)

    @abstractmethod
    def size(self, dimension: int, live: bool) -> int:
        """Return how many draws a block has: live, or in each run of a simulation."""

    @abstractmethod
    def refit(self, target: Target, previous: Previous, key: jax.Array) -> Refit:
        """Draw from `target`, inside compiled code. `key` is uint32 (2,)."""

    def settle(self, target: Target, previous: Previous, key: jax.Array) -> Refit:
        """Draw from a prior that cannot be sampled directly, given draws of its stand-in."""
        return self.refit(target, previous, key)

    def notes(self, target: Target, draws: jax.Array) -> tuple[Named, Named]:
        """Return the tuning and the info of draws that came straight from the prior."""
        return {}, {}

    @abstractmethod
    def described(self, fit: Fit, draws: Sequence[Array], info: dict[str, np.ndarray]) -> Fit:
        """Add this route's own figures to a `Fit`, from each block's draws and info."""

    def require(self, name: str, low: int) -> None:
        """Make a setting an int, or raise if it is not a whole number from `low` up."""
        object.__setattr__(self, name, whole_number(name, getattr(self, name), low))
