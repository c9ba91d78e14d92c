"""The arms' values under weighted draws."""

from abc import abstractmethod
from collections.abc import Callable

from bayesbandit.inference.values import Values
from bayesbandit.numerics.arrays import Array, Numeric, namespace, share
from bayesbandit.numerics.records import cached

Statistic = Callable[..., Array]
"""Takes values and weights (arms, lanes, n), and further inputs, and reduces the last axis."""


class WeightedValues(Values):
    """Values whose mean, quantiles and tails are weighted sums over all draws."""

    @abstractmethod
    def summarise(self, statistic: Statistic, *inputs: Numeric) -> Array:
        """Apply a statistic. Arms that are untried and exchangeable get one result, so they tie."""

    @cached
    def mean(self) -> Array:
        return self.summarise(_mean)

    @cached
    def sd(self) -> Array:
        return self.summarise(_sd)

    def quantile(self, q: Numeric) -> Array:
        return self.summarise(_quantile, q)

    def cdf(self, x: Array) -> Array:
        return self.summarise(lambda v, w, x: (w * (v <= x)).sum(-1), x)

    def excess(self, x: Array) -> tuple[Array, Array]:
        xp = self.rng.xp
        over = self.summarise(lambda v, w, x: _mean(xp.maximum(v - x, 0), w), x)
        return over, self.summarise(lambda v, w, x: (w * (v > x)).sum(-1), x)


def ranked(values: Array) -> Array:
    """Put a value that is undefined below all others."""
    xp = namespace(values)
    return xp.where(xp.isnan(values), -xp.inf, values)


def _mean(values: Array, weights: Array) -> Array:
    xp = namespace(values)
    mean = xp.where(weights > 0, weights * values, 0).sum(-1)
    return xp.where(xp.isnan(mean), -xp.inf, mean)


def _sd(values: Array, weights: Array) -> Array:
    xp, mean = namespace(values), _mean(values, weights)
    variance = _mean((values - mean[..., None]) ** 2, weights)
    return xp.sqrt(xp.where(xp.isfinite(mean), variance, xp.inf))


def _quantile(values: Array, weights: Array, q: Array) -> Array:
    xp = namespace(values)
    order = xp.argsort(values, -1)
    ordered = xp.take_along_axis(xp.broadcast_to(weights, values.shape), order, -1)
    cumulative = xp.cumsum(ordered, -1)
    rank = (share(cumulative, cumulative[..., -1:]) < q).sum(-1, keepdims=True)
    index = xp.take_along_axis(order, xp.minimum(rank, order.shape[-1] - 1), -1)
    return xp.take_along_axis(values, index, -1)[..., 0]
