"""Keeping every row, for likelihoods that have no sufficient statistics."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.particles.store import Gains, Store
from bayesbandit.inference.particles.target import Data, Position, Target
from bayesbandit.inference.particles.ties import Ties
from bayesbandit.inference.statistics import (
    Saved,
    by_lane,
    in_one_lane,
    section,
    within,
    without_lane,
)
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.structure import LOG_LIKELIHOOD
from bayesbandit.numerics.arrays import Array, Numeric, T, appended, namespace
from bayesbandit.numerics.compiling import call_on_host, compiled
from bayesbandit.numerics.records import static

if TYPE_CHECKING:
    from bayesbandit.inference.particles.lanes import LaneParticles
    from bayesbandit.inference.particles.readings import Readings

# Loops stop at the last real row, so room costs only a copy, while each new size is a compilation.
SMALLEST_ROOM = 4096
GROWTH = 4
# Rows in one pass of a loop: few enough to stay in the cache, whether for many draws or for one.
CHUNK_FOR_DRAWS = 16
CHUNK_FOR_GRADIENT = 128
# A row that has decayed below this weight is dropped. All such rows are this share of the evidence.
MIN_WEIGHT = 1e-6
MAX_RECENT = 1024  # rows are gathered apart, so that an update seldom copies all the others


class Listed(Data):
    """The rows of one block, of which the first `real` count. Arms index the fit's table."""

    real: Array
    rows: Rows

    @property
    def size(self) -> Array:
        return self.real

    def sum(self, term: Callable[[Rows, jax.Array], T], zero: T, stop: Position, width: int) -> T:
        """Add up `term(rows, positions)` over chunks of the rows before `stop`."""
        width = min(width, len(self.rows.arm))

        def add(chunk: jax.Array, total: T) -> T:
            position = chunk * width + jnp.arange(width)
            # The padding repeats a real row, so that its gradient is a number.
            rows = self.rows.each(lambda x: x[..., jnp.minimum(position, stop - 1)])
            rows = rows.replace(weight=jnp.where(position < stop, rows.weight, 0))
            return jax.tree.map(jnp.add, total, term(rows, position))

        return jax.lax.fori_loop(0, (stop + width - 1) // width, add, zero)

    def log_likelihoods(
        self, model: Model, latents: Latents, split: Position, stop: Position
    ) -> tuple[jax.Array, jax.Array]:
        def term(rows: Rows, position: jax.Array) -> tuple[jax.Array, jax.Array]:
            # `split` is a whole number of chunks.
            total, early = _log_likelihood(model, latents, rows), position[0] < split
            return jnp.where(early, total, 0), jnp.where(early, 0, total)

        zero = jnp.zeros(next(iter(latents.values())).shape[-1], jnp.result_type(self.rows.weight))
        return self.sum(term, (zero, zero), stop, CHUNK_FOR_DRAWS)

    def log_likelihood(self, model: Model, latents: Latents) -> Array:
        # The model goes in as plain arrays, so that JAX's caches do not hold its structure.
        leaves, tree = jax.tree.flatten((model, self))

        @jax.custom_jvp
        def total(latents: Latents, leaves: list[Array]) -> Array:
            return _with_gradient(latents, *jax.tree.unflatten(tree, leaves))[0]

        @total.defjvp
        def derivative(
            inputs: tuple[Latents, list[Array]], changes: tuple[Latents, list[Array]]
        ) -> tuple[jax.Array, jax.Array]:
            value, slopes = _with_gradient(inputs[0], *jax.tree.unflatten(tree, inputs[1]))
            terms = ((slopes[name] * change).sum() for name, change in changes[0].items())
            return value, jnp.asarray(sum(terms))

        return total(latents, leaves)[None]


def _with_gradient(latents: Latents, model: Model, data: Listed) -> tuple[jax.Array, Latents]:
    """Sum the gradient too, since a loop of unknown length cannot be differentiated in reverse."""

    def term(rows: Rows, position: jax.Array) -> tuple[jax.Array, Latents]:
        return jax.value_and_grad(lambda point: _log_likelihood(model, point, rows)[0])(latents)

    zero = jnp.zeros((), jnp.result_type(data.rows.weight)), jax.tree.map(jnp.zeros_like, latents)
    return data.sum(term, zero, data.size, CHUNK_FOR_GRADIENT)


def _log_likelihood(model: Model, latents: Latents, rows: Rows) -> jax.Array:
    if model.n_arms == 1:  # there is nothing to look up
        rows = rows.replace(arm=slice(None))
    (each,) = model.at_rows((LOG_LIKELIHOOD,), latents, rows)
    weight = jnp.asarray(rows.weight)[:, None]
    return jnp.where(weight > 0, weight * each, 0).sum(0).astype(weight.dtype)


@compiled()
def _gain(target: Target, draws: Array) -> Array:
    return target.log_likelihood(draws)


class Buffer(Store):
    """The rows in their order. In compiled code they have a first axis of lanes, and spare room.

    Attributes
    ----------
    recent
        Further rows, on the live path only.
    filled
        How many of the rows are real, (lanes,).
    counts_successes, continuous
        Whether a row's trials are Bernoulli rows, and whether any real number is a valid reward.
    """

    rows: Rows
    recent: Rows | None
    filled: Array
    counts_successes: bool = static()
    continuous: bool = static()

    @classmethod
    def empty(cls, model: Model) -> Self:
        width, none, support = model.n_features, np.zeros(0), model.support
        context = None if width is None else np.zeros((width, 0))
        rows = Rows(np.zeros(0, int), none, context, trials=none, weight=none)
        unbounded = bool(np.isinf([support.lower, support.upper]).all())
        return cls(
            count=np.zeros((model.n_arms, 1)),
            rows=rows,
            recent=rows,
            filled=np.zeros(1, int),
            counts_successes=model.structure.counts_successes,
            continuous=unbounded and not support.integer,
        )

    @property
    def size(self) -> Array:
        return self.filled

    def describe(self) -> str:
        return (
            "No sufficient statistics were found, so every row is kept, and each refit reads all."
        )

    @property
    def _all(self) -> Rows:
        assert self.recent is not None
        return Rows.joined([self.rows, self.recent])

    def _as_observed(self, rows: Rows) -> Rows:
        return rows.as_bernoulli() if self.counts_successes else rows

    def _holding(self, rows: Rows, count: Array) -> Self:
        none, filled = rows[:0].each(np.copy), np.array([len(rows.arm)])
        return self.replace(count=count, rows=rows, recent=none, filled=filled)

    def _plus(self, rows: Rows) -> Self:
        assert self.recent is not None
        count = self.count + in_one_lane(rows.arm, len(self.count))(rows.count)
        recent = Rows.joined([self.recent, rows])
        if len(recent.arm) > MAX_RECENT:
            return self._holding(Rows.joined([self.rows, recent]), count)
        return self.replace(count=count, recent=recent, filled=self.filled + len(rows.arm))

    def update_batch(self, rows: Rows, readings: "Readings") -> tuple[Self, Gains]:
        rows, posterior = rows.filled(), readings.posterior
        model, weight = posterior.model, np.asarray(rows.weight)
        if not weight.all():
            rows = rows[weight > 0]
        gains: Gains = {}
        for own in rows.by_arm() if model.n_blocks > 1 and len(rows.arm) > 1 else [rows]:
            block = int(model.block_of(own.arm[0]))
            table, real = posterior.table_of(block, np.unique(own.arm))
            data = _listed(self._as_observed(own), table[real], pad_one=False)
            target = Target(model.select(table), real, data, posterior.space)
            draws = posterior.draws_of(block).particles.points
            gains[block] = call_on_host(_gain, target, draws)
        return self._plus(rows), gains

    def update_lanes(self, rows: Rows, posterior: "LaneParticles") -> tuple[Self, Array]:
        lane, model = jnp.arange(len(rows.arm)), posterior.model
        rows = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), rows.filled(), self.rows)

        def gain(row: Rows, draws: Array) -> Array:
            block = model.select(model.arms_of(model.block_of(row.arm)))
            row = jax.tree.map(lambda x: x[..., None], row)
            return _log_likelihood(block, posterior.latents_at(block, draws), row)

        def write(held: jax.Array, new: jax.Array) -> jax.Array:
            return held.at[lane, ..., self.filled].set(jnp.moveaxis(new, -1, 0), mode="drop")

        # A row of weight 0 is overwritten by the next.
        store = self.replace(
            count=self.count + by_lane(rows.arm, len(self.count))(rows.count),
            rows=jax.tree.map(write, self.rows, rows),
            filled=self.filled + (rows.weight > 0),
        )
        draws = posterior.draws.particles.points[lane, model.block_of(rows.arm)]
        return store, jax.vmap(gain, (-1, 0))(rows, draws)

    def scaled(self, factor: Numeric) -> Self:
        xp, count = namespace(self.count), self.count * factor
        if xp is not np:
            weight = self.rows.weight * xp.reshape(factor, (-1, 1))
            return self.replace(count=count, rows=self.rows.replace(weight=weight))
        rows = self._all
        rows = rows.replace(weight=rows.weight * factor)
        heavy = np.greater(rows.count, MIN_WEIGHT)
        return self._holding(rows if heavy.all() else rows[heavy], count)

    def merged(self, other: Self, base: Self) -> Self:
        return self._plus(other._all.without(base._all))

    def emptied(self, n_arms: int) -> Self:
        return self._holding(self.rows[:0], np.zeros((n_arms, 1)))

    def with_arms(self, n_arms: int) -> Self:
        none = np.zeros((n_arms - len(self.count), 1))
        return self.replace(count=appended(np.asarray(self.count), none))

    def compilable(self) -> Self:
        return self._holding(self._as_observed(self._all), self.count).replace(recent=None)

    def broadcast_runs(self, lanes: int, steps: int) -> Self:
        def roomy(x: Array) -> Array:
            padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, max(steps, 1))])
            return jnp.broadcast_to(padded, (lanes, *padded.shape))

        count = jnp.broadcast_to(self.count, (len(self.count), lanes))
        return self.replace(
            count=count,
            rows=jax.tree.map(roomy, self.rows),
            filled=jnp.broadcast_to(self.filled, lanes),
        )

    def data(self, arms: Array, real: Array, lane: Array | int, ties: Ties) -> Listed:
        if namespace(self.count) is np:
            rows, table = self._all, arms[real]
            rows = self._as_observed(rows[rows.arm == table[0]] if len(table) == 1 else rows)
            return _listed(ties.spread(rows, arms, real) if self.continuous else rows, table)
        rows = jax.tree.map(lambda x: x[lane], self.rows)
        own = (rows.weight > 0) & ((rows.arm == arms[0]) | (len(arms) > 1))
        return Listed(own.sum(), rows.each(lambda x: x[..., jnp.flatnonzero(own, size=len(own))]))

    def overflowed(self) -> Array | bool:
        return self.recent is None and self.filled > self.rows.arm.shape[-1]

    def saved(self) -> Saved:
        return without_lane(count=self.count) | within("rows", self._all.columns)

    def restored(self, arrays: Saved) -> Self:
        return self._holding(Rows(**section(arrays, "rows")), arrays["count"][:, None])


def _listed(rows: Rows, table: Array, pad_one: bool = True) -> Listed:
    """Prepare live rows for compiled code: pooled where equal, shuffled and padded.

    Without `pad_one` a single row stays single, which is worth a compilation of its own.
    """
    rows = Rows(table.searchsorted(rows.arm), rows.reward, rows.context, rows.trials, rows.weight)
    if len(rows.arm) == 1 and not pad_one:
        return Listed(np.array(1, np.int64), rows)
    if rows.context is None and len(rows.arm):
        keys = np.array([rows.reward, rows.trials, rows.arm])
        order = np.lexsort(keys)
        rows, changes = rows[order], np.diff(keys[:, order], prepend=np.nan).any(0)
        starts = np.flatnonzero(changes)
        rows = rows[starts].replace(weight=np.add.reduceat(rows.weight, starts))
    size, room = len(rows.arm), SMALLEST_ROOM
    while room < size:
        room *= GROWTH
    # Tempering starts from the first rows, so they should be typical of all.
    rows = rows[np.random.default_rng(0).permutation(size)]

    def padded(x: np.ndarray) -> np.ndarray:
        return np.concatenate([x, np.zeros((*x.shape[:-1], room - size), x.dtype)], -1)

    return Listed(np.array(size, np.int64), jax.tree.map(padded, rows))
