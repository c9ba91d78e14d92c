"""A Gamma prior on the rate of Poisson or Exponential rewards."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Self

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference import families
from bayesbandit.inference.conjugate.family import ArmConjugate, Collapsible
from bayesbandit.inference.conjugate.reading import Parameter, Reading
from bayesbandit.inference.conjugate.transforms import Evaluated, transform_of
from bayesbandit.inference.families import Parameters
from bayesbandit.inference.statistics import Totals
from bayesbandit.inference.values import GammaValues, InverseGammaValues, Values
from bayesbandit.numerics import special
from bayesbandit.numerics.arrays import Array, namespace, share
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import static


class GammaRate(ArmConjugate):
    """Gamma(a + events, rate + time), for events that happen at a steady rate.

    The values follow the rate, or with `inverse` the mean time between events.
    """

    statistics: Totals
    a: Array
    rate: Array
    inverse: bool = static()

    columns = ("a", "rate")

    @abstractmethod
    def _gamma(self) -> tuple[Array, Array]: ...

    @classmethod
    def _of(cls, reading: Reading) -> Self | None:
        if (name := reading.only_latent) is None or (prior := reading.gamma_prior(name)) is None:
            return None
        if not reading.is_parameter("rate", name, prior.site.power):
            return None
        transform = transform_of(reading, name, prior.site.power)
        if inverse := isinstance(transform, Evaluated):
            transform = transform_of(reading, name, -prior.site.power)
        return cls(Totals.empty(len(prior.a)), *prior, inverse, transform=transform)

    def arm_values(self, rng: Random) -> Values:
        return (InverseGammaValues if self.inverse else GammaValues)(rng, *self._gamma())

    def draw(self, rng: Random, draws: int) -> dict[str, Array]:
        return self.site.filled(GammaValues(rng, *self._gamma()).draw(draws))

    def log_density(self, latents: Mapping[str, np.ndarray]) -> float:
        return self.site.gamma_density(latents, *self._gamma())


class GammaPoisson(GammaRate, Collapsible[Totals]):
    """A reward counts the events in a given time."""

    summarise = families.Poisson().statistics
    pairing = "a Gamma prior on the rate of Poisson rewards"
    priors = (dist.Gamma,)
    likelihoods = (dist.Poisson,)
    parameter = "rate"

    @classmethod
    def match(cls, reading: Reading) -> Self | None:
        fits = reading.likelihood is dist.Poisson and reading.grows_with_trials("rate")
        return cls._of(reading) if fits else None

    @classmethod
    def given(
        cls, site: Parameter, statistics: Totals, prior: Parameters, likelihood: Parameters
    ) -> Self:
        return cls(statistics, site, prior["concentration"], prior["rate"], inverse=False)

    def _gamma(self) -> tuple[Array, Array]:
        return self.a + self.statistics.total, self.rate + self.statistics.count

    def log_marginal(self) -> Array:
        xp, events, exposure = namespace(self.a), self.statistics.total, self.statistics.count
        arrangements = xp.where(events > 0, -special.log_beta(self.a, events + (events == 0)), 0)
        return (
            arrangements
            - self.a * xp.log1p(exposure / self.rate)
            - events * xp.log1p(share(self.rate, exposure))
        )


class GammaExponential(GammaRate):
    """A reward is the time until one event, so its mean is 1 / rate."""

    summarise = families.Exponential().statistics
    pairing = "a Gamma prior on the rate of Exponential rewards"

    @classmethod
    def match(cls, reading: Reading) -> Self | None:
        fits = reading.likelihood is dist.Exponential and not reading.takes_trials
        return cls._of(reading) if fits else None

    def _gamma(self) -> tuple[Array, Array]:
        return self.a + self.statistics.count, self.rate + self.statistics.total
