"""Likelihoods that have sufficient statistics.

A family turns a distribution into *features*, which are kept for each draw, and rows into
`Statistics`. The log likelihood follows from the two, up to a constant, in NumPy or in JAX.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from bayesbandit.inference.evidence import ByArm, Evidence, Moments, share
from bayesbandit.model.rows import Rows
from bayesbandit.model.trace import CATEGORICAL, unwrap
from bayesbandit.numerics.arrays import Array, namespace

ROUNDING = 1e-13  # of a mean of equal numbers, relative to its size
BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
BINOMIAL = (dist.BinomialProbs, dist.BinomialLogits)
HURDLES = (
    dist.HurdleProbs,
    dist.HurdleLogits,
    dist.HurdleGamma,
    dist.HurdleLogNormal,
    dist.HurdlePoisson,
)


class Sums(Evidence):
    """The rows' weight, and the weighted sums of some functions of them."""

    sums: tuple[Array, ...]

    @classmethod
    def of(cls, rows: Rows, by_arm: ByArm, *terms: Array) -> Self:
        return cls(by_arm(rows.weight), tuple(by_arm(rows.weight * term) for term in terms))

    def __add__(self, other: Self) -> Self:
        sums = tuple(x + y for x, y in zip(self.sums, other.sums, strict=True))
        return type(self)(self.count + other.count, sums)

    def __mul__(self, factor: Array) -> Self:
        return type(self)(self.count * factor, tuple(x * factor for x in self.sums))


Statistics = tuple[Any, ...]
"""One `Evidence`, or two for a hurdle."""


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood whose rows can be summed. `sized` says that it grows with a row's trials."""

    sized: bool = False

    @abstractmethod
    def features(self, likelihood: Any) -> list[Array]:
        """Return what the log likelihood needs of a distribution."""

    @abstractmethod
    def statistics(self, rows: Rows, by_arm: ByArm) -> Statistics:
        """Return what the log likelihood needs of some rows."""

    @abstractmethod
    def log_likelihood(self, features: Array, statistics: Statistics) -> Array:
        """Combine `features` (features, ...) with statistics that broadcast against each."""

    def untied(self, statistics: Statistics, resolution: Array) -> Statistics:
        """Spread out rewards that are all the same, if the posterior would otherwise collapse."""
        return statistics


def times(count: Array, term: Array) -> Array:
    """Multiply, so that no rows give 0 even where one row would be impossible."""
    if isinstance(count, float):
        return count * term if count > 0 else 0.0
    return namespace(term).where(count > 0, count * term, 0)


class Binomial(Family):
    def features(self, likelihood: Any) -> list[Array]:
        kind = "logits" if isinstance(likelihood, (BERNOULLI[1], BINOMIAL[1])) else "probs"
        one_try = dist.Bernoulli(**{kind: getattr(likelihood, kind)})
        size = getattr(likelihood, "total_count", 1)
        return [one_try.log_prob(jnp.array(1)), one_try.log_prob(jnp.array(0)), size]

    def statistics(self, rows: Rows, by_arm: ByArm) -> Statistics:
        return (Sums.of(rows, by_arm, rows.reward, rows.trials if self.sized else 1),)

    def log_likelihood(self, features: Array, statistics: Statistics) -> Array:
        (log_success, log_failure, size), (successes, trials) = features, statistics[0].sums
        return times(successes, log_success) + times(size * trials - successes, log_failure)


@dataclass(frozen=True)
class Categorical(Family):
    categories: int = 0

    def features(self, likelihood: Any) -> list[Array]:
        return [likelihood.log_prob(jnp.array(k)) for k in range(self.categories)]

    def statistics(self, rows: Rows, by_arm: ByArm) -> Statistics:
        return (Sums.of(rows, by_arm, *(rows.reward == k for k in range(self.categories))),)

    def log_likelihood(self, features: Array, statistics: Statistics) -> Array:
        return sum(map(times, statistics[0].sums, features))


class Poisson(Family):
    def features(self, likelihood: Any) -> list[Array]:
        return [jnp.where(likelihood.rate < 0, jnp.nan, likelihood.rate)]

    def statistics(self, rows: Rows, by_arm: ByArm) -> Statistics:
        return (Sums.of(rows, by_arm, rows.reward, rows.trials if self.sized else 1),)

    def log_likelihood(self, features: Array, statistics: Statistics) -> Array:
        # Measured from the best rate, since 1e15 events would amplify the rounding of a logarithm.
        xp, rate, (events, exposure) = namespace(features[0]), features[0], statistics[0].sums
        best = share(events, exposure)
        log_ratio = xp.log(rate / xp.where(best > 0, best, 1))
        return times(events, log_ratio) - times(exposure, rate - best)


class Gamma(Family):
    def features(self, likelihood: Any) -> list[Array]:
        shape, rate = getattr(likelihood, "concentration", 1.0), likelihood.rate
        return [shape * jnp.log(rate) - gammaln(shape), shape - 1, rate]

    def statistics(self, rows: Rows, by_arm: ByArm) -> Statistics:
        xp = namespace(rows.reward)
        log = xp.log(xp.maximum(rows.reward, xp.finfo(xp.result_type(rows.reward, 1.0)).tiny))
        return (Sums.of(rows, by_arm, log, rows.reward),)

    def log_likelihood(self, features: Array, statistics: Statistics) -> Array:
        (constant, power, rate), (seen,) = features, statistics
        log, mean = (share(total, seen.count) for total in seen.sums)
        return times(seen.count, constant + power * log - rate * mean)


class Normal(Family):
    def features(self, likelihood: Any) -> list[Array]:
        return [likelihood.loc, -0.5 / likelihood.scale**2, jnp.log(likelihood.scale)]

    def statistics(self, rows: Rows, by_arm: ByArm) -> Statistics:
        return (Moments.of(rows, by_arm),)

    def log_likelihood(self, features: Array, statistics: Statistics) -> Array:
        (loc, curvature, log_scale), (seen,) = features, statistics
        squares = (loc - seen.mean) ** 2 + share(seen.scatter, seen.count)
        return times(seen.count, curvature * squares - log_scale)

    def untied(self, statistics: Statistics, resolution: Array) -> Statistics:
        (seen,) = statistics
        tied = (seen.count > 1) & (seen.scatter <= seen.count * (ROUNDING * seen.mean) ** 2)
        return (seen.replace(scatter=seen.scatter + tied * resolution**2),)


class LogNormal(Normal):
    def statistics(self, rows: Rows, by_arm: ByArm) -> Statistics:
        log = namespace(rows.reward).log(rows.reward)
        return super().statistics(rows.replace(reward=log), by_arm)


@dataclass(frozen=True)
class Hurdle(Family):
    """Zeros by themselves, and `base` for the other rows."""

    base: Any = None

    def features(self, likelihood: Any) -> list[Array]:
        base = unwrap(likelihood.base_dist)
        if isinstance(likelihood, dist.HurdleLogits):
            zero, other = (-jnp.logaddexp(0, sign * likelihood.gate_logits) for sign in (-1, 1))
        else:
            zero, other = jnp.log(likelihood.gate), jnp.log1p(-likelihood.gate)
        if base.support.is_discrete:  # its own zeros are cut off
            other = other - jnp.log(-jnp.expm1(base.log_prob(jnp.array(0))))
        return [zero, other, *self.base.features(base)]

    def statistics(self, rows: Rows, by_arm: ByArm) -> Statistics:
        zero, other = rows.reward == 0, rows.reward != 0
        others = rows.replace(reward=rows.reward + zero, weight=rows.weight * other)
        return (Sums.of(rows, by_arm, zero, other), *self.base.statistics(others, by_arm))

    def log_likelihood(self, features: Array, statistics: Statistics) -> Array:
        gate = sum(map(times, statistics[0].sums, features[:2]))
        return gate + self.base.log_likelihood(features[2:], statistics[1:])

    def untied(self, statistics: Statistics, resolution: Array) -> Statistics:
        return (statistics[0], *self.base.untied(statistics[1:], resolution))


# Classes are matched exactly, since a subclass may have a density of its own.
PLAIN: dict[type, type[Family]] = {
    **dict.fromkeys(BERNOULLI + BINOMIAL, Binomial),
    dist.Poisson: Poisson,
    dist.Exponential: Gamma,
    dist.Gamma: Gamma,
    dist.Normal: Normal,
    dist.LogNormal: LogNormal,
}


def family_of(likelihood: Any, sized: bool = False) -> Family | None:
    """Return the family of a distribution, if it has one."""
    kind = type(likelihood)
    if kind in CATEGORICAL:
        return Categorical(categories=likelihood.probs.shape[-1])
    if kind in HURDLES:
        base = family_of(unwrap(likelihood.base_dist))
        return None if base is None else Hurdle(base=base)
    return PLAIN[kind](sized) if kind in PLAIN else None
