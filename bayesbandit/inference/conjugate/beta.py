"""A Beta prior on the rate of Bernoulli or Binomial rewards."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference import families
from bayesbandit.inference.conjugate.family import Collapsible
from bayesbandit.inference.conjugate.reading import Parameter, Reading
from bayesbandit.inference.conjugate.transforms import transform_of
from bayesbandit.inference.families import Parameters
from bayesbandit.inference.statistics import Totals
from bayesbandit.inference.values import BetaValues
from bayesbandit.model.source import TRIALS
from bayesbandit.numerics import special
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.random import Random


class BetaBinomial(Collapsible[Totals]):
    """Beta(a + successes, b + failures), where one observation is `size` tries."""

    statistics: Totals
    a: Array
    b: Array
    size: Numeric

    columns = ("a", "b", "size")
    summarise = families.Binomial().statistics
    pairing = "a Beta prior on the rate of Bernoulli or Binomial rewards"
    priors = (dist.Beta, dist.BetaProportion)
    likelihoods = (dist.BernoulliProbs, dist.BinomialProbs)
    parameter = "probs"

    @classmethod
    def match(cls, reading: Reading) -> Self | None:
        if (name := reading.only_latent) is None or (size := _size(reading)) is None:
            return None
        uses_trials = TRIALS in reading.forms["likelihood", "probs"].uses
        if uses_trials or not reading.is_parameter("probs", name):
            return None
        if (shapes := _prior(reading, name)) is None:
            return None
        (a, b), transform = shapes, transform_of(reading, name)
        return cls(Totals.empty(len(size)), reading.site(name), a, b, size, transform=transform)

    @classmethod
    def given(
        cls, site: Parameter, statistics: Totals, prior: Parameters, likelihood: Parameters
    ) -> Self:
        a, b = prior["concentration1"], prior["concentration0"]
        return cls(statistics, site, a, b, likelihood.get("total_count", 1.0))

    def _shapes(self) -> tuple[Array, Array]:
        successes = self.statistics.total
        return self.a + successes, self.b + abs(self.size * self.statistics.count - successes)

    def arm_values(self, rng: Random) -> BetaValues:
        return BetaValues(rng, *self._shapes())

    def log_density(self, latents: Mapping[str, np.ndarray]) -> float:
        (a, b), rate = self._shapes(), self.site.read(latents)
        return ((a - 1) * np.log(rate) + (b - 1) * np.log1p(-rate)).sum()

    def log_marginal(self) -> Array:
        return self._log_chance(self.a, self.b, self.statistics)

    def log_predictive(self, news: Totals) -> Array:
        return self._log_chance(*self._shapes(), news)

    def _log_chance(self, a: Array, b: Array, rows: Totals) -> Array:
        tries = self.size * rows.count
        outcomes = _log_rising(a, rows.total) + _log_rising(b, tries - rows.total)
        return outcomes - _log_rising(a + b, tries)


def _log_rising(x: Array, steps: Numeric) -> Array:
    """Return log Γ(x + steps) / Γ(x). A single try needs no gamma function."""
    if isinstance(steps, float) and steps in (0, 1):
        return np.log(x) if steps else 0.0  # type: ignore[return-value]  # as in ONE_ROW
    return special.log_gamma(x + steps) - special.log_gamma(x)


def _size(reading: Reading) -> np.ndarray | None:
    if reading.likelihood is dist.BernoulliProbs and not reading.takes_trials:
        return np.ones((reading.model.n_arms, 1))
    if reading.likelihood is dist.BinomialProbs and reading.grows_with_trials("total_count"):
        return reading.by_arm("total_count")
    return None


def _prior(reading: Reading, name: str) -> list[np.ndarray] | None:
    if reading.priors[name] in BetaBinomial.priors:
        return reading.fixed_prior(name, "concentration1", "concentration0")
    if reading.priors[name] is dist.Uniform:
        ends = reading.fixed_prior(name, "low", "high")
        if ends and (ends[0] == 0).all() and (ends[1] == 1).all():
            return [ends[1], ends[1]]
    return None
