"""Integrating the arms' own latents out of a hierarchical model, where they are conjugate.

With `rate[arm]` drawn from a prior that has latents of its own, the posterior is a funnel with a
dimension for each arm. Without the rates it has a few, and each rate then has a closed form.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import betaln, gammaln

from bayesbandit.inference.conjugate import reading
from bayesbandit.inference.evidence import share
from bayesbandit.model.outline import Latent, Outline, latents_of
from bayesbandit.model.structure import Structure
from bayesbandit.model.trace import Trace
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import float64_on_cpu
from bayesbandit.numerics.random import Random


@dataclass(frozen=True)
class Leaf(ABC):
    """The site `name`, which has one element for each arm. `seen` is the arms' `Evidence`."""

    name: str
    priors: ClassVar[tuple[type, ...]]
    likelihoods: ClassVar[tuple[type, ...]]
    parameter: ClassVar[str]

    @abstractmethod
    def log_marginal(self, prior: Any, likelihood: Any, seen: Any) -> Array:
        """Return each arm's log likelihood with its element integrated out, up to a constant."""

    @abstractmethod
    def draw(self, prior: Any, likelihood: Any, seen: Any, rng: Random) -> Array:
        """Draw the site given the other latents, in unconstrained space: (arms, 1)."""

    def without(self, trace: Trace) -> Trace:
        """Return a trace that lacks this site."""
        sites = {name: site for name, site in trace.sites.items() if name != self.name}
        return Trace(sites, trace.reward, trace.log_jacobian)


class BetaRate(Leaf):
    priors = (dist.Beta, dist.BetaProportion)
    likelihoods = (dist.BernoulliProbs, dist.BinomialProbs)
    parameter = "probs"

    def _shapes(self, prior: Any, likelihood: Any, seen: Any) -> tuple[Array, Array]:
        successes, trials = seen.sums
        failures = abs(getattr(likelihood, "total_count", 1) * trials - successes)
        return prior.concentration1 + successes, prior.concentration0 + failures

    def log_marginal(self, prior: Any, likelihood: Any, seen: Any) -> Array:
        def log_beta(a: Array, b: Array) -> Array:
            return gammaln(a) + gammaln(b) - gammaln(a + b)

        before = log_beta(prior.concentration1, prior.concentration0)
        return log_beta(*self._shapes(prior, likelihood, seen)) - before

    def draw(self, prior: Any, likelihood: Any, seen: Any, rng: Random) -> Array:
        a, b = self._shapes(prior, likelihood, seen)
        return rng.log_gamma(a[:, None]) - rng.log_gamma(b[:, None])


class GammaRate(Leaf):
    priors = (dist.Gamma,)
    likelihoods = (dist.Poisson,)
    parameter = "rate"

    def log_marginal(self, prior: Any, likelihood: Any, seen: Any) -> Array:
        (events, exposure), shape, rate = seen.sums, prior.concentration, prior.rate
        arrangements = jnp.where(events > 0, -betaln(shape, events + (events == 0)), 0)
        odds = shape * jnp.log1p(exposure / rate) + events * jnp.log1p(share(rate, exposure))
        return arrangements - odds

    def draw(self, prior: Any, likelihood: Any, seen: Any, rng: Random) -> Array:
        events, exposure = seen.sums
        shape, rate = prior.concentration + events, prior.rate + exposure
        return rng.log_gamma(shape[:, None]) - jnp.log(rate[:, None])


class NormalMean(Leaf):
    priors = (dist.Normal,)
    likelihoods = (dist.Normal, dist.LogNormal)
    parameter = "loc"

    def log_marginal(self, prior: Any, likelihood: Any, seen: Any) -> Array:
        noise, spread = likelihood.scale**2, seen.count * prior.scale**2
        squares = seen.scatter / noise + seen.count * (seen.mean - prior.loc) ** 2 / (
            noise + spread
        )
        return -seen.count * jnp.log(likelihood.scale) - (jnp.log1p(spread / noise) + squares) / 2

    def draw(self, prior: Any, likelihood: Any, seen: Any, rng: Random) -> Array:
        kept = 1 / (1 + seen.count * (prior.scale / likelihood.scale) ** 2)
        mean, sd = seen.mean + kept * (prior.loc - seen.mean), prior.scale * jnp.sqrt(kept)
        return mean[:, None] + sd[:, None] * rng.normal(len(mean))


KINDS: tuple[Any, ...] = (BetaRate, GammaRate, NormalMean)


def find(outline: Outline) -> Leaf | None:
    """Return a site that is proved conjugate given the others, for rows that can be summed."""
    model = outline.model
    if not model.joint or len(outline.shapes) < 2:
        return None
    for kind in KINDS:
        for name, shape in outline.shapes.items():
            pair = outline.priors[name] in kind.priors and outline.likelihood in kind.likelihoods
            if not pair or shape != (model.n_arms,) or name in outline.altered:
                continue
            others = [x for k, x in outline.forms.likelihood.items() if k != kind.parameter]
            if (
                reading.is_parameter(outline, reading.likelihood(kind.parameter), name)
                and not any(name in latents_of(form) for form in others)
                and not any(name in latents_of(x) for x in outline.forms.priors[name].values())
                and not _enters(outline, name, lambda trace: kind(name).without(trace).log_prior())  # noqa: B023
            ):
                return kind(name)
    return None


def _enters(outline: Outline, name: str, quantity: Callable[[Trace], Array]) -> bool:
    """Say whether something that is read off a trace may depend on a latent site."""

    def read(inputs: Mapping[Any, Array]) -> Array:
        latents = {site: inputs[Latent(site)] for site in outline.shapes}
        return quantity(outline.model.trace(latents, 0))

    with float64_on_cpu():
        structure = Structure(read, {Latent(k): np.zeros(x) for k, x in outline.shapes.items()})
    return name in latents_of(structure.forms(()))
