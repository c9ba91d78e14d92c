"""The spread that is assumed among rewards that are all the same."""

import numpy as np

from bayesbandit.model.model import Latents, Model

SCALE = "likelihood", "scale"
# A resolution is this share of a noise scale that the prior thinks this unlikely to be undercut.
FINE, UNLIKELY = 0.03, 0.01
# That scale is 0.02 of the median if the prior's density is positive at 0, as a HalfNormal's is.
REACHES_ZERO = 0.05


def resolution(model: Model, prior_draws: Latents) -> np.ndarray:
    """Return the deviation (arms, 1) that each arm's identical rewards are given among them.

    If the prior of σ reaches 0 they have no posterior without one, and a typical σ keeps the arm
    in play. Otherwise it is too small to matter. It is 0 for a likelihood that has no scale.
    """
    if SCALE not in model.structure.graph.outputs:
        return np.zeros((model.n_arms, 1))
    (scale,) = model.evaluate((SCALE,), prior_draws)
    ordered, known = np.sort(scale, -1), np.count_nonzero(scale == scale, -1, keepdims=True)
    low, typical = (
        np.take_along_axis(ordered, (q * known).astype(int), -1) for q in (UNLIKELY, 0.5)
    )
    deviation = np.where(low < REACHES_ZERO * typical, typical, FINE * low)
    return np.broadcast_to(np.where(np.isfinite(deviation), deviation, 0), (model.n_arms, 1))
