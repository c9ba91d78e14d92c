"""Between a family's parameters and the model's latent sites."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from bayesbandit.model.outline import Outline
from bayesbandit.numerics.arrays import Array


class Site(NamedTuple):
    """The latent site that holds a parameter.

    Attributes
    ----------
    shape
        The site's shape, after an axis of arms if the model is per-arm.
    inverted
        Whether the site is 1 / the parameter: a variance for a precision, a mean for a rate.
    """

    name: str
    shape: tuple[int, ...]
    inverted: bool = False

    @classmethod
    def of(cls, outline: Outline, name: str, inverted: bool = False) -> Self:
        arms = () if outline.model.joint else (outline.model.n_arms,)
        return cls(name, (*arms, *outline.shapes[name]), inverted)

    @property
    def power(self) -> int:
        """The power of the site that gives the parameter."""
        return -1 if self.inverted else 1

    def filled(self, draws: Array, shape: tuple[int, ...]) -> dict[str, Array]:
        """Name and shape draws (*shape, ..., lanes) of the parameter."""
        draws = draws.reshape(*shape, *self.shape, draws.shape[-1])
        return {self.name: 1 / draws if self.inverted else draws}

    def read(self, latents: Mapping[str, Array]) -> Array:
        """Return the parameter as a column."""
        return np.reshape(latents[self.name], (-1, 1)) ** self.power

    def gamma_density(self, latents: Mapping[str, Array], a: Array, rate: Array) -> float:
        """Return the site's log density, up to a constant, if the parameter is Gamma(a, rate)."""
        x = self.read(latents)
        return ((a - self.power) * np.log(x) - rate * x).sum()
