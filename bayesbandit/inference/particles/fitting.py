"""Making and renewing the draws of one block, in compiled code."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from bayesbandit.inference.particles import scouts
from bayesbandit.inference.particles.draws import (
    Particles,
    WeightedDraws,
    effective_share,
    systematic,
)
from bayesbandit.inference.particles.target import Position, Target, possible
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.sampling import draw_latents
from bayesbandit.numerics.arrays import Array, T
from bayesbandit.numerics.compiling import UNOPTIMISED, compiled
from bayesbandit.numerics.jax_random import JaxRandom, as_key

if TYPE_CHECKING:
    from bayesbandit.inference.particles.route import ParticleRoute

OK, IMPOSSIBLE, UNCONVERGED = range(3)
# The attempts at a fit: from the weighted draws, afresh, with more effort, from another start.
WARM, COLD, THOROUGH, ELSEWHERE = range(4)
# Weights with a smaller share of effective draws, or after more decay, may have missed part of the
# posterior, so the fit does not rely on them.
WARM_ESS_SHARE, WARM_DECAY = 0.15, 0.6
WARM_FITS = 7  # that a scout stays through; their kinds repeat every 8, so each is renewed in turn
ALARMING = 2.0  # a scout's log weight
# After any other fit, climbers look for another mode: in fewer steps where a run has few draws.
MAX_CLIMBS, DRAWS_PER_CLIMB, CLIMBED_ROWS = 24, 64, 2048
# A prior that cannot be sampled has a stand-in that reaches every order of magnitude up to about
# 1e9: directly on the real line, and through the exponential or the logistic function elsewhere.
REAL_SPREAD, BOUNDED_SPREAD = 8.0, 1.5

Named: TypeAlias = dict[str, jax.Array]
"""A route's tuning or info."""


class Previous(NamedTuple):
    """Where a fit starts.

    Attributes
    ----------
    draws, log_weights
        The draws so far (dimension, n), and their weights under the new evidence.
    attempt
        `WARM` if those weights still describe the posterior, or else one of the later attempts.
    prior_draws, scouts
        (dimension, n) and (dimension, scouts).
    extent
        How far from the origin a last attempt should start: (dimension, 1).
    """

    draws: jax.Array
    log_weights: jax.Array
    attempt: jax.Array
    prior_draws: jax.Array
    scouts: jax.Array
    extent: jax.Array | float
    tuning: Named

    @property
    def warm(self) -> jax.Array:
        return self.attempt == WARM

    def around_origin(self, key: jax.Array) -> jax.Array:
        """Return as many points as there are draws, where no link function has saturated."""
        rng = JaxRandom(~key[None], self.draws.dtype, step=1)
        return self.extent * scouts.around_origin(rng.normal(*self.draws.shape)[..., 0])


class Refit(NamedTuple):
    """Equally weighted draws (dimension, n), which may be used only if `ok`.

    Attributes
    ----------
    trail
        A point for each scout from the way to the draws, if there is more to it than its start.
    first_rows
        How many rows chose among the modes, if it was not all of them.
    """

    draws: jax.Array
    ok: jax.Array
    tuning: Named
    info: Named
    trail: jax.Array | None = None
    first_rows: Position = 0


class _Attempt(NamedTuple):
    """The result of the attempt before `number`. `parts` are those of `Target.parts`."""

    number: jax.Array
    ok: jax.Array
    points: jax.Array
    parts: jax.Array
    kept: jax.Array
    tuning: Named
    info: Named


def samples_directly(model: Model) -> bool:
    """Say whether drawing site by site follows the prior itself."""
    structure = model.structure
    plain = all(prior.sampler and not prior.scaled for prior in structure.priors.values())
    return plain and not structure.factors


def _spread(model: Model, name: str) -> float:
    return REAL_SPREAD if model.structure.priors[name].real else BOUNDED_SPREAD


def _draw(model: Model, names: list[str], given: Latents, key: Array, n: int) -> dict[str, Array]:
    """Draw some sites in unconstrained space. Those neither named nor given do not matter."""
    others = [name for name in model.structure.priors if name not in names]
    fixed = {**{name: jnp.ones((*model.shape_of(name), 1)) for name in others}, **given}
    keys = jax.random.key_data(jax.random.split(as_key(key), n)).T
    latents = draw_latents(
        model, keys, fixed, lambda name, z: scouts.around_origin(z, _spread(model, name))
    )
    return model.of_sites("unconstrain", names, latents)


def stand_in_density(target: Target, draws: jax.Array) -> jax.Array:
    """Return the log density that the draws of `first` follow, up to a constant."""
    model, total = target.model, jnp.asarray(0.0)
    latents = model.constrained(sites := target.space.split(draws))
    for name, x in sites.items():
        if model.structure.priors[name].sampler is None:
            total += scouts.origin_density(x, _spread(model, name))
        else:
            density = target.site_density(name, sites, latents, scaled=False)
            total += target.over_arms(name, density, x)
    return possible(total)


@compiled(static=2, options=UNOPTIMISED)
def first(route: "ParticleRoute", n: int, target: Target, key: Array) -> tuple[Particles, Array]:
    """Draw site by site, and also return the draws' log weights under the prior."""
    sites = _draw(target.model, [name for name, _, _ in target.space.sites], {}, key, n)
    for number, (name, own, _) in enumerate(target.space.sites):
        if own and target.space.arms > 1:
            spare = jax.random.normal(jax.random.fold_in(as_key(key), number), sites[name].shape)
            real = target.real.reshape(-1, *(1,) * (spare.ndim - 1))
            sites[name] = jnp.where(real, sites[name], spare)
    draws = jnp.asarray(target.space.join(sites))
    log_prior = target.parts(draws, 0, 0)[0]
    if samples_directly(target.model):
        # A draw at the very edge of its support may have rounded to infinity.
        usable = jnp.isfinite(draws).all(0) & (log_prior > -jnp.inf)
        draws = draws[:, systematic(usable * 1.0, 0.5, n)]
        log_weights = jnp.where(usable.any(), jnp.zeros(n), -jnp.inf)
    else:
        log_weights = possible(log_prior - stand_in_density(target, draws))
    tuning, info = route.notes(target, draws)
    far = scouts.send_out(draws, draws, draws, scouts.spaced(draws))
    points = jnp.hstack([draws, far.clip(*scouts.reach(draws, draws, target.locations))])
    baseline, fits = jnp.zeros(points.shape[1]), jnp.zeros((), int)
    return Particles(points, baseline, fits, {**tuning}, {**info}), log_weights


@compiled(options=UNOPTIMISED)
def own_given_shared(model: Model, shared: Latents, like: Latents, key: Array) -> dict[str, Array]:
    """Draw a new arm's own latents, which are shaped `like`, at each draw of the shared ones."""
    n = next(iter(like.values())).shape[-1]
    names = [name for name in model.structure.priors if name in like]
    return jax.tree.map(jnp.nan_to_num, _draw(model, names, shared, key, n))


@compiled(static=1)
def settle(
    route: "ParticleRoute", target: Target, start: Particles, log_weights: Array, key: Array
) -> tuple[Particles, Array]:
    """Turn the result of `first` into draws from the prior. Also say whether that worked."""
    start = jax.tree.map(jnp.asarray, start)
    draws, tuning = jnp.asarray(start.unconstrained), jax.tree.map(jnp.asarray, start.tuning)
    far = jnp.asarray(start.scouts)
    previous = Previous(
        draws, jnp.asarray(log_weights), jnp.int32(THOROUGH), draws, far, 1.0, tuning
    )
    refit = route.settle(target, previous, jnp.asarray(key))
    new = start.replace(
        points=jnp.hstack([refit.draws, far]),
        number=start.number + 1,
        tuning=refit.tuning,
        info=refit.info,
    )
    return _typed_as(start, new), refit.ok & jnp.isfinite(refit.draws).all()


@compiled(static=1)
def renew(
    route: "ParticleRoute", target: Target, draws: WeightedDraws, prior_draws: Array, key: Array
) -> tuple[WeightedDraws, Array]:
    """Fit a block again, until no scout refutes the fit. Also say how that went."""
    draws, prior = jax.tree.map(jnp.asarray, draws), jnp.asarray(prior_draws)
    old, n, size = draws.particles, prior.shape[1], target.data.size
    log_weights = possible(jnp.subtract(draws.log_likelihood, old.baseline))[:n]
    of_scouts, old_draws = draws.scout_log_weights, jnp.asarray(old.unconstrained)
    warm = (effective_share(log_weights) >= WARM_ESS_SHARE) & (draws.decay_since_fit >= WARM_DECAY)
    warm &= ~scouts.alarmed(jnp.exp(of_scouts).sum(), n)
    tuning, info = jax.tree.map(jnp.asarray, (old.tuning, old.info))
    slot, climbs = jnp.arange(len(of_scouts)), min(n // DRAWS_PER_CLIMB, MAX_CLIMBS)

    def rough_density(points: jax.Array) -> jax.Array:
        log_prior, _, on_some = target.parts(points, 0, jnp.minimum(size, CLIMBED_ROWS))
        return log_prior + jnp.maximum(size / CLIMBED_ROWS, 1) * on_some

    def attempt(before: _Attempt) -> _Attempt:
        number, far = before.number, before.points[:, n:]
        # Blocks with the same history get the same draws, so that they tie.
        own = jnp.asarray(key) + jnp.array([number, old.number + 1], key.dtype)
        highest = abs(far[:, before.parts.sum(0)[n:].argmax()])
        extent = jnp.where(target.locations & (number == ELSEWHERE), highest, 1).clip(1)
        previous = Previous(old_draws, log_weights, number, prior, far, extent[:, None], tuning)
        refit = route.refit(target, previous, own)
        trail = scouts.spaced(old_draws) if refit.trail is None else refit.trail
        bounds = scouts.reach(refit.draws, prior, target.locations)
        sent = scouts.send_out(refit.draws, prior, old_draws, trail)
        peak = scouts.climb(rough_density, refit.draws, bounds, climbs * ~previous.warm)
        stay = previous.warm & (slot > 0) & ((slot + old.number) % WARM_FITS > 0)
        # Scouts that have raised the alarm also stay, to judge the new draws.
        far = jnp.where(stay | (of_scouts > ALARMING), far, sent).at[:, 0].set(peak).clip(*bounds)
        points = jnp.hstack([refit.draws, far])
        parts = target.parts(points, refit.first_rows, size)
        fitted = refit.ok & jnp.isfinite(refit.draws).all() & (parts.sum(0)[:n] > -jnp.inf).any()
        share = refit.first_rows / jnp.maximum(size, 1)
        ok = fitted & ~scouts.refute(points, parts, share, number == ELSEWHERE)
        # A refuted attempt needs a new start, and a failed one more effort.
        if route.tries_harder:
            following = jnp.where(fitted, number + 1, jnp.maximum(number + 1, THOROUGH))
        else:
            following = jnp.where(fitted, jnp.maximum(number + 1, ELSEWHERE), ELSEWHERE + 1)
        notes = refit.tuning, {name: refit.info[name] for name in info}
        new = _Attempt(following, ok, points, parts, stay, *notes)
        return _typed_as(before, new)

    start = _Attempt(
        number=jnp.where(warm, WARM, COLD).astype(jnp.int32),
        ok=jnp.array(False),
        points=jnp.asarray(old.points),
        parts=jnp.zeros((3, old.points.shape[1]), old.points.dtype),
        kept=jnp.zeros(of_scouts.shape, bool),
        tuning=tuning,
        info=info,
    )
    last = jax.lax.while_loop(lambda at: ~at.ok & (at.number <= ELSEWHERE), attempt, start)

    # Only differences matter, and small numbers keep them when more is added.
    log_likelihood = last.parts[1] + last.parts[2]
    best = log_likelihood[:n].max()
    # A scout that stays keeps what it has gained, so that slow gains add up.
    gained = jnp.where(last.kept, of_scouts, -jnp.inf)
    ahead = jnp.maximum(scouts.first_log_weights(last.parts.sum(0)), gained)
    particles = Particles(
        last.points, log_likelihood, old.number + 1, {**last.tuning}, {**last.info}
    )
    new = WeightedDraws.even(particles, log_likelihood - best, ahead)
    some = (best > -jnp.inf) | (log_weights > -jnp.inf).any()
    return _typed_as(draws, new), jnp.where(last.ok, OK, jnp.where(some, UNCONVERGED, IMPOSSIBLE))


def _typed_as(like: T, new: T) -> T:
    return jax.tree.map(lambda x, old: jnp.asarray(x, old.dtype), new, like)
