"""Scouts: points away from the draws, which show when the posterior has mass where no draw is.

Weights can only move mass among the draws. A mode that has lost its draws, or never had any, would
stay lost however much later rows favour it. So a few more points are weighted by every row, but
count in no answer. When they gain on the draws, the next fit starts afresh.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.numerics.arrays import Array, Numeric

DRAWS_PER_SCOUT = 8
# Scouts start with at most the draws' mean weight, and raise the alarm at this multiple of it.
ALARM = 3.0
# A scout lies near a mode and not on it, so it is credited with this share of its distance in log
# density. The fits that precede a change of mode are then logarithmic in the first distance.
HEAD_START = 0.5
# sinh(spread × N(0, 1)) is mostly near the origin, where no link function has saturated, and has
# tails along which tempering soon reaches any size.
START_SPREAD, SCOUT_SPREAD, CLIMBER_SPREAD = 1.0, 2.0, 3.0
MARGIN = 0.25  # of the range of the prior's draws, by which scouts may leave it
# In nats: a lead that chance does not give, and the most that narrowness is taken to cost a latent.
FAR_ABOVE, NARROW_PEAK = 12.0, 15.0
FINEST_STEP = 0.02  # of the logarithm of a climber's distance; the largest is 1

Bounds: TypeAlias = tuple[jax.Array, jax.Array]


def n_draws(points: int) -> int:
    """Return how many of a block's points are draws. They come first, and the rest are scouts."""
    return points - points // (DRAWS_PER_SCOUT + 1)


def around_origin(noise: Array, spread: float = START_SPREAD) -> jax.Array:
    """Turn standard normal noise into unconstrained points of every order of magnitude."""
    return jnp.sinh(spread * noise)


def origin_density(points: Array, spread: float = START_SPREAD) -> jax.Array:
    """Return the log density (n,) of `around_origin` at points (..., n), up to a constant."""
    terms = (jnp.arcsinh(points) / spread) ** 2 + jnp.log1p(points * points)
    return -terms.reshape(-1, points.shape[-1]).sum(0) / 2


def spaced(draws: jax.Array) -> jax.Array:
    """Return as many of some draws (dimension, n) as they have scouts."""
    return draws[:, DRAWS_PER_SCOUT - 1 :: DRAWS_PER_SCOUT]


def _changed(draws: jax.Array, to: Array, rng: np.random.Generator) -> jax.Array:
    """Take some coordinates of each draw from another point: from one of them up to all."""
    order, share = rng.random(draws.shape), len(draws) ** -rng.random(draws.shape[1])
    return jnp.where((order < share) | (order == order.min(0)), jnp.asarray(to, draws.dtype), draws)


def reach(draws: jax.Array, prior_draws: jax.Array, locations: np.ndarray) -> Bounds:
    """Return how far scouts may go: not much beyond any draws, except in `locations`.

    Another latent may enter a gamma function through an exponential. Far out its log density is
    then all rounding, and can be higher than at any true mode.
    """
    known = jnp.hstack([draws, prior_draws])
    low, high = known.min(1, keepdims=True), known.max(1, keepdims=True)
    margin = jnp.where(locations[:, None], jnp.inf, MARGIN * (high - low))
    return low - margin, high + margin


def send_out(
    draws: jax.Array, prior_draws: jax.Array, old: jax.Array, trail: jax.Array
) -> jax.Array:
    """Choose scouts for some draws, whose last fit gave `old`.

    Half stay at the old draws or on the `trail` of the fit, which passed the modes that it left
    behind. The others are draws with coordinates from the prior, or from around the origin.
    """
    # A fixed pattern searches as well as a new one, and leaves no generator to compile.
    rng, own = np.random.default_rng(0), spaced(draws)
    kind, near = np.arange(own.shape[1]) % 8, np.sinh(SCOUT_SPREAD * rng.normal(size=own.shape))
    far = jnp.where(kind % 4 == 0, near.astype(own.dtype), spaced(prior_draws))
    behind = jnp.where(kind == 2, spaced(old), trail)
    return jnp.where(kind % 4 < 2, _changed(own, far, rng), behind)


def climb(
    log_density: Callable[[jax.Array], jax.Array],
    draws: jax.Array,
    bounds: Bounds,
    steps: Array,
) -> jax.Array:
    """Search for another mode than that of some draws, and return the best point (dimension,).

    Each climber starts at any distance from a draw, and changes it by random factors, uphill.
    """
    rng, home = np.random.default_rng(1), spaced(draws)
    start = _changed(home, np.sinh(CLIMBER_SPREAD * rng.normal(size=home.shape)), rng)
    sizes = FINEST_STEP ** rng.random(home.shape[1])
    factors = jnp.asarray(np.exp(sizes * rng.normal(size=home.shape)), draws.dtype)

    def step(number: jax.Array, at: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        tried = (home + (at[0] - home) * jnp.roll(factors, number, 1)).clip(*bounds)
        density = log_density(tried).astype(draws.dtype)
        return jnp.where(density > at[1], tried, at[0]), jnp.maximum(density, at[1])

    lowest = jnp.full(home.shape[1], -jnp.inf, draws.dtype)
    ends, density = jax.lax.fori_loop(0, steps, step, (start.clip(*bounds), lowest))
    return ends[:, jnp.where(_apart(ends, draws), density, -jnp.inf).argmax()]


def first_log_weights(log_density: jax.Array) -> jax.Array:
    """Return the log weights that scouts start with, from the log density of all points."""
    n = n_draws(len(log_density))
    return (1 - HEAD_START) * jnp.minimum(log_density[n:] - log_density[:n].mean(), 0)


def alarmed(of_scouts: Numeric, of_draws: Numeric) -> Array:
    """Say whether the scouts have gained too much, from their total weight and the draws'."""
    return DRAWS_PER_SCOUT / ALARM * of_scouts > of_draws  # type: ignore[return-value]


def _apart(points: jax.Array, draws: jax.Array) -> jax.Array:
    """Say which points lie outside the draws by over half their range, in some coordinate."""
    low, high = draws.min(1, keepdims=True), draws.max(1, keepdims=True)
    return (abs(points - (low + high) / 2) > high - low).any(0)


def refute(points: jax.Array, parts: jax.Array, share: Array, last: Array) -> jax.Array:
    """Say whether the scouts among some points show that the draws have missed a mode.

    `parts` are those of `Target.parts`, split after the `share` of the rows that chose the mode.
    A `last` attempt is refuted only by a peak that would have mass however narrow it is.
    """
    n = n_draws(points.shape[1])
    heights = jnp.stack([parts[1], parts[1] + parts[2], parts.sum(0)])
    on_first, on_all, in_density = heights[:, n:] - heights[:, :n].max(1, keepdims=True)
    above = jnp.minimum(on_all, in_density) > FAR_ABOVE + last * NARROW_PEAK * len(points)
    as_high = (heights[1:, n:] > heights[1:, :n].mean(1, keepdims=True)).all(0)
    # The first rows misled if they put a scout over twice as far behind, row for row, as all do.
    misled = (share > 0) & (2 * share * on_all - on_first > FAR_ABOVE)
    return (above | (~last & (misled | (as_high & _apart(points[:, n:], points[:, :n]))))).any()
