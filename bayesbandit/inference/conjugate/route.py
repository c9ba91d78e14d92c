"""Finding the closed form of a model."""

import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.inference.conjugate import beta, dirichlet, gamma, gaussian, linear
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.conjugate.reading import Reading
from bayesbandit.inference.route import Route
from bayesbandit.model.model import Model
from bayesbandit.model.probe import probe_latents, probe_rows
from bayesbandit.model.structure import LOG_LIKELIHOOD
from bayesbandit.numerics.random import NumpyRandom, Random

CONJUGATES: tuple[type[Conjugate], ...] = (
    beta.BetaBinomial,
    gamma.GammaPoisson,
    gamma.GammaExponential,
    dirichlet.DirichletCategorical,
    gaussian.KnownSigma,
    gaussian.UnknownSigma,
    linear.LinearRegression,
)
"""The first that matches is taken."""

ROUNDING = 1e-8  # of a log density, relative to its size
CONFIRMED_ARMS = 64  # of a separable model, whose proof holds for any number


def find(model: Model) -> Conjugate | None:
    """Return the closed-form prior of a model that is proved conjugate."""
    structure, reading = model.structure, Reading(model)
    scaled = structure.likelihood.scaled or any(x.scaled for x in structure.priors.values())
    if structure.factors or scaled:
        return None
    for family in CONJUGATES:
        if (prior := family.match(reading)) is None:
            continue
        many = structure.separable and model.n_arms > CONFIRMED_ARMS
        some = model.select(slice(CONFIRMED_ARMS)) if many else model
        checked = family.match(Reading(some)) if many else prior
        if checked is not None and _confirmed(checked, some):
            return prior
    return None


def _confirmed(prior: Conjugate, model: Model) -> bool:
    """Say whether the model's log joint and the closed form differ only by a constant."""
    latents = probe_latents(model)
    rows = probe_rows(model, latents, extra=model.n_arms)
    priors = model.evaluate(model.structure.outputs("log_prior"), latents)
    terms = *priors, *model.at_rows((LOG_LIKELIHOOD,), latents, rows)
    joint = np.asarray(sum(x.sum(0) for x in terms))
    if not np.isfinite(joint).all():
        return False
    posterior = prior.update_batch(rows, NumpyRandom(np.random.default_rng(0)))
    points = ({k: np.asarray(x[..., i]) for k, x in latents.items()} for i in range(len(joint)))
    closed = np.array([posterior.log_density(point) for point in points])
    return bool(np.ptp(joint - closed) <= ROUNDING * (1 + abs(joint).max() + abs(closed).max()))


class ClosedForm(Route):
    """The route of a model that is proved conjugate."""

    route = "conjugate"

    def start(self, model: Model, capacity: int, rng: Random) -> Conjugate:
        if (prior := find(model)) is None:
            raise ModelError("The model is not proved conjugate. Use inference='auto'.")
        return prior
