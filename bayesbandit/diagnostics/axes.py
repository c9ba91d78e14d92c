"""Which axes of a model's sites run over the arms, and which over the features.

A size that matches is not enough. The axis must grow when the model is given one more arm or
feature, or each arm or feature must reach the reward through its own entry alone.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.diagnostics.predictive import Latents
from bayesbandit.model.model import Model
from bayesbandit.model.shapes import grown_shapes, shapes_of
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import compiled

PROBED = 8  # entries of an axis, spread over its length


def meanings(model: Model, latents: Latents) -> dict[str, list[str | None]]:
    """Return "arm", "feature" or None for each axis of each site, given some valid draws."""
    shapes, program = shapes_of(model), model.program
    found: dict[str, list[str | None]] = {name: [None] * len(x) for name, x in shapes.items()}
    sizes = {"arm": model.n_arms if model.joint else None, "feature": program.n_features}
    for meaning, size in sizes.items():
        axes = [(k, i) for k, shape in shapes.items() for i, n in enumerate(shape) if n == size]
        if size is None or not axes:
            continue
        grown = grown_shapes(model, meaning)
        certain = [(k, i) for k, i in axes if grown.get(k, ())[i : i + 1] == (size + 1,)]
        if size > 1 and (others := [x for x in axes if x not in certain and x[0] in latents]):
            reached = _reached(model, latents, meaning, size)
            certain += [(name, axis) for name, axis in others if _own(*reached[name], axis)]
        for name, axis in certain:
            found[name][axis] = found[name][axis] or meaning
    return found


def _reached(
    model: Model, latents: Latents, meaning: str, size: int
) -> dict[str, tuple[Array, Array]]:
    """Return some arms or features, and for each the entries of a latent that a row depends on."""
    entries = np.unique(np.linspace(0, size - 1, PROBED).astype(int))
    point = {name: x[..., 0] if model.joint else x[0, ..., 0] for name, x in latents.items()}

    def outputs(point: Latents, entry: Array, model: Model) -> Array:
        if meaning == "arm":
            trace = model.trace(point, entry)
        else:
            trace = model.trace(point, jnp.int32(0), jax.nn.one_hot(entry, size))
        return trace.value.sum() + trace.log_likelihood(jnp.ones(1)).sum()

    arguments = point, entries, model
    slopes = compiled(jax.vmap(jax.grad(outputs), (None, 0, None)), *arguments)(*arguments)
    return {name: (entries, x != 0) for name, x in slopes.items()}


def _own(entries: Array, reached: Array, axis: int) -> bool:
    along = np.moveaxis(reached, axis + 1, 1)
    along = along.reshape(*along.shape[:2], -1).any(-1)
    return np.array_equal(along, entries[:, None] == np.arange(along.shape[1]))
