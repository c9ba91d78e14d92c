"""Weighted draws of one block."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp

from bayesbandit.numerics.arrays import Array, Numeric, T, namespace
from bayesbandit.numerics.records import Record, cached

# Draws are renewed once their weights have halved the effective sample size.
MIN_ESS_SHARE = 0.5
# Decay widens the posterior, and weights cannot show that its tails lack draws. Their variance is
# infinite once half the evidence is gone, so draws are renewed well before that.
MIN_DECAY_SINCE_FIT = 0.8
# Less than this many observations are as good as none.
NEGLIGIBLE = 1e-3
# An arm whose best draw is below another's worst would never be chosen, nor its draws renewed. So
# all are renewed after this many rows for each draw, or more where there are over ten blocks. Where
# a fit reads every row, it also waits for the rows to grow by this share. The cost of a row is
# therefore constant.
LIFETIME, FEW_BLOCKS, ROWS_GROWTH = 4, 10, 0.5
MAX_CACHED = 2**24  # numbers that are cached for one set of draws: 128 MB

ArrayT = TypeVar("ArrayT", bound=Array)


class Particles(Record):
    """What a fit gives: equally weighted draws (dimension, n) in unconstrained space.

    Attributes
    ----------
    log_likelihood
        Of the evidence that was fitted, up to a constant: (n,).
    number
        How many fits came before.
    tuning
        What the route carries from one fit to the next.
    info
        What it recorded of this fit, for diagnostics alone.
    """

    unconstrained: Array
    log_likelihood: Array
    number: Array
    tuning: dict[str, Array]
    info: dict[str, Array]

    @cached
    def memo(self) -> dict[Hashable, Any]:
        """What the live path has computed at these draws."""
        return {}

    def once(self, key: str, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, which is called only the first time."""
        found = self.memo.get(key)
        return self.memo.setdefault(key, compute()) if found is None else found

    def once_each(
        self, keys: Sequence[Hashable], compute: Callable[[list[int]], Iterable[Array]]
    ) -> list[Array]:
        """Return an array for each key. `compute` gets one position for each key that is new."""
        memo = self.memo
        found: dict[Hashable, Any] = {key: memo.get(key) for key in keys}
        if missing := {key: i for i, key in enumerate(keys) if found[key] is None}:
            found.update(zip(missing, compute(list(missing.values())), strict=True))
            if len(memo) * found[keys[0]].size > MAX_CACHED:
                memo.clear()
            memo.update(found)
        return [found[key] for key in keys]


class WeightedDraws(Record):
    """Particles with the weights that later evidence has given them.

    In compiled code each array has the axes (lanes, blocks) before those given here.

    Attributes
    ----------
    log_likelihood
        Of all evidence now, (n,). Less that of the particles, it is the log weight.
    cumulative
        The running sum of the weights, which ends at 1: (n,).
    decay_since_fit
        What decay has multiplied the evidence by since the fit, or 0 if the next fit must not rely
        on these draws.
    """

    particles: Particles
    log_likelihood: Array
    cumulative: Array
    decay_since_fit: Numeric

    @classmethod
    def even(cls, particles: Particles) -> Self:
        log_likelihood = particles.log_likelihood
        xp, n, dtype = namespace(log_likelihood), len(log_likelihood), log_likelihood.dtype
        cumulative = xp.arange(1, n + 1, dtype=dtype) / n
        return cls(particles, log_likelihood, cumulative, xp.ones((), dtype))

    @property
    def weights(self) -> Array:
        return namespace(self.cumulative).diff(self.cumulative, prepend=0)

    @cached
    def summaries(self) -> dict[Hashable, float]:
        """The statistics of an independent arm's value that the live path has computed."""
        return {}

    @property
    def is_fresh(self) -> bool:
        """Whether it was fitted, and to all the evidence."""
        unweighted = (self.log_likelihood == self.particles.log_likelihood).all()
        return bool(self.particles.number > 0 and unweighted)

    def reweighted(self, log_likelihood: Array) -> tuple[Self, Array]:
        """Set the log likelihood, and say whether the effective sample size is now too low."""
        cumulative, low_ess = weigh(log_likelihood - self.particles.log_likelihood)
        return type(self)(self.particles, log_likelihood, cumulative, self.decay_since_fit), low_ess

    def decayed(self, factor: Numeric, count: Numeric) -> Self:
        """Note a decay of the evidence, which matters only if there are `count` observations."""
        matters = count > NEGLIGIBLE * self.decay_since_fit
        return self.replace(decay_since_fit=self.decay_since_fit * (1 + matters * (factor - 1)))


def weigh(log_weights: Array) -> tuple[Array, Array]:
    """Return the cumulative weights along the last axis, and whether the ESS is too low."""
    xp, weights = namespace(log_weights), relative(log_weights)
    cumulative = weights.cumsum(-1)
    total = cumulative[..., -1]
    enough = total * total >= MIN_ESS_SHARE * weights.shape[-1] * xp.vecdot(weights, weights)
    return cumulative / cumulative[..., -1:], ~enough


def expired(rows_since: Array | int, n: int, blocks: int, stored_rows: Array | int) -> Array | bool:
    """Say whether all draws are due for renewal, whatever their weights."""
    lifetime = LIFETIME * n * max(1, blocks // FEW_BLOCKS)
    return (rows_since >= lifetime) & (rows_since >= ROWS_GROWTH * stored_rows)


def relative(log_weights: ArrayT) -> ArrayT:
    """Return weights whose largest is 1, along the last axis. They are NaN if all would be 0."""
    return namespace(log_weights).exp(log_weights - log_weights.max(-1, keepdims=True))


def effective_share(log_weights: jax.Array) -> jax.Array:
    """Return the effective sample size of some weights, as a share of their number."""
    weights = relative(log_weights)
    return jnp.nan_to_num(weights.mean() ** 2 / (weights * weights).mean())


def systematic(weights: ArrayT, offset: Numeric, n: int) -> ArrayT:
    """Resample `n` indices systematically, from a grid that is shifted by `offset` in (0, 1)."""
    xp = namespace(weights)
    cumulative = xp.cumsum(weights)
    grid = (xp.arange(n, dtype=weights.dtype) + offset) / n * cumulative[-1]
    return xp.minimum(xp.searchsorted(cumulative, grid), len(weights) - 1)
