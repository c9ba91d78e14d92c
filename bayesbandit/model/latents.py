"""Giving each latent site its value while a model runs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.distributions import biject_to

from bayesbandit.model.trace import is_discrete
from bayesbandit.numerics.arrays import Array


class Drawn(NamedTuple):
    """Stands for latents that `sample(distribution, key, sample_shape)` draws site by site."""

    key: Array
    sample: Callable[..., Array] = lambda fn, key, sample_shape: fn.sample(key, sample_shape)


def fill(latents: Any, unconstrained: bool, drawn: Iterator[int], site: dict[str, Any]) -> Array:
    """Give a latent site its value, or None for any other site."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    fn, sample_shape = site["fn"], site["kwargs"]["sample_shape"]
    if latents is None:
        like = jnp.zeros(fn.shape(sample_shape))
        return fn.support.feasible_like(like.astype(int) if is_discrete(fn.support) else like)
    step = site["infer"].get("_scan_current_index")  # set inside NumPyro's `scan`
    if isinstance(latents, Drawn):
        key = jax.random.fold_in(latents.key, next(drawn))
        key = key if step is None else jax.random.fold_in(key, step)
        return latents.sample(fn, key, sample_shape)
    value = latents[site["name"]] if step is None else latents[site["name"]][step]
    return biject_to(fn.support)(value) if unconstrained else value
