"""Closed-form posteriors, one family to a file."""

import numpy as np

from bayesbandit.inference.conjugate import beta, dirichlet, gamma, gaussian, linear
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.model.contract import Checked
from bayesbandit.numerics.random import NumpyRandom

FAMILIES = (beta, gamma, dirichlet, gaussian, linear)  # the first that matches is taken
ROUNDING = 1e-8  # of a log density, relative to its size


def find(checked: Checked) -> Conjugate | None:
    """Return the closed-form prior of a model that is proved conjugate."""
    if checked.outline.altered:
        return None
    for family in FAMILIES:
        prior = family.match(checked.outline)
        if prior is not None and _confirmed(prior, checked):
            return prior
    return None


def _confirmed(prior: Conjugate, checked: Checked) -> bool:
    """Say whether the model's log joint and the closed form differ only by a constant."""
    found, rng = checked.probe, NumpyRandom(np.random.default_rng(0))
    joint = found.together.log_prior.sum(1) + found.together.log_likelihood.sum((1, 2))
    if not np.isfinite(joint).all():
        return False
    posterior = prior.learn(checked.rows, rng)
    points = [{k: v[i] for k, v in found.latents.items()} for i in range(len(joint))]
    closed = np.array([posterior.log_density(point) for point in points])
    return bool(np.ptp(joint - closed) <= ROUNDING * (1 + abs(joint).max() + abs(closed).max()))
