"""One run of a model under NumPyro's handlers, while JAX traces."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers, primitives
from numpyro.distributions import Distribution, constraints

from bayesbandit.errors import ModelError
from bayesbandit.model.captured import ModelFunction

Message: TypeAlias = dict[str, Any]
"""NumPyro's record of a site."""

CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)
BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
BINOMIAL = (dist.BinomialProbs, dist.BinomialLogits)
HURDLES = (
    dist.HurdleProbs,
    dist.HurdleLogits,
    dist.HurdleGamma,
    dist.HurdleLogNormal,
    dist.HurdlePoisson,
)

# A density with large shape parameters is a small difference of huge terms. Rounding moves it by
# 1e-5 at this size, and beyond 1e16 gives every reward a density that no real fit can match.
SHAPES, MAX_SHAPE = ("concentration", "concentration0", "concentration1", "df"), 1e9

# NumPyro keeps its handlers and its validation switch in globals.
_handlers_lock = threading.RLock()


@contextmanager
def own_handlers() -> Iterator[None]:
    """Use NumPyro's global handlers without meeting another thread's, or the caller's."""
    with _handlers_lock, numpyro.validation_enabled(False), handlers.block():
        yield


BY_ARM = (
    "For a latent of each arm, as in a hierarchy, give the function the arguments `arm` and "
    "`n_arms`, sample it in a plate of size n_arms, and index it with [arm]."
)


def unwrap(distribution: Distribution) -> Distribution:
    """Strip the wrappers that plates, `expand` and `to_event` add, which change no density."""
    while type(distribution) in (dist.ExpandedDistribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution


def parameters(distribution: Distribution) -> dict[str, jax.Array]:
    """Return the numeric parameters that a distribution holds. A hurdle has those of its base."""
    bare = unwrap(distribution)
    held = {name: vars(bare).get(name) for name in bare.arg_constraints}
    if isinstance(bare, dist.Beta):
        held |= {"concentration1": bare.concentration1, "concentration0": bare.concentration0}
    if isinstance(bare, dist.Gamma | dist.GammaPoisson):
        held |= {"concentration": bare.concentration, "rate": bare.rate}
    if type(bare) in HURDLES:
        held |= parameters(bare.base_dist)
    return {name: jnp.asarray(value) for name, value in held.items() if value is not None}


def is_discrete(support: constraints.Constraint) -> bool:
    """Say whether a support is known to hold only integers."""
    return not constraints.is_dependent(support) and support.is_discrete


def _parts(distribution: Distribution) -> Iterator[Distribution]:
    """Give a distribution and all those that it is made of."""
    yield distribution
    for part in jax.tree.leaves(vars(distribution), is_leaf=lambda x: isinstance(x, Distribution)):
        if isinstance(part, Distribution):
            yield from _parts(part)


def has_point_mass(distribution: Distribution) -> bool:
    """Say whether some part of a distribution gives a single value a probability of its own."""
    atoms = dist.Delta, dist.HurdleProbs, dist.ZeroInflatedProbs
    return any(isinstance(part, atoms) for part in _parts(distribution))


def has_sampler(distribution: Distribution) -> bool:
    """Say whether a distribution is known to draw from the density that it reports."""

    def doubtful(node: object) -> bool:
        # A user's subclass may have changed the density and inherited the sampler.
        if not isinstance(node, Distribution):
            return False
        kind = type(node)
        return (
            not kind.__module__.startswith("numpyro.")
            or kind in (dist.ImproperUniform, dist.MaskedDistribution)
            or kind.sample is Distribution.sample
        )

    doubts = map(doubtful, jax.tree.leaves(distribution, is_leaf=doubtful))
    return not any(doubts) and can_be_rebuilt(distribution)


def can_be_rebuilt(distribution: Distribution) -> bool:
    """Say whether a distribution survives as a pytree. NumPyro's HurdleNegativeBinomial2 fails."""
    try:
        jax.tree.map(lambda leaf: leaf, distribution)
    except AttributeError:
        return False
    return True


def log_prob(site: Message, value: jax.Array) -> jax.Array:
    """Return the log density of a site, with its scale."""
    density = site["fn"].log_prob(value)
    return density if site["scale"] is None else site["scale"] * density


class _Reader(primitives.Messenger):
    """Gives each latent site its value, and notes the sites that are named "value" in any scope."""

    def __init__(
        self, function: ModelFunction, latents: Mapping[str, jax.Array] | None, anchor: jax.Array
    ) -> None:
        super().__init__(function)
        self.latents, self.anchor, self.value_sites = latents, anchor, dict[str, None]()

    def process_message(self, site: Message) -> None:
        if site["type"] == "deterministic":
            scopes = [h for h in primitives._PYRO_STACK if isinstance(h, handlers.scope)]
            scopes = [scope for scope in scopes if "deterministic" not in scope.hide_types]
            prefix = "".join(f"{scope.prefix}{scope.divider}" for scope in scopes)
            if site["name"] == f"{prefix}value":
                self.value_sites[site["name"]] = None

    def fill(self, site: Message) -> jax.Array | None:
        if site["type"] != "sample" or site["is_observed"] or site["value"] is not None:
            return None
        fn, name = site["fn"], site["name"]
        shape = fn.shape(site["kwargs"]["sample_shape"])
        if self.latents is None:
            dtype = int if is_discrete(fn.support) else float
            return jnp.broadcast_to(self.anchor.astype(dtype), shape)
        step = site["infer"].get("_scan_current_index")  # set inside NumPyro's `scan`
        if name not in self.latents or (step is None and self.latents[name].shape != shape):
            raise ModelError(
                f"The model has a latent {name!r} for each row. {BY_ARM} If it is meant for each "
                "row, integrate it out, for instance with dist.NegativeBinomial2 or dist.StudentT."
            )
        return self.latents[name] if step is None else self.latents[name][step]


@dataclass
class Trace:
    """NumPyro's record of one run, sorted by kind."""

    sites: Mapping[str, Message]
    value_sites: list[str]

    @classmethod
    def of(
        cls,
        function: ModelFunction,
        arguments: Mapping[str, object],
        latents: Mapping[str, jax.Array] | None,
        anchor: jax.Array,
    ) -> "Trace":
        """Run a function. Without `latents`, each element of a latent is the scalar `anchor`."""
        reader = _Reader(function, latents, anchor)
        with own_handlers():
            filled = handlers.substitute(reader, substitute_fn=reader.fill)
            return cls(handlers.trace(filled).get_trace(**arguments), list(reader.value_sites))

    def _samples(self, observed: bool) -> dict[str, Message]:
        samples = {name: site for name, site in self.sites.items() if site["type"] == "sample"}
        return {name: site for name, site in samples.items() if site["is_observed"] == observed}

    @property
    def priors(self) -> dict[str, Message]:
        return self._samples(observed=False)

    @property
    def factors(self) -> dict[str, Message]:
        return {k: v for k, v in self._samples(observed=True).items() if _is_factor(v)}

    @property
    def observations(self) -> dict[str, Message]:
        return {k: v for k, v in self._samples(observed=True).items() if not _is_factor(v)}

    @property
    def observed(self) -> Message:
        """The one site with obs=reward."""
        (site,) = self.observations.values()
        return site

    @property
    def likelihood(self) -> Distribution:
        """The distribution of the reward, unwrapped."""
        return unwrap(self.observed["fn"])

    @property
    def deterministics(self) -> dict[str, jax.Array]:
        """The deterministic sites other than the value."""
        sites = {k: site for k, site in self.sites.items() if site["type"] == "deterministic"}
        return {
            k: jnp.asarray(site["value"]) for k, site in sites.items() if k not in self.value_sites
        }

    @property
    def value(self) -> jax.Array:
        """The site named "value", or else the likelihood's mean: a scalar or (rows,)."""
        if self.value_sites:
            return jnp.asarray(self.sites[self.value_sites[0]]["value"], float)
        return self.mean

    @property
    def mean(self) -> jax.Array:
        """The likelihood's mean. It raises NotImplementedError if there is none."""
        bare = self.likelihood
        while type(bare) is dist.MaskedDistribution:
            bare = unwrap(bare.base_dist)
        if isinstance(bare, CATEGORICAL):  # NumPyro gives these no mean
            return (bare.probs * jnp.arange(bare.probs.shape[-1])).sum(-1)
        # A prior on the degrees of freedom may reach below 1.
        return jnp.asarray(bare.loc if type(bare) is dist.StudentT else bare.mean, float)

    def log_likelihood(self, reward: jax.Array) -> jax.Array:
        """Return the log density of each row's reward, or -inf where it would be rounding noise."""
        bare = self.likelihood
        density = log_prob(
            self.observed, reward.astype(int) if is_discrete(bare.support) else reward
        )
        while not (shapes := [x for k, x in parameters(bare).items() if k in SHAPES]):
            if not isinstance(bare := vars(bare).get("base_dist"), Distribution):
                return density
        limit = min(MAX_SHAPE, 0.1 / float(jnp.finfo(density.dtype).eps))
        noise = reduce(jnp.minimum, shapes) > limit
        return jnp.where(noise, -jnp.inf, density) if noise.ndim <= density.ndim else density


def _is_factor(site: Message) -> bool:
    fn = unwrap(site["fn"])
    unmasked = unwrap(fn.base_dist) if type(fn) is dist.MaskedDistribution else fn
    return isinstance(unmasked, dist.Unit)
