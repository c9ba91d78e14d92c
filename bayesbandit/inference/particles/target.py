"""The density that one block's draws should follow, in unconstrained space."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.particles.collapsed import CollapsedSite
from bayesbandit.inference.particles.draws import ArrayT
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.structure import LOG_FACTORS, latents_of
from bayesbandit.numerics.arrays import Array, Numeric, namespace
from bayesbandit.numerics.records import Record, static

# A flat prior has no draws, so it is given Cauchy tails beyond this size. Inside they change
# nothing, and outside a single row outweighs them.
FLAT_WIDTH = 1e12
FLAT = (dist.ImproperUniform, dist.MaskedDistribution)

Position: TypeAlias = Array | int
"""A number of rows, which compiled code may not know until it runs."""


@dataclass(frozen=True)
class Space:
    """The latents that a fit moves, as one vector.

    Attributes
    ----------
    sites
        Each one's name, whether every arm has its own, and its unconstrained shape.
    arms
        How many arms' own latents the vector has room for. It is 0 if it has no such site.
    """

    sites: tuple[tuple[str, bool, tuple[int, ...]], ...]
    arms: int
    collapsed: CollapsedSite | None

    @classmethod
    def of(cls, model: Model, capacity: int, collapsed: CollapsedSite | None) -> "Space":
        structure = model.structure
        moved = [name for name in structure.priors if collapsed is None or name != collapsed.name]
        sites = tuple(
            (k, structure.sites[k].own, structure.priors[k].unconstrained_shape) for k in moved
        )
        arms = 1 if model.independent else capacity * any(own for _, own, _ in sites)
        return cls(sites, arms, collapsed)

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) * (self.arms if own else 1) for _, own, shape in self.sites]

    @property
    def dimension(self) -> int:
        return sum(self.sizes)

    def split(self, vectors: Array) -> dict[str, Array]:
        """Cut draws (..., dimension, n) of some blocks into sites, with their arms in one axis."""
        found, start, n = {}, 0, vectors.shape[-1]
        for (name, own, shape), size in zip(self.sites, self.sizes, strict=True):
            part, start = vectors[..., start : start + size, :], start + size
            found[name] = part.reshape(*(-1,) * own, *shape, n)
        return found

    def join(self, sites: Latents) -> Array:
        """Undo `split` for one block."""
        parts = [sites[name].reshape(-1, sites[name].shape[-1]) for name, _, _ in self.sites]
        return namespace(parts[0]).concatenate(parts)


def possible(log_density: ArrayT) -> ArrayT:
    """Count a density that is infinite or not a number as zero."""
    xp = namespace(log_density)
    return xp.where(log_density < xp.inf, log_density, -xp.inf)


class Data(Record, ABC):
    """What one block has seen, as compiled code takes it."""

    @property
    @abstractmethod
    def size(self) -> Array | int:
        """How many rows are held one by one."""

    @abstractmethod
    def log_likelihoods(
        self, model: Model, latents: Latents, split: Position, stop: Position
    ) -> tuple[jax.Array, jax.Array]:
        """Return the log likelihood (n,) of the rows up to `split`, and from there to `stop`."""

    def log_likelihood(self, model: Model, latents: Latents) -> Array:
        """Return the log likelihood of everything, in a way that can be differentiated."""
        return self.log_likelihoods(model, latents, 0, self.size)[1]


class Target(Record):
    """The posterior of one block. A point is (dimension,), and draws are (dimension, n).

    Attributes
    ----------
    model
        The arms that matter to the fit, and spare rows so that their number seldom changes.
    real
        Which rows are not spare, (arms,). The latents of a spare row are standard normal.
    """

    model: Model
    real: Array
    data: Data
    space: Space = static()

    def over_arms(self, name: str, density: Array, unconstrained: Array) -> Array:
        """Sum a site's log density (arms or 1, n) over its arms."""
        if not self.model.structure.sites[name].own:
            return density[0]
        squares = (unconstrained**2).reshape(len(unconstrained), -1, unconstrained.shape[-1])
        spare = -squares.sum(1) / 2
        return jnp.where(self.real[:, None], density, spare).sum(0)

    def site_density(
        self, name: str, sites: Latents, latents: Latents, scaled: bool = True
    ) -> Array:
        """Return the log prior (arms or 1, n) of a site in unconstrained space."""
        plain = scaled or not self.model.structure.priors[name].scaled
        outputs = ("log_prior" if plain else "unscaled log_prior", name), ("log_jacobian", name)
        density, jacobian = self.model.evaluate(outputs, latents, unconstrained=sites)
        return density + jacobian

    @property
    def has_flat_prior(self) -> bool:
        return any(prior.kind in FLAT for prior in self.model.structure.priors.values())

    @property
    def locations(self) -> np.ndarray:
        """Which coordinates enter no parameter of the likelihood but its `loc`: (dimension,)."""
        structure, space = self.model.structure, self.space
        uses = {k[1]: latents_of(structure.forms()[k]) for k in structure.outputs("likelihood")}
        names = uses.pop("loc", set()).difference(*uses.values())
        flags = [name in names and structure.priors[name].real for name, _, _ in space.sites]
        return np.repeat(flags, space.sizes)

    def taper(self, latents: Latents) -> Numeric:
        """Return the log density that makes the flat sites proper."""
        flat = [x for name, x in latents.items() if self.model.structure.priors[name].kind in FLAT]
        return -sum(jnp.log1p((x / FLAT_WIDTH) ** 2).reshape(-1, x.shape[-1]).sum(0) for x in flat)

    def _log_prior(self, sites: Latents, latents: Latents) -> Array:
        own = sum(
            self.over_arms(k, self.site_density(k, sites, latents), x) for k, x in sites.items()
        )
        return own + self.model.evaluate((LOG_FACTORS,), latents)[0][0] + self.taper(latents)

    def log_density(self, point: Array) -> Array:
        latents = self.model.constrained(sites := self.space.split(point[:, None]))
        return (self._log_prior(sites, latents) + self.data.log_likelihood(self.model, latents))[0]

    def parts(self, draws: Array, split: Position, stop: Position) -> jax.Array:
        """Return (3, n): the log prior of each draw, and its two `Data.log_likelihoods`."""
        latents = self.model.constrained(sites := self.space.split(draws))
        log_prior = self._log_prior(sites, latents)
        early, late = self.data.log_likelihoods(self.model, latents, split, stop)
        parts = [jnp.broadcast_to(x, draws.shape[1:]) for x in (log_prior, early, late)]
        return possible(jnp.stack(parts).astype(draws.dtype))

    def log_likelihood(self, draws: Array) -> jax.Array:
        return self.parts(draws, 0, self.data.size)[2]
