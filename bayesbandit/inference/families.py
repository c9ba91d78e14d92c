"""The exponential families: likelihoods that have sufficient statistics.

A family turns rows into statistics, and a distribution's parameters into *features*. The log
likelihood follows from the two, up to a constant, in NumPy or in JAX. Closed forms, particles and
collapsed sites all take their statistics from here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Generic, TypeAlias

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.statistics import (
    ONE_ROW,
    ByArm,
    Moments,
    Pair,
    Stats,
    Totals,
    in_one_lane,
)
from bayesbandit.model.rows import Rows
from bayesbandit.model.source import CONTEXT, TRIALS
from bayesbandit.model.structure import LOG_LIKELIHOOD, ModelStructure, latents_of
from bayesbandit.model.trace import BERNOULLI, BINOMIAL, CATEGORICAL, HURDLES
from bayesbandit.numerics import special
from bayesbandit.numerics.arrays import Array, Numeric, namespace, share

ROUNDING = 1e-13  # of a mean of equal numbers, relative to its size
Parameters: TypeAlias = Mapping[str, Array]
"""By NumPyro's names, each (..., arms, draws)."""

Features: TypeAlias = Sequence[Array] | Array
"""A family's features, one by one or stacked on a first axis."""

Deviations: TypeAlias = Callable[[Array, Array], Array]
"""Given each arm's number of equal rewards and of others, the deviation to assume among them."""


@dataclass(frozen=True)
class Family(ABC, Generic[Stats]):
    """A likelihood whose rows can be summed. `sized` says that it grows with a row's trials."""

    sized: bool = True

    @abstractmethod
    def statistics(self, rows: Rows, by_arm: ByArm) -> Stats:
        """Return what the log likelihood needs of some rows."""

    @abstractmethod
    def features(self, parameters: Parameters) -> list[Array]:
        """Return what it needs of the distribution."""

    @abstractmethod
    def log_likelihood(self, features: Features, statistics: Stats) -> Array:
        """Combine features with statistics that broadcast against each."""

    def untied(self, statistics: Stats, deviations: Deviations) -> Stats:
        """Spread out rewards that are all the same, if the posterior would otherwise collapse."""
        return statistics

    def empty(self, n_arms: int) -> Stats:
        """Return the statistics of no rows."""
        nothing = Rows(np.zeros(2, int), np.ones(2), weight=np.zeros(2))
        return self.statistics(nothing, in_one_lane(nothing.arm, n_arms))


def times(count: Numeric, term: Array) -> Array:
    """Multiply, so that no rows give 0 even where one row would be impossible."""
    if isinstance(count, float):
        return count * term if count > 0 else 0.0  # type: ignore[return-value]  # as in ONE_ROW
    xp = namespace(term) if type(count) is np.ndarray else namespace(count)
    return xp.where(count > 0, count * term, 0)


class _OfTotals(Family[Totals]):
    def statistics(self, rows: Rows, by_arm: ByArm) -> Totals:
        weight = rows.weight
        count = weight * rows.trials if self.sized else weight
        return Totals(by_arm(count), by_arm(weight * rows.reward))


class Binomial(_OfTotals):
    def features(self, parameters: Parameters) -> list[Array]:
        size = parameters.get("total_count", np.ones((1, 1)))
        if "logits" in parameters:
            logits = parameters["logits"]
            return [*(-namespace(logits).logaddexp(0, sign * logits) for sign in (-1, 1)), size]
        xp, limits = namespace(parameters["probs"]), np.finfo(parameters["probs"].dtype)
        chance = xp.clip(parameters["probs"], limits.tiny, 1 - limits.eps)
        return [xp.log(chance), xp.log1p(-chance), size]

    def log_likelihood(self, features: Features, statistics: Totals) -> Array:
        (log_success, log_failure, size), successes = features, statistics.total
        failures = size * statistics.count - successes
        return times(successes, log_success) + times(failures, log_failure)


@dataclass(frozen=True)
class Categorical(Family[Totals]):
    categories: int = 0

    def statistics(self, rows: Rows, by_arm: ByArm) -> Totals:
        counts = [by_arm(rows.weight * (rows.reward == k)) for k in range(self.categories)]
        axis = min(np.ndim(counts[0]), 1)  # after the arms, if there are any
        return Totals(by_arm(rows.weight), namespace(counts[0]).stack(counts, axis))

    def features(self, parameters: Parameters) -> list[Array]:
        if "probs" in parameters:
            return list(namespace(parameters["probs"]).log(parameters["probs"]))
        logits = parameters["logits"]
        xp, logits = namespace(logits), logits - logits.max(0)
        return list(logits - xp.log(xp.exp(logits).sum(0)))

    def log_likelihood(self, features: Features, statistics: Totals) -> Array:
        counts = statistics.total
        by_category = counts if counts.ndim == 1 else counts.swapaxes(0, 1)
        return reduce(add, map(times, by_category, features))


class Poisson(_OfTotals):
    def features(self, parameters: Parameters) -> list[Array]:
        rate = parameters["rate"]
        return [namespace(rate).where(rate < 0, np.nan, rate)]

    def log_likelihood(self, features: Features, statistics: Totals) -> Array:
        # Measured from the best rate, since 1e15 events would amplify the rounding of a logarithm.
        rate, events, exposure = features[0], statistics.total, statistics.count
        xp, best = namespace(rate), share(events, exposure)
        log_ratio = xp.log(rate / xp.where(best > 0, best, 1))
        return times(events, log_ratio) - times(exposure, rate - best)


class Exponential(_OfTotals):
    def features(self, parameters: Parameters) -> list[Array]:
        return [namespace(parameters["rate"]).log(parameters["rate"]), parameters["rate"]]

    def log_likelihood(self, features: Features, statistics: Totals) -> Array:
        log_rate, rate = features
        return times(statistics.count, log_rate - rate * share(statistics.total, statistics.count))


class Gamma(Family[Pair[Totals]]):
    def statistics(self, rows: Rows, by_arm: ByArm) -> Pair[Totals]:
        xp, rows = namespace(rows.reward), rows.replace(trials=1.0)
        log = xp.log(xp.maximum(rows.reward, xp.finfo(xp.result_type(rows.reward, 1.0)).tiny))
        return Pair(Totals.of(rows.replace(reward=log), by_arm), Totals.of(rows, by_arm))

    def features(self, parameters: Parameters) -> list[Array]:
        shape, rate = parameters["concentration"], parameters["rate"]
        return [shape * namespace(rate).log(rate) - special.log_gamma(shape), shape - 1, rate]

    def log_likelihood(self, features: Features, statistics: Pair[Totals]) -> Array:
        (constant, power, rate), count = features, statistics.first.count
        log, mean = (share(part.total, count) for part in (statistics.first, statistics.second))
        return times(count, constant + power * log - rate * mean)


class Normal(Family[Moments]):
    def statistics(self, rows: Rows, by_arm: ByArm) -> Moments:
        return Moments.of(rows, by_arm)

    def features(self, parameters: Parameters) -> list[Array]:
        scale = parameters["scale"]
        return [parameters["loc"], -0.5 / scale**2, namespace(scale).log(scale)]

    def log_likelihood(self, features: Features, statistics: Moments) -> Array:
        loc, curvature, log_scale = features
        squares = (loc - statistics.mean) ** 2 + share(statistics.scatter, statistics.count)
        return times(statistics.count, curvature * squares - log_scale)

    def untied(self, statistics: Moments, deviations: Deviations) -> Moments:
        count, scatter = statistics.count, statistics.scatter
        equal = count * (scatter <= count * (ROUNDING * statistics.mean) ** 2)
        return statistics.replace(scatter=scatter + deviations(equal, count - equal) ** 2)


class LogNormal(Normal):
    def statistics(self, rows: Rows, by_arm: ByArm) -> Moments:
        return Moments.of(rows.replace(reward=namespace(rows.reward).log(rows.reward)), by_arm)


@dataclass(frozen=True)
class Hurdle(Family[Pair]):
    """Zeros by themselves, and `base` for the other rows. A discrete base has its zeros cut off."""

    base: Family = field(kw_only=True)
    discrete: bool = False

    def statistics(self, rows: Rows, by_arm: ByArm) -> Pair:
        zero = rows.reward == 0
        others = rows.replace(reward=rows.reward + zero, weight=rows.weight * (rows.reward != 0))
        zeros = Totals(by_arm(rows.weight), by_arm(rows.weight * zero))
        return Pair(zeros, self.base.statistics(others, by_arm))

    def features(self, parameters: Parameters) -> list[Array]:
        base = self.base.features(parameters)
        if "gate_logits" in parameters:
            zero, other, _ = Binomial().features({"logits": parameters["gate_logits"]})
        else:
            gate = parameters["gate"]
            zero, other = namespace(gate).log(gate), namespace(gate).log1p(-gate)
        if self.discrete:
            one_zero = self.base.statistics(Rows(0, 0.0), ONE_ROW)  # type: ignore[arg-type]
            at_zero = self.base.log_likelihood(base, one_zero)
            other = other - namespace(at_zero).log(-namespace(at_zero).expm1(at_zero))
        return [zero, other, *base]

    def log_likelihood(self, features: Features, statistics: Pair) -> Array:
        zeros, rows = statistics.first.total, statistics.first.count
        gate = times(zeros, features[0]) + times(rows - zeros, features[1])
        return gate + self.base.log_likelihood(features[2:], statistics.second)

    def untied(self, statistics: Pair, deviations: Deviations) -> Pair:
        return Pair(statistics.first, self.base.untied(statistics.second, deviations))


# Classes are matched exactly, since a subclass may have a density of its own.
FAMILIES: dict[type, type[Family]] = {
    **dict.fromkeys(BERNOULLI + BINOMIAL, Binomial),
    dist.Poisson: Poisson,
    dist.Exponential: Exponential,
    dist.Gamma: Gamma,
    dist.Normal: Normal,
    dist.LogNormal: LogNormal,
}
SIZES = {**dict.fromkeys(BINOMIAL, "total_count"), dist.Poisson: "rate"}
"""The parameter that may grow with `trials`."""


def family_of(structure: ModelStructure) -> Family | None:
    """Return a model's family, if its rows are proved to need no more than their statistics."""
    likelihood, forms = structure.likelihood, structure.forms()
    uses, parameters = forms[LOG_LIKELIHOOD].uses, structure.outputs("likelihood")
    if CONTEXT in uses or likelihood.scaled:
        return None
    if (count := forms.get(("likelihood", "total_count"))) and latents_of(count):
        return None
    if TRIALS in uses:
        in_trials, size = structure.forms([TRIALS]), ("likelihood", SIZES.get(likelihood.kind))
        if size not in parameters or in_trials[size].powers != {TRIALS: 1}:
            return None
        if any(TRIALS in forms[name].uses for name in parameters if name != size):
            return None
    kind = likelihood.base if likelihood.kind in HURDLES else likelihood.kind
    if kind in CATEGORICAL:
        (weights,) = (name for name in parameters if name[1] in ("probs", "logits"))
        family: Family = Categorical(categories=structure.graph.outputs[weights].shape[-1])
    elif kind in FAMILIES:
        family = FAMILIES[kind](TRIALS in uses or "trials" not in structure.takes)
    else:
        return None
    if likelihood.kind in HURDLES:
        return Hurdle(base=family, discrete=likelihood.integer)
    return family
