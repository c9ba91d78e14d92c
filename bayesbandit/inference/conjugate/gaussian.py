"""Gaussian rewards with one mean for each arm, and a known or unknown σ."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference import families
from bayesbandit.inference.conjugate.family import ArmConjugate, Collapsible
from bayesbandit.inference.conjugate.reading import EXACT, Parameter, Reading
from bayesbandit.inference.conjugate.transforms import transform_of
from bayesbandit.inference.families import Parameters
from bayesbandit.inference.statistics import Moments, Totals
from bayesbandit.inference.values import NormalValues, StudentValues, Values
from bayesbandit.numerics.arrays import Array, namespace
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import static


class KnownSigma(Collapsible[Moments]):
    """The mean is N(`mean`, `sigma`² / `strength`) before any reward.

    With σ known its statistics are `Totals`. In a collapsed site σ may be a latent, which needs
    `Moments`.
    """

    statistics: Totals | Moments
    mean: Array
    strength: Array
    sigma: Array

    columns = ("mean", "strength", "sigma")
    summarise = Totals.of
    pairing = "a Normal prior on the mean of Normal rewards with a known σ"
    priors = (dist.Normal,)
    likelihoods = (dist.Normal, dist.LogNormal)
    parameter = "loc"

    @classmethod
    def match(cls, reading: Reading) -> Self | None:
        if len(reading.priors) != 1 or (name := _mean_site(reading)) is None:
            return None
        sigma, prior = reading.by_arm("scale"), reading.fixed_prior(name, "loc", "scale")
        if sigma is None or prior is None:
            return None
        (loc, scale), empty = prior, Totals.empty(len(sigma))
        found = cls.given(reading.site(name), empty, {"loc": loc, "scale": scale}, {"scale": sigma})
        return found.replace(transform=transform_of(reading, name))

    @classmethod
    def given(
        cls,
        site: Parameter,
        statistics: Totals | Moments,
        prior: Parameters,
        likelihood: Parameters,
    ) -> Self:
        sigma = likelihood["scale"]
        return cls(statistics, site, prior["loc"], (sigma / prior["scale"]) ** 2, sigma)

    def _normal(self) -> tuple[Array, Array]:
        strength = self.strength + self.statistics.count
        loc = (self.strength * self.mean + self.statistics.total) / strength
        return loc, self.sigma / namespace(loc).sqrt(strength)

    def arm_values(self, rng: Random) -> Values:
        return NormalValues(rng, *self._normal())

    def log_density(self, latents: Mapping[str, np.ndarray]) -> float:
        loc, scale = self._normal()
        return -(((self.site.read(latents) - loc) / scale) ** 2).sum() / 2

    def log_marginal(self) -> Array:
        seen: Moments = self.statistics  # type: ignore[assignment]  # only a collapsed site asks
        xp, gain = namespace(self.strength), seen.count / self.strength
        squares = seen.scatter + seen.count * (seen.mean - self.mean) ** 2 / (1 + gain)
        return -seen.count * xp.log(self.sigma) - (xp.log1p(gain) + squares / self.sigma**2) / 2


class UnknownSigma(ArmConjugate):
    """Normal-Gamma: with g ~ Gamma(a, rate), rewards have the variance `sigma`² / g.

    The prior counts as `strength` observations about `mean`, whose `scatter` is 2 rate `sigma`².
    """

    statistics: Moments
    strength: Array
    mean: Array
    scatter: Array
    a: Array
    sigma: Array
    noise: Parameter = static()

    columns = ("strength", "mean", "scatter", "a", "sigma")
    summarise = families.Normal().statistics
    pairing = "a Normal-Gamma prior on the mean and the precision of Normal rewards"

    @classmethod
    def match(cls, reading: Reading) -> Self | None:
        if len(reading.priors) != 2 or (name := _mean_site(reading)) is None:
            return None
        (noise,) = reading.priors.keys() - {name}
        mean, gamma = reading.fixed_prior(name, "loc"), reading.gamma_prior(noise)
        if mean is None or gamma is None:
            return None
        power, scale = -gamma.site.power / 2, ("prior", name, "scale")
        sigma = reading.coefficient(("likelihood", "scale"), noise, power)
        spread = reading.prior(name, "scale")
        if sigma is None or reading.forms[scale].powers != {("latent", noise): power}:
            return None
        if not gamma.site.own:  # each arm's mean must be scaled by that same arm's noise
            point = reading.distinct(noise)
            moved = reading.at(scale, {noise: point}).reshape(-1, 1)
            if not np.allclose(moved, spread * point[:, None] ** power, rtol=EXACT, atol=0):
                return None
        if not ((sigma > 0) & (spread > 0)).all():
            return None
        return cls(
            statistics=Moments.empty(len(sigma)),
            site=reading.site(name),
            strength=(sigma / spread) ** 2,
            mean=mean[0],
            scatter=2 * gamma.rate * sigma**2,
            a=gamma.a,
            sigma=sigma,
            noise=gamma.site,
            transform=transform_of(reading, name),
        )

    def _pooled(self) -> tuple[Moments, Array]:
        prior = Moments(self.strength, self.mean, self.scatter)
        return prior + self.statistics, self.a + self.statistics.count / 2

    def arm_values(self, rng: Random) -> Values:
        pooled, a = self._pooled()
        scale = rng.xp.sqrt(pooled.scatter / (2 * a) / pooled.count)
        return StudentValues(rng, 2 * a, pooled.mean, scale)

    def draw(self, rng: Random, draws: int) -> dict[str, Array]:
        pooled, a = self._pooled()
        gamma = rng.gamma(a, draws)
        sd = rng.xp.sqrt(pooled.scatter / 2 / pooled.count) / rng.xp.sqrt(gamma)
        mean = NormalValues(rng, pooled.mean, sd).draw(draws)
        g = gamma * (2 * self.sigma**2 / pooled.scatter)
        return self.site.filled(mean) | self.noise.filled(g)

    def log_density(self, latents: Mapping[str, np.ndarray]) -> float:
        pooled, a = self._pooled()
        squares = pooled.scatter + pooled.count * (self.site.read(latents) - pooled.mean) ** 2
        return self.noise.gamma_density(latents, a + 0.5, squares / (2 * self.sigma**2))


def _mean_site(reading: Reading) -> str | None:
    """Return the one Normal site, if it is each arm's mean of Normal rewards."""
    names = [name for name, kind in reading.priors.items() if kind is dist.Normal]
    if reading.likelihood is not dist.Normal or len(names) != 1 or reading.takes_trials:
        return None
    return names[0] if reading.is_parameter("loc", names[0]) else None
