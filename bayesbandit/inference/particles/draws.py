"""Weighted draws of one block."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp

from bayesbandit.inference.particles.scouts import alarmed, n_draws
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
    """What a fit gives: equally weighted draws, and their scouts.

    Attributes
    ----------
    points
        The draws and then the scouts, in unconstrained space: (dimension, points).
    baseline
        The log likelihood at which each point has the weight 1, up to a constant. For a draw it is
        that of the evidence that was fitted.
    number
        How many fits came before.
    tuning
        What the route carries from one fit to the next.
    info
        What it recorded of this fit, for diagnostics alone.
    """

    points: Array
    baseline: Array
    number: Array
    tuning: dict[str, Array]
    info: dict[str, Array]

    @property
    def n(self) -> int:
        """How many of the points are draws."""
        return n_draws(self.points.shape[-1])

    @property
    def unconstrained(self) -> Array:
        """The draws, (dimension, n)."""
        return self.points[..., : self.n]

    @property
    def scouts(self) -> Array:
        return self.points[..., self.n :]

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
        Of all evidence now, (points,). Less the baseline, it is the log weight.
    cumulative
        The running sum of the draws' weights, which ends at 1: (n,).
    decay_since_fit
        What decay has multiplied the evidence by since the fit, or 0 if the next fit must not rely
        on these draws.
    """

    particles: Particles
    log_likelihood: Array
    cumulative: Array
    decay_since_fit: Numeric

    @classmethod
    def even(cls, particles: Particles, log_likelihood: Array, of_scouts: Numeric = 0.0) -> Self:
        """Set the baseline so that draws have equal weights, and scouts these log weights."""
        xp, n, dtype = namespace(log_likelihood), particles.n, log_likelihood.dtype
        own, far = xp.maximum(log_likelihood[:n], xp.finfo(dtype).min), log_likelihood[n:]
        watched = xp.isfinite(far) & xp.isfinite(of_scouts)
        baseline = xp.concatenate(
            [own, xp.where(watched, far, 0) - xp.where(watched, of_scouts, 0)]
        )
        now = xp.concatenate([own, xp.where(watched, far, -xp.inf)])
        cumulative = xp.arange(1, n + 1, dtype=dtype) / n
        return cls(particles.replace(baseline=baseline), now, cumulative, xp.ones((), dtype))

    @property
    def scout_log_weights(self) -> Array:
        """The scouts' log weights in one block, where the draws' mean weight is 1."""
        log_weights, n = self.log_likelihood - self.particles.baseline, self.particles.n
        xp, best = namespace(log_weights), log_weights[:n].max()
        return log_weights[n:] - best - xp.log(relative(log_weights[:n]).mean())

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
        unweighted = (self.log_likelihood == self.particles.baseline)[: self.particles.n].all()
        return bool(self.particles.number > 0 and unweighted)

    def reweighted(self, log_likelihood: Array) -> tuple[Self, Array]:
        """Set the log likelihood, and say whether a fit is now due."""
        cumulative, due = weigh(log_likelihood - self.particles.baseline)
        return type(self)(self.particles, log_likelihood, cumulative, self.decay_since_fit), due

    def decayed(self, factor: Numeric, count: Numeric) -> Self:
        """Note a decay of the evidence, which matters only if there are `count` observations."""
        matters = count > NEGLIGIBLE * self.decay_since_fit
        return self.replace(decay_since_fit=self.decay_since_fit * (1 + matters * (factor - 1)))


def weigh(log_weights: Array) -> tuple[Array, Array]:
    """Return the draws' cumulative weights, and whether the ESS or the scouts call for a fit."""
    xp, n = namespace(log_weights), n_draws(log_weights.shape[-1])
    of_all = xp.exp(log_weights - log_weights[..., :n].max(-1, keepdims=True))
    weights = of_all[..., :n]
    cumulative = weights.cumsum(-1)
    total = cumulative[..., -1]
    enough = total * total >= MIN_ESS_SHARE * n * xp.vecdot(weights, weights)
    return cumulative / cumulative[..., -1:], ~enough | alarmed(of_all[..., n:].sum(-1), total)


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
