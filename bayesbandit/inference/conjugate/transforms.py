"""From a closed form to the model's value, where that is not the family's own mean."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from bayesbandit.inference.by_arm import ArmPosterior
from bayesbandit.inference.conjugate.reading import EXACT, Reading
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.inference.values import Values
from bayesbandit.model.model import Model
from bayesbandit.model.source import CONTEXT
from bayesbandit.model.structure import VALUE, latents_of
from bayesbandit.numerics.arrays import Array, Numeric, appended
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import Record


class ValueTransform(Record, ABC):
    """A function from a posterior's parameters to the arms' values."""

    @abstractmethod
    def values(
        self, posterior: LivePosterior, context: Array | None, rng: Random, candidates: Array | None
    ) -> Values:
        """Return what `Posterior.values` does."""


def transform_of(reading: Reading, name: str, power: float = 1) -> ValueTransform | None:
    """Return the transform for a family whose own mean is a power of the site `name`."""
    form, own = reading.forms[VALUE], reading.structure.sites[name].own
    straight = form.powers == {("latent", name): power} or (form.affine and power == 1)
    if not straight or latents_of(form) != {name} or CONTEXT in form.uses:
        return Evaluated(reading.model)
    means = np.empty((*reading.model.shape_of(name), 2))
    means[...] = 1.0, 2.0**power
    at_one, at_two = reading.model.values({name: means}, None).T
    slope = at_two - at_one
    shift = at_one - slope
    if not own:  # an affine value might still mix several arms
        point = reading.distinct(name)
        error = reading.at(VALUE, {name: point}) - (shift + slope * point**power)
        if not (abs(error) <= EXACT * (abs(shift) + abs(slope))).all():
            return Evaluated(reading.model)
    if not slope.all():
        return Evaluated(reading.model)
    return Affine(slope[:, None], shift[:, None]) if (slope != 1).any() or shift.any() else None


class Affine(ValueTransform):
    """The value is `shift` + `slope` times the family's mean, both (arms, 1)."""

    slope: Array
    shift: Array

    def values(  # type: ignore[override]  # only an `ArmConjugate` has this transform
        self, posterior: ArmPosterior, context: Array | None, rng: Random, candidates: Array | None
    ) -> Values:
        slope, shift = self.slope, self.shift
        if candidates is not None:
            slope, shift = slope[candidates], shift[candidates]
        return AffineValues(rng, posterior.select(candidates).arm_values(rng), slope, shift)

    def one_arm(self, arm: int) -> Self:
        return type(self)(self.slope.item(arm), self.shift.item(arm))

    @classmethod
    def joined(cls, table: Self | None, new: Self | None, n_arms: int) -> Self | None:
        """Append the first arm of `new` to a table of `n_arms`, where None is the identity."""
        if table is new is None:
            return None
        table = table or cls(np.ones((n_arms, 1)), np.zeros((n_arms, 1)))
        new = new or cls(np.ones((1, 1)), np.zeros((1, 1)))
        return jax.tree.map(lambda column, row: appended(column, row[:1]), table, new)


@dataclass(eq=False)
class AffineValues(Values):
    inner: Values
    slope: Array
    shift: Array
    independent = True

    def draw(self, *shape: int) -> Array:
        return self.shift + self.slope * self.inner.draw(*shape)

    @property
    def mean(self) -> Array:
        return self.shift + self.slope * self.inner.mean

    @property
    def sd(self) -> Array:
        return abs(self.slope) * self.inner.sd  # type: ignore[operator]  # abs of a union

    def quantile(self, q: Numeric) -> Array:
        level = self.rng.xp.where(self.slope > 0, q, 1 - q)
        return self.shift + self.slope * self.inner.quantile(level)

    def cdf(self, x: Array) -> Array:
        below = self.inner.cdf((x - self.shift) / self.slope)
        return self.rng.xp.where(self.slope > 0, below, 1 - below)

    def excess(self, x: Array) -> tuple[Array, Array]:
        xp, rising, point = self.rng.xp, self.slope > 0, (x - self.shift) / self.slope
        above, chance = self.inner.excess(point)
        below = xp.maximum(above + point - xp.where(rising, 0, self.inner.mean), 0)
        excess = xp.abs(self.slope) * xp.where(rising, above, below)
        return excess, xp.where(rising, chance, 1 - chance)


class Evaluated(ValueTransform):
    """The value is whatever the model computes from exact draws of the latents."""

    model: Model

    def values(
        self, posterior: LivePosterior, context: Array | None, rng: Random, candidates: Array | None
    ) -> Values:
        model = self.model if candidates is None else self.model.select(candidates)
        return EvaluatedValues(rng, posterior, model, context, candidates)


@dataclass(eq=False)
class EvaluatedValues(Values):
    posterior: LivePosterior
    model: Model
    context: Array | None
    candidates: Array | None

    def draw(self, *shape: int) -> Array:
        draws = math.prod(shape)
        latents = self.posterior.latents(self.rng, draws, self.candidates)
        values = self.model.values_of_draws(latents, self.context, draws)
        return values.swapaxes(0, 1).reshape(*shape, -1, self.rng.lanes)
