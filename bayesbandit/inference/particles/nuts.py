"""NumPyro's No-U-Turn sampler, compiled once and started from the last fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import HMCState, hmc

from bayesbandit.inference.fit import Fit
from bayesbandit.inference.particles import chains
from bayesbandit.inference.particles.fitting import Named, Previous, Refit
from bayesbandit.inference.particles.route import ParticleRoute
from bayesbandit.inference.particles.target import Target
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import as_key

LIVE_SAMPLES = 512
RUN_SAMPLES = 64  # a simulation averages over runs
DENSE_LATENTS = 64  # above this a dense mass matrix costs more than the gradient
WARMUP_DEPTH = 7  # longer trees are wasted while the mass matrix is still wrong
MAX_WARMUPS = 30  # each can shrink a scale a hundredfold, or travel thousands of sd
MAX_SCALE_CHANGE = 2.0  # warm-up ends when no scale changes by more than this factor
# A fit is repeated, with more thinning or smaller steps, while ESS / n is below this in some
# coordinate, or more than this share of the transitions diverge.
MIN_ESS_SHARE = 0.25
MAX_DIVERGENT_SHARE = 0.005
WORTH_A_RERUN = 1.5  # times the thinning; a smaller shortfall is made up in the next fit
RETRIES, MAX_RETRIES = 2, 4  # for chains that agree, and for those that do not
MAX_THINNING = 16
MAX_STEPS = 256  # leapfrog steps for each thinned draw, once the chains agree: seconds for a fit
CAUTION = 0.25  # what a retry after divergences multiplies the share of rejections by
MAX_CAUTION = 2  # times, from 0.8 to about 0.99
EASING = 0.5  # of those times, undone by a fit without divergences
MAX_R_HAT = 1.1  # the highest split R-hat that a last attempt may have
STATS = ("diverging", "energy", "lp", "acceptance_rate", "n_steps", "step_size")

_Carry: TypeAlias = tuple[HMCState, jax.Array, list[jax.Array]]
"""A chain's state, whether it has diverged since its last draw, and its records."""


@dataclass(frozen=True)
class NUTS(ParticleRoute):
    """NumPyro's NUTS, for models with many latents.

    Each row multiplies the draws' weights by its likelihood. When fewer than half of the draws are
    effective, the chains run again, from the last draws and the last mass matrix. Chains that mix
    slowly are run longer and thinned, and chains that diverge take smaller steps.

    Parameters
    ----------
    num_warmup
        The length of one round of warm-up. Rounds repeat until the mass matrix settles.
    num_samples
        Draws kept from each chain. By default 512, and 64 in each run of a simulation.
    num_chains
        At least 2, so that they can be compared.
    target_accept_prob, max_tree_depth
        As in `numpyro.infer.NUTS`.
    dense_mass
        By default, true up to 64 latents.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bb.NUTS(num_samples=1000).num_chains
    4
    """

    num_warmup: int = 50
    num_samples: int | None = None
    num_chains: int = 4
    target_accept_prob: float = 0.8
    max_tree_depth: int = 10
    dense_mass: bool | None = None

    route = "nuts"
    failure = (
        "The chains of NUTS do not agree. Write a hierarchical prior in its non-centred form, try "
        "inference='smc' if the posterior may have several modes, or raise num_samples."
    )

    def __post_init__(self) -> None:
        self.require("num_warmup", 20)
        self.require("num_chains", 2)
        self.require("max_tree_depth", 1)
        if self.num_samples is not None:
            self.require("num_samples", 32)
        if not 0 < self.target_accept_prob < 1:
            raise ValueError(
                f"target_accept_prob must lie between 0 and 1, not at {self.target_accept_prob!r}."
            )

    @property
    def chains(self) -> int:
        return self.num_chains

    def size(self, dimension: int, live: bool) -> int:
        return self.num_chains * (self.num_samples or (LIVE_SAMPLES if live else RUN_SAMPLES))

    def notes(self, target: Target, draws: jax.Array) -> tuple[Named, Named]:
        dense = len(draws) <= DENSE_LATENTS if self.dense_mass is None else self.dense_mass
        variance, one = chains.spread(draws) ** 2, jnp.ones((), draws.dtype)
        tuning = {"mass": jnp.diag(variance) if dense else variance, "step_size": one / 2}
        tuning |= {"thinning": one, "caution": 0 * one}
        return tuning, dict.fromkeys(STATS, jnp.zeros_like(draws[0]))

    def described(self, fit: Fit, draws: Sequence[Array], info: dict[str, np.ndarray]) -> Fit:
        shaped = {k: x.T.reshape(self.num_chains, -1, len(x)) for k, x in info.items()}
        kinds = {"diverging": bool, "n_steps": int}
        sample_stats: dict[str, np.ndarray] = {
            k: x.astype(kinds.get(k, float)) for k, x in shaped.items()
        }
        return replace(fit, sample_stats=sample_stats)

    def refit(self, target: Target, previous: Previous, key: jax.Array) -> Refit:
        key, start_key = jax.random.split(as_key(key))
        (dimension, n), dtype = previous.draws.shape, previous.draws.dtype
        points, allowed = chains.starts(target, previous, self.num_chains, start_key)
        draws = jnp.zeros((self.num_chains, n // self.num_chains, dimension), dtype)
        start = Round(
            points=points,
            tuning=previous.tuning,
            draws=draws,
            stats=jnp.zeros((*draws.shape[:2], len(STATS)), dtype),
            mean_lp=jnp.asarray(jnp.nan, dtype),
            sampling=previous.warm,
            number=jnp.int32(0),
            retries=jnp.int32(0),
            done=~allowed,
            ok=jnp.array(False),
        )
        last = jax.lax.while_loop(lambda at: ~at.done, partial(self._round, target, key), start)
        draws = jnp.where(allowed, last.draws.reshape(n, dimension).T, previous.draws)
        stats = dict(zip(STATS, last.stats.reshape(n, -1).T, strict=True))
        return Refit(draws, last.ok, last.tuning, stats)

    def _round(self, target: Target, key: jax.Array, at: "Round") -> "Round":
        """Warm up, draw if the warm-up has settled, and decide what comes next."""
        keys = jax.random.split(jax.random.fold_in(key, at.number), self.num_chains)
        draws, gradients, stats = jax.lax.map(
            lambda start: self._chain(target, at, *start), (at.points, keys)
        )
        # A round of warm-up alone records its second half.
        length = draws.shape[1]
        recorded = jnp.where(at.sampling, length, min(self.num_warmup // 2, length))
        share = (jnp.arange(length) < recorded) / (recorded * self.num_chains)
        weights = jnp.tile(share, self.num_chains).astype(draws.dtype)
        flat = draws.reshape(len(weights), -1), gradients.reshape(len(weights), -1)
        mass, change = chains.inverse_mass(*flat, weights, at.tuning["mass"])
        mean_lp = weights @ stats[..., STATS.index("lp")].ravel()
        # The log density of a draw varies by about the root of half the dimension.
        arrived = ~(abs(mean_lp - at.mean_lp) > 2 + draws.shape[2] ** 0.5)
        settled = ((change < MAX_SCALE_CHANGE) & arrived) | (at.number >= MAX_WARMUPS)

        step_size = jnp.median(stats[:, recorded - 1, STATS.index("step_size")])
        tuning = at.tuning | {"mass": mass, "step_size": step_size}
        effort, ok, enough = _judge(draws, stats, tuning["thinning"], tuning["caution"])
        return Round(
            points=draws[:, recorded - 1],
            tuning=tuning | {k: jnp.where(at.sampling, x, tuning[k]) for k, x in effort.items()},
            draws=draws,
            stats=stats,
            mean_lp=mean_lp,
            sampling=at.sampling | settled,
            number=at.number + 1,
            retries=at.retries + at.sampling,
            done=at.sampling & (enough | (at.retries >= jnp.where(ok, RETRIES, MAX_RETRIES))),
            ok=ok,
        )

    def _chain(
        self, target: Target, at: "Round", point: jax.Array, key: jax.Array
    ) -> list[jax.Array]:
        """Return one chain's draws, their gradients and their statistics."""
        tuning, warmup, length = at.tuning, self.num_warmup, at.draws.shape[1]
        start, transition = hmc(lambda x: -target.log_density(x), algo="NUTS")
        state = start(
            point,
            warmup,
            step_size=tuning["step_size"],
            inverse_mass_matrix=tuning["mass"],
            adapt_mass_matrix=False,
            dense_mass=tuning["mass"].ndim == 2,
            target_accept_prob=1 - (1 - self.target_accept_prob) * CAUTION ** tuning["caution"],
            max_tree_depth=(min(WARMUP_DEPTH, self.max_tree_depth), self.max_tree_depth),
            trajectory_length=None,
            rng_key=key,
        )
        thinning = jnp.where(at.sampling, tuning["thinning"], 1).astype(jnp.int32)
        first = jnp.where(at.sampling, warmup, warmup - min(warmup // 2, length))

        def step(number: jax.Array, carry: _Carry) -> _Carry:
            state, diverged, records = carry
            state, (slot, within) = transition(state), jnp.divmod(number - first, thinning)
            diverged = state.diverging | (diverged & (within > 0))
            stats = diverged, state.energy, -state.potential_energy, state.accept_prob
            effort = state.num_steps, state.adapt_state.step_size
            new = state.z, state.z_grad, jnp.array([*stats, *effort], point.dtype)
            slot = jnp.maximum(slot, 0)
            return state, diverged, [x.at[slot].set(y) for x, y in zip(records, new, strict=True)]

        blank = [jnp.zeros_like(x[0]) for x in (at.draws, at.draws, at.stats)]
        steps = warmup + at.sampling * length * thinning
        return jax.lax.fori_loop(0, steps, step, (state, jnp.array(False), blank))[2]


class Round(NamedTuple):
    """The chains between two rounds. `mean_lp` is their mean log density."""

    points: jax.Array
    tuning: Named
    draws: jax.Array
    stats: jax.Array
    mean_lp: jax.Array
    sampling: jax.Array
    number: jax.Array
    retries: jax.Array
    done: jax.Array
    ok: jax.Array


def _judge(
    draws: jax.Array, stats: jax.Array, thinning: jax.Array, caution: jax.Array
) -> tuple[Named, jax.Array, jax.Array]:
    """Return the next run's effort, whether the chains agree, and whether this run will do."""
    ess_share, r_hat = chains.convergence(draws)
    agreed = r_hat < MAX_R_HAT
    divergent, steps = (stats[..., STATS.index(name)].mean() for name in ("diverging", "n_steps"))
    slower = (divergent > MAX_DIVERGENT_SHARE * thinning) & (caution < MAX_CAUTION)
    affordable = jnp.where(agreed, jnp.floor(MAX_STEPS / steps), MAX_THINNING)
    needed = thinning * MIN_ESS_SHARE / ess_share
    needed = jnp.clip(needed, 1, jnp.clip(affordable, 1, MAX_THINNING))
    eased = jnp.maximum(caution - EASING * (divergent == 0), 0)
    caution = jnp.where(slower, jnp.floor(caution) + 1, eased)
    effort = {"thinning": jnp.ceil(needed), "caution": caution}
    return effort, agreed, agreed & ~slower & (needed < WORTH_A_RERUN * thinning)
