"""Gaussian rewards with one mean for each arm, and a known or unknown σ."""

from collections.abc import Mapping

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.conjugate import reading
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.conjugate.readout import with_value
from bayesbandit.inference.conjugate.sites import Site
from bayesbandit.inference.evidence import ArmPosterior, Moments, Totals
from bayesbandit.inference.values import NormalValues, StudentValues, Values
from bayesbandit.model.outline import Latent, Outline
from bayesbandit.numerics.arrays import Array, namespace, static
from bayesbandit.numerics.random import Random


class KnownSigma(ArmPosterior, Conjugate):
    """The mean is N(`mean`, `sigma`² / `strength`) before any reward."""

    evidence: Totals
    mean: Array
    strength: Array
    sigma: Array
    site: Site = static()

    def describe(self) -> str:
        return "a Normal prior on the mean of Normal rewards with a known σ"

    def _normal(self) -> tuple[Array, Array]:
        strength = self.strength + self.count
        loc = (self.strength * self.mean + self.evidence.total) / strength
        return loc, self.sigma / namespace(loc).sqrt(strength)

    def values(self, context: Array | None, rng: Random) -> Values:
        return NormalValues(rng, *self._normal())

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        return self.site.filled(self.values(None, rng).draw(*shape), shape)

    def log_density(self, latents: Mapping[str, Array]) -> float:
        loc, scale = self._normal()
        return -(((self.site.read(latents) - loc) / scale) ** 2).sum() / 2


class UnknownSigma(ArmPosterior, Conjugate):
    """Normal-Gamma: with g ~ Gamma(a, rate), rewards have the variance `sigma`² / g.

    The prior counts as the observations in `prior`, whose scatter is 2 rate `sigma`².
    """

    evidence: Moments
    prior: Moments
    a: Array
    sigma: Array
    site: Site = static()
    noise: Site = static()

    def describe(self) -> str:
        return "a Normal-Gamma prior on the mean and the precision of Normal rewards"

    def _pooled(self) -> tuple[Moments, Array]:
        return self.prior + self.evidence, self.a + self.count / 2

    def values(self, context: Array | None, rng: Random) -> Values:
        pooled, a = self._pooled()
        scale = rng.xp.sqrt(pooled.scatter / (2 * a) / pooled.count)
        return StudentValues(rng, 2 * a, pooled.mean, scale)

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        pooled, a = self._pooled()
        gamma = rng.gamma(a, *shape)
        sd = rng.xp.sqrt(pooled.scatter / 2 / pooled.count) / rng.xp.sqrt(gamma)
        mean = NormalValues(rng, pooled.mean, sd).draw(*shape)
        g = gamma * (2 * self.sigma**2 / pooled.scatter)
        return self.site.filled(mean, shape) | self.noise.filled(g, shape)

    def log_density(self, latents: Mapping[str, Array]) -> float:
        pooled, a = self._pooled()
        squares = pooled.scatter + pooled.count * (self.site.read(latents) - pooled.mean) ** 2
        return self.noise.gamma_density(latents, a + 0.5, squares / (2 * self.sigma**2))


def match(outline: Outline) -> Conjugate | None:
    names = [name for name, kind in outline.priors.items() if kind is dist.Normal]
    if outline.likelihood is not dist.Normal or len(names) != 1 or reading.takes_trials(outline):
        return None
    name, others = names[0], [name for name in outline.priors if name not in names]
    if len(others) > 1 or not reading.is_parameter(outline, reading.likelihood("loc"), name):
        return None
    posterior = _unknown_sigma(outline, name, others[0]) if others else _known_sigma(outline, name)
    return None if posterior is None else with_value(outline, posterior, name)


def _known_sigma(outline: Outline, name: str) -> Conjugate | None:
    sigma = reading.by_arm(outline, reading.likelihood("scale"))
    if sigma is None or (prior := reading.fixed_prior(outline, name, "loc", "scale")) is None:
        return None
    strength, site = (sigma / prior[1]) ** 2, Site.of(outline, name)
    return KnownSigma(Totals.empty(len(sigma)), prior[0], strength, sigma, site)


def _unknown_sigma(outline: Outline, name: str, noise: str) -> Conjugate | None:
    mean, gamma = reading.fixed_prior(outline, name, "loc"), reading.gamma_prior(outline, noise)
    if mean is None or gamma is None:
        return None
    power = -gamma.site.power / 2
    sigma = reading.coefficient(outline, reading.likelihood("scale"), noise, power)
    if sigma is None or outline.forms.priors[name]["scale"].powers != {Latent(noise): power}:
        return None
    # Each arm's mean must be scaled by that same arm's noise.
    point, spread = reading.distinct(outline, noise), reading.prior(outline, name, "scale")
    moved = reading.prior(outline, name, "scale", outline.at({noise: point}))
    if not np.allclose(moved, spread * point[:, None] ** power, rtol=reading.EXACT, atol=0):
        return None
    if not ((sigma > 0) & (spread > 0)).all():
        return None
    prior = Moments((sigma / spread) ** 2, mean[0], 2 * gamma.rate * sigma**2)
    site = Site.of(outline, name)
    return UnknownSigma(Moments.empty(len(sigma)), prior, gamma.a, sigma, site, gamma.site)
