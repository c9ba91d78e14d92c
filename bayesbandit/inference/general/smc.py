"""Sequential Monte Carlo: resample the particles and move them, tempering where needed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.general import marginal, prior
from bayesbandit.inference.general.cloud import effective_share, relative, systematic
from bayesbandit.inference.general.method import Inference, Previous, Refit
from bayesbandit.inference.general.moves import mix
from bayesbandit.inference.general.target import Target, possible
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import JaxRandom

# With at least half of them effective, a mean is within 0.15 sd by over four standard errors.
LIVE_PARTICLES = 2048
# With more latents than this the moves mix less well in the tails, so the particles are doubled.
FEW_LATENTS = 3
# A simulation averages over runs, so a run needs only enough to estimate a covariance.
RUN_PARTICLES_PER_LATENT = 64
MIN_RUN_PARTICLES = 256

STAGE_SHARE = 0.5  # of the particles stay effective in a stage of tempering
# A stage travels about one sd, so this bounds how far the data may lie from the prior.
MAX_STAGES = 2000
SMALLEST_LOG_STEP = -700.0  # near the smallest float64
BISECTIONS = 12  # find a step within a fifth of its size
FIRST_ROWS = 256  # are tempered in first; the number then doubles, so most stages are cheap
# Particles that move as a whole, by more than this many standard errors, have fallen behind their
# target. Their stage is repeated, with a new proposal.
STILL = 3.5
MAX_CATCHING_UP = 20
# For each attempt: the most moves in a stage, and how much of their order the particles may keep.
MAX_MOVES = (100, 1000)
MAX_MEMORY = (0.6, 0.8)


@dataclass(frozen=True)
class SMC(Inference):
    """Weighted particles, for models with few latents.

    Each row multiplies the weights by its likelihood. When fewer than half of the particles are
    effective, they are resampled and moved by Metropolis steps until they have forgotten where
    they were. After a large or surprising batch they are tempered anew from the prior, through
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

    def refit(self, target: Target, previous: Previous, key: Array) -> Refit:
        return marginal.integrated(self._refit, target, previous, key)

    def settle(self, target: Target, previous: Previous, key: Array) -> Refit:
        return marginal.integrated(self._settle, target, previous, key)

    def notes(self, target: Target, free: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        return marginal.notes(target), {}

    def _refit(self, target: Target, previous: Previous, key: Array) -> Refit:
        return _attempts(target.parts, target.data.size, previous, key)

    def _settle(self, target: Target, previous: Previous, key: Array) -> Refit:
        def parts(free: Array, split: Array, stop: Array) -> Array:
            stand_in = possible(jax.vmap(partial(prior.log_density, target), -1)(free))
            ratio = possible(target.parts(free, 0, 0)[0] - stand_in)
            return jnp.stack([stand_in, jnp.zeros_like(ratio), ratio])

        refit = _attempts(parts, 0, previous, key)
        return refit._replace(log_likelihood=jnp.where(refit.log_likelihood > -np.inf, 0, -np.inf))

    def findings(self, free: np.ndarray, stats: dict[str, np.ndarray]) -> dict[str, Any]:
        return {"diversity": np.array([len(np.unique(x[0])) / x.shape[-1] for x in free])}


class Stage(NamedTuple):
    """Particles for prior × the rows before `split` × (the others before `stop`)^`power`."""

    free: Array
    log_weights: Array
    log_likelihood: Array
    power: Array
    split: Array
    stop: Array
    number: Array
    memory: Array
    lag: Array


def _attempts(parts: Callable[..., Array], size: Array, previous: Previous, key: Array) -> Refit:
    """Temper from the weighted particles if they are warm, and failing that from the prior."""
    dtype, size = previous.free.dtype, jnp.asarray(size, jnp.int32)

    def attempt(carry: Any) -> Any:
        number, warm = carry[0], previous.warm & (carry[0] == 0)
        stage = Stage(
            free=jnp.where(warm, previous.free, previous.origin),
            log_weights=jnp.where(warm, previous.log_weights, 0),
            log_likelihood=previous.log_weights,
            power=warm.astype(dtype),
            split=jnp.int32(0),
            stop=jnp.where(warm | (number > 0), size, jnp.minimum(size, FIRST_ROWS)),
            number=jnp.int32(0),
            memory=jnp.zeros((), dtype),
            lag=jnp.int32(0),
        )
        moves, memory = jnp.array(MAX_MOVES)[number], jnp.array(MAX_MEMORY)[number]

        def unfinished(stage: Stage) -> Array:
            left = (stage.number == 0) | (stage.power < 1) | (stage.stop < size) | _lags(stage)
            return left & (stage.memory <= memory) & (stage.number < MAX_STAGES)

        advance = partial(_advance, parts, size, moves, key.at[0].add(number.astype(key.dtype)))
        last = jax.lax.while_loop(unfinished, advance, stage)
        ok = (last.power == 1) & (last.stop == size) & (last.memory <= memory)
        # More moves would not shorten a way that is too long.
        hopeless = (last.number == MAX_STAGES) & (size <= FIRST_ROWS)
        return number + 1 + hopeless, ok, last.free, last.log_likelihood

    _, ok, free, log_likelihood = jax.lax.while_loop(
        lambda carry: ~carry[1] & (carry[0] < len(MAX_MOVES)),
        attempt,
        (jnp.int32(0), jnp.array(False), previous.free, previous.log_weights),
    )
    return Refit(free, log_likelihood, ok, {}, {})


def _advance(
    parts: Callable[..., Array], size: Array, moves: Array, key: Array, at: Stage
) -> Stage:
    """Raise the power as far as the weights allow, then resample and move."""
    next_rows = (at.power == 1) & (at.stop < size) & ~_lags(at)
    split = jnp.where(next_rows, at.stop, at.split)
    stop = jnp.where(next_rows, jnp.minimum(2 * at.stop, size), at.stop)
    power = jnp.where(next_rows, 0, at.power)

    densities = parts(at.free, split, stop)
    step = _step(densities[2], jnp.where(_lags(at), 0, 1 - power))
    log_weights = at.log_weights + jnp.where(step > 0, step * densities[2], 0)
    power = jnp.where(step == 1 - power, 1, power + step)

    rng = JaxRandom(key[None], step=at.number)
    index = systematic(relative(log_weights), rng.uniform()[0], len(log_weights))
    share = effective_share(log_weights)
    walk = mix(
        lambda free: parts(free, split, stop),
        power,
        at.free[:, index],
        densities[:, index],
        share,
        jnp.where(share > 0, moves, 0),
        rng.key_data(),
    )
    even, log_likelihood = jnp.zeros_like(log_weights), walk.densities[1] + walk.densities[2]
    lag = jnp.where(walk.drift > STILL, jnp.where(step > 0, 0, at.lag) + 1, 0).astype(jnp.int32)
    return Stage(
        walk.free, even, log_likelihood, power, split, stop, at.number + 1, walk.memory, lag
    )


def _lags(stage: Stage) -> Array:
    """Say whether the particles should catch up with this stage before the next."""
    return (stage.lag > 0) & (stage.lag <= MAX_CATCHING_UP)


def _step(log_likelihood: Array, most: Array) -> Array:
    """Find the power up to `most` that keeps STAGE_SHARE of the possible particles effective."""
    wanted = STAGE_SHARE * (log_likelihood > -jnp.inf).mean()

    def halve(carry: Any) -> Any:
        low, high, tried, number = carry
        enough = effective_share(most * jnp.exp(tried) * log_likelihood) >= wanted
        low, high = jnp.where(enough, tried, low), jnp.where(enough, high, tried)
        return low, high, (low + high) / 2, number + 1

    lowest = max(SMALLEST_LOG_STEP, float(np.log(jnp.finfo(most.dtype).tiny)))
    zero = jnp.zeros_like(most)
    low, *_ = jax.lax.while_loop(
        lambda carry: (carry[0] < 0) & (carry[3] <= BISECTIONS) & (most > 0),
        halve,
        (zero + lowest, zero, zero, 0),
    )
    return most * jnp.exp(low)
