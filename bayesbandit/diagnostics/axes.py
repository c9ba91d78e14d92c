"""Which axes of a model's sites run over the arms, and which over the features.

A size that matches is not enough. The axis must grow when the model is given one more arm or
feature, or each arm or feature must reach the reward through its own entry alone.
"""

import jax
import numpy as np

from bayesbandit.model.model import Latents, Model
from bayesbandit.model.structure import LOG_LIKELIHOOD, VALUE, ModelStructure
from bayesbandit.tracing.graph import Key
from bayesbandit.tracing.running import call

PROBED_ENTRIES = 8  # entries of an axis, spread over its length


def roles(model: Model, latents: Latents) -> dict[str, list[str | None]]:
    """Return "arm", "feature" or None for each axis of each site, given some valid draws."""
    sites = model.structure.sites
    found = {name: list(site.axes) for name, site in sites.items()}
    for role, size in {
        "arm": model.n_arms * model.structure.sees_index,
        "feature": model.n_features or 0,
    }.items():
        axes = [
            (k, i)
            for k in latents
            for i, n in enumerate(sites[k].shape)
            if n == size > 1 and not found[k][i]
        ]
        if axes:
            entries, depends = _dependence(model, latents, role, size)
            for name, axis in axes:
                found[name][axis] = role if _is_one_to_one(entries, depends[name], axis) else None
    for name, site in sites.items():
        if site.own:
            found[name].insert(site.arm_axis or 0, "arm")
    return found


def _dependence(
    model: Model, latents: Latents, role: str, size: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return some arms or features, and for each the entries of a latent that a row depends on."""
    entries = np.unique(np.linspace(0, size - 1, PROBED_ENTRIES).astype(int))
    arms, context = (
        (entries, None)
        if role == "arm"
        else (0 * entries, 1.0 * (np.arange(size)[:, None] == entries)[..., None])
    )
    point = model.take({name: x[..., :1] for name, x in latents.items()}, arms)
    gradients = model.select(arms).evaluate(_gradients, point, context=context, reward=1.0)
    depends = (
        np.broadcast_to(
            np.moveaxis(np.asarray(x)[..., 0], -1, 0) != 0, (len(entries), *x.shape[:-2])
        )
        for x in gradients
    )
    return entries, dict(zip(model.structure.priors, depends, strict=True))


def _gradients(structure: ModelStructure, inputs: dict[Key, jax.Array]) -> dict[Key, jax.Array]:
    point = {("latent", name): inputs["latent", name] for name in structure.priors}
    gradients = jax.grad(lambda x: sum(call(structure.graph, (VALUE, LOG_LIKELIHOOD), inputs | x)))(
        point
    )
    return {key: gradients[key] for key in point}


def _is_one_to_one(entries: np.ndarray, depends: np.ndarray, axis: int) -> bool:
    along = np.moveaxis(depends, axis + 1, 1)
    used = along.reshape(*along.shape[:2], -1).any(-1)
    return np.array_equal(used, entries[:, None] == np.arange(along.shape[1]))
