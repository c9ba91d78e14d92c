"""Metropolis moves for a population of particles, until they have forgotten their start."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.particles import proposals
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import JaxRandom

# While this share of the first kind's proposals is accepted, nothing mixes faster, and it is used
# alone. Otherwise the kinds take turns.
KINDS = proposals.independent, proposals.differential, proposals.sliced
GOOD_ACCEPTANCE = 0.4
FEW_LATENTS = 3  # up to which the first two kinds reach every tail, so the last is not compiled
# Moving stops once no coordinate has a higher rank correlation with its start.
TARGET_AUTOCORRELATION = 0.15
# Below this ESS / n the particles are copies of a few, and their ranks say nothing about mixing,
# so they get every move.
DEGENERATE_ESS_SHARE = 0.05
MAX_TIES = 0.05  # the share of equal log densities above which the target counts as flat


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
    whole = proposals.Student.fitted(draws, jnp.full(n, 1 / n, dtype))
    kinds = [partial(kind, whole) for kind in (KINDS if dimension > FEW_LATENTS else KINDS[:2])]

    def log_target(densities: jax.Array) -> jax.Array:
        return densities[0] + densities[1] + power * densities[2]

    # Ranks are used, since a heavy tail has no variance. An unrelated draw falls on the same side
    # of a third one with chance 2/3.
    start = jnp.vstack([draws, log_target(densities)])
    pivots = jnp.roll(start, n // 2, 1)

    def move(walk: Walk) -> Walk:
        rng = JaxRandom(key, step=walk.number)
        noise = rng.normal(dimension, n)[..., 0]
        uniform = rng.uniform(proposals.UNIFORMS + 1, n)[..., 0]
        kind = jnp.where(walk.acceptance >= GOOD_ACCEPTANCE, 0, walk.number % len(kinds))
        proposal, correction = jax.lax.switch(kind, kinds, walk.draws, noise, uniform[:-1])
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
        acceptance = jnp.where(kind == 0, accepted.mean(dtype=dtype), walk.acceptance)
        return Walk(draws, densities, walk.number + 1, acceptance, 3 * same.max() - 2, drift)

    def unfinished(walk: Walk) -> jax.Array:
        correlated = walk.autocorrelation > TARGET_AUTOCORRELATION
        return (walk.number < max_moves) & (correlated | (ess_share < DEGENERATE_ESS_SHARE))

    one = jnp.ones((), dtype)
    return jax.lax.while_loop(unfinished, move, Walk(draws, densities, jnp.int32(0), one, one, one))
