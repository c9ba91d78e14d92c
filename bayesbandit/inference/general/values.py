"""The arms' values under weighted draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.evidence import share
from bayesbandit.inference.general.cloud import Cloud
from bayesbandit.inference.general.target import trace_copy, values_of
from bayesbandit.inference.values import Values
from bayesbandit.model.model import Model
from bayesbandit.numerics.arrays import Array, namespace
from bayesbandit.numerics.host import float64_on_cpu, padded
from bayesbandit.numerics.random import Random

BLOCK = 2**22  # numbers that a live call works on at a time: 32 MB


def pick(cloud: Cloud, rng: Random, *shape: int) -> Array:
    """Choose draws by their weights: indices (*shape, copies, lanes)."""
    lanes, copies, n = cloud.cumulative.shape
    uniform = rng.uniform(*shape, copies)
    if rng.xp is np and uniform.size == copies:
        found = map(np.ndarray.searchsorted, cloud.cumulative[0], uniform.flat)
        return np.fromiter(found, int, copies).reshape(uniform.shape)
    if rng.xp is np:
        each = zip(cloud.cumulative[0], uniform.swapaxes(0, -2), strict=True)
        return np.array([row.searchsorted(u) for row, u in each]).swapaxes(0, -2)
    lane, copy = jnp.arange(lanes), jnp.arange(copies)[:, None]
    index = jnp.zeros(uniform.shape, jnp.int32)
    for bit in reversed(range((n - 1).bit_length())):
        further = jnp.minimum(index + (1 << bit), n - 1)
        index = jnp.where(cloud.cumulative[lane, copy, further - 1] < uniform, further, index)
    return index


def at_draws(model: Model, free: Array, context: Array) -> Array:
    """Return values (arms, m, n) at `free` (copies, dimension, m or 1, n), for contexts (F, m)."""
    if namespace(free) is not np:
        return _at_draws(model, free, context)
    # Sizes are padded to powers of two, so that new ones seldom compile.
    with float64_on_cpu():
        values = _at_draws(model, padded(padded(free, 2)), padded(context))
    return np.asarray(values)[:, : context.shape[1], : free.shape[-1]]


@jax.jit
def _at_draws(model: Model, free: Array, context: Array) -> Array:
    def value(copy: Array, point: Array, context: Array) -> Array:
        return values_of(trace_copy(model, point, copy, context)).astype(free.dtype)

    shared = free.shape[2] == 1
    of_draws = jax.vmap(value, (None, -1, None), -1)
    of_rows = jax.vmap(of_draws, (None, None if shared else 1, 1), 1)
    values = jax.vmap(of_rows, (0, 0, None))(
        jnp.arange(model.copies), free[:, :, 0] if shared else free, context
    )
    return values.reshape(model.n_arms, *values.shape[2:])


@dataclass(eq=False)
class WeightedValues(Values):
    """Values at the draws of a `Cloud`. `count` and `twins` are as in `Sampled`."""

    model: Model
    cloud: Cloud
    count: Array
    twins: Array
    context: Array

    def draw(self, *shape: int) -> Array:
        xp, cloud, lanes = self.rng.xp, self.cloud, self.rng.lanes
        if cloud.values is not None:
            table = cloud.values.reshape(len(cloud.values), -1, cloud.values.shape[-1])
            lane = 0 if len(table) == 1 else xp.arange(lanes)
            return table[lane, xp.arange(table.shape[1])[:, None], pick(cloud, self.rng, *shape)]
        (held, copies, dimension, n), size = cloud.free.shape, math.prod(shape)
        index = pick(cloud, self.rng, size)
        context = xp.broadcast_to(self.context, (len(self.context), lanes))

        def block(part: slice) -> Array:
            chosen = index[..., part].transpose(1, 2, 0)
            if xp is np and size >= n:  # every draw is wanted anyway
                return np.take_along_axis(self._table(context[:, part]), chosen, -1).swapaxes(1, 2)
            lane = 0 if held == 1 else xp.arange(lanes)[:, None]
            free = cloud.free[lane, xp.arange(copies)[:, None, None], :, chosen]
            return at_draws(self.model, xp.moveaxis(free, -1, 1), context[:, part]).swapaxes(1, 2)

        values = self._in_blocks(block, lanes, size * max(copies * dimension, self.model.n_arms))
        return values.swapaxes(0, 1).reshape(*shape, -1, lanes)

    def _in_blocks(self, block: Callable[[slice], Array], lanes: int, each: int) -> Array:
        """Join `block` over the lanes, each of which takes `each` numbers to work out."""
        width = 1 << max(BLOCK // each, 1).bit_length() - 1
        if self.rng.xp is not np or lanes <= width:
            return block(slice(None))
        return np.concatenate([block(slice(i, i + width)) for i in range(0, lanes, width)], -1)

    def _table(self, context: Array) -> Array:
        """Return the value at every draw: (arms, lanes or 1, n)."""
        xp, cloud = self.rng.xp, self.cloud
        if cloud.values is not None:
            return cloud.values.reshape(len(cloud.values), self.model.n_arms, -1).swapaxes(0, 1)
        lanes = max(len(cloud.free), context.shape[1])
        context = xp.broadcast_to(context, (len(context), lanes))
        return at_draws(self.model, xp.moveaxis(cloud.free, 0, 2), context)

    @cached_property
    def _whole_table(self) -> Array:
        return self._table(self.context)

    def _summarise(
        self, statistic: Callable[..., Array], *inputs: Array, tie: bool = True
    ) -> Array:
        """Apply `statistic(values, weights, *inputs)` along the draws, for each arm and lane."""
        xp = self.rng.xp
        context: Array = self.context if self.cloud.values is None else None
        weights = self.cloud.weights.swapaxes(0, 1)
        arrays = [xp.atleast_2d(xp.asarray(x)) for x in inputs]
        widths = [x.shape[1] for x in (context, *arrays) if x is not None]

        def cut(x: Array, part: slice) -> Array:
            return x[:, part] if x.shape[1] > 1 else x

        def block(part: slice) -> Array:
            whole = context is None or context.shape[1] == 1 or part == slice(None)
            table = self._whole_table if whole else self._table(context[:, part])
            with np.errstate(invalid="ignore", over="ignore"):
                result = statistic(table, weights, *(cut(x, part)[..., None] for x in arrays))
                return self._tied(result) if tie else result

        return self._in_blocks(block, max(widths, default=1), self.model.n_arms * weights.shape[-1])

    def _tied(self, result: Array) -> Array:
        """Give twins that are untried one result, since only chance sets theirs apart."""
        xp, untried = self.rng.xp, self.count == 0
        if not self.model.joint or (xp is np and untried.sum() < 2):
            return result
        alike = (self.twins[:, None] == self.twins)[..., None] & untried[:, None] & untried
        leader = (alike | xp.eye(len(untried), dtype=bool)[..., None]).argmax(1)
        return xp.take_along_axis(result, leader, 0)

    @cached_property
    def mean(self) -> Array:  # type: ignore[override]
        return self._summarise(_mean)

    @cached_property
    def sd(self) -> Array:  # type: ignore[override]
        return self._summarise(_sd)

    def quantile(self, q: Array) -> Array:
        return self._summarise(_quantile, q)

    def cdf(self, x: Array) -> Array:
        return self._summarise(lambda v, w, x: (w * (v <= x)).sum(-1), x, tie=False)

    def excess(self, x: Array) -> tuple[Array, Array]:
        xp = self.rng.xp
        over = self._summarise(lambda v, w, x: _mean(xp.maximum(v - x, 0), w), x)
        return over, self._summarise(lambda v, w, x: (w * (v > x)).sum(-1), x)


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


@jax.jit
def constrained(model: Model, free: Any) -> dict[str, Array]:
    """Turn draws (copies, dimension, n) into latents (copies, *site, n)."""

    def latents(copy: Array, point: Array) -> dict[str, Array]:
        return trace_copy(model, point, copy).latents

    return jax.vmap(jax.vmap(latents, (None, -1), -1))(jnp.arange(model.copies), free)
