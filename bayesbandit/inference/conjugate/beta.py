"""A Beta prior on the rate of Bernoulli or Binomial rewards."""

from collections.abc import Mapping

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.conjugate import reading
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.conjugate.readout import with_value
from bayesbandit.inference.conjugate.sites import Site
from bayesbandit.inference.evidence import ArmPosterior, Totals
from bayesbandit.inference.values import BetaValues
from bayesbandit.model.outline import Outline
from bayesbandit.numerics.arrays import Array, static
from bayesbandit.numerics.random import Random


class BetaBinomial(ArmPosterior, Conjugate):
    """Beta(a + successes, b + failures), where one observation is `size` tries."""

    evidence: Totals
    a: Array
    b: Array
    size: Array
    site: Site = static()

    def describe(self) -> str:
        return "a Beta prior on the rate of Bernoulli or Binomial rewards"

    def _shapes(self) -> tuple[Array, Array]:
        successes = self.evidence.total
        return self.a + successes, self.b + abs(self.size * self.count - successes)

    def values(self, context: Array | None, rng: Random) -> BetaValues:
        return BetaValues(rng, *self._shapes())

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        return self.site.filled(rng.beta(*self._shapes(), *shape), shape)

    def log_density(self, latents: Mapping[str, Array]) -> float:
        (a, b), rate = self._shapes(), self.site.read(latents)
        return ((a - 1) * np.log(rate) + (b - 1) * np.log1p(-rate)).sum()


def match(outline: Outline) -> Conjugate | None:
    name, rate = reading.only_latent(outline), reading.likelihood("probs")
    if name is None or (size := _size(outline)) is None:
        return None
    if "trials" in rate(outline.forms).uses or not reading.is_parameter(outline, rate, name):
        return None
    if (shapes := _prior(outline, name)) is None:
        return None
    site, (a, b) = Site.of(outline, name), shapes
    return with_value(outline, BetaBinomial(Totals.empty(len(size)), a, b, size, site), name)


def _size(outline: Outline) -> Array | None:
    if outline.likelihood is dist.BernoulliProbs and not reading.takes_trials(outline):
        return np.ones((outline.model.n_arms, 1))
    size = reading.likelihood("total_count")
    if outline.likelihood is dist.BinomialProbs and reading.grows_with_trials(outline, size):
        return reading.by_arm(outline, size)
    return None


def _prior(outline: Outline, name: str) -> list[Array] | None:
    if outline.priors[name] in (dist.Beta, dist.BetaProportion):
        return reading.fixed_prior(outline, name, "concentration1", "concentration0")
    if outline.priors[name] is dist.Uniform:
        ends = reading.fixed_prior(outline, name, "low", "high")
        if ends and (ends[0] == 0).all() and (ends[1] == 1).all():
            return [ends[1], ends[1]]
    return None
