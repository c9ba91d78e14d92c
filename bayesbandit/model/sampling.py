"""Drawing latents from a model's prior and rewards from its likelihood, while JAX traces."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution

from bayesbandit.model.model import Latents, Model
from bayesbandit.model.structure import Sampler, latents_of
from bayesbandit.model.trace import own_handlers
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.jax_random import as_key

StandIn = Callable[[str, jax.Array], jax.Array]
"""Turns a site's name and standard normal noise into unconstrained draws of it."""


def draw_latents(
    model: Model, keys: Array, given: Latents | None = None, stand_in: StandIn | None = None
) -> dict[str, Array]:
    """Draw the sites that are not `given` in their order, for keys (2, lanes), without factors."""
    structure, forms, fixed = model.structure, model.structure.forms(), dict(given or {})
    names = [name for name in structure.priors if name not in fixed]

    def sweep(_: object, drawn: dict[str, Array]) -> dict[str, Array]:
        drawn = dict(drawn)
        for name in names:
            drawn[name] = _draw_site(model, name, keys, fixed | drawn, stand_in)
        return drawn

    def needs(name: str) -> set[str]:
        return {k for key in structure.outputs("sampler", name) for k in latents_of(forms[key])}

    lanes = keys.shape[-1]
    start: dict[str, Array] = {name: jnp.ones((*model.shape_of(name), lanes)) for name in names}
    if not any(needs(name) & set(names[i:]) for i, name in enumerate(names)):
        return fixed | sweep(None, start)
    # Under NumPyro's `scan` a site depends on its own earlier steps. Each sweep settles one more.
    steps = max((structure.sites[name].shape or (1,))[0] for name in names)
    return fixed | jax.lax.fori_loop(0, steps, sweep, start)


def _draw_site(
    model: Model, name: str, keys: Array, latents: Latents, stand_in: StandIn | None
) -> Array:
    """Draw one site, given the other latents."""
    structure = model.structure
    site, prior = structure.sites[name], structure.priors[name]
    arms = model.index if site.own else jnp.zeros(1, int)
    keys = _split(keys, list(structure.priors).index(name), arms)

    def as_latent(x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x, -2, 0) if site.own else x[..., 0, :]

    if prior.sampler is not None:
        leaves = model.evaluate(prior.sampler.leaves, latents)
        return as_latent(_sample(prior.sampler, leaves, keys, site.shape))
    if stand_in is None:
        raise ValueError(f"The prior of {name!r} cannot be drawn from.")
    noise = _each(lambda key: jax.random.normal(as_key(key), prior.unconstrained_shape), keys)
    free = {name: stand_in(name, as_latent(noise))}
    others = {k: x for k, x in latents.items() if k != name}
    return model.of_sites("constrain", [name], others, unconstrained=free)[name]


def can_draw_rewards(model: Model) -> bool:
    structure = model.structure
    return structure.likelihood.sampler is not None or bool(structure.outputs("draw"))


def draw_rewards(
    model: Model,
    latents: Latents,
    keys: Array,
    *,
    context: Array | None = None,
    trials: Numeric = 1.0,
) -> Array:
    """Draw a reward for each arm and lane, with keys (2, arms, lanes) and data as in `evaluate`."""
    structure, likelihood = model.structure, model.structure.likelihood
    if likelihood.sampler is None:
        outputs = structure.outputs("draw")
        (draws,) = model.evaluate(outputs, latents, context=context, trials=trials, key=keys)
        return draws.astype(float)
    leaves = model.evaluate(likelihood.sampler.leaves, latents, context=context, trials=trials)
    return _sample(likelihood.sampler, leaves, keys, ())


def _split(keys: Array, number: int, arms: Array) -> jax.Array:
    def own(key: Array, arm: Array) -> jax.Array:
        return jax.random.key_data(jax.random.fold_in(jax.random.fold_in(as_key(key), number), arm))

    return jax.vmap(jax.vmap(own, (None, 0), -1), (-1, None), -1)(keys, arms)


def _each(function: Callable[..., jax.Array], keys: Array, *arrays: Array) -> jax.Array:
    """Map a function over the arms and the lanes of `keys`."""
    spread = [jnp.broadcast_to(x, x.shape[:-2] + keys.shape[-2:]) for x in arrays]
    return jax.vmap(jax.vmap(function, -1, -1), -1, -1)(keys, *spread)


def _sample(
    sampler: Sampler, leaves: Sequence[Array], keys: Array, shape: tuple[int, ...]
) -> jax.Array:
    def one(key: Array, *leaves: Array) -> jax.Array:
        fn = _with_whole_counts(jax.tree.unflatten(sampler.tree, leaves))
        with own_handlers():
            return jnp.reshape(fn.sample(as_key(key), sampler.sample_shape), shape).astype(float)

    return _each(one, keys, *leaves)


def _with_whole_counts(fn: Distribution) -> Distribution:
    """Make each `total_count` an integer, which NumPyro's samplers need and `trials` is not."""
    for name, part in vars(fn).items():
        if name == "total_count":
            fn.total_count = jnp.asarray(part).astype(int)
        elif isinstance(part, Distribution):
            _with_whole_counts(part)
    return fn
