"""Running a model on every pair of a draw and a row."""

import math
from collections.abc import Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.diagnostics.samplers import SAMPLERS
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.sampling import can_draw_rewards, draw_rewards
from bayesbandit.model.source import TRIALS
from bayesbandit.model.structure import LOG_LIKELIHOOD, MEAN, VALUE
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.compiling import call_on_host, compiled
from bayesbandit.numerics.jax_random import as_key
from bayesbandit.numerics.random import NumpyRandom
from bayesbandit.tracing.graph import Key

# Draws and rows are padded to multiples of these, so that a sampler is seldom compiled again.
DRAWS_AT_ONCE, ROWS_AT_ONCE = 100, 512
ROWS_IN_CACHE = 2**15  # a long log is run in parts of at most this size
# Each row gets a copy of its arm's latents, so parts are smaller where there are many.
LATENTS_IN_CACHE, FEWEST_ROWS = 2**19, 128


def draw(posterior: LivePosterior, n: int, generator: np.random.Generator) -> Latents:
    """Draw every latent site `n` times."""
    return posterior.latents(NumpyRandom(generator, n))


def log_likelihood(model: Model, latents: Latents, rows: Rows) -> Array:
    """Return the log density of each row's reward: (draws, rows).

    That of a summary is the sum for all its rewards.
    """
    (density,) = _at_pairs(model, (LOG_LIKELIHOOD,), latents, rows.as_means())
    if rows.sd is None:
        return density
    scatter = np.nan_to_num(rows.sd**2) * (rows.trials - 1)
    return rows.totals(density) - scatter / noise(model, latents, rows) ** 2 / 2


def noise(model: Model, latents: Latents, rows: Rows) -> Array:
    """Return the sd of one reward under a Normal likelihood: (draws, rows)."""
    return _at_pairs(model, (("likelihood", "scale"),), latents, rows.as_means())[0]


def expected(model: Model, latents: Latents, rows: Rows) -> Array | None:
    """Return the mean of each row's reward, (draws, rows), or None if the likelihood has none."""
    structure, output = model.structure, _mean(model)
    if output is None:
        return None
    (mean,) = _at_pairs(model, (output,), latents, rows.as_means())
    if not np.isfinite(mean).all():
        return None
    return mean * rows.trials if structure.counts_successes else mean


def totals(model: Model | None, rows: Rows, x: Array) -> Array:
    """Turn something like the rewards, (..., rows), into sums over each row's trials.

    It is a mean in a summary, and under a model whose mean does not grow with the trials.
    """
    if model is None or "trials" not in model.structure.takes or (mean := _mean(model)) is None:
        return rows.totals(x)
    return rows.totals(x) if TRIALS in model.structure.graph.uses(mean) else x * rows.trials


def _mean(model: Model) -> Key | None:
    output = VALUE if model.structure.value_site is None else MEAN
    return output if output in model.structure.graph.outputs else None


def replicate(
    model: Model, latents: Latents, rows: Rows, generator: np.random.Generator
) -> Array | None:
    """Draw a new reward for each row, (draws, rows), or None if the likelihood has no sampler.

    Under a Bernoulli likelihood without `trials` it is the successes in the row's trials, and for a
    summary it is the mean.
    """
    structure, key = model.structure, NumpyRandom(generator).key_data()[0]
    kind, outputs = structure.likelihood.kind, structure.outputs("likelihood")
    if (sampler := SAMPLERS.get(kind)) is None:
        return _sampled(model, latents, rows, key) if can_draw_rewards(model) else None
    names = [name for _, name in cast(tuple[tuple[str, str], ...], outputs)]
    found = dict(zip(names, _at_pairs(model, outputs, latents, rows.as_means()), strict=True))
    if structure.counts_successes:
        found["total_count"] = np.asarray(rows.trials)
    if rows.sd is not None:
        found["scale"] = found["scale"] / np.sqrt(rows.totals(1.0))
    with np.errstate(all="ignore"):  # a vague prior may give infinities
        return np.asarray(sampler(generator, **found), float)


def _chunks(latents: Latents) -> Iterator[Latents]:
    n = next(iter(latents.values())).shape[-1]
    return (
        {k: x[..., i : i + DRAWS_AT_ONCE] for k, x in latents.items()}
        for i in range(0, n, DRAWS_AT_ONCE)
    )


def _at_pairs(model: Model, outputs: tuple[Key, ...], latents: Latents, rows: Rows) -> list[Array]:
    """Return some outputs as arrays (draws, rows)."""
    n_rows, draws = len(rows.arm), next(iter(latents.values())).shape[-1]
    results: list[np.ndarray] = [np.empty((draws, n_rows)) for _ in outputs]
    size = sum(math.prod(model.structure.sites[name].shape) for name in latents)
    fitting = LATENTS_IN_CACHE // (size * min(draws, DRAWS_AT_ONCE))
    step = min(max(fitting, FEWEST_ROWS), ROWS_IN_CACHE)
    for first in range(0, n_rows, step):
        some = slice(first, first + step)
        for i, chunk in enumerate(_chunks(latents)):
            for result, x in zip(results, model.at_rows(outputs, chunk, rows[some]), strict=True):
                result[i * DRAWS_AT_ONCE : (i + 1) * DRAWS_AT_ONCE, some] = x.T
    return [*results]


def _sampled(model: Model, latents: Latents, rows: Rows, key: Array) -> Array:
    n_rows, results = len(rows.arm), []
    rows = rows.filled()[np.arange(max(ROWS_AT_ONCE, 1 << (n_rows - 1).bit_length())) % n_rows]
    context = None if rows.context is None else rows.context[..., None]
    trials = np.asarray(rows.trials)[:, None]
    for number, chunk in enumerate(_chunks(latents)):
        n = next(iter(chunk.values())).shape[-1]
        own = model.take(
            {k: x[..., np.arange(DRAWS_AT_ONCE) % n] for k, x in chunk.items()}, rows.arm
        )
        rewards = call_on_host(_rewards, model.select(rows.arm), own, context, trials, key, number)
        results.append(rewards[:n_rows, :n].T)
    return np.vstack(results)


@compiled()
def _rewards(
    model: Model, latents: Latents, context: Array | None, trials: Array, key: Array, number: int
) -> Array:
    keys = jax.random.split(jax.random.fold_in(as_key(key), number), (model.n_arms, DRAWS_AT_ONCE))
    return draw_rewards(
        model,
        latents,
        jnp.moveaxis(jax.random.key_data(keys), -1, 0),
        context=context,
        trials=trials,
    )
