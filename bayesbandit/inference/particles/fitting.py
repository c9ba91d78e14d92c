"""Making and renewing the draws of one block, in compiled code."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from bayesbandit.inference.particles.draws import (
    Particles,
    WeightedDraws,
    effective_share,
    systematic,
)
from bayesbandit.inference.particles.target import Target, possible
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.sampling import draw_latents
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.compiling import UNOPTIMISED, compiled
from bayesbandit.numerics.jax_random import as_key

if TYPE_CHECKING:
    from bayesbandit.inference.particles.route import ParticleRoute

OK, IMPOSSIBLE, UNCONVERGED = range(3)
# Weights with a smaller share of effective draws, or after more decay, may have missed part of the
# posterior, so the fit does not rely on them.
WARM_ESS_SHARE, WARM_DECAY = 0.15, 0.6
# A prior that cannot be sampled has the stand-in sinh(spread × N(0, 1)), which reaches every order
# of magnitude up to about 1e9: directly on the real line, and through the exponential or the
# logistic function elsewhere.
REAL_SPREAD, BOUNDED_SPREAD = 8.0, 1.5

Named: TypeAlias = dict[str, jax.Array]
"""A route's tuning or info."""


class Previous(NamedTuple):
    """Where a fit starts.

    Attributes
    ----------
    draws, log_weights
        The draws so far (dimension, n), and their weights under the new evidence.
    warm
        Whether those weights still describe the posterior.
    prior_draws
        (dimension, n)
    """

    draws: jax.Array
    log_weights: jax.Array
    warm: jax.Array
    prior_draws: jax.Array
    tuning: Named


class Refit(NamedTuple):
    """Equally weighted draws (dimension, n), which may be used only if `ok`."""

    draws: jax.Array
    log_likelihood: jax.Array
    ok: jax.Array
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
    latents = draw_latents(model, keys, fixed, lambda name, z: jnp.sinh(_spread(model, name) * z))
    return model.of_sites("unconstrain", names, latents)


def stand_in_density(target: Target, draws: jax.Array) -> jax.Array:
    """Return the log density that the draws of `first` follow, up to a constant."""
    model, total = target.model, jnp.asarray(0.0)
    latents = model.constrained(sites := target.space.split(draws))
    for name, x in sites.items():
        prior = model.structure.priors[name]
        if prior.sampler is None:
            terms = (jnp.arcsinh(x) / _spread(model, name)) ** 2 + jnp.log1p(x * x)
            total -= terms.reshape(-1, x.shape[-1]).sum(0) / 2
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
    return Particles(draws, jnp.zeros(n), jnp.zeros((), int), {**tuning}, {**info}), log_weights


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
    """Turn the result of `first` into draws from the prior. Also say how that went."""
    draws, tuning = jax.tree.map(jnp.asarray, (start.unconstrained, start.tuning))
    previous = Previous(draws, jnp.asarray(log_weights), jnp.array(False), draws, tuning)
    return _wrapped(start, route.settle(target, previous, jnp.asarray(key)))


@compiled(static=1)
def renew(
    route: "ParticleRoute", target: Target, draws: WeightedDraws, prior_draws: Array, key: Array
) -> tuple[Particles, Array]:
    """Fit a block again. Also say how that went."""
    old = draws.particles
    log_weights = possible(jnp.subtract(draws.log_likelihood, old.log_likelihood))
    warm = (effective_share(log_weights) >= WARM_ESS_SHARE) & (draws.decay_since_fit >= WARM_DECAY)
    start, prior, tuning = jax.tree.map(jnp.asarray, (old.unconstrained, prior_draws, old.tuning))
    previous = Previous(start, log_weights, warm, prior, tuning)
    # Blocks with the same history get the same draws, so that they tie.
    own = jnp.asarray(key).at[1].add(old.number.astype(key.dtype) + 1)
    return _wrapped(old, route.refit(target, previous, own))


def _wrapped(old: Particles, refit: Refit) -> tuple[Particles, Array]:
    # Only differences matter, and small numbers keep them when more is added.
    relative = refit.log_likelihood - refit.log_likelihood.max()
    new = Particles(
        unconstrained=refit.draws,
        log_likelihood=jnp.maximum(relative, jnp.finfo(refit.draws.dtype).min),
        number=old.number + 1,
        tuning={**refit.tuning},
        info={name: refit.info[name] for name in old.info},
    )
    status = jnp.where(refit.ok & jnp.isfinite(refit.draws).all(), OK, UNCONVERGED)
    new = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), new, old)
    return new, jnp.where((refit.log_likelihood > -jnp.inf).any(), status, IMPOSSIBLE)
