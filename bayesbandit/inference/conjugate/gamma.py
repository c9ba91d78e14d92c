"""A Gamma prior on the rate of Poisson or Exponential rewards."""

from abc import abstractmethod
from collections.abc import Mapping

import numpyro.distributions as dist

from bayesbandit.inference.conjugate import reading
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.conjugate.readout import with_value
from bayesbandit.inference.conjugate.sites import Site
from bayesbandit.inference.evidence import ArmPosterior, Totals
from bayesbandit.inference.values import GammaValues, InverseGammaValues, Values
from bayesbandit.model.outline import Outline
from bayesbandit.numerics.arrays import Array, static
from bayesbandit.numerics.random import Random


class GammaRate(ArmPosterior, Conjugate):
    """Gamma(a + events, rate + time), for events that happen at a steady rate."""

    evidence: Totals
    a: Array
    rate: Array
    site: Site = static()

    @abstractmethod
    def _gamma(self) -> tuple[Array, Array]: ...

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        return self.site.filled(GammaValues(rng, *self._gamma()).draw(*shape), shape)

    def log_density(self, latents: Mapping[str, Array]) -> float:
        return self.site.gamma_density(latents, *self._gamma())


class GammaPoisson(GammaRate):
    """A reward counts the events in a given time."""

    def describe(self) -> str:
        return "a Gamma prior on the rate of Poisson rewards"

    def _gamma(self) -> tuple[Array, Array]:
        return self.a + self.evidence.total, self.rate + self.count

    def values(self, context: Array | None, rng: Random) -> Values:
        return GammaValues(rng, *self._gamma())


class GammaExponential(GammaRate):
    """A reward is the time until one event, so its mean is 1 / rate."""

    def describe(self) -> str:
        return "a Gamma prior on the rate of Exponential rewards"

    def _gamma(self) -> tuple[Array, Array]:
        return self.a + self.count, self.rate + self.evidence.total

    def values(self, context: Array | None, rng: Random) -> Values:
        return InverseGammaValues(rng, *self._gamma())


def match(outline: Outline) -> Conjugate | None:
    name, rate = reading.only_latent(outline), reading.likelihood("rate")
    family: type[GammaRate]
    if outline.likelihood is dist.Poisson and reading.grows_with_trials(outline, rate):
        family, mean_power = GammaPoisson, 1
    elif outline.likelihood is dist.Exponential and not reading.takes_trials(outline):
        family, mean_power = GammaExponential, -1
    else:
        return None
    if name is None or (prior := reading.gamma_prior(outline, name)) is None:
        return None
    if not reading.is_parameter(outline, rate, name, prior.site.power):
        return None
    posterior = family(Totals.empty(len(prior.a)), prior.a, prior.rate, prior.site)
    return with_value(outline, posterior, name, mean_power * prior.site.power)
