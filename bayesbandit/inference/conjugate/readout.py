"""Closed-form posteriors whose value is not the family's own mean."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from bayesbandit.inference.conjugate import reading
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.values import Values
from bayesbandit.model.model import Model
from bayesbandit.model.outline import Latent, Outline, latents_of
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import Random


def with_value(outline: Outline, inner: Conjugate, name: str, power: float = 1) -> Conjugate:
    """Give a family whose own mean is a power of the site `name` the model's value."""
    form = outline.forms.value
    straight = form.powers == {Latent(name): power} or (form.affine and power == 1)
    if straight and latents_of(form) == {name} and "context" not in form.uses:
        at_one, at_two = (outline.at({name: x**power}).value for x in (1.0, 2.0))
        slope = at_two - at_one
        shift, point = at_one - slope, reading.distinct(outline, name)
        # In a joint model, an affine value might still mix several arms.
        error = outline.at({name: point}).value - (shift + slope * point**power)
        if slope.all() and (abs(error) <= reading.EXACT * (abs(shift) + abs(slope))).all():
            plain = (slope == 1).all() and not shift.any()
            return inner if plain else Rescaled(inner, slope[:, None], shift[:, None])
    return Evaluated(inner, outline.model)


class Readout(Conjugate):
    """Learns as `inner` does, and has values of its own."""

    inner: Conjugate

    @abstractmethod
    def values(self, context: Array | None, rng: Random) -> Values: ...

    @property
    def count(self) -> Array:
        return self.inner.count

    @property
    def needs_float64(self) -> bool:  # type: ignore[override]
        return self.inner.needs_float64

    def describe(self) -> str:
        return self.inner.describe()

    def log_density(self, latents: Mapping[str, Array]) -> float:
        return self.inner.log_density(latents)

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        return self.inner.latents(rng, *shape)

    def observe(self, rows: Rows, rng: Random) -> Self:
        return self.replace(inner=self.inner.observe(rows, rng))

    def learn(self, rows: Rows, rng: Random) -> Self:
        return self.replace(inner=self.inner.learn(rows, rng))

    def decay(self, factor: Array, rng: Random) -> Self:
        return self.replace(inner=self.inner.decay(factor, rng))

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        return self.replace(inner=self.inner.merge(other.inner, base.inner, rng))

    def inherit(self, old: Self, rng: Random) -> Self:
        return self.replace(inner=self.inner.inherit(family_of(old), rng))

    def widen(self, lanes: int, steps: int) -> Self:
        return self.replace(inner=self.inner.widen(lanes, steps))


def family_of(posterior: Any) -> Any:
    """Return a posterior without its readout, if it has one."""
    return posterior.inner if isinstance(posterior, Readout) else posterior


class Rescaled(Readout):
    """The value is `shift` + `slope` times the family's mean, both (arms, 1)."""

    slope: Array
    shift: Array

    def values(self, context: Array | None, rng: Random) -> Values:
        return RescaledValues(rng, self.inner.values(context, rng), self.slope, self.shift)


@dataclass(eq=False)
class RescaledValues(Values):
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
        return abs(self.slope) * self.inner.sd

    def quantile(self, q: Array) -> Array:
        level = self.rng.xp.where(self.slope > 0, q, 1 - q)
        return self.shift + self.slope * self.inner.quantile(level)

    def cdf(self, x: Array) -> Array:
        below = self.inner.cdf((x - self.shift) / self.slope)
        return self.rng.xp.where(self.slope > 0, below, 1 - below)

    def excess(self, x: Array) -> tuple[Array, Array]:
        xp, rising, point = self.rng.xp, self.slope > 0, (x - self.shift) / self.slope
        above, chance = self.inner.excess(point)
        below = xp.maximum(above + point - xp.where(rising, 0, self.inner.mean), 0)
        return abs(self.slope) * xp.where(rising, above, below), xp.where(
            rising, chance, 1 - chance
        )


class Evaluated(Readout):
    """The value is whatever the model computes from exact draws of the latents."""

    model: Model

    @property
    def needs_float64(self) -> bool:  # type: ignore[override]
        # Without 64 bits, products of whole-number settings overflow.
        whole = any(setting.dtype.kind in "iu" for setting in self.model.settings.values())
        return whole or self.inner.needs_float64

    def values(self, context: Array | None, rng: Random) -> Values:
        return EvaluatedValues(rng, self, context)


@dataclass(eq=False)
class EvaluatedValues(Values):
    posterior: Evaluated
    context: Array | None

    def draw(self, *shape: int) -> Array:
        xp, lanes, n = self.rng.xp, self.rng.lanes, int(np.prod(shape))
        latents, context = self.posterior.latents(self.rng, n), self.context
        if context is not None:
            context = xp.broadcast_to(context, (n, len(context), lanes))

        def side_by_side(x: Array) -> Array:
            return xp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], n * lanes)

        values = self.posterior.model.values(*jax.tree.map(side_by_side, (latents, context)))
        return xp.moveaxis(values.reshape(-1, n, lanes), 1, 0).reshape(*shape, -1, lanes)
