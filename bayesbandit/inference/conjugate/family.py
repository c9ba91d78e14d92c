"""What every conjugate family has."""

from abc import abstractmethod
from collections.abc import Mapping

from bayesbandit.inference.posterior import Posterior
from bayesbandit.numerics.arrays import Array


class Conjugate(Posterior):
    """A closed-form posterior. Its file has a `match` that proves a model to be of its family."""

    route = "conjugate"

    @abstractmethod
    def describe(self) -> str:
        """Name the prior and the likelihood."""

    @abstractmethod
    def log_density(self, latents: Mapping[str, Array]) -> float:
        """Return the log posterior density, up to a constant, by which a match is confirmed."""
