"""Distributions of the arms' values: all that a policy sees of a posterior."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayesbandit.numerics import special
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import cached


@dataclass(eq=False)
class Values(ABC):
    """The joint posterior of all arms' values. Results are (arms, lanes or 1).

    Only `draw` is required. The rest is estimated from draws unless a subclass knows better.
    """

    rng: Random
    independent: ClassVar[bool] = False
    """Whether the arms are known to be independent and `cdf` and `quantile` are exact."""

    @abstractmethod
    def draw(self, *shape: int) -> Array:
        """Draw all arms' values jointly, anew for each lane: (*shape, arms, lanes).

        Parameters
        ----------
        *shape
            Leading axes, for more than one draw in each lane.
        """

    @cached
    def sample(self) -> Array:
        """Joint draws (sample_size, arms, lanes), the same at every use."""
        return self.draw(self.rng.sample_size)

    @property
    def mean(self) -> Array:
        return self.sample.mean(0)

    @property
    def sd(self) -> Array:
        return self.sample.std(0)

    def quantile(self, q: Numeric) -> Array:
        """Return the value below which a share of each arm's posterior lies.

        Parameters
        ----------
        q
            The share: a number, or (lanes,).
        """
        xp = self.rng.xp
        ordered = xp.sort(self.sample, axis=0)
        rank = xp.clip(xp.asarray(q * len(ordered)), 0, len(ordered) - 1).astype(xp.int32)
        return xp.take_along_axis(ordered, xp.broadcast_to(rank, (1, *ordered.shape[1:])), 0)[0]

    def cdf(self, x: Array) -> Array:
        """Return the chance that each arm's value is at most `x`.

        Parameters
        ----------
        x
            (arms or 1, lanes or 1)
        """
        return (self.sample <= x).mean(0, dtype=self.rng.dtype)

    def excess(self, x: Array) -> tuple[Array, Array]:
        """Return E[max(value - x, 0)] and the chance that value > x.

        Parameters
        ----------
        x
            Finite numbers, (arms or 1, lanes or 1).
        """
        over = self.rng.xp.maximum(self.sample - x, 0)
        return over.mean(0), (over > 0).mean(0, dtype=self.rng.dtype)


@dataclass(eq=False)
class BetaValues(Values):
    """Independent Beta(a, b) values."""

    a: Array
    b: Array
    independent = True

    def draw(self, *shape: int) -> Array:
        return self.rng.beta(self.a, self.b, *shape)

    @property
    def mean(self) -> Array:
        return self.a / (self.a + self.b)

    @property
    def sd(self) -> Array:
        total = self.a + self.b
        return self.rng.xp.sqrt(self.mean * (self.b / total) / (total + 1))

    def quantile(self, q: Numeric) -> Array:
        return special.beta_quantile(self.a, self.b, q)

    def cdf(self, x: Array) -> Array:
        return special.beta_cdf(self.a, self.b, self.rng.xp.clip(x, 0, 1))

    def excess(self, x: Array) -> tuple[Array, Array]:
        _, above, density = special.beta_tails(self.a, self.b, self.rng.xp.clip(x, 0, 1))
        return (self.mean - x) * above + density / (self.a + self.b), above


@dataclass(eq=False)
class GammaValues(Values):
    """Independent Gamma(a, rate) values."""

    a: Array
    rate: Array
    independent = True

    def draw(self, *shape: int) -> Array:
        return self.rng.gamma(self.a, *shape) / self.rate

    @property
    def mean(self) -> Array:
        return self.a / self.rate

    @property
    def sd(self) -> Array:
        return self.rng.xp.sqrt(self.a) / self.rate

    def quantile(self, q: Numeric) -> Array:
        return special.gamma_quantile(self.a, q) / self.rate

    def cdf(self, x: Array) -> Array:
        return special.gamma_cdf(self.a, self.rng.xp.maximum(x, 0) * self.rate)

    def excess(self, x: Array) -> tuple[Array, Array]:
        _, above, density = special.gamma_tails(self.a, self.rng.xp.maximum(x, 0) * self.rate)
        return (self.mean - x) * above + density / self.rate, above


@dataclass(eq=False)
class InverseGammaValues(Values):
    """Independent values `scale` / Gamma(a, 1). A moment that does not exist is infinite."""

    a: Array
    scale: Array
    independent = True

    def draw(self, *shape: int) -> Array:
        return _divide(self.rng, self.scale, self.rng.gamma(self.a, *shape))

    @property
    def mean(self) -> Array:
        return _divide(self.rng, self.scale, self.a - 1)

    @property
    def sd(self) -> Array:
        return self.mean * self.rng.xp.sqrt(_divide(self.rng, 1.0, self.a - 2))

    def quantile(self, q: Numeric) -> Array:
        return _divide(self.rng, self.scale, special.gamma_quantile(self.a, 1 - q))

    def cdf(self, x: Array) -> Array:
        return 1 - special.gamma_cdf(self.a, _divide(self.rng, self.scale, x))

    def excess(self, x: Array) -> tuple[Array, Array]:
        above, _, density = special.gamma_tails(self.a, _divide(self.rng, self.scale, x))
        return _divide(self.rng, self.scale * above + x * density, self.a - 1) - x * above, above


@dataclass(eq=False)
class NormalValues(Values):
    """Independent N(loc, scale) values."""

    loc: Array
    scale: Array
    independent = True

    def draw(self, *shape: int) -> Array:
        return self.loc + self.scale * self.rng.normal(*shape, *np.shape(self.loc)[:-1])

    @property
    def mean(self) -> Array:
        return self.loc

    @property
    def sd(self) -> Array:
        return self.scale

    def quantile(self, q: Numeric) -> Array:
        return self.loc + self.scale * special.normal_quantile(self.rng.xp.asarray(q))

    def cdf(self, x: Array) -> Array:
        return special.normal_cdf((x - self.loc) / self.scale)

    def excess(self, x: Array) -> tuple[Array, Array]:
        # A linear model knows its value exactly at a context of zeros.
        z = (x - self.loc) / self.rng.xp.where(self.scale > 0, self.scale, 1)
        above = self.rng.xp.where(self.scale > 0, special.normal_cdf(-z), z < 0)
        density = self.rng.xp.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return (self.loc - x) * above + self.scale * density, above


@dataclass(eq=False)
class StudentValues(Values):
    """Independent Student-t values. `mean` is the centre, and `sd` is infinite up to `df` = 2."""

    df: Array
    loc: Array
    scale: Array
    independent = True

    def draw(self, *shape: int) -> Array:
        half = self.df / 2
        stretch = self.rng.xp.sqrt(half) / self.rng.xp.sqrt(self.rng.gamma(half, *shape))
        return self.loc + self.scale * stretch * self.rng.normal(*shape, *np.shape(self.loc)[:-1])

    @property
    def mean(self) -> Array:
        return self.loc

    @property
    def sd(self) -> Array:
        return self.scale * self.rng.xp.sqrt(_divide(self.rng, self.df, self.df - 2))

    def quantile(self, q: Numeric) -> Array:
        return self.loc + self.scale * special.student_quantile(self.df, q)

    def cdf(self, x: Array) -> Array:
        return special.student_cdf(self.df, (x - self.loc) / self.scale)

    def excess(self, x: Array) -> tuple[Array, Array]:
        xp = self.rng.xp
        z = (x - self.loc) / xp.where(self.scale > 0, self.scale, 1)
        _, above, density = special.student_tails(self.df, z)
        above = xp.where(self.scale > 0, above, z < 0)
        spread = 2 * self.scale * xp.sqrt(self.df + z * z) * density
        return (self.loc - x) * above + _divide(self.rng, spread, self.df - 1), above


def _divide(rng: Random, top: Numeric, bottom: Array) -> Array:
    """Divide positive numbers, giving infinity where `bottom` is too small or not positive."""
    xp = rng.xp
    usable = bottom > top * xp.finfo(rng.dtype).tiny
    return xp.where(usable, top / xp.where(usable, bottom, 1), xp.inf)
