"""Made-up latents and rows, on which a model can refute what a proof has assumed."""

from typing import cast

import numpy as np

from bayesbandit.model.model import Latents, Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.structure import BOUNDS, ModelStructure
from bayesbandit.numerics.arrays import Array

POINTS = 3  # two would show a difference; a third guards against a coincidence
SPREAD = 0.7  # in unconstrained space, where few models break down


def probe_points(structure: ModelStructure, n_arms: int = 1) -> Latents:
    """Return a few unconstrained latents, always the same."""
    if n_arms > 1:
        return _points(structure, n_arms)
    memo = structure.graph.memo
    if probe_points not in memo:
        memo[probe_points] = _points(structure, 1)
    return cast(Latents, memo[probe_points])


def _points(structure: ModelStructure, n_arms: int) -> Latents:
    generator, points = np.random.default_rng(0), {}
    for name, prior in structure.priors.items():
        arms = (n_arms,) * structure.sites[name].own
        points[name] = generator.normal(0, SPREAD, (*arms, *prior.unconstrained_shape, POINTS))
    return points


def probe_latents(model: Model) -> dict[str, Array]:
    """Return a few valid latents, which differ from arm to arm."""
    return model.constrained(probe_points(model.structure, model.n_arms))


def probe_rows(model: Model, latents: Latents, extra: int = 0) -> Rows:
    """Make a row for each arm and some `extra` ones, with rewards that the first latents allow."""
    generator, n, width = np.random.default_rng(0), model.n_arms + extra, model.n_features
    # Positive contexts and small whole trials suit logarithms, roots and counts alike.
    context = None if width is None else generator.uniform(0.5, 1.5, (width, n))
    trials = generator.integers(1, 4 if "trials" in model.structure.takes else 2, n) * 1.0
    rows = Rows(np.arange(n) % model.n_arms, np.zeros(n), context, trials)
    position = generator.uniform(0.1, 0.9, n)
    lower, upper = (x[:, 0] for x in model.at_rows(BOUNDS[:2], latents, rows))
    start = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper - 1, 0))
    if model.structure.likelihood.integer:
        return rows.replace(reward=np.minimum(start + np.round(position), upper))
    span = np.where(np.isfinite(upper - lower), upper - lower, 1)
    return rows.replace(reward=start + position * span)
