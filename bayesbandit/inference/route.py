"""What every route has: a name, its capabilities, and a way to make a prior."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from bayesbandit.model.model import Model
from bayesbandit.numerics.random import Random

if TYPE_CHECKING:
    from bayesbandit.inference.posterior import LivePosterior


class Route(ABC):
    """A factory of posteriors. Other code asks for its capabilities, and never for its name."""

    route: ClassVar[str]
    """What `Bandit.route` and a saved file call it."""

    has_uncertainty: ClassVar[bool] = True
    """Whether its posteriors give more than a mean."""

    refits: ClassVar[bool] = False
    """Whether an update may run a fit, which needs JAX, is slow and may fail."""

    @property
    def separates_arms(self) -> bool:
        """Whether it can take a joint model arm by arm, where that is proved to be the same."""
        return True

    @abstractmethod
    def start(self, model: Model, capacity: int, rng: Random) -> "LivePosterior":
        """Return a model's prior, with room for `capacity` arms before it must compile again."""
