"""Running a model on every pair of a draw and a row."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.general.prior import is_sampled
from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.trace import Trace
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import float64_on_cpu
from bayesbandit.numerics.jax_random import as_key
from bayesbandit.numerics.random import NumpyRandom

Latents = Mapping[str, Array]
"""Draws of each site, with the draws on the last axis."""

# Draws and rows are padded to multiples of these, so that a model is seldom compiled again.
DRAWS_AT_ONCE, ROWS_AT_ONCE = 100, 512
LARGEST_RATE = 1e18  # NumPy's Poisson sampler refuses more
BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
BINOMIAL = (dist.BinomialProbs, dist.BinomialLogits)


def draw(posterior: Posterior, n: int, generator: np.random.Generator) -> Latents:
    """Draw every latent site `n` times."""
    return posterior.latents(NumpyRandom(generator, n))


def size(model: Model) -> int:
    """Return how many numbers one draw of all latents and values holds."""
    return model.copies * sum(map(math.prod, model.program.shapes.values())) + model.n_arms


def log_likelihood(model: Model, latents: Latents, rows: Rows) -> Array:
    """Return the log density of each row's reward: (draws, rows)."""
    return _at_pairs(_density, model, latents, rows, np.zeros(2, np.uint32))


def replicate(
    model: Model, latents: Latents, rows: Rows, generator: np.random.Generator
) -> Array | None:
    """Draw a new reward for each row, (draws, rows), or None if the likelihood has no sampler.

    Under a Bernoulli likelihood without `trials` it is the successes in the row's trials.
    """
    key = NumpyRandom(generator).key_data()[0]
    try:
        parts = _at_pairs(_sample, model, latents, rows, key)
    except NotImplementedError:
        return None
    if "rate" in parts:
        return generator.poisson(np.fmin(parts["rate"], LARGEST_RATE)) * 1.0
    if "probs" in parts:
        chance = np.fmax(np.fmin(parts["probs"], 1), 0)
        return generator.binomial(parts["tries"].astype(np.int64), chance) * 1.0
    return parts["reward"]


def _density(model: Model, trace: Trace, row: Rows, key: Array) -> Array:
    return trace.log_likelihood(row.reward[None])


def _sample(model: Model, trace: Trace, row: Rows, key: Array) -> dict[str, Array]:
    fn = trace.likelihood
    # NumPy draws counts: JAX's samplers take seconds to compile, and round large rates.
    if type(fn) is dist.Poisson:
        return {"rate": fn.rate}
    if type(fn) in BINOMIAL:
        return {"probs": fn.probs, "tries": fn.total_count}
    if type(fn) in BERNOULLI:
        return {"probs": fn.probs, "tries": 1 if "trials" in model.program.takes else row.trials}
    own = "sample" in vars(type(fn)) and type(fn) is not dist.MaskedDistribution
    if not (own or is_sampled(fn)):
        raise NotImplementedError
    return {"reward": fn.sample(key)}


def _at_pairs(
    read: Callable[..., Any], model: Model, latents: Latents, rows: Rows, key: Array
) -> Any:
    """Return `read`'s numbers as arrays (draws, rows)."""
    n_rows, n_draws = len(rows.arm), next(iter(latents.values())).shape[-1]
    padded = np.arange(max(ROWS_AT_ONCE, 1 << (n_rows - 1).bit_length())) % n_rows
    trials = np.broadcast_to(rows.trials, n_rows)
    rows = Rows(rows.arm.astype(int), rows.reward, rows.context, trials, trials)[padded]
    blocks = []
    for start in range(0, n_draws, DRAWS_AT_ONCE):
        numbers = start + np.arange(DRAWS_AT_ONCE)
        some = {name: np.moveaxis(x, -1, 0)[numbers % n_draws] for name, x in latents.items()}
        with float64_on_cpu():
            block = _block(read, model, some, rows, key, numbers)
        blocks.append(jax.tree.map(lambda x: np.asarray(x)[:, :n_rows].copy(), block))
    return jax.tree.map(lambda *parts: np.vstack(parts)[:n_draws], *blocks)


@partial(jax.jit, static_argnums=0)
def _block(
    read: Callable[..., Any], model: Model, latents: Latents, rows: Rows, key: Array, numbers: Array
) -> Any:
    def at_row(latents: Latents, row: Rows, key: Array) -> Any:
        own = latents if model.joint else {name: x[row.arm] for name, x in latents.items()}
        trace = model.trace(own, row.arm, row.context, row.trials)
        return jax.tree.map(
            lambda x: jnp.asarray(x, float).reshape(()), read(model, trace, row, key)
        )

    def at_draw(one: tuple[Latents, Array]) -> Any:
        own = jax.random.fold_in(as_key(key), one[1])
        return jax.vmap(at_row, (None, -1, 0))(one[0], rows, jax.random.split(own, len(rows.arm)))

    return jax.lax.map(at_draw, (latents, numbers))
