"""One run of a model: its sites, densities and value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayesbandit.numerics.arrays import Array

CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)


def unwrap(distribution: Any) -> Any:
    """Strip the wrappers that plates, `expand` and `to_event` add, which change no density."""
    while type(distribution) in (dist.ExpandedDistribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution


def parameters(distribution: Any) -> dict[str, Array]:
    """Return the numeric parameters that a distribution holds."""
    bare = unwrap(distribution)
    held = {name: vars(bare).get(name) for name in bare.arg_constraints}
    if isinstance(bare, dist.Beta):
        held |= {"concentration1": bare.concentration1, "concentration0": bare.concentration0}
    if isinstance(bare, dist.Gamma):
        held |= {"concentration": bare.concentration, "rate": bare.rate}
    return {name: jnp.asarray(value) for name, value in held.items() if value is not None}


@dataclass
class Trace:
    """NumPyro's record of one run, sorted by kind. Sites are NumPyro's message dicts.

    Attributes
    ----------
    log_jacobian
        Of the map from unconstrained space, if the latents were given there.
    """

    sites: Mapping[str, dict[str, Any]]
    reward: Array
    log_jacobian: Array = 0.0

    def _samples(self, observed: bool) -> dict[str, dict[str, Any]]:
        samples = {name: site for name, site in self.sites.items() if site["type"] == "sample"}
        return {name: site for name, site in samples.items() if site["is_observed"] == observed}

    @property
    def priors(self) -> dict[str, dict[str, Any]]:
        return self._samples(observed=False)

    @property
    def factors(self) -> dict[str, dict[str, Any]]:
        return {k: v for k, v in self._samples(observed=True).items() if _is_factor(v)}

    @property
    def observations(self) -> dict[str, dict[str, Any]]:
        return {k: v for k, v in self._samples(observed=True).items() if not _is_factor(v)}

    @property
    def observed(self) -> dict[str, Any]:
        """The one site with obs=reward."""
        (site,) = self.observations.values()
        return site

    @property
    def likelihood(self) -> Any:
        """The distribution of the reward, unwrapped."""
        return unwrap(self.observed["fn"])

    @property
    def latents(self) -> dict[str, Array]:
        return {name: site["value"] for name, site in self.priors.items()}

    @property
    def deterministics(self) -> dict[str, Array]:
        return {
            k: site["value"] for k, site in self.sites.items() if site["type"] == "deterministic"
        }

    @property
    def value(self) -> Array:
        """The site named "value", or else the likelihood's mean: a scalar or (rows,)."""
        if "value" in self.deterministics:
            return jnp.asarray(self.deterministics["value"]) * 1.0
        bare = self.likelihood
        while type(bare) is dist.MaskedDistribution:
            bare = unwrap(bare.base_dist)
        if isinstance(bare, CATEGORICAL):  # NumPyro gives these no mean
            return (bare.probs * jnp.arange(bare.probs.shape[-1])).sum(-1)
        if type(bare) is dist.StudentT:  # a prior on df may reach below 1
            return bare.loc * 1.0
        return bare.mean * 1.0

    def log_prior(self) -> Array:
        """Return the log density of the latents, with the factors and the Jacobian."""
        sites = (self.priors | self.factors).values()
        return self.log_jacobian + sum(log_prob(site, site["value"]).sum() for site in sites)

    def log_likelihood(self, reward: Array) -> Array:
        """Return the log density of each row's reward."""
        discrete = is_discrete(self.likelihood.support)
        return log_prob(self.observed, reward.astype(int) if discrete else reward)


def is_discrete(support: Any) -> bool:
    """Say whether a support is known to hold only integers."""
    return not constraints.is_dependent(support) and support.is_discrete


def _is_factor(site: dict[str, Any]) -> bool:
    fn = unwrap(site["fn"])
    return isinstance(
        unwrap(fn.base_dist) if type(fn) is dist.MaskedDistribution else fn, dist.Unit
    )


def log_prob(site: dict[str, Any], value: Array) -> Array:
    """Return the log density of a site, with its scale."""
    density = site["fn"].log_prob(value)
    return density if site["scale"] is None else site["scale"] * density
