"""Pairing a guide with a block's posterior, as a model and a guide for NumPyro's SVI."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer import init_to_feasible
from numpyro.infer.autoguide import AutoGuide

from bayesbandit.errors import ModelError
from bayesbandit.inference.particles.target import Target
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.source import ARM, model_keys
from bayesbandit.model.structure import LOG_FACTORS
from bayesbandit.numerics.arrays import Array
from bayesbandit.tracing.graph import Key

Params: TypeAlias = Mapping[str, jax.Array]


class Guided(NamedTuple):
    """A model and a guide without arguments. `draw(params, key)` gives an unconstrained point."""

    model: Callable[[], None]
    guide: Callable[[], object]
    draw: Callable[[Params, jax.Array], Array]


def autoguide_class(guide: object) -> type | None:
    """Return the class of an autoguide, which may be wrapped in `functools.partial`."""
    kind = guide.func if isinstance(guide, partial) else guide
    return kind if isinstance(kind, type) and issubclass(kind, AutoGuide) else None


def _flat(name: str, shape: tuple[int, ...]) -> Array:
    return numpyro.sample(name, dist.ImproperUniform(constraints.real, (), shape))


def automatic(
    make: Callable[..., AutoGuide], target: Target, loc: jax.Array, root: jax.Array
) -> Guided:
    """Fit an autoguide to u, where a point is `loc` + `root` u, with `root` a matrix or a vector.

    If these come from the last fit then u is nearly N(0, 1), so one learning rate suits all data.
    """

    def point(u: Array) -> Array:
        return loc + (root @ u if root.ndim == 2 else root * u)

    def model() -> None:
        u = _flat("u", loc.shape)
        if guide.prototype_trace is not None:  # the guide's first look needs only the shape
            numpyro.factor("density", target.log_density(point(u)))

    guide = make(model, init_loc_fn=init_to_feasible)
    return Guided(model, guide, lambda params, key: point(guide.sample_posterior(key, params)["u"]))


def _arguments(function: Callable[..., object], model: Model) -> dict[str, object]:
    """Return the model's arguments that a guide asks for, with placeholders for the data."""
    source, n_arms = model.source, model.n_arms
    shapes = source.shapes(n_arms, n_arms)
    data = [key for key in model_keys(shapes) if key[0] == "row"]
    inputs: dict[Key, jax.Array] = {key: jnp.ones(shapes[key].shape) for key in data}
    inputs[ARM] = jnp.arange(n_arms)
    settings = model.settings | {name: x[0] for name, x in model.arm_settings.items()}
    for name, x in settings.items():
        dtype = jax.dtypes.canonicalize_dtype(source.inputs[name][1])
        inputs["setting", name] = jnp.asarray(x).astype(dtype)
    arguments, asked = source.arguments(inputs, n_arms), inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in asked.values()):
        return arguments
    return {name: x for name, x in arguments.items() if name in asked}


def written(function: Callable[..., object], target: Target) -> Guided:
    """Fit a user's guide, which gets those of the model's arguments that it asks for."""
    bound = target.model
    guide, structure = partial(function, **_arguments(function, bound)), bound.structure
    shapes = {name: structure.sites[name].shape for name in structure.priors}

    def as_latents(values: Mapping[str, Array]) -> Latents:
        return {name: jnp.reshape(x, (*bound.shape_of(name), 1)) for name, x in values.items()}

    def model() -> None:
        latents = as_latents({name: _flat(name, shape) for name, shape in shapes.items()})
        priors = sum(bound.evaluate((*structure.outputs("log_prior"), LOG_FACTORS), latents))
        density = priors + target.taper(latents) + target.data.log_likelihood(bound, latents)
        numpyro.factor("_density", density.sum())

    def draw(params: Params, key: jax.Array) -> Array:
        sites = handlers.trace(handlers.substitute(handlers.seed(guide, key), params)).get_trace()
        for name, shape in shapes.items():
            if name not in sites or jnp.shape(sites[name]["value"]) != shape:
                raise ModelError(f"The guide must sample the latent {name!r}, with shape {shape}.")
        latents = as_latents({name: sites[name]["value"] for name in shapes})
        return target.space.join(bound.of_sites("unconstrain", shapes, latents))[:, 0]

    return Guided(model, guide, draw)
