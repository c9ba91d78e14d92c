"""Fitting the shared latents of a hierarchical model alone, and then drawing each arm's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.general.cloud import WARM_KEPT, WARM_SHARE, effective_share
from bayesbandit.inference.general.method import Previous, Refit
from bayesbandit.inference.general.target import Target, log_prior, possible, trace_copy, unflatten
from bayesbandit.model.trace import Trace, unwrap
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import JaxRandom


@dataclass(frozen=True)
class Marginal(Target):
    """The posterior of all latents but the `leaf` of `data`. Its points lack that site."""

    data: Any

    @property
    def span(self) -> slice:
        """Where the leaf lies in a whole point."""
        shapes = self.model.program.free_shapes
        before = list(shapes)[: list(shapes).index(self.data.leaf.name)]
        start = sum(math.prod(shapes[name]) for name in before)
        return slice(start, start + self.model.n_arms)

    def whole(self, point: Array, leaf: Array | None = None) -> Array:
        """Put the leaf into a point or into draws. By default it gets a value of no account."""
        leaf = jnp.zeros(self.model.n_arms, point.dtype) if leaf is None else leaf
        return jnp.concatenate([point[: self.span.start], leaf, point[self.span.start :]])

    def sites(self, point: Array) -> dict[str, Array]:
        return unflatten(self.model, self.whole(point))

    def trace(self, point: Array) -> Trace:
        return self.data.leaf.without(trace_copy(self.model, self.whole(point), self.copy))

    def given(self, point: Array) -> tuple[Any, Any, Any]:
        """Return the leaf's prior, the likelihood and the arms' statistics."""
        trace = trace_copy(self.model, self.whole(point), self.copy)
        prior = unwrap(trace.priors[self.data.leaf.name]["fn"])
        return prior, trace.likelihood, self.data.statistics[0]

    def parts(self, free: Array, split: Array, stop: Array) -> Array:
        def at(point: Array) -> Any:
            marginal = self.data.leaf.log_marginal(*self.given(point)).sum()
            return log_prior(self.trace(point)), jnp.zeros_like(marginal), marginal

        return possible(jnp.stack(jax.vmap(at, -1)(free)).astype(free.dtype))


def notes(target: Any) -> dict[str, Any]:
    """Return the tuning that `integrated` needs: the statistics that the draws were made from."""
    return {} if target.data.leaf is None else {"fitted": target.data.statistics}


def integrated(
    fit: Callable[[Target, Previous, Array], Refit], target: Target, previous: Previous, key: Array
) -> Refit:
    """Apply `fit` to a target, with its leaf integrated out if it has one."""
    if target.data.leaf is None:
        return fit(target, previous, key)
    marginal = Marginal(target.model, target.copy, target.data)
    leaf = np.arange(len(previous.free))[marginal.span]
    free, origin = (jnp.delete(x, leaf, 0) for x in (previous.free, previous.origin))

    # Rows wear out the weights of the shared latents far more slowly than those of whole draws.
    def log_likelihood(statistics: Any) -> Array:
        data = marginal.data.replace(statistics=statistics)
        return Marginal(target.model, target.copy, data).log_likelihood(free)

    log_weights = possible(
        log_likelihood(marginal.data.statistics) - log_likelihood(previous.tuning["fitted"])
    )
    warm = (effective_share(log_weights) >= WARM_SHARE) & (previous.kept >= WARM_KEPT)
    shared = previous._replace(free=free, log_weights=log_weights, warm=warm, origin=origin)
    refit = fit(marginal, shared, key)

    def draw(point: Array, key: Array) -> Array:
        rng = JaxRandom(key[None], point.dtype)
        return marginal.whole(point, marginal.data.leaf.draw(*marginal.given(point), rng)[:, 0])

    # Steps are counted down from the top, where no stage of tempering reaches.
    n = free.shape[1]
    keys = JaxRandom(jnp.broadcast_to(key, (n, 2)), step=~jnp.arange(n, dtype="uint32"))
    whole = jax.vmap(draw, (-1, 0), -1)(refit.free, keys.key_data())
    return Refit(whole, target.log_likelihood(whole), refit.ok, notes(target), {})
