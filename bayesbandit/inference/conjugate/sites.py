"""From a family's parameters back to the model's latent sites."""

from typing import NamedTuple

from bayesbandit.numerics.arrays import Array


class Site(NamedTuple):
    """Where a family's parameter goes.

    Attributes
    ----------
    shape
        The site's shape, after an axis of arms in a per-arm model.
    inverted
        Whether the site is 1 / the parameter: a variance for a precision, a mean for a rate.
    """

    name: str
    shape: tuple[int, ...]
    inverted: bool = False

    def filled(self, draws: Array) -> dict[str, Array]:
        """Name and shape draws (..., lanes) of the parameter."""
        draws = draws.reshape(*self.shape, draws.shape[-1])
        return {self.name: 1 / draws if self.inverted else draws}
