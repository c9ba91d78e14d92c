"""A Dirichlet prior on the probabilities of Categorical rewards."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference import families
from bayesbandit.inference.conjugate.family import ArmConjugate
from bayesbandit.inference.conjugate.reading import EXACT, Reading
from bayesbandit.inference.conjugate.transforms import Evaluated
from bayesbandit.inference.statistics import ByArm, Totals
from bayesbandit.inference.values import Values
from bayesbandit.model.rows import Rows
from bayesbandit.model.source import CONTEXT
from bayesbandit.model.structure import VALUE
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import Random


@dataclass(eq=False)
class DirichletValues(Values):
    """Each arm's `scores` averaged with Dirichlet weights; both are (arms, categories, lanes)."""

    concentration: Array
    scores: Array

    def probabilities(self, *shape: int) -> Array:
        logs = self.rng.log_gamma(self.concentration, *shape)
        weights = self.rng.xp.exp(logs - logs.max(-2, keepdims=True))
        return weights / weights.sum(-2, keepdims=True)

    def draw(self, *shape: int) -> Array:
        return (self.scores * self.probabilities(*shape)).sum(-2)

    @property
    def mean(self) -> Array:
        return (self.scores * self.concentration).sum(1) / self.concentration.sum(1)

    @property
    def sd(self) -> Array:
        total = self.concentration.sum(1)
        spread = (self.concentration * (self.scores - self.mean[:, None]) ** 2).sum(1) / total
        return self.rng.xp.sqrt(spread / (total + 1))


class DirichletCategorical(ArmConjugate):
    """Dirichlet(`concentration` + each category's count), valued by `scores`."""

    statistics: Totals
    concentration: Array
    scores: Array

    columns = ("concentration", "scores")
    pairing = "a Dirichlet prior on the probabilities of Categorical rewards"

    @classmethod
    def match(cls, reading: Reading) -> Self | None:
        name = reading.only_latent
        if name is None or reading.priors[name] is not dist.Dirichlet or reading.takes_trials:
            return None
        if reading.likelihood is not dist.CategoricalProbs or not _is_own_row(reading, name):
            return None
        if (prior := reading.fixed_prior(name, "concentration")) is None:
            return None
        model, shape, form = reading.model, reading.model.shape_of(name), reading.forms[VALUE]
        concentration = prior[0].reshape(-1, shape[-1], 1)
        scores = model.values({name: np.broadcast_to(np.eye(shape[-1]), (*shape, shape[-1]))}, None)
        affine = form.affine and CONTEXT not in form.uses
        if affine and not reading.site(name).own:  # an affine value might still mix several arms
            point = reading.distinct(name).reshape(-1, shape[-1])
            point /= point.sum(1, keepdims=True)
            error = reading.at(VALUE, {name: point}) - (scores * point).sum(1)
            affine = (abs(error) <= EXACT * np.abs(scores).max()).all()
        empty = Totals(np.zeros((model.n_arms, 1)), np.zeros(concentration.shape))
        site, transform = reading.site(name), None if affine else Evaluated(model)
        return cls(empty, site, concentration, scores[..., None], transform=transform)

    @property
    def is_scalar(self) -> bool:
        return False

    @property
    def summarise(self) -> Callable[[Rows, ByArm], Totals]:
        return families.Categorical(categories=self.scores.shape[1]).statistics

    def arm_values(self, rng: Random) -> DirichletValues:
        return DirichletValues(rng, self.concentration + self.statistics.total, self.scores)

    def draw(self, rng: Random, draws: int) -> dict[str, Array]:
        return self.site.filled(self.arm_values(rng).probabilities(draws))

    def log_density(self, latents: Mapping[str, np.ndarray]) -> float:
        concentration = (self.concentration + self.statistics.total).reshape(-1, 1)
        return ((concentration - 1) * np.log(self.site.read(latents))).sum()


def _is_own_row(reading: Reading, name: str) -> bool:
    """Say whether the likelihood takes each arm's own probabilities, whole and in order."""
    probs = "likelihood", "probs"
    form, shape = reading.forms[probs], reading.model.shape_of(name)
    is_site = form.powers == {("latent", name): 1} and CONTEXT not in form.uses
    if not is_site or math.prod(shape[:-1]) != reading.model.n_arms:
        return False
    point = reading.distinct(name)
    return np.array_equal(reading.at(probs, {name: point}).ravel(), point)
