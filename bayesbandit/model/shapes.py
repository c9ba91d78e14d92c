"""The shapes of a model's sites, and how they follow the number of arms or features."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.model.model import Model
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import float64_on_cpu

Shapes = dict[str, tuple[int, ...]]


def shapes_of(model: Model) -> Shapes:
    """Return the shapes in one copy of the latents, and of the deterministics that ignore rows."""
    one, two = (_shapes(model, rows) for rows in (1, 2))
    latent = model.program.shapes
    return {
        k: shape for k, shape in one.items() if k in latent or (two[k] == shape and k != "value")
    }


def _shapes(model: Model, rows: int) -> Shapes:
    def sites(settings: Any, arm: Array) -> dict[str, Array]:
        trace = model.replace(settings=settings).trace_rows(None, arm)
        return {k: jnp.asarray(x) for k, x in (trace.latents | trace.deterministics).items()}

    with float64_on_cpu():
        found = jax.eval_shape(sites, model.settings, np.zeros(rows, int))
    return {name: x.shape for name, x in found.items()}


def grown_shapes(model: Model, meaning: str) -> Shapes:
    """Return the shapes with one more arm or feature, or none if the model cannot run so."""
    program, settings = model.program, model.settings
    if meaning == "arm":
        program = dataclasses.replace(program, n_arms=program.n_arms + 1)
        settings = {name: np.concatenate([x, x[-1:]]) for name, x in settings.items()}
    else:
        program = dataclasses.replace(program, n_features=(program.n_features or 0) + 1)
    try:
        return _shapes(Model(program, settings), 1)
    except Exception:  # the user's function may fail in any way at a size that it does not expect
        return {}
