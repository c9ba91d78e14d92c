"""The evidence of a route of particles, and the sufficient statistics that often suffice."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from operator import itemgetter
from typing import TYPE_CHECKING, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.families import Family, Features
from bayesbandit.inference.particles.collapsed import CollapsedSite
from bayesbandit.inference.particles.target import Data, Position
from bayesbandit.inference.particles.ties import Ties
from bayesbandit.inference.statistics import (
    ONE_ROW,
    Saved,
    SufficientStats,
    by_lane,
    in_one_lane,
    section,
    within,
    without_lane,
)
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, appended, broadcast_runs, namespace, put
from bayesbandit.numerics.records import Record, static

if TYPE_CHECKING:
    from bayesbandit.inference.particles.lanes import LaneParticles
    from bayesbandit.inference.particles.readings import Readings

Gains: TypeAlias = dict[int, Array]
"""For each block that some rows reach, their log likelihood at its draws."""

ARMS_AT_ONCE = 512  # whose features are held at one time


class Store(Record, ABC):
    """All evidence. `count` is each arm's observations, (arms, lanes)."""

    count: Array

    @property
    @abstractmethod
    def size(self) -> Array | int:
        """How many rows are held one by one: a number, or (lanes,)."""

    @abstractmethod
    def describe(self) -> str:
        """Say in a sentence what the evidence costs."""

    @abstractmethod
    def update_batch(self, rows: Rows, readings: "Readings") -> tuple[Self, Gains]:
        """Add live rows."""

    def update_one(self, row: Rows, readings: "Readings") -> tuple[Self, Gains]:
        """Add a row of Python numbers."""
        return self.update_batch(row.filled(), readings)

    @abstractmethod
    def update_lanes(self, rows: Rows, posterior: "LaneParticles") -> tuple[Self, Array]:
        """Add a row in each lane. Also give its log likelihood (lanes, n) at its block's draws."""

    @abstractmethod
    def scaled(self, factor: Numeric) -> Self:
        """Multiply all evidence by `factor`."""

    @abstractmethod
    def merged(self, other: Self, base: Self) -> Self:
        """Add what `other` has and its ancestor `base` has not."""

    @abstractmethod
    def emptied(self, n_arms: int) -> Self:
        """Return a store of the same kind without rows."""

    @abstractmethod
    def with_arms(self, n_arms: int) -> Self:
        """Append arms without rows, up to `n_arms`."""

    @abstractmethod
    def broadcast_runs(self, lanes: int, steps: int) -> Self:
        """Copy the one lane to `lanes` runs, each with room for `steps` more rows."""

    @abstractmethod
    def data(self, arms: Array, real: Array, lane: Array | int, ties: Ties) -> Data:
        """Return the evidence of the `real` ones of some sorted arms, in one lane."""

    @abstractmethod
    def saved(self) -> Saved: ...

    @abstractmethod
    def restored(self, arrays: Saved) -> Self: ...

    def compilable(self) -> Self:
        """Return the store in a form for compiled code."""
        return self

    def features(self, model: Model, latents: Latents) -> list[Array] | None:
        """Return what rows need of some draws to reweight them, if that is less than the draws."""
        return None

    def overflowed(self) -> Array | bool:
        """Say for each lane whether it was given more rows than it has room for."""
        return False


class Summed(Store, Data):
    """Sufficient statistics for each arm, which take constant time and memory."""

    size = 0
    statistics: SufficientStats
    family: Family = static()
    collapsed: CollapsedSite | None = static()

    @classmethod
    def empty(cls, n_arms: int, family: Family, collapsed: CollapsedSite | None) -> Self:
        return cls(np.zeros((n_arms, 1)), family.empty(n_arms), family, collapsed)

    def describe(self) -> str:
        return "The rows reduce to sufficient statistics, so time and memory do not grow with them."

    def features(self, model: Model, latents: Latents) -> list[Array]:
        if self.collapsed is not None:
            return self.collapsed.features(model, latents)
        outputs = model.structure.outputs("likelihood")
        named = zip(outputs, model.evaluate(outputs, latents), strict=True)
        return self.family.features({key[1]: x for key, x in named})

    def log_likelihood_of(self, features: Features, statistics: SufficientStats) -> Array:
        """Return each arm's log likelihood. A collapsed site is integrated out."""
        if self.collapsed is None:
            return self.family.log_likelihood(features, statistics)
        return self.collapsed.given(features, statistics).log_marginal()

    def gain(self, features: Features, held: SufficientStats, news: SufficientStats) -> Array:
        """Return the log likelihood of `news`, given the rows that are `held`."""
        if self.collapsed is None:
            return self.family.log_likelihood(features, news)
        return self.collapsed.given(features, held).log_predictive(news)

    def log_likelihoods(
        self, model: Model, latents: Latents, split: Position, stop: Position
    ) -> tuple[jax.Array, jax.Array]:
        total = self.log_likelihood_of(self.features(model, latents), self.statistics).sum(0)
        return jnp.zeros_like(total), jnp.asarray(total)

    def gains(self, news: SufficientStats, arms: np.ndarray, readings: "Readings") -> Gains:
        """Return the log likelihood of the news of some arms, which may also take evidence away."""
        found: Gains = {}
        for block, some in _in_blocks(readings.posterior.model, arms):
            held, own = self.statistics.each(itemgetter(some)), news.each(itemgetter(some))
            gain = self.gain(readings.features(block, some).swapaxes(0, 1), held, own).sum(0)
            found[block] = found.get(block, 0) + gain
        return found

    def update_batch(self, rows: Rows, readings: "Readings") -> tuple[Self, Gains]:
        by_arm = in_one_lane(rows.arm, len(self.count))
        count, news = by_arm(rows.count), self.family.statistics(rows, by_arm)
        return self._plus(count, news), self.gains(news, np.flatnonzero(count), readings)

    def update_one(self, row: Rows, readings: "Readings") -> tuple[Self, Gains]:
        arm: int = row.arm  # type: ignore[assignment]
        block = int(readings.posterior.model.block_of(arm))
        held = self.statistics.each(lambda x: x.item(arm) if x.ndim == 2 else x[arm, :, 0])
        news = self.family.statistics(row, ONE_ROW)
        statistics = self.statistics.each(lambda x, own: put(x, (arm, ..., 0), own), held + news)
        count = put(self.count, arm, self.count.item(arm) + row.count)
        store = self.replace(count=count, statistics=statistics)
        return store, {block: self.gain(readings.features(block, [arm])[0], held, news)}

    def update_lanes(self, rows: Rows, posterior: "LaneParticles") -> tuple[Self, Array]:
        by_arm, lane = by_lane(rows.arm, len(self.count)), jnp.arange(len(rows.arm))
        news = self.family.statistics(rows, by_arm)
        assert posterior.features is not None

        def chosen(column: Array) -> Array:
            return column[rows.arm, ..., lane][..., None]

        held, own = self.statistics.each(chosen), news.each(chosen)
        features = posterior.features.reshape(len(lane), -1, *posterior.features.shape[-2:])
        gain = self.gain(features[lane, rows.arm].swapaxes(0, 1), held, own)
        return self._plus(by_arm(rows.count), news), gain

    def _plus(self, count: Array, statistics: SufficientStats) -> Self:
        return self.replace(count=self.count + count, statistics=self.statistics + statistics)

    def scaled(self, factor: Numeric) -> Self:
        return self.replace(count=self.count * factor, statistics=self.statistics * factor)

    def merged(self, other: Self, base: Self) -> Self:
        return self._plus(other.count, other.statistics)._plus(-base.count, base.statistics * -1.0)

    def emptied(self, n_arms: int) -> Self:
        return self.empty(n_arms, self.family, self.collapsed)

    def with_arms(self, n_arms: int) -> Self:
        def longer(x: Array) -> np.ndarray:
            return appended(np.asarray(x), np.zeros((n_arms - len(x), *x.shape[1:])))

        return self.replace(count=longer(self.count), statistics=self.statistics.each(longer))

    def broadcast_runs(self, lanes: int, steps: int) -> Self:
        return broadcast_runs(self, lanes)

    def data(self, arms: Array, real: Array, lane: Array | int, ties: Ties) -> Self:
        def own(x: Array) -> Array:
            return namespace(x).where(real, x[..., lane][arms].T, 0).T[..., None]

        statistics = self.family.untied(self.statistics.each(own), ties.deviations)
        return self.replace(count=own(self.count), statistics=statistics)

    def saved(self) -> Saved:
        return without_lane(count=self.count) | within("statistics", self.statistics.saved())

    def restored(self, arrays: Saved) -> Self:
        statistics = self.statistics.restored(section(arrays, "statistics"))
        return self.replace(count=arrays["count"][:, None], statistics=statistics)


def _in_blocks(model: Model, arms: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Give some arms of one block at a time."""
    step = min(ARMS_AT_ONCE, model.n_arms // model.n_blocks)
    return ((int(model.block_of(arms[i])), arms[i : i + step]) for i in range(0, len(arms), step))
