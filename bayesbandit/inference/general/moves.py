"""Metropolis moves for a population of particles, which need no gradient and no tuning."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
# Moving stops once the particles keep no more than this much of their order in any coordinate.
FORGOTTEN = 0.15
# Descendants of a smaller share than this have no order to forget, so they get every move.
FEW = 0.05
JITTER = 64  # roundings, by which copies of a single particle begin to spread


class Walk(NamedTuple):
    """Particles after `number` moves.

    Attributes
    ----------
    memory
        What they keep of their first order, from 0 to 1, in the worst coordinate.
    drift
        How far they have moved as a whole, in standard errors, in the worst coordinate.
    """

    free: Array
    densities: Array
    number: Array
    acceptance: Array
    memory: Array
    drift: Array


def mix(
    parts: Callable[[Array], Array],
    power: Array,
    free: Array,
    densities: Array,
    share: Array,
    most: Array,
    key: Array,
) -> Walk:
    """Move particles (dimension, n) until they have forgotten where they began.

    The target's log density is the sum of the three `parts`, the last times `power`, and
    `densities` are those at the start. `share` of the particles were effective before resampling.
    """
    (dimension, n), dtype = free.shape, free.dtype
    mean = free.mean(1, keepdims=True)
    root = jnp.linalg.cholesky((free - mean) @ (free - mean).T / n)
    whiten = jax.scipy.linalg.solve_triangular(root, jnp.eye(dimension, dtype=dtype), lower=True)

    def log_target(densities: Array) -> Array:
        return densities[0] + densities[1] + power * densities[2]

    def log_student(x: Array) -> Array:
        return -(DEGREES + dimension) / 2 * jnp.log(DEGREES + ((whiten @ (x - mean)) ** 2).sum(0))

    def fitted(x: Array, noise: Array, uniform: Array) -> tuple[Array, Array]:
        """Propose from a Student-t with the particles' mean and covariance."""
        chi_square = -2 * jnp.log(uniform[: DEGREES // 2].prod(0))
        proposal = mean + root @ (noise * jnp.sqrt(DEGREES / chi_square)).astype(dtype)
        return proposal, log_student(x) - log_student(proposal)

    def differential(x: Array, noise: Array, uniform: Array) -> tuple[Array, Array]:
        """Step along the difference of two other particles (ter Braak, 2006)."""
        one, other = (x[:, (u * n).astype(jnp.int32) % n] for u in uniform[:2])
        size = BEST_STEP / (2 * dimension) ** 0.5 * jnp.exp(-SHRINKAGE * uniform[2] ** 3)
        size = jnp.where(uniform[2] < JUMPS, 1, size).astype(dtype)
        jitter = JITTER * jnp.finfo(dtype).eps * abs(mean) * noise
        return x + size * (one - other) + jitter, jnp.zeros(n, dtype)

    # Ranks are used, since a heavy tail has no variance. An unrelated draw falls on the same side
    # of a third one with chance 2/3.
    start = jnp.vstack([free, log_target(densities)])
    marks = jnp.roll(start, n // 2, 1)

    def move(walk: Walk) -> Walk:
        rng = JaxRandom(key, step=walk.number)
        noise, uniform = rng.normal(dimension, n)[..., 0], rng.uniform(DEGREES // 2 + 1, n)[..., 0]
        use_fitted = (walk.acceptance >= GOOD_ACCEPTANCE) | (walk.number % 2 == 0)
        proposal, correction = jax.lax.cond(
            use_fitted, fitted, differential, walk.free, noise, uniform
        )
        proposed = parts(proposal)
        gain = log_target(proposed) - log_target(walk.densities) + correction
        accepted = jnp.log(uniform[-1]) < gain
        free = jnp.where(accepted, proposal, walk.free)
        densities = jnp.where(accepted, proposed, walk.densities)
        now = jnp.vstack([free, log_target(densities)])
        side, first_side = jnp.sign(now - marks), jnp.sign(start - marks)
        same = (side == first_side).mean(1, dtype=dtype)
        drift = abs((side - first_side).mean(1)).max() * n**0.5
        # The density of a flat target has no order at all.
        same = same.at[-1].set(jnp.where((start[-1] == marks[-1]).mean() > FEW, 0, same[-1]))
        acceptance = jnp.where(use_fitted, accepted.mean(dtype=dtype), walk.acceptance)
        return Walk(free, densities, walk.number + 1, acceptance, 3 * same.max() - 2, drift)

    def unfinished(walk: Walk) -> Any:
        return (walk.number < most) & ((walk.memory > FORGOTTEN) | (share < FEW))

    one = jnp.ones((), dtype)
    return jax.lax.while_loop(unfinished, move, Walk(free, densities, jnp.int32(0), one, one, one))
