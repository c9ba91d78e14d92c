"""Catching an index that is out of range, which JAX would silently clamp."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from bayesbandit.model.model import Model
from bayesbandit.model.trace import parameters
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import float64_on_cpu, padded


def index_error(model: Model, latents: Any, *rows: Array) -> Any:
    """Run a model on some rows while JAX traces. The result's `get()` is a message or None."""

    def run() -> Any:
        trace = model.trace_rows(latents, *rows)
        return parameters(trace.likelihood), trace.deterministics

    return checkify.checkify(run, checkify.index_checks)()[0]


def check_context(model: Model, context: np.ndarray) -> None:
    """Raise if a model takes an index from `context` (features, rows) that is out of range."""
    with float64_on_cpu():
        message = _context_error(model, padded(np.unique(context, axis=1))).get()
    if message:
        raise ValueError(f"The model takes an index from the context: {message.strip()}")


@jax.jit
def _context_error(model: Model, context: Array) -> Any:
    rows = context.shape[1]
    return jax.vmap(lambda arm: index_error(model, None, jnp.full(rows, arm), context.T))(
        jnp.arange(model.n_arms)
    )
