"""Scouts: points away from the draws, which show when the posterior has mass where no draw is.

Weights can only move mass among the draws. A mode that has lost its draws, or never had any, would
stay lost however much later rows favour it. So a few more points are weighted by every row, but
count in no answer. When they gain on the draws, the next fit starts afresh.
"""

import jax
import jax.numpy as jnp

from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.jax_random import JaxRandom

DRAWS_PER_SCOUT = 8
# Scouts start with at most the draws' mean weight, and raise the alarm at this multiple of it.
ALARM = 3.0
# A scout lies near a mode and not on it, so it is credited with this share of its distance in log
# density. The fits that precede a change of mode are then logarithmic in the first distance.
HEAD_START = 0.5
# sinh(spread × N(0, 1)) is mostly within 10 of the origin, where no link function has saturated,
# and has tails along which tempering soon reaches any size.
ORIGIN_SPREAD = 2.0


def n_draws(points: int) -> int:
    """Return how many of a block's points are draws. They come first, and the rest are scouts."""
    return points - points // (DRAWS_PER_SCOUT + 1)


def around_origin(noise: Array, spread: float = ORIGIN_SPREAD) -> jax.Array:
    """Turn standard normal noise into unconstrained points of every order of magnitude."""
    return jnp.sinh(spread * noise)


def origin_density(points: Array, spread: float = ORIGIN_SPREAD) -> jax.Array:
    """Return the log density (n,) of `around_origin` at points (..., n), up to a constant."""
    terms = (jnp.arcsinh(points) / spread) ** 2 + jnp.log1p(points * points)
    return -terms.reshape(-1, points.shape[-1]).sum(0) / 2


def spaced(draws: jax.Array) -> jax.Array:
    """Return as many of some draws (dimension, n) as they have scouts."""
    return draws[:, DRAWS_PER_SCOUT - 1 :: DRAWS_PER_SCOUT]


def send_out(draws: jax.Array, prior_draws: jax.Array, trail: jax.Array, key: Array) -> jax.Array:
    """Choose scouts for some draws. `trail` has one point for each, from the way that led there.

    Half stay on the trail, which passed the modes that were left behind. The others are draws with
    some coordinates from the prior or from around the origin, from one of them up to all.
    """
    rng, own = JaxRandom(jnp.asarray(key)[None], draws.dtype), spaced(draws)
    (dimension, k), kind = own.shape, jnp.arange(own.shape[1]) % 4
    far = jnp.where(kind == 0, around_origin(rng.normal(dimension, k)[..., 0]), spaced(prior_draws))
    order, share = rng.uniform(dimension, k)[..., 0], dimension ** -rng.uniform(k)[:, 0]
    changed = (order < share) | (order == order.min(0))
    return jnp.where(kind < 2, jnp.where(changed, far, own), trail)


def first_log_weights(log_density: jax.Array) -> jax.Array:
    """Return the log weights that scouts start with, from the log density of all points."""
    n = n_draws(len(log_density))
    return (1 - HEAD_START) * jnp.minimum(log_density[n:] - log_density[:n].mean(), 0)


def alarmed(of_scouts: Numeric, of_draws: Numeric) -> Array:
    """Say whether the scouts have gained too much, from their total weight and the draws'."""
    return DRAWS_PER_SCOUT / ALARM * of_scouts > of_draws  # type: ignore[return-value]


def lead(values: jax.Array) -> jax.Array:
    """Return how far each scout is above the best draw, given a value for every point."""
    n = n_draws(len(values))
    return values[n:] - values[:n].max()
