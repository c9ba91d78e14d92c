"""Upper confidence bounds from the Bernoulli divergence."""

import math
from typing import Self

from bayesbandit.inference.posterior import Posterior
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.policy import IndexPolicy, View, prior_values

NEWTON_STEPS = 4
"""From the starting bounds, enough for 1e-4 of the distance from the mean."""
MIN_COUNT = 1e-6
"""Decay can leave an arm less evidence than this, where its bound is 1 anyway."""
TINY = 1e-18
"""Keeps divisors above 0; its square still fits float32."""


class KLUCB(IndexPolicy):
    """Try every arm once, then choose the highest q with n KL(mean, q) ≤ ln t + `c` ln ln t.

    KL is the divergence between Bernoulli distributions, which is valid for any bounded reward.

    Parameters
    ----------
    c
        The proof of optimality takes 3, and 0 does better in practice.
    low, high
        The bounds of one reward under `Average`, whose `initial` may lie beyond them. Under a
        model they bound an arm's value.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli, policy=bb.KLUCB())
    >>> bandit.update(["a", "b"], [300, 1], trials=[1000, 5])
    >>> bandit.choose()
    'b'
    """

    c: float = 0.0
    low: float = 0.0
    high: float = 1.0
    candidates_suffice = True

    def __post_init__(self) -> None:
        self.c = in_range("c", self.c)
        self.low = in_range("low", self.low, low=-math.inf)
        self.high = in_range("high", self.high, low=-math.inf)
        if self.high <= self.low:
            raise ValueError(f"high must be above low, {self.low:g}, not {self.high:g}.")

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.low, self.high

    def prepare(self, prior: Posterior, n_features: int | None) -> Self:
        if prior.inference.has_uncertainty:
            sample = prior_values(prior, n_features).sample
            if sample.min() < self.low or sample.max() > self.high:
                raise ValueError(
                    f"KLUCB needs values from {self.low:g} to {self.high:g}, and this prior gives "
                    f"{sample.min():.3g} to {sample.max():.3g}. Set low and high, or use BayesUCB."
                )
        return self

    def scores(self, view: View) -> Array:
        xp, tried = view.xp, view.count > 0
        mean = (view.values.mean - self.low) / (self.high - self.low)
        log_t = xp.log(view.t)
        threshold = log_t + self.c * xp.log(xp.maximum(log_t, 1))
        gap = _gap(view, xp.clip(mean, 0, 1), threshold / xp.maximum(view.count, MIN_COUNT))
        return xp.where(tried, mean + gap, xp.inf)


def _gap(view: View, mean: Array, divergence: Array) -> Array:
    """Solve KL(mean, mean + gap) = divergence; it is convex in v = -log(1 - gap / (1 - mean))."""
    xp = view.xp
    p, one_minus_p = xp.maximum(mean, TINY), xp.maximum(1 - mean, TINY)
    d = xp.maximum(divergence, TINY)
    # Three upper bounds, each tight somewhere, so that Newton's steps descend to the root.
    share = xp.minimum(d + xp.sqrt(d * d + 2 * p * d), xp.sqrt(2 * one_minus_p * d)) / one_minus_p
    v = (d - p * xp.log(p)) / one_minus_p
    v = xp.where(share < 1, xp.minimum(v, -xp.log1p(-xp.where(share < 1, share, 0))), v)
    for _ in range(NEWTON_STEPS):
        gap = -one_minus_p * xp.expm1(-v)
        v = xp.maximum(v - (one_minus_p * v - p * xp.log1p(gap / p) - d) * (p + gap) / gap, v / 2)
    return -(1 - mean) * xp.expm1(-v)
