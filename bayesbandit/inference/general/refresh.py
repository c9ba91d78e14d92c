"""Making and renewing the draws of one copy, in compiled code."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.inference.general import prior
from bayesbandit.inference.general.cloud import (
    WARM_KEPT,
    WARM_SHARE,
    Cloud,
    effective_share,
    systematic,
)
from bayesbandit.inference.general.method import Inference, Previous
from bayesbandit.inference.general.target import Data, Target, possible
from bayesbandit.model.model import Model
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import as_key

OK, IMPOSSIBLE, UNCONVERGED = range(3)


def first(
    method: Inference, n: int, model: Model, copy: Array, data: Data, key: Array
) -> tuple[Cloud, Array, bool, Array]:
    """Draw site by site.

    Also return the draws' log weights, whether those are all equal, and the arms' `resolution`.
    """
    target = Target(model, copy, data)
    keys = jax.random.split(as_key(key), n)
    free = jax.vmap(partial(prior.draw, target), out_axes=-1)(keys)
    log_prior = target.parts(free, 0, 0)[0]
    # A draw at the very edge of its support may have rounded to infinity.
    usable = jnp.isfinite(free).all(0) & (log_prior > -jnp.inf)
    direct = prior.is_direct(target, free[:, 0])
    if direct:
        free = free[:, systematic(usable * 1.0, 0.5, n)]
        log_weights = jnp.where(usable.any(), jnp.zeros(n), -jnp.inf)
    else:
        log_weights = possible(log_prior - jax.vmap(partial(prior.log_density, target), -1)(free))
    notes = jnp.zeros((), int), *method.notes(target, free)
    return (
        Cloud.fresh(target, free, jnp.zeros(n), *notes),
        log_weights,
        direct,
        prior.resolution(target, free),
    )


@partial(jax.jit, static_argnums=0)
def settle(
    method: Inference, model: Model, copy: Array, data: Data, cloud: Cloud, *rest: Array
) -> tuple[Cloud, Array]:
    """Turn the result of `first` into draws from the prior, given its log weights and a key."""
    (log_weights, key), target = rest, Target(model, copy, data)
    previous = Previous(cloud.free, log_weights, jnp.array(False), 0.0, cloud.free, cloud.tuning)
    return _wrap(target, cloud, method.settle(target, previous, key))


@partial(jax.jit, static_argnums=0)
def renew(
    method: Inference, model: Model, copy: Array, data: Data, cloud: Cloud, *rest: Array
) -> tuple[Cloud, Array]:
    """Replace a copy's draws, given draws of its prior and a key. Also say how that went."""
    (origin, key), target = rest, Target(model, copy, data)
    log_weights = possible(cloud.log_likelihood - cloud.base)
    warm = (effective_share(log_weights) >= WARM_SHARE) & (cloud.kept >= WARM_KEPT)
    previous = Previous(cloud.free, log_weights, warm, cloud.kept, origin, cloud.tuning)
    # Copies with the same history get the same draws, so that they tie.
    own = key.at[1].add(cloud.refits.astype(key.dtype) + 1)
    return _wrap(target, cloud, method.refit(target, previous, own))


def _wrap(target: Target, old: Cloud, refit: Any) -> tuple[Cloud, Array]:
    stats = {name: refit.stats[name] for name in old.stats}
    notes = old.refits + 1, refit.tuning, stats
    cloud = Cloud.fresh(target, refit.free, refit.log_likelihood, *notes)
    allowed = refit.log_likelihood > -jnp.inf
    status = jnp.where(refit.ok & jnp.isfinite(refit.free).all(), OK, UNCONVERGED)
    cloud = jax.tree.map(lambda new, like: jnp.asarray(new, like.dtype), cloud, old)
    return cloud, jnp.where(allowed.any(), status, IMPOSSIBLE)
