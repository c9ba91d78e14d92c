"""Sequential Monte Carlo: resample the particles and move them, tempering where needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.fit import Fit
from bayesbandit.inference.particles import scouts
from bayesbandit.inference.particles.draws import effective_share, relative, systematic
from bayesbandit.inference.particles.fitting import (
    COLD,
    ELSEWHERE,
    THOROUGH,
    Previous,
    Refit,
    stand_in_density,
)
from bayesbandit.inference.particles.moves import FEW_LATENTS, mix
from bayesbandit.inference.particles.route import ParticleRoute
from bayesbandit.inference.particles.target import Position, Target, possible
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import JaxRandom

# With at least half of them effective, a mean is within 0.15 sd by over four standard errors. With
# more than a few latents the moves mix less well in the tails, so the particles are doubled.
LIVE_PARTICLES = 2048
# A simulation averages over runs, so a run needs only enough to estimate a covariance.
RUN_PARTICLES_PER_LATENT = 64
MIN_RUN_PARTICLES = 256

STAGE_ESS_SHARE = 0.5  # ESS / n after a stage of tempering
# A stage travels about one sd, so this bounds how far the data may lie from the prior.
MAX_STAGES = 2000
SMALLEST_LOG_STEP = -700.0  # near the smallest float64
BISECTIONS = 12  # find a step within a fifth of its size
FIRST_ROWS = 256  # are tempered in first; the number then doubles, so most stages are cheap
# Particles that move as a whole, by more than this many standard errors, have fallen behind their
# target. Their stage is repeated, with a new proposal.
MAX_DRIFT = 3.5
MAX_CATCHING_UP = 20
# A posterior that accepts fewer proposals from its own Student-t has a funnel or a bent ridge,
# whose ends fill slowly. The last stage of a cold fit is then repeated.
BENT_ACCEPTANCE, SETTLING = 0.3, 10
GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread evenly, modulo 1
# The most moves in a stage and the highest autocorrelation after them: at first, and when thorough.
MAX_MOVES = (100, 1000)
MAX_AUTOCORRELATION = (0.6, 0.8)

Parts: TypeAlias = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
"""As `Target.parts`."""


@dataclass(frozen=True)
class SMC(ParticleRoute):
    """Weighted particles, for models with few latents.

    Each row multiplies the weights by its likelihood. When fewer than half of the particles are
    effective, they are resampled and moved by Metropolis steps until their autocorrelation
    is low. After a large or surprising batch they are tempered anew from the prior, through
    prior × likelihood^β. In a hierarchical model whose arms are conjugate given the shared
    latents, only those are moved, and the arms' own are drawn exactly.

    Parameters
    ----------
    num_particles
        For each arm of a per-arm model, or in all for a joint one. By default 2,048, or 4,096
        with more than 3 latents. A run of a simulation has 64 for each latent, from 256 to 2,048.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bb.SMC(num_particles=8192)
    SMC(num_particles=8192)
    """

    num_particles: int | None = None

    route = "smc"
    collapses = tries_harder = True
    failure = (
        "The particles did not reach the posterior or did not mix. Check that the prior covers the "
        "rewards and their units, or try inference='nuts'."
    )

    def __post_init__(self) -> None:
        if self.num_particles is not None:
            self.require("num_particles", 64)

    def size(self, dimension: int, live: bool) -> int:
        in_run = max(RUN_PARTICLES_PER_LATENT * dimension, MIN_RUN_PARTICLES)
        in_use = LIVE_PARTICLES if dimension <= FEW_LATENTS else 2 * LIVE_PARTICLES
        return self.num_particles or (in_use if live else min(in_run, LIVE_PARTICLES))

    def refit(self, target: Target, previous: Previous, key: jax.Array) -> Refit:
        # Draws of a vague prior may all lie where a link has saturated and the likelihood is flat.
        from_origin = ~previous.warm & (target.has_flat_prior ^ (previous.attempt == ELSEWHERE))
        start = jnp.where(from_origin, previous.around_origin(key), previous.prior_draws)

        def parts(draws: jax.Array, split: jax.Array, stop: jax.Array) -> jax.Array:
            plain = target.parts(draws, split, stop)
            bridged = partial(
                _bridged, draws=draws / previous.extent, log_density=scouts.origin_density
            )
            return jax.lax.cond(from_origin & (split == 0), bridged, lambda x: x, plain)

        return _temper(parts, target.data.size, previous._replace(prior_draws=start), key)

    def settle(self, target: Target, previous: Previous, key: jax.Array) -> Refit:
        def parts(draws: jax.Array, split: jax.Array, stop: jax.Array) -> jax.Array:
            return _bridged(target.parts(draws, 0, 0), draws, partial(stand_in_density, target))

        return _temper(parts, 0, previous, key)

    def described(self, fit: Fit, draws: Sequence[Array], info: dict[str, np.ndarray]) -> Fit:
        return replace(fit, diversity=np.array([len(np.unique(x[0])) / x.shape[-1] for x in draws]))


class Stage(NamedTuple):
    """Particles for prior × the rows before `split` × (the others before `stop`)^`power`.

    `trail` has a point for each scout, from any of the earlier stages with equal chance.
    """

    draws: jax.Array
    log_weights: jax.Array
    trail: jax.Array
    power: jax.Array
    split: jax.Array
    stop: jax.Array
    number: jax.Array
    autocorrelation: jax.Array
    lag: jax.Array


class _Bisection(NamedTuple):
    """Bounds on the logarithm of a step, and the next one to try."""

    low: jax.Array
    high: jax.Array
    tried: jax.Array
    number: jax.Array | int


def _bridged(
    parts: jax.Array, draws: jax.Array, log_density: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """Rearrange `Target.parts` so that tempering starts from another density than the prior."""
    start = log_density(draws).astype(parts.dtype)
    return jnp.stack([start, jnp.zeros_like(start), possible(parts.sum(0) - start)])


def _temper(parts: Parts, n_rows: Position, previous: Previous, key: jax.Array) -> Refit:
    """Temper from the weighted particles if they are warm, and otherwise from `prior_draws`."""
    dtype, size, warm = previous.draws.dtype, jnp.asarray(n_rows, jnp.int32), previous.warm
    first_rows = jnp.where((previous.attempt == COLD) & (size > FIRST_ROWS), FIRST_ROWS, 0)
    draws = jnp.where(warm, previous.draws, previous.prior_draws)
    stage = Stage(
        draws=draws,
        log_weights=jnp.where(warm, previous.log_weights, 0),
        trail=scouts.spaced(draws),
        power=warm.astype(dtype),
        split=jnp.int32(0),
        stop=jnp.where(first_rows > 0, first_rows, size).astype(jnp.int32),
        number=jnp.int32(0),
        autocorrelation=jnp.zeros((), dtype),
        lag=jnp.int32(0),
    )
    effort = (previous.attempt >= THOROUGH).astype(jnp.int32)
    moves, limit = jnp.array(MAX_MOVES)[effort], jnp.array(MAX_AUTOCORRELATION)[effort]

    settling = SETTLING * (~warm & (len(draws) > FEW_LATENTS))
    advance = partial(_advance, parts, size, moves, settling, key)

    def unfinished(stage: Stage) -> jax.Array:
        left = (stage.number == 0) | (stage.power < 1) | (stage.stop < size) | _lags(stage)
        return left & (stage.autocorrelation <= limit) & (stage.number < MAX_STAGES)

    last = jax.lax.while_loop(unfinished, advance, stage)
    ok = (last.power == 1) & (last.stop == size) & (last.autocorrelation <= limit)
    return Refit(last.draws, ok, {}, {}, last.trail, first_rows)


def _advance(
    parts: Parts, size: jax.Array, moves: jax.Array, settling: jax.Array, key: jax.Array, at: Stage
) -> Stage:
    """Raise the power as far as the weights allow, then resample and rejuvenate."""
    next_rows = (at.power == 1) & (at.stop < size) & ~_lags(at)
    split = jnp.where(next_rows, at.stop, at.split)
    stop = jnp.where(next_rows, jnp.minimum(2 * at.stop, size), at.stop)
    power = jnp.where(next_rows, 0, at.power)

    densities = parts(at.draws, split, stop)
    step = _step(densities[2], jnp.where(_lags(at), 0, 1 - power))
    log_weights = at.log_weights + jnp.where(step > 0, step * densities[2], 0)
    power = jnp.where(step == 1 - power, 1, power + step)

    rng = JaxRandom(key[None], step=at.number)
    index = systematic(relative(log_weights), rng.uniform()[0], len(log_weights))
    ess_share = effective_share(log_weights)
    walk = mix(
        lambda draws: parts(draws, split, stop),
        power,
        at.draws[:, index],
        densities[:, index],
        ess_share,
        jnp.where(ess_share > 0, moves, 0),
        rng.key_data(),
    )
    repeats, last = jnp.where(step > 0, 0, at.lag), (power == 1) & (stop == size)
    unsettled = last & (walk.acceptance < BENT_ACCEPTANCE) & (repeats < settling)
    lag = jnp.where((walk.drift > MAX_DRIFT) | unsettled, repeats + 1, 0).astype(jnp.int32)
    # A reservoir sample: this stage takes one place in every so many as there have been stages.
    passed = (jnp.arange(at.trail.shape[1]) + 1) * (at.number + 1) * GOLDEN % 1 * (
        at.number + 1
    ) < 1
    return Stage(
        draws=walk.draws,
        log_weights=jnp.zeros_like(log_weights),
        trail=jnp.where(passed, scouts.spaced(at.draws), at.trail),
        power=power,
        split=split,
        stop=stop,
        number=at.number + 1,
        autocorrelation=walk.autocorrelation,
        lag=lag,
    )


def _lags(stage: Stage) -> jax.Array:
    """Say whether the particles should catch up with this stage before the next."""
    return (stage.lag > 0) & (stage.lag <= MAX_CATCHING_UP)


def _step(log_likelihood: jax.Array, most: jax.Array) -> jax.Array:
    """Find the power up to `most` at which the possible particles have STAGE_ESS_SHARE."""
    wanted = STAGE_ESS_SHARE * (log_likelihood > -jnp.inf).mean()

    def halve(carry: _Bisection) -> _Bisection:
        low, high, tried, number = carry
        enough = effective_share(most * jnp.exp(tried) * log_likelihood) >= wanted
        low, high = jnp.where(enough, tried, low), jnp.where(enough, high, tried)
        return _Bisection(low, high, (low + high) / 2, number + 1)

    lowest = max(SMALLEST_LOG_STEP, float(np.log(jnp.finfo(most.dtype).tiny)))
    zero = jnp.zeros_like(most)

    def unfinished(at: _Bisection) -> jax.Array:
        return (at.low < 0) & (at.number <= BISECTIONS) & (most > 0)

    last = jax.lax.while_loop(unfinished, halve, _Bisection(zero + lowest, zero, zero, 0))
    return most * jnp.exp(last.low)
