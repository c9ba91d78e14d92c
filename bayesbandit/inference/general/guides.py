"""Pairing a guide with a copy's posterior, as a model and a guide for NumPyro's SVI."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.infer import init_to_feasible
from numpyro.infer.autoguide import AutoGuide

from bayesbandit.errors import ModelError
from bayesbandit.inference.general.target import Target, log_prior
from bayesbandit.numerics.arrays import Array


class Pair(NamedTuple):
    """A model and a guide without arguments. `draw(params, key)` gives an unconstrained point."""

    model: Callable[[], None]
    guide: Callable[[], Any]
    draw: Callable[[Any, Array], Array]


def autoguide_class(guide: Any) -> type | None:
    """Return the class of an autoguide, which may be wrapped in `functools.partial`."""
    kind = guide.func if isinstance(guide, partial) else guide
    return kind if isinstance(kind, type) and issubclass(kind, AutoGuide) else None


def _flat(name: str, shape: tuple[int, ...]) -> Array:
    return numpyro.sample(name, dist.ImproperUniform(constraints.real, (), shape))


def automatic(make: Callable[..., Any], target: Target, loc: Array, root: Array) -> Pair:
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
    return Pair(model, guide, lambda params, key: point(guide.sample_posterior(key, params)["u"]))


def written(function: Callable[..., Any], target: Target) -> Pair:
    """Fit a user's guide, which gets those of the model's arguments that it asks for."""
    bound = target.model
    arguments: dict[str, Any] = {}
    arms = jnp.arange(bound.n_arms) if bound.joint else jnp.reshape(target.copy, 1)
    recording = dataclasses.replace(bound.program, function=arguments.update)
    bound.replace(program=recording).trace_rows(None, arms)
    asked = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in asked.values()):
        arguments = {name: x for name, x in arguments.items() if name in asked}
    guide, shapes = partial(function, **arguments), bound.program.shapes

    def model() -> None:
        trace = bound.trace_rows({name: _flat(name, shape) for name, shape in shapes.items()}, arms)
        numpyro.factor("_density", log_prior(trace) + target.data.log_likelihood(bound, trace))

    def draw(params: Any, key: Array) -> Array:
        sites = handlers.trace(handlers.substitute(handlers.seed(guide, key), params)).get_trace()
        for name, shape in shapes.items():
            if name not in sites or jnp.shape(sites[name]["value"]) != shape:
                raise ModelError(f"The guide must sample the latent {name!r}, with shape {shape}.")
        priors = bound.trace_rows({name: sites[name]["value"] for name in shapes}, arms).priors
        free = (biject_to(priors[k]["fn"].support).inv(priors[k]["value"]) for k in shapes)
        return jnp.concatenate([x.ravel() for x in free])

    return Pair(model, guide, draw)
