"""A Dirichlet prior on the probabilities of Categorical rewards."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.conjugate import reading
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.conjugate.readout import Evaluated
from bayesbandit.inference.conjugate.sites import Site
from bayesbandit.inference.evidence import ArmPosterior, ByArm, Totals
from bayesbandit.inference.values import Values
from bayesbandit.model.outline import Latent, Outline
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, namespace, static
from bayesbandit.numerics.random import Random


@dataclass(eq=False)
class DirichletValues(Values):
    """Each arm's `scores` averaged with Dirichlet weights; both are (categories, arms, lanes)."""

    concentration: Array
    scores: Array

    def probabilities(self, *shape: int) -> Array:
        logs = self.rng.log_gamma(self.concentration, *shape)
        weights = self.rng.xp.exp(logs - logs.max(-3, keepdims=True))
        return weights / weights.sum(-3, keepdims=True)

    def draw(self, *shape: int) -> Array:
        return (self.scores * self.probabilities(*shape)).sum(-3)

    @property
    def mean(self) -> Array:
        return (self.scores * self.concentration).sum(0) / self.concentration.sum(0)

    @property
    def sd(self) -> Array:
        total = self.concentration.sum(0)
        spread = (self.concentration * (self.scores - self.mean) ** 2).sum(0) / total
        return self.rng.xp.sqrt(spread / (total + 1))


class DirichletCategorical(ArmPosterior, Conjugate):
    """Dirichlet(`concentration` + each category's count), valued by `scores`."""

    evidence: Totals
    concentration: Array
    scores: Array
    site: Site = static()

    def describe(self) -> str:
        return "a Dirichlet prior on the probabilities of Categorical rewards"

    def summarise(self, rows: Rows, by_arm: ByArm) -> Totals:
        counts = [by_arm(rows.weight * (rows.reward == k)) for k in range(len(self.scores))]
        return Totals(by_arm(rows.weight), namespace(counts[0]).stack(counts))

    def values(self, context: Array | None, rng: Random) -> DirichletValues:
        return DirichletValues(rng, self.concentration + self.evidence.total, self.scores)

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        probabilities = self.values(None, rng).probabilities(*shape)
        return self.site.filled(probabilities.swapaxes(-3, -2), shape)

    def log_density(self, latents: Mapping[str, Array]) -> float:
        concentration = (self.concentration + self.evidence.total).swapaxes(0, 1).reshape(-1, 1)
        return ((concentration - 1) * np.log(self.site.read(latents))).sum()


def match(outline: Outline) -> Conjugate | None:
    name, probs = reading.only_latent(outline), reading.likelihood("probs")
    if name is None or outline.priors[name] is not dist.Dirichlet or reading.takes_trials(outline):
        return None
    if outline.likelihood is not dist.CategoricalProbs or not _is_own_row(outline, probs, name):
        return None
    if (prior := reading.fixed_prior(outline, name, "concentration")) is None:
        return None
    shape = outline.shapes[name]
    concentration = prior[0].reshape(-1, shape[-1]).T[..., None]
    corners = [np.broadcast_to(corner, shape) for corner in np.eye(shape[-1])]
    scores = np.stack([outline.at({name: corner}).value for corner in corners])[..., None]
    evidence = Totals(np.zeros(concentration.shape[1:]), np.zeros(concentration.shape))
    posterior = DirichletCategorical(evidence, concentration, scores, Site.of(outline, name))
    if outline.forms.value.affine and "context" not in outline.forms.value.uses:
        # In a joint model, an affine value might still mix several arms.
        point = reading.distinct(outline, name).reshape(-1, shape[-1])
        point /= point.sum(1, keepdims=True)
        error = outline.at({name: point}).value - (scores[..., 0].T * point).sum(1)
        if (abs(error) <= reading.EXACT * abs(scores).max()).all():
            return posterior
    return Evaluated(posterior, outline.model)


def _is_own_row(outline: Outline, part: reading.Part, name: str) -> bool:
    """Say whether a part is each arm's own probabilities, whole and in order."""
    form, model, shape = part(outline.forms), outline.model, outline.shapes[name]
    if form.powers != {Latent(name): 1} or "context" in form.uses:
        return False
    if math.prod(shape[:-1]) * model.copies != model.n_arms:
        return False
    point = reading.distinct(outline, name)
    return np.array_equal(part(outline.at({name: point})).ravel(), np.tile(point, model.copies))
