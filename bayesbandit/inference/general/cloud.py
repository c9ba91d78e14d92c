"""Weighted draws for each copy of a model."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.general.target import Target
from bayesbandit.numerics.arrays import Array, Record, namespace

# Draws are renewed once their weights have halved the effective sample size.
WORN = 0.5
# Decay widens the posterior, and weights cannot show that its tails lack draws. Their variance is
# infinite once half the evidence is gone, so draws are renewed well before that.
FADED = 0.8
# Weights with a smaller share of effective draws, or after more decay, may have missed part of the
# posterior, so the fit does not rely on them.
WARM_SHARE = 0.15
WARM_KEPT = 0.6
# Less than this many observations are as good as none.
NEGLIGIBLE = 1e-3


class Cloud(Record):
    """Draws in unconstrained space. Each array has the axes (lanes, copies) before those given.

    Attributes
    ----------
    free
        (dimension, n)
    features, values
        (the copy's arms, features, n) and (the copy's arms, n), or None where they cannot be kept.
    log_likelihood, base
        Of all evidence now, and when the draws were made: (n,). The difference is the log weight.
    cumulative
        The running sum of the weights, which ends at 1: (n,).
    kept
        What decay has multiplied the evidence by since the draws were made, or 0 if the next fit
        must not rely on them.
    refits
        How often the draws have been renewed.
    tuning, stats
        What the route carries from one fit to the next, and what it recorded of the last.
    """

    free: Array
    features: Array
    values: Array
    log_likelihood: Array
    base: Array
    cumulative: Array
    kept: Array
    refits: Array
    tuning: dict[str, Array]
    stats: dict[str, Array]

    @classmethod
    def fresh(cls, target: Target, free: Array, log_likelihood: Array, *notes: Any) -> Self:
        """Wrap equally weighted draws of one copy; `notes` are the last three attributes."""
        n = free.shape[-1]
        # Only differences matter, and small numbers keep them when more is added.
        level = log_likelihood - log_likelihood.max()
        level = jnp.maximum(level, jnp.finfo(free.dtype).min)
        even = jnp.arange(1, n + 1, dtype=free.dtype) / n
        features, values = target.readings(free)
        return cls(free, features, values, level, level, even, jnp.ones_like(even[0]), *notes)

    @property
    def weights(self) -> Array:
        return namespace(self.cumulative).diff(self.cumulative, prepend=0)

    def at(self, index: Any) -> Self:
        return jax.tree.map(lambda x: x[index], self)

    def reweighted(self, index: Any, log_likelihood: Array) -> tuple[Self, Array]:
        """Set the log likelihood of the copies at `index`, and say which of them are worn out."""
        xp = namespace(log_likelihood)
        weights = relative(log_likelihood - self.base[index])
        cumulative = xp.cumsum(weights, -1)
        total = cumulative[..., -1]
        sound = total * total >= WORN * weights.shape[-1] * xp.vecdot(weights, weights)
        cloud = self.replace(
            log_likelihood=put(self.log_likelihood, index, log_likelihood),
            cumulative=put(self.cumulative, index, cumulative / cumulative[..., -1:]),
        )
        return cloud, ~sound

    def thinned(self, n: int) -> Self:
        """Keep `n` equally weighted draws, spread evenly over the first arm's values."""

        def one(cloud: Self) -> Self:
            order = jnp.argsort((cloud.free if cloud.values is None else cloud.values)[0])
            index = order[systematic(cloud.weights[order], 0.5, n)]
            arrays = cloud.free, cloud.features, cloud.values, cloud.log_likelihood
            free, features, values, level = jax.tree.map(lambda x: x[..., index], arrays)
            even = jnp.arange(1, n + 1, dtype=level.dtype) / n
            notes = 0 * cloud.kept, cloud.refits, cloud.tuning
            return type(self)(free, features, values, level, level, even, *notes, {})

        return jax.vmap(jax.vmap(one))(self)


def put(array: Array, index: Any, value: Array) -> Array:
    """Return a copy of an array with `value` at `index`."""
    if type(array) is not np.ndarray:
        return array.at[index].set(value.astype(array.dtype))
    changed = array.copy()
    changed[index] = value
    return changed


def relative(log_weights: Array) -> Array:
    """Return weights whose largest is 1, along the last axis. They are NaN if all would be 0."""
    return namespace(log_weights).exp(log_weights - log_weights.max(-1, keepdims=True))


def effective_share(log_weights: Array) -> Array:
    """Return the effective sample size of some weights, as a share of their number."""
    weights = relative(log_weights)
    return jnp.nan_to_num(weights.mean() ** 2 / (weights * weights).mean())


def systematic(weights: Array, offset: Array, n: int) -> Array:
    """Choose `n` indices in proportion to `weights`, by a comb shifted by `offset` in (0, 1)."""
    xp = namespace(weights)
    cumulative = xp.cumsum(weights)
    comb = (xp.arange(n, dtype=weights.dtype) + offset) / n * cumulative[-1]
    return xp.minimum(xp.searchsorted(cumulative, comb), len(weights) - 1)
