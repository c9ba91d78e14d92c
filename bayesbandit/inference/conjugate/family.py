"""What every conjugate family has."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np

from bayesbandit.inference.by_arm import ArmPosterior
from bayesbandit.inference.conjugate.reading import Parameter, Reading
from bayesbandit.inference.conjugate.transforms import Affine, Evaluated, ValueTransform
from bayesbandit.inference.families import Parameters
from bayesbandit.inference.posterior import LanePosterior, LivePosterior
from bayesbandit.inference.route import Route
from bayesbandit.inference.statistics import Counted
from bayesbandit.inference.values import Values
from bayesbandit.model.model import Model
from bayesbandit.numerics.arrays import Array, appended
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import static

Counts = TypeVar("Counts", bound=Counted)


class Conjugate(LivePosterior, LanePosterior):
    """A closed-form posterior.

    Attributes
    ----------
    transform
        What makes the model's value of the family's own mean, unless the two are the same.
    """

    transform: ValueTransform | None = dataclasses.field(default=None, kw_only=True)

    @classmethod
    @abstractmethod
    def match(cls, reading: Reading) -> Self | None:
        """Return a model's prior, if the model is proved to be of this family."""

    @property
    @abstractmethod
    def pairing(self) -> str:
        """The prior and the likelihood, in words."""

    @abstractmethod
    def log_density(self, latents: Mapping[str, np.ndarray]) -> float:
        """Return the log posterior density, up to a constant, by which a match is confirmed."""

    @property
    def inference(self) -> Route:
        from bayesbandit.inference.conjugate.route import ClosedForm  # it lists the subclasses

        return ClosedForm()

    def describe(self) -> str:
        return f"The model's structure proves it to be {self.pairing}."

    def compilable(self) -> Self:
        return self


class ArmConjugate(ArmPosterior, Conjugate):
    """A closed form with one parameter for each arm, which the latent `site` holds.

    Its `summarise` is the `statistics` of its likelihood's `Family`.
    """

    site: Parameter = static()

    @abstractmethod
    def draw(self, rng: Random, draws: int) -> dict[str, Array]:
        """Draw the latent sites of all its arms."""

    @property
    def is_scalar(self) -> bool:
        return not isinstance(self.transform, Evaluated)

    def values(self, context: Array | None, rng: Random, candidates: Array | None = None) -> Values:
        if self.transform is None:
            return (self if candidates is None else self.select(candidates)).arm_values(rng)
        return self.transform.values(self, context, rng, candidates)

    def latents(self, rng: Random, draws: int = 1, arms: Array | None = None) -> dict[str, Array]:
        return self.select(arms if self.site.own else None).draw(rng, draws)

    def one_arm(self, arm: int) -> Self:
        one = super().one_arm(arm)
        if self.transform is None:
            return one
        # `is_scalar` says that the transform is `Affine`.
        return one.replace(transform=self.transform.one_arm(arm))  # type: ignore[attr-defined]

    def with_arm(self, model: Model | None, rng: Random) -> Self | None:
        if model is None or not model.independent:
            return None
        if model.arm_settings:
            new = self.match(Reading(model.select(slice(-1, None))))
        else:
            new = self.select(slice(1)).prior()
        if new is None or any(getattr(new, k) != getattr(self, k) for k in self._static_fields):
            return None
        mine, theirs = self.transform, new.transform
        transform: ValueTransform | None
        if isinstance(mine, Affine | None) and isinstance(theirs, Affine | None):
            transform = Affine.joined(mine, theirs, len(self.count))
        elif isinstance(mine, Evaluated) and isinstance(theirs, Evaluated):
            transform = Evaluated(model)
        else:
            return None
        return self.each(appended, new).replace(transform=transform)


class Collapsible(Generic[Counts], ArmConjugate):
    """A closed form that still serves when its prior's parameters depend on other latents."""

    priors: ClassVar[tuple[type, ...]]
    likelihoods: ClassVar[tuple[type, ...]]
    parameter: ClassVar[str]
    """The likelihood's parameter that the site must be."""

    @classmethod
    @abstractmethod
    def given(
        cls, site: Parameter, statistics: Counts, prior: Parameters, likelihood: Parameters
    ) -> Self:
        """Return the posterior of the site, given the parameters of the two distributions."""

    @abstractmethod
    def log_marginal(self) -> Array:
        """Return each arm's log likelihood with its parameter integrated out, up to a constant."""

    def log_predictive(self, news: Counts) -> Array:
        """Return by how much more rows change `log_marginal`. Negative ones take evidence away."""
        return self.replace(statistics=self.statistics + news).log_marginal() - self.log_marginal()

    def draw(self, rng: Random, draws: int) -> dict[str, Array]:
        return self.site.filled(self.arm_values(rng).draw(draws))
