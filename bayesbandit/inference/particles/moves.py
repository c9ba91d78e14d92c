"""Metropolis moves for a population of particles, which need no gradient and no tuning."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import JaxRandom

# Of the Student-t proposal: tails heavier than most posteriors', at little cost in acceptance.
DEGREES = 6
# While this share of its proposals is accepted, nothing mixes faster, and it is used alone.
GOOD_ACCEPTANCE = 0.4
# The best random-walk step for a Gaussian is 2.38 / sqrt(dimension) sd (Roberts and others, 1997).
BEST_STEP = 2.38
# Steps are shrunk by up to exp(-SHRINKAGE), so that some suit the neck of a funnel.
SHRINKAGE = 4.0
JUMPS = 0.1  # the share of steps of a whole difference, which carry a particle between modes
# Moving stops once no coordinate has a higher rank correlation with its start.
TARGET_AUTOCORRELATION = 0.15
# Below this ESS / n the particles are copies of a few, and their ranks say nothing about mixing,
# so they get every move.
DEGENERATE_ESS_SHARE = 0.05
MAX_TIES = 0.05  # the share of equal log densities above which the target counts as flat
JITTER = 64  # roundings, by which copies of a single particle begin to spread


class Walk(NamedTuple):
    """Particles after `number` moves.

    Attributes
    ----------
    autocorrelation
        Their rank correlation with the start, from 0 to 1, in the worst coordinate.
    drift
        How far they have moved as a whole, in standard errors, in the worst coordinate.
    """

    draws: jax.Array
    densities: jax.Array
    number: jax.Array
    acceptance: jax.Array
    autocorrelation: jax.Array
    drift: jax.Array


def mix(
    parts: Callable[[jax.Array], jax.Array],
    power: jax.Array,
    draws: jax.Array,
    densities: jax.Array,
    ess_share: jax.Array,
    max_moves: jax.Array,
    key: Array,
) -> Walk:
    """Rejuvenate particles (dimension, n) until their autocorrelation is low.

    The target's log density is the sum of the three `parts`, the last times `power`, and
    `densities` are those at the start. `ess_share` is ESS / n before resampling.
    """
    (dimension, n), dtype = draws.shape, draws.dtype
    mean = draws.mean(1, keepdims=True)
    root = jnp.linalg.cholesky((draws - mean) @ (draws - mean).T / n)
    whiten = jax.scipy.linalg.solve_triangular(root, jnp.eye(dimension, dtype=dtype), lower=True)

    def log_target(densities: jax.Array) -> jax.Array:
        return densities[0] + densities[1] + power * densities[2]

    def log_student(x: jax.Array) -> jax.Array:
        return -(DEGREES + dimension) / 2 * jnp.log(DEGREES + ((whiten @ (x - mean)) ** 2).sum(0))

    def fitted(x: jax.Array, noise: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Propose from a Student-t with the particles' mean and covariance."""
        chi_square = -2 * jnp.log(uniform[: DEGREES // 2].prod(0))
        proposal = mean + root @ (noise * jnp.sqrt(DEGREES / chi_square)).astype(dtype)
        return proposal, log_student(x) - log_student(proposal)

    def differential(
        x: jax.Array, noise: jax.Array, uniform: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Step along the difference of two other particles (ter Braak, 2006)."""
        one, other = (x[:, (u * n).astype(jnp.int32) % n] for u in uniform[:2])
        size = BEST_STEP / (2 * dimension) ** 0.5 * jnp.exp(-SHRINKAGE * uniform[2] ** 3)
        size = jnp.where(uniform[2] < JUMPS, 1, size).astype(dtype)
        jitter = JITTER * jnp.finfo(dtype).eps * abs(mean) * noise
        return x + size * (one - other) + jitter, jnp.zeros(n, dtype)

    # Ranks are used, since a heavy tail has no variance. An unrelated draw falls on the same side
    # of a third one with chance 2/3.
    start = jnp.vstack([draws, log_target(densities)])
    pivots = jnp.roll(start, n // 2, 1)

    def move(walk: Walk) -> Walk:
        rng = JaxRandom(key, step=walk.number)
        noise, uniform = rng.normal(dimension, n)[..., 0], rng.uniform(DEGREES // 2 + 1, n)[..., 0]
        use_fitted = (walk.acceptance >= GOOD_ACCEPTANCE) | (walk.number % 2 == 0)
        proposal, correction = jax.lax.cond(
            use_fitted, fitted, differential, walk.draws, noise, uniform
        )
        proposed = parts(proposal)
        gain = log_target(proposed) - log_target(walk.densities) + correction
        accepted = jnp.log(uniform[-1]) < gain
        draws = jnp.where(accepted, proposal, walk.draws)
        densities = jnp.where(accepted, proposed, walk.densities)
        now = jnp.vstack([draws, log_target(densities)])
        side, first_side = jnp.sign(now - pivots), jnp.sign(start - pivots)
        same = (side == first_side).mean(1, dtype=dtype)
        drift = abs((side - first_side).mean(1)).max() * n**0.5
        # The density of a flat target has no ranks.
        flat = (start[-1] == pivots[-1]).mean() > MAX_TIES
        same = same.at[-1].set(jnp.where(flat, 0, same[-1]))
        acceptance = jnp.where(use_fitted, accepted.mean(dtype=dtype), walk.acceptance)
        return Walk(draws, densities, walk.number + 1, acceptance, 3 * same.max() - 2, drift)

    def unfinished(walk: Walk) -> jax.Array:
        correlated = walk.autocorrelation > TARGET_AUTOCORRELATION
        return (walk.number < max_moves) & (correlated | (ess_share < DEGENERATE_ESS_SHARE))

    one = jnp.ones((), dtype)
    return jax.lax.while_loop(unfinished, move, Walk(draws, densities, jnp.int32(0), one, one, one))
