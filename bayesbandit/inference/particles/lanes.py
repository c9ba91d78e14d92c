"""Weighted draws in compiled code, where every run holds every block."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.particles import fitting
from bayesbandit.inference.particles.draws import MIN_DECAY_SINCE_FIT, WeightedDraws, expired, weigh
from bayesbandit.inference.particles.store import Store, Summed
from bayesbandit.inference.particles.target import Space, Target, possible
from bayesbandit.inference.particles.ties import Ties
from bayesbandit.inference.particles.values import Statistic, WeightedValues, ranked
from bayesbandit.inference.posterior import LanePosterior
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, put
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import cached, static

if TYPE_CHECKING:
    from bayesbandit.inference.particles.route import ParticleRoute


class _Renewal(NamedTuple):
    """The state of the loop over the blocks that are `due`, (lanes × blocks,)."""

    held: tuple[WeightedDraws, Array | None, Array | None]
    faults: jax.Array
    due: jax.Array


class LaneParticles(LanePosterior):
    """A `ParticlePosterior` in arrays of fixed shapes.

    Attributes
    ----------
    features, table
        The store's features at every point (lanes, blocks, a block's arms, features, points) and
        the values at every draw (lanes, blocks, a block's arms, n), where only a fit changes them.
    prior_draws
        (blocks, dimension, n)
    noise, exchangeable_arms
        As `ties.noise_of` gives it, and (arms,).
    """

    model: Model
    store: Store
    draws: WeightedDraws
    features: Array | None
    table: Array | None
    prior_draws: Array
    noise: Array
    exchangeable_arms: Array
    rows_since_renewal: Array
    route: "ParticleRoute" = static()
    space: Space = static()

    @property
    def inference(self) -> "ParticleRoute":
        return self.route

    @property
    def count(self) -> Array:
        return self.store.count

    @property
    def failed(self) -> Array:
        # Past this count a sum stops growing, and long before it the posterior has lost its width.
        lost = self.count.max(0) * jnp.finfo(self.count.dtype).eps >= 1
        lost &= self.count.dtype == np.float32
        return lost | self.store.overflowed() | super().failed

    @property
    def summed(self) -> Summed:
        """The store, for those who have seen that it holds statistics."""
        assert isinstance(self.store, Summed)
        return self.store

    def values(
        self, context: Array | None, rng: Random, candidates: Array | None = None
    ) -> "LaneValues":
        return LaneValues(rng, self, context, slice(None) if candidates is None else candidates)

    def broadcast_runs(self, lanes: int, steps: int) -> Self:
        blocks = jnp.arange(self.model.n_blocks)
        readings = jax.vmap(self._readings)(blocks, self.draws.particles.points[0])
        readings = jax.tree.map(lambda x: x[None], readings)
        own = self.draws, *readings, self.rows_since_renewal, self.faults
        draws, features, table, rows, faults = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (lanes, *x.shape[1:])), own
        )
        store = self.store.broadcast_runs(lanes, steps)
        return self.replace(
            store=store,
            draws=draws,
            features=features,
            table=table,
            rows_since_renewal=rows,
            faults=faults,
        )

    def latents_at(self, model: Model, unconstrained: Array) -> dict[str, Array]:
        """Return the latents of some blocks' arms at their draws (..., dimension, n)."""
        return model.constrained(model.take(self.space.split(unconstrained), slice(model.n_arms)))

    def _readings(self, block: Array, points: Array) -> tuple[Array | None, Array | None]:
        model = self.model.select(self.model.arms_of(block))
        latents, stacked = self.latents_at(model, points), None
        if (features := self.store.features(model, latents)) is not None:
            shape = model.n_arms, points.shape[-1]
            stacked = jnp.stack([jnp.broadcast_to(x, shape) for x in features], 1)
            stacked = stacked.astype(points.dtype)
        if model.n_features is not None or self.space.collapsed is not None:
            return stacked, None
        return stacked, ranked(model.values(latents, None))[..., : self.draws.particles.n]

    def update_lanes(self, rows: Rows, rng: Random) -> Self:
        real, draws = jnp.broadcast_to(rows.weight > 0, rows.arm.shape), self.draws
        rows = rows.replace(reward=jnp.where(real, rows.reward, 1).astype(self.count.dtype))
        store, gain = self.store.update_lanes(rows, self)
        index = jnp.arange(len(real)), self.model.block_of(rows.arm)
        log_likelihood = possible(draws.log_likelihood[index] + jnp.where(real[:, None], gain, 0))
        cumulative, spent = weigh(log_likelihood - draws.particles.baseline[index])
        draws = draws.replace(
            log_likelihood=put(draws.log_likelihood, index, log_likelihood),
            cumulative=put(draws.cumulative, index, cumulative),
        )
        rows_since = self.rows_since_renewal + real
        every = expired(rows_since, cumulative.shape[-1], self.model.n_blocks, store.size)
        due = put(jnp.zeros(draws.cumulative.shape[:-1], bool), index, spent)
        rows_since = jnp.where(every, 0, rows_since)
        updated = self.replace(store=store, draws=draws, rows_since_renewal=rows_since)
        return updated._renewed(due | jnp.asarray(every)[:, None], rng)

    def decay(self, factor: Numeric, rng: Random) -> Self:
        by_lane, store = jnp.reshape(jnp.asarray(factor, self.count.dtype), (-1, 1)), self.store
        if self.space.collapsed is None:
            log_likelihood = self.draws.log_likelihood * by_lane[..., None]
        else:
            assert self.features is not None
            statistics, features = self.summed.statistics, self.features[:, 0].transpose(2, 1, 0, 3)
            held = statistics.each(lambda column: column[..., None])
            lost = (statistics * (factor - 1)).each(lambda column: column[..., None])
            gain = self.summed.gain(features, held, lost).sum(0)
            log_likelihood = self.draws.log_likelihood + gain[:, None]
        decayed = self.draws.decayed(by_lane, self.model.by_block(self.count).T)
        draws, spent = decayed.reweighted(possible(log_likelihood))
        due = spent | (draws.decay_since_fit < MIN_DECAY_SINCE_FIT)
        return self.replace(store=store.scaled(factor), draws=draws)._renewed(due, rng)

    def target(self, lane: Array, block: Array) -> Target:
        arms = self.model.arms_of(block)
        row = np.arange(max(self.space.arms, len(arms)))
        table, real = arms[np.minimum(row, len(arms) - 1)], jnp.asarray(row < len(arms))
        data = self.store.data(
            table, real, lane, Ties(self.model.structure, lambda: self.noise[table])
        )
        return Target(self.model.select(table), real, data, self.space)

    def _renewed(self, due: Array, rng: Random) -> Self:
        """Renew the blocks that are `due` (lanes, blocks) in turn; the others cost nothing."""
        keys = rng.key_data()

        def renew(carry: _Renewal) -> _Renewal:
            held, faults, due = carry
            position = due.argmax()
            index = lane, block = jnp.divmod(position, self.model.n_blocks)
            own = jax.tree.map(lambda x: x[index], held[0])
            target, prior = self.target(lane, block), self.prior_draws[block]
            draws, status = fitting.renew(self.route, target, own, prior, keys[lane])
            new = draws, *self._readings(block, draws.particles.points)
            held = jax.tree.map(lambda x, y: put(x, index, y), held, new)
            faults = faults.at[lane].max(status != fitting.OK)
            return _Renewal(held, faults, due.at[position].set(False))

        held, faults = (self.draws, self.features, self.table), jnp.asarray(self.faults)
        start = _Renewal(held, faults, jnp.ravel(due & ~faults[:, None]))
        last = jax.lax.while_loop(lambda carry: carry.due.any(), renew, start)
        (draws, features, table), faults, _ = last
        return self.replace(draws=draws, features=features, table=table, faults=faults)


@dataclass(eq=False)
class LaneValues(WeightedValues):
    posterior: LaneParticles
    context: Array | None
    candidates: Array | slice

    def _pick(self, draws: int) -> Array:
        """Choose draws by their weights, by bisection: indices (draws, blocks, lanes)."""
        cumulative = self.posterior.draws.cumulative
        lanes, blocks, n = cumulative.shape
        uniform = self.rng.uniform(draws, blocks)
        lane, block = jnp.arange(lanes), jnp.arange(blocks)[:, None]
        index = jnp.zeros(uniform.shape, jnp.int32)
        for bit in reversed(range((n - 1).bit_length())):
            further = jnp.minimum(index + (1 << bit), n - 1)
            index = jnp.where(cumulative[lane, block, further - 1] < uniform, further, index)
        return index

    def _at(self, unconstrained: Array) -> Array:
        """Return the values (arms, draws, lanes) at draws (blocks, dimension, draws, lanes)."""
        posterior, draws = self.posterior, unconstrained.shape[2]
        model, collapsed = posterior.model, posterior.space.collapsed
        whole = jnp.broadcast_to(unconstrained, (*unconstrained.shape[:3], self.rng.lanes))
        latents = posterior.latents_at(model, whole.reshape(*whole.shape[:2], -1))
        if collapsed is not None:
            features, statistics = collapsed.features(model, latents), posterior.summed.statistics
            latents[collapsed.name] = collapsed.draw(features, statistics, self.rng, draws)
        return ranked(model.values_of_draws(latents, self.context, draws))

    def draw(self, *shape: int) -> Array:
        posterior, index = self.posterior, self._pick(math.prod(shape))
        lane = jnp.arange(len(posterior.draws.cumulative))
        if posterior.table is None:
            block = jnp.arange(index.shape[1])[:, None]
            chosen = posterior.draws.particles.points[lane, block, :, index]
            values = self._at(chosen.transpose(1, 3, 0, 2)).swapaxes(0, 1)
        else:
            table = posterior.table.reshape(len(lane), -1, posterior.table.shape[-1])
            values = table[lane, jnp.arange(table.shape[1])[:, None], index]
        return values[:, self.candidates].reshape(*shape, -1, self.rng.lanes)

    @cached
    def _table(self) -> Array:
        """The value at every draw, (arms, lanes, n). Untried, exchangeable arms have the same."""
        posterior, n_arms = self.posterior, self.posterior.model.n_arms
        if posterior.table is None:
            unconstrained = jnp.moveaxis(posterior.draws.particles.unconstrained, 0, -1)
            table = self._at(unconstrained).swapaxes(1, 2)
        else:
            table = posterior.table.reshape(len(posterior.table), n_arms, -1).swapaxes(0, 1)
        if posterior.space.arms > 1 or posterior.space.collapsed is not None:
            untried, alike = posterior.count == 0, posterior.exchangeable_arms
            arm = jnp.arange(n_arms)[:, None]
            first = jnp.full(untried.shape, n_arms).at[alike].min(jnp.where(untried, arm, n_arms))
            table = jnp.take_along_axis(table, jnp.where(untried, first[alike], arm)[..., None], 0)
        return table[self.candidates]

    def summarise(self, statistic: Statistic, *inputs: Numeric) -> Array:
        weights = self.posterior.draws.weights.swapaxes(0, 1)
        weights = weights[self.candidates] if len(weights) > 1 else weights
        columns = (jnp.atleast_2d(jnp.asarray(x))[..., None] for x in inputs)
        return statistic(self._table, weights, *columns)
