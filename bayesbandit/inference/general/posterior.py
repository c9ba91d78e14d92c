"""The posterior of every general route: weighted draws, and the evidence to renew them from."""

import math
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.errors import FitError, ModelError
from bayesbandit.inference.fit import Fit
from bayesbandit.inference.general import refresh
from bayesbandit.inference.general.cloud import FADED, NEGLIGIBLE, Cloud, put, systematic
from bayesbandit.inference.general.method import Inference
from bayesbandit.inference.general.store import Store, Summed
from bayesbandit.inference.general.target import possible
from bayesbandit.inference.general.values import WeightedValues, constrained, pick
from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.contract import Checked
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.symmetry import twins
from bayesbandit.numerics.arrays import Array, static
from bayesbandit.numerics.host import compiled, float64_on_cpu, over_lanes
from bayesbandit.numerics.random import Random

# An arm whose best draw is below another's worst would never be chosen, nor its draws renewed. So
# all are renewed after this many rows for each draw. Where a fit reads every row, it also waits
# for the rows to grow by this share, which keeps the cost for each row constant.
LIFETIME = 4
ROWS_GROWTH = 0.5
NO_DRAW = (
    "The rewards are impossible under every draw from the prior. Check their units, or widen the "
    "prior."
)


class Sampled(Posterior):
    """Draws that each row reweights at once, and that `method` renews when they wear out.

    Attributes
    ----------
    origin
        Draws from each copy's prior, (copies, dimension, n).
    seed
        The key of live fits, uint32 (2,).
    age
        Rows since all draws were last renewed, (lanes,).
    broken
        1 in a lane where a fit has failed, else 0.
    twins
        For each arm of a joint model, the first that is exchangeable with it.
    """

    model: Model
    store: Store
    cloud: Cloud
    origin: Array
    seed: Array
    age: Array
    broken: Array
    twins: Array
    method: Inference = static()

    # A log density of many rows loses the posterior's width in float32.
    needs_float64 = True

    @classmethod
    def start(cls, checked: Checked, method: Inference, store: Store, rng: Random) -> Self:
        """Return a model's prior, with an empty `store`."""
        model, seed = checked.model, rng.key_data()[0]
        data = store.select(model, 0, np.int64(0))
        n = method.size(store.moved(model), live=True)
        first = compiled(partial(refresh.first, method, n), model, np.int64(0), data, seed)

        def draw(copy: np.int64) -> tuple[Cloud, Array]:
            cloud, log_weights, direct, resolution = first(model, copy, data, seed)
            status = refresh.OK if log_weights.max() > -np.inf else refresh.IMPOSSIBLE
            if status == refresh.OK and not direct:
                with float64_on_cpu():
                    cloud, status = refresh.settle(
                        method, model, copy, data, cloud, log_weights, seed
                    )
            if int(status) != refresh.OK:
                raise ModelError(
                    "The prior could not be sampled. Check that its factors allow some of its "
                    "draws, and that its density has a finite integral."
                )
            return cloud, resolution

        # Copies with the same settings share their draws, so that they tie.
        made: dict[tuple[bytes, ...], Any] = {}
        clouds = []
        for copy in np.arange(model.copies, dtype=np.int64):
            settings = tuple(x[copy].tobytes() for x in model.settings.values())
            clouds.append(made.get(settings) or made.setdefault(settings, draw(copy)))
        cloud, resolution = jax.tree.map(lambda *copies: np.stack(copies)[None], *clouds)
        # Rows that are kept are moved by it, which a bounded or a discrete reward may not survive.
        unbounded = np.isinf([checked.support.lower, checked.support.upper]).all()
        if isinstance(store, Summed) or (unbounded and not checked.support.integer):
            store = store.replace(resolution=resolution.reshape(-1, 1))
        zero = np.zeros(1, int)
        return cls(model, store, cloud, cloud.free[0], seed, zero, zero, twins(checked), method)

    @property
    def route(self) -> str:  # type: ignore[override]
        return self.method.route

    @property
    def count(self) -> Array:
        return self.store.count

    @property
    def failed(self) -> Array:
        return (self.broken > 0) | self.store.overflowed()

    def values(self, context: Array | None, rng: Random) -> WeightedValues:
        return WeightedValues(rng, self.model, self.cloud, self.store.count, self.twins, context)

    def learn(self, rows: Rows, rng: Random) -> Self:
        if not rows.total:
            return self
        with np.errstate(all="ignore"):
            store, copies, gain = self.store.learn(rows, self.model, self.cloud)
            index = 0, copies
            log_likelihood = possible(self.cloud.log_likelihood[index] + gain)
            cloud, worn = self.cloud.reweighted(index, log_likelihood)
        posterior = self.replace(store=store, cloud=cloud, age=self.age + len(rows.arm))
        if posterior._expired():
            return posterior.replace(age=self.age * 0)._renewed(range(self.model.copies))
        return posterior._renewed(np.extract(worn, copies)) if worn.any() else posterior

    def observe(self, rows: Rows, rng: Random) -> Self:
        if rng.xp is np:
            return self.learn(rows, rng)
        real = jnp.broadcast_to(rows.weight > 0, rows.arm.shape)
        rows = rows.replace(reward=jnp.where(real, rows.reward, 1).astype(self.count.dtype))
        store, gain = self.store.observe(rows, self.model, self.cloud)
        index = jnp.arange(len(real)), jnp.zeros_like(rows.arm) if self.model.joint else rows.arm
        log_likelihood = self.cloud.log_likelihood[index] + jnp.where(real[:, None], gain, 0)
        cloud, worn = self.cloud.reweighted(index, possible(log_likelihood))
        posterior = self.replace(store=store, cloud=cloud, age=self.age + real)
        expired = posterior._expired()
        due = put(jnp.zeros(cloud.kept.shape, bool), index, worn) | expired[:, None]
        return posterior.replace(age=jnp.where(expired, 0, posterior.age))._renewed_lanes(due, rng)

    def decay(self, factor: Array, rng: Random) -> Self:
        xp, cloud = rng.xp, self.cloud
        by_lane = xp.reshape(xp.asarray(factor, self.count.dtype), (-1, 1))
        with np.errstate(all="ignore"):
            # What was impossible stays so, as long as any of the evidence is left.
            log_likelihood = possible(cloud.log_likelihood * by_lane[..., None])
            cloud, worn = cloud.reweighted(..., log_likelihood)
        kept = (
            xp.where(self._by_copy(self.count) > NEGLIGIBLE * cloud.kept, by_lane, 1) * cloud.kept
        )
        posterior = self.replace(store=self.store.scaled(factor), cloud=cloud.replace(kept=kept))
        due = worn | (kept < FADED)
        if xp is np:
            return posterior._renewed(np.flatnonzero(due))
        return posterior._renewed_lanes(due, rng)

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        changed = np.flatnonzero(self._by_copy(other.count != base.count))
        return self.replace(store=self.store.merged(other.store, base.store))._anew(changed)

    def inherit(self, old: Self, rng: Random) -> Self:
        if type(old.store) is not type(self.store):
            raise ModelError(
                "With this arm the likelihood is of another kind, so what was learned cannot be "
                "carried over. Give the arm settings like those of the others."
            )
        posterior = self.replace(store=self.store.inherit(old.store), age=old.age)
        tried = np.flatnonzero(self._by_copy(posterior.count))
        if self.model.joint or old.method != self.method:
            return posterior._anew(tried)
        same: Array = np.array([_settings_agree(self.model, old.model, k) for k in tried], np.bool_)
        index = 0, tried[same]
        cloud = jax.tree.map(lambda new, kept: put(new, index, kept[index]), self.cloud, old.cloud)
        return posterior.replace(cloud=cloud)._anew(tried[~same])

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        index = pick(self.cloud, rng, math.prod(shape)).swapaxes(0, 1)
        sites = self._latents(index.reshape(len(index), -1))

        def arranged(x: Array) -> Array:
            by_lane = np.moveaxis(x.reshape(*x.shape[:-1], -1, rng.lanes), -2, 0)
            return by_lane.reshape(*shape, *by_lane.shape[1:])

        return {name: arranged(x) for name, x in sites.items()}

    def fit(self, rng: Random) -> Fit:
        chains, cloud = self.method.chains, self.cloud.at(0)
        weight_ess = 1 / (cloud.weights**2).sum(-1)
        stale = (cloud.log_likelihood != cloud.base).any(-1) | (cloud.refits == 0)
        if chains is not None:
            # Draws that came straight from the prior are better than any chain.
            stale &= self._by_copy(self.count)[0] > 0
            cloud = self._renewed(np.flatnonzero(stale)).cloud.at(0)
        n = cloud.cumulative.shape[-1]
        index = np.array([systematic(weights, 0.5, n) for weights in cloud.weights])
        if chains is None:  # resampling leaves copies of a draw side by side
            index = np.take_along_axis(index, rng.uniform(*index.shape)[..., 0].argsort(), -1)
        sites = self.replace(cloud=cloud.at(None))._latents(index)
        latents = {
            name: np.moveaxis(x, -1, 0).reshape(chains or 1, -1, *x.shape[:-1])
            for name, x in sites.items()
        }
        findings: dict[str, Any] = {"sample_stats": {}}
        findings |= self.method.findings(cloud.free, cloud.stats)
        return Fit(latents, chains is not None, weight_ess=weight_ess, **findings)

    def widen(self, lanes: int, steps: int) -> Self:
        n = self.method.size(self.store.moved(self.model), live=False)

        def copied(x: Array) -> Array:
            return jnp.broadcast_to(x, (lanes, *x.shape[1:]))

        cloud, age, broken = jax.tree.map(copied, (self.cloud.thinned(n), self.age, self.broken))
        origin = self.origin[..., :: self.origin.shape[-1] // n][..., :n]
        store = self.store.widen(lanes, steps)
        return self.replace(store=store, cloud=cloud, origin=origin, age=age, broken=broken)

    def _by_copy(self, by_arm: Array) -> Array:
        """Sum (arms, lanes) over each copy's arms: (lanes, copies)."""
        return (by_arm.sum(0, keepdims=True) if self.model.joint else by_arm).T

    def _expired(self) -> Array:
        lifetime = LIFETIME * self.cloud.cumulative.shape[-1]
        return (self.age >= lifetime) & (self.age >= ROWS_GROWTH * self.store.size)

    def _latents(self, index: Array) -> dict[str, Array]:
        """Return the sites (..., m) at the draws `index` (copies, m) of a live posterior."""
        free = np.take_along_axis(self.cloud.free[0], index[:, None], -1)
        sites = over_lanes(constrained, self.model, free)
        return {name: x[0] if self.model.joint else x for name, x in sites.items()}

    def _anew(self, copies: Array) -> Self:
        """Fit some copies whose weights know nothing of the evidence."""
        cloud = self.cloud.replace(kept=put(self.cloud.kept, (0, copies), 0))
        return self.replace(cloud=cloud)._renewed(copies)

    def _renew(self, cloud: Cloud, lane: Array, copy: Array, key: Array) -> tuple[Cloud, Array]:
        data, own = self.store.select(self.model, lane, copy), cloud.at((lane, copy))
        return refresh.renew(self.method, self.model, copy, data, own, self.origin[copy], key)

    def _renewed(self, copies: Any) -> Self:
        """Renew the draws of some copies of a live posterior, or raise."""
        if not len(copies):
            return self
        cloud = jax.tree.map(np.array, self.cloud)
        for copy in copies:
            with float64_on_cpu():
                new, status = self._renew(self.cloud, 0, np.int64(copy), self.seed)
            if (status := int(status)) != refresh.OK:
                where = "" if self.model.joint else f" for the arm at position {copy}"
                cause = NO_DRAW if status == refresh.IMPOSSIBLE else self.method.failure
                raise FitError(f"No posterior was found{where}, so nothing has changed. {cause}")
            for held, leaf in zip(jax.tree.leaves(cloud), jax.tree.leaves(new), strict=True):
                held[0, copy] = leaf
        return self.replace(cloud=cloud)

    def _renewed_lanes(self, due: Array, rng: Random) -> Self:
        """Renew the copies that are `due` (lanes, copies) in turn; the others cost nothing."""
        keys, due = rng.key_data(), (due & (self.broken == 0)[:, None]).ravel()

        def renew(carry: Any) -> Any:
            cloud, broken, due = carry
            position = due.argmax()
            lane, copy = jnp.divmod(position, self.model.copies)
            new, status = self._renew(cloud, lane, copy, keys[lane])
            cloud = jax.tree.map(lambda held, x: put(held, (lane, copy), x), cloud, new)
            broken = broken.at[lane].max((status != refresh.OK).astype(broken.dtype))
            return cloud, broken, due.at[position].set(False)

        start = self.cloud, self.broken, due
        cloud, broken, _ = jax.lax.while_loop(lambda carry: carry[2].any(), renew, start)
        return self.replace(cloud=cloud, broken=broken)


def _settings_agree(one: Model, other: Model, copy: Array) -> bool:
    """Say whether two per-arm models give a copy the same settings."""
    mine, theirs = (
        {**model.program.shared, **{name: x[copy] for name, x in model.settings.items()}}
        for model in (one, other)
    )
    return mine.keys() == theirs.keys() and all(np.array_equal(mine[k], theirs[k]) for k in mine)
