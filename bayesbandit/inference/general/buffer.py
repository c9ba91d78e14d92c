"""Keeping every row, for likelihoods that have no sufficient statistics."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.evidence import by_lane, in_one_lane
from bayesbandit.inference.general.cloud import Cloud
from bayesbandit.inference.general.store import Store
from bayesbandit.inference.general.target import Data, Target
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.trace import Trace
from bayesbandit.numerics.arrays import Array, namespace
from bayesbandit.numerics.host import float64_on_cpu

# Loops stop at the last real row, so room costs only a copy, while each new size is a compilation.
SMALLEST_ROOM = 4096
GROWTH = 4
# Rows in one pass of a loop: few enough to stay in the cache, whether for many draws or for one.
CHUNK_FOR_DRAWS = 16
CHUNK_FOR_GRADIENT = 128
# A row that has decayed below this weight is dropped. All such rows are this share of the evidence.
FORGOTTEN = 1e-6
MAX_RECENT = 1024  # rows are gathered apart, so that an update seldom copies all the others


class Listed(Data):
    """The rows of one copy, of which the first `size` are real."""

    rows: Rows

    def sum(self, term: Callable[[Rows, Array], Any], zero: Any, stop: Array, width: int) -> Any:
        """Add up `term(rows, positions)` over chunks of the rows before `stop`."""
        width = min(width, len(self.rows.arm))

        def add(chunk: Array, total: Any) -> Any:
            position = chunk * width + jnp.arange(width)
            # The padding repeats a real row, so that its gradient is a number.
            rows = self.rows.each(lambda x: x[..., jnp.minimum(position, stop - 1)])
            rows = rows.replace(weight=jnp.where(position < stop, rows.weight, 0))
            return jax.tree.map(jnp.add, total, term(rows, position))

        return jax.lax.fori_loop(0, (stop + width - 1) // width, add, zero)

    def log_likelihoods(self, model: Model, trace: Trace, split: Array, stop: Array) -> Array:
        def term(rows: Rows, position: Array) -> Any:
            # `split` is a whole number of chunks.
            total, early = _log_likelihood(model, trace.latents, rows), position[0] < split
            return jnp.where(early, total, 0), jnp.where(early, 0, total)

        zero = jnp.zeros((), self.rows.weight.dtype)
        return self.sum(term, (zero, zero), stop, CHUNK_FOR_DRAWS)

    def log_likelihood(self, model: Model, trace: Trace) -> Array:
        return _differentiable(trace.latents, model, self)


@jax.custom_jvp
def _differentiable(latents: Any, model: Model, data: Listed) -> Array:
    return _with_gradient(latents, model, data)[0]


@_differentiable.defjvp
def _derivative(inputs: Any, changes: Any) -> tuple[Array, Array]:
    total, slopes = _with_gradient(*inputs)
    return total, sum((slopes[name] * change).sum() for name, change in changes[0].items())


def _with_gradient(latents: Any, model: Model, data: Listed) -> tuple[Array, Any]:
    """Sum the gradient too, since a loop of unknown length cannot be differentiated in reverse."""

    def term(rows: Rows, position: Array) -> Any:
        return jax.value_and_grad(_log_likelihood, 1)(model, latents, rows)

    zero = jnp.zeros((), data.rows.weight.dtype), jax.tree.map(jnp.zeros_like, latents)
    return data.sum(term, zero, data.size, CHUNK_FOR_GRADIENT)


def _log_likelihood(model: Model, latents: Any, rows: Rows) -> Array:
    context = None if rows.context is None else rows.context.T
    each = model.trace_rows(latents, rows.arm, context, rows.trials).log_likelihood(rows.reward)
    return jnp.where(rows.weight > 0, rows.weight * each, 0).sum().astype(rows.weight.dtype)


@jax.jit
def _gain(model: Model, copy: Array, data: Listed, free: Array) -> Array:
    return Target(model, copy, data).log_likelihood(free)


class Buffer(Store):
    """The rows in their order. In compiled code they have a first axis of lanes, and spare room.

    Attributes
    ----------
    recent
        Further rows, on the live path only.
    filled
        How many of the rows are real, (lanes,).
    """

    rows: Rows
    recent: Rows | None
    filled: Array

    @classmethod
    def empty(cls, model: Model) -> Self:
        width, none = model.program.n_features, np.zeros(0)
        context = None if width is None else np.zeros((width, 0))
        rows = Rows(np.zeros(0, int), none, context, none, none)
        zeros = np.zeros((model.n_arms, 1))
        return cls(zeros, zeros, rows, rows, np.zeros(1, int))

    @property
    def size(self) -> Array:
        return self.filled

    @property
    def _all(self) -> Rows:
        return _joined(self.rows, self.recent)

    def _holding(self, rows: Rows, count: Array) -> Self:
        filled = np.array([len(rows.arm)])
        return type(self)(count, self.resolution, rows, rows[:0].each(np.copy), filled)

    def _plus(self, rows: Rows) -> Self:
        count = self.count + in_one_lane(rows.arm, len(self.count))(rows.count)
        recent = _joined(self.recent, rows)
        if len(recent.arm) > MAX_RECENT:
            return self._holding(_joined(self.rows, recent), count)
        return self.replace(count=count, recent=recent, filled=self.filled + len(rows.arm))

    def learn(self, rows: Rows, model: Model, cloud: Cloud) -> tuple[Self, Array, Array]:
        rows = _filled_in(rows)
        if not rows.weight.all():
            rows = rows[rows.weight > 0]
        groups = [rows] if model.joint or len(rows.arm) == 1 else list(rows.by_arm())
        copies = np.array([0 if model.joint else group.arm[0] for group in groups], int)
        with float64_on_cpu():
            gains = [
                _gain(model, copy, _listed(group, 1), cloud.free[0, copy])
                for copy, group in zip(copies, groups, strict=True)
            ]
        return self._plus(rows), copies, np.array(gains)

    def observe(self, rows: Rows, model: Model, cloud: Cloud) -> tuple[Self, Array]:
        rows, lane = _filled_in(rows), jnp.arange(len(rows.arm))
        rows = jax.tree.map(lambda new, old: new.astype(old.dtype), rows, self.rows)
        copy = jnp.zeros_like(rows.arm) if model.joint else rows.arm

        def gain(row: Rows, copy: Array, free: Array) -> Array:
            return _gain(model, copy, Listed(1, jax.tree.map(lambda x: x[..., None], row)), free)

        def write(held: Array, new: Array) -> Array:
            return held.at[lane, ..., self.filled].set(jnp.moveaxis(new, -1, 0), mode="drop")

        # A row of weight 0 is overwritten by the next.
        store = self.replace(
            count=self.count + by_lane(rows.arm, len(self.count))(rows.count),
            rows=jax.tree.map(write, self.rows, rows),
            filled=self.filled + (rows.weight > 0),
        )
        return store, jax.vmap(gain, (-1, 0, 0))(rows, copy, cloud.free[lane, copy])

    def scaled(self, factor: Array) -> Self:
        xp, count = namespace(self.count), self.count * factor
        if xp is not np:
            weight = self.rows.weight * xp.reshape(factor, (-1, 1))
            return self.replace(count=count, rows=self.rows.replace(weight=weight))
        rows = self._all
        rows = rows.replace(weight=rows.weight * factor)
        kept = rows.count > FORGOTTEN
        return self._holding(rows if kept.all() else rows[kept], count)

    def merged(self, other: Self, base: Self) -> Self:
        return self._plus(other._all[base.filled[0] :])

    def inherit(self, old: Any) -> Self:
        return self._plus(old._all)

    def widen(self, lanes: int, steps: int) -> Self:
        def roomy(x: Array) -> Array:
            padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, max(steps, 1))])
            return jnp.broadcast_to(padded, (lanes, *padded.shape))

        count = jnp.broadcast_to(self.count, (len(self.count), lanes))
        rows, filled = jax.tree.map(roomy, self._all), jnp.broadcast_to(self.filled, lanes)
        return self.replace(count=count, rows=rows, recent=None, filled=filled)

    def select(self, model: Model, lane: Array, copy: Array) -> Listed:
        if namespace(self.count) is np:
            rows = self._all
            return _listed(self._untied(rows if model.joint else rows[rows.arm == copy]))
        rows = jax.tree.map(lambda x: x[lane], self.rows)
        own = (rows.weight > 0) & (model.joint | (rows.arm == copy))
        index = jnp.flatnonzero(own, size=len(own))
        return Listed(own.sum(), rows.each(lambda x: x[..., index]))

    def _untied(self, rows: Rows) -> Rows:
        """Put half of each row a little to either side, if most rewards are the same.

        A likelihood with heavy tails would otherwise take the rest for outliers, and shrink to 0.
        """
        if not (len(rows.arm) and self.resolution.any()):
            return rows
        group = np.unique_inverse(rows.reward).inverse_indices
        weights = np.bincount(group, rows.weight)
        if weights.max() <= max(1, weights.sum() / 2):
            return rows
        tied = rows[group == weights.argmax()]
        half = tied.replace(weight=tied.weight / 2)
        step = self.resolution[tied.arm, 0] / weights.max() ** 0.5
        sides = (half.replace(reward=tied.reward + sign * step) for sign in (-1, 1))
        return _joined(rows[group != weights.argmax()], *sides)

    def overflowed(self) -> Array:
        return self.recent is None and self.filled > self.rows.arm.shape[-1]


def _joined(*parts: Any) -> Rows:
    return jax.tree.map(lambda *columns: namespace(columns[0]).concatenate(columns, -1), *parts)


def _filled_in(rows: Rows) -> Rows:
    """Give every row its own trials and weight."""
    ones = namespace(rows.arm).ones(len(rows.arm))
    return rows.replace(
        reward=rows.reward * ones, trials=rows.trials * ones, weight=rows.weight * ones
    )


def _listed(rows: Rows, room: int = SMALLEST_ROOM) -> Listed:
    """Prepare live rows for compiled code: pooled where equal, shuffled and padded."""
    if len(rows.arm) == 1 == room:
        return Listed(np.int64(1), rows.replace(arm=rows.arm.astype(np.int64)))
    if rows.context is None and len(rows.arm):
        rows = rows[np.lexsort((rows.reward, rows.trials, rows.arm))]
        changes = np.diff([rows.arm, rows.trials, rows.reward], prepend=np.nan).any(0)
        starts = np.flatnonzero(changes)
        rows = rows[starts].replace(weight=np.add.reduceat(rows.weight, starts))
    size, room = len(rows.arm), SMALLEST_ROOM
    while room < size:
        room *= GROWTH
    # Tempering starts from the first rows, so they should be typical of all.
    rows = rows[np.random.default_rng(0).permutation(size)]
    rows = rows.replace(arm=rows.arm.astype(np.int64))

    def padded(x: np.ndarray) -> np.ndarray:
        return np.concatenate([x, np.zeros((*x.shape[:-1], room - size), x.dtype)], -1)

    return Listed(np.int64(size), jax.tree.map(padded, rows))
