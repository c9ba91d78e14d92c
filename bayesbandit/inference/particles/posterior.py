"""The live posterior of every route of particles: weighted draws, and their evidence."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesbandit.errors import FitError, ModelError
from bayesbandit.inference.families import family_of
from bayesbandit.inference.fit import Fit
from bayesbandit.inference.particles import conversions, fitting
from bayesbandit.inference.particles.buffer import Buffer
from bayesbandit.inference.particles.draws import MIN_DECAY_SINCE_FIT, WeightedDraws, expired
from bayesbandit.inference.particles.lanes import LaneParticles
from bayesbandit.inference.particles.live_values import ParticleValues
from bayesbandit.inference.particles.priors import check_room, draw_prior, with_own_latents
from bayesbandit.inference.particles.readings import Readings, Where
from bayesbandit.inference.particles.store import Gains, Store, Summed
from bayesbandit.inference.particles.target import Space, Target, possible
from bayesbandit.inference.particles.ties import Ties
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.inference.statistics import Saved
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, appended
from bayesbandit.numerics.compiling import call_on_host
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import static

if TYPE_CHECKING:
    from bayesbandit.inference.particles.route import ParticleRoute

MIN_TABLE = 256  # arms in a fit of shared latents, so that trying more arms seldom compiles
MIN_CAPACITY = 16  # arms, once a table has had to grow
NO_DRAW = (
    "The rewards are impossible under every draw from the prior. Check their units, or widen the "
    "prior."
)


class ParticlePosterior(LivePosterior):
    """Draws that each row reweights at once, and that the route renews when few stay effective.

    Attributes
    ----------
    priors, prior_of
        Draws from each distinct prior, and which of them each block has.
    fitted
        The draws of the blocks that have had rows. The others cost nothing.
    seed
        The key of all draws, uint32 (2,).
    renewals, rows_since_renewal
        How often all draws have been renewed together, and the rows since.
    capacity
        How many arms there may be before anything is compiled again.
    """

    model: Model
    store: Store
    priors: tuple[WeightedDraws, ...]
    prior_of: np.ndarray
    fitted: dict[int, WeightedDraws]
    seed: np.ndarray
    renewals: int
    rows_since_renewal: int
    route: "ParticleRoute" = static()
    space: Space = static()
    capacity: int = static()

    @classmethod
    def start(
        cls, route: "ParticleRoute", model: Model, space: Space, capacity: int, seed: Array
    ) -> Self:
        """Return a model's prior."""
        family = family_of(model.structure)
        store: Store
        if family is None:
            store = Buffer.empty(model)
        else:
            store = Summed.empty(model.n_arms, family, space.collapsed)
        return cls(
            model=model,
            store=store,
            priors=(),
            prior_of=np.zeros(0, int),
            fitted={},
            seed=np.asarray(seed),
            renewals=0,
            rows_since_renewal=0,
            route=route,
            space=space,
            capacity=capacity,
        )._with_priors()

    @property
    def inference(self) -> "ParticleRoute":
        return self.route

    @property
    def count(self) -> Array:
        return self.store.count

    @property
    def needs_float64(self) -> bool:
        return True  # a log density of many rows loses the posterior's width in float32

    @property
    def n(self) -> int:
        """How many draws a block has."""
        return self.route.size(self.space.dimension, live=True)

    def describe(self) -> str:
        return self.store.describe()

    @property
    def summed(self) -> Summed:
        """The store, for those who have seen that it holds statistics."""
        assert isinstance(self.store, Summed)
        return self.store

    def prior_draws(self, block: int) -> WeightedDraws:
        return self.priors[self.prior_of[block]]

    def draws_of(self, block: int) -> WeightedDraws:
        return self.fitted.get(block) or self.prior_draws(block)

    def values(
        self, context: Array | None, rng: Random, candidates: Array | None = None
    ) -> ParticleValues:
        arms = self.model.index if candidates is None else candidates
        return ParticleValues(rng, Readings(self), context, arms)

    def latents(self, rng: Random, draws: int = 1, arms: Array | None = None) -> dict[str, Array]:
        arms = self.model.index if arms is None else arms
        blocks = len(self.model.blocks_of(arms))
        uniform = rng.uniform(blocks, draws).reshape(blocks, draws * rng.lanes)

        def choose(weighted: WeightedDraws, where: Where) -> Array:
            return weighted.cumulative.searchsorted(uniform[where])

        return Readings(self).latents_at(arms, choose, rng, draws)

    def update_batch(self, rows: Rows, rng: Random) -> Self:
        if not rows.total:
            return self
        reached = np.flatnonzero(np.bincount(self.model.block_of(rows.arm)))
        check_room(self, len(self.fitted.keys() | set(reached.tolist())))
        with np.errstate(all="ignore"):
            return self._reweighted(*self.store.update_batch(rows, Readings(self)), len(rows.arm))

    def update_one(self, row: Rows, rng: Random) -> Self:
        if self.model.block_of(row.arm) not in self.fitted:
            check_room(self, len(self.fitted) + 1)
        with np.errstate(all="ignore"):
            return self._reweighted(*self.store.update_one(row, Readings(self)), 1)

    def _reweighted(self, store: Store, gains: Gains, n_rows: int) -> Self:
        fitted, due = dict(self.fitted), []
        for block, gain in gains.items():
            draws = self.draws_of(block)
            fitted[block], spent = draws.reweighted(possible(draws.log_likelihood + gain))
            if spent:
                due.append(block)
        rows_since = self.rows_since_renewal + n_rows
        posterior = self.replace(store=store, fitted=fitted, rows_since_renewal=rows_since)
        n, blocks = len(self.priors[0].cumulative), len(fitted) + len(self.priors)
        if expired(rows_since, n, blocks, store.size):
            posterior = posterior.replace(renewals=self.renewals + 1, rows_since_renewal=0)
            return posterior._with_priors()._renewed(fitted)
        return posterior._renewed(due) if due else posterior

    def decay(self, factor: Numeric, rng: Random) -> Self:
        counts, fitted, due = self.model.by_block(self.count), {}, []
        with np.errstate(all="ignore"):
            for block, draws in self.fitted.items():
                if self.space.collapsed is None:  # what was impossible stays so
                    log_likelihood = draws.log_likelihood * factor
                else:
                    lost, tried = self.summed.statistics * (factor - 1), np.flatnonzero(self.count)
                    gains = self.summed.gains(lost, tried, Readings(self))
                    log_likelihood = draws.log_likelihood + gains.get(block, 0)
                decayed = draws.decayed(factor, counts.item(block))
                fitted[block], spent = decayed.reweighted(possible(log_likelihood))
                if spent or fitted[block].decay_since_fit < MIN_DECAY_SINCE_FIT:
                    due.append(block)
        return self.replace(store=self.store.scaled(factor), fitted=fitted)._renewed(due)

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        changed = np.flatnonzero(self.model.by_block(other.count != base.count))
        store = self.store.merged(other.store, base.store)
        return self.replace(store=store)._anew(changed.tolist())

    def prior(self) -> Self:
        return self.replace(store=self.store.emptied(self.model.n_arms), fitted={})

    def table_of(self, block: int, needed: np.ndarray) -> tuple[Array, np.ndarray]:
        """Return a fit's arms, padded with spare rows, and which are real. `needed` is sorted."""
        if self.space.arms:
            arms, size = self.model.arms_of(block), self.space.arms
        else:
            arms = needed if len(needed) else np.zeros(1, int)
            size = min(self.capacity, max(MIN_TABLE, 1 << (len(arms) - 1).bit_length()))
        return arms[np.minimum(np.arange(size), len(arms) - 1)], np.arange(size) < len(arms)

    def _anew(self, blocks: list[int]) -> Self:
        """Fit some blocks whose weights know nothing of the evidence."""
        check_room(self, len(self.fitted.keys() | set(blocks)))
        cold = {block: self.draws_of(block).replace(decay_since_fit=0.0) for block in blocks}
        return self.replace(fitted=self.fitted | cold)._renewed(blocks)

    def _renewed(self, blocks: Iterable[int]) -> Self:
        """Fit some blocks again, or raise."""
        fitted, tried = dict(self.fitted), None
        for block in blocks:
            if tried is None:
                tried = np.flatnonzero(self.count)
            table, real = self.table_of(block, tried)
            ties = Ties(self.model.structure, partial(Readings(self).noise, table))
            data = self.store.data(table, real, 0, ties)
            target = Target(self.model.select(table), real, data, self.space)
            draws = fitted[block].replace(decay_since_fit=np.float64(fitted[block].decay_since_fit))
            prior = self.prior_draws(block).particles.unconstrained
            fitted[block], status = call_on_host(
                fitting.renew, self.route, target, draws, prior, self.seed
            )
            if status != fitting.OK:
                where = f" for the arm at position {block}" * (self.model.n_blocks > 1)
                cause = NO_DRAW if status == fitting.IMPOSSIBLE else self.route.failure
                raise FitError(f"No posterior was found{where}, so nothing has changed. {cause}")
        return self.replace(fitted=fitted)

    def _with_priors(self) -> Self:
        """Draw from each distinct prior. Blocks with the same settings share draws, so they tie."""
        alike = self.model.exchangeable_arms[: self.model.n_blocks]
        blocks, prior_of = np.unique(alike, return_inverse=True)
        check_room(self, len(blocks))
        priors = tuple(draw_prior(self, block) for block in blocks.tolist())
        return self.replace(priors=priors, prior_of=prior_of)

    def with_arm(self, model: Model | None, rng: Random) -> Self | None:
        assert model is not None
        arm, collapsed = model.n_arms - 1, self.space.collapsed
        if collapsed is not None and not collapsed.holds_for_last(model):
            return None
        capacity = self.capacity if arm < self.capacity else max(2 * arm, MIN_CAPACITY)
        grown = self.replace(model=model, store=self.store.with_arms(arm + 1), capacity=capacity)
        if model.n_blocks > len(self.prior_of):
            if (alike := model.first_like(arm)) < arm:
                return grown.replace(prior_of=appended(self.prior_of, self.prior_of[[alike]]))
            check_room(grown, len(self.priors) + 1)
            prior_of = appended(self.prior_of, np.array([len(self.priors)]))
            return grown.replace(priors=(*self.priors, draw_prior(grown, arm)), prior_of=prior_of)
        if not self.space.arms:
            return grown
        if arm >= self.space.arms:
            return None
        fitted = {
            block: with_own_latents(grown, draws, rng) for block, draws in self.fitted.items()
        }
        return grown.replace(fitted=fitted)._with_priors()

    def inherit(self, old: Self, model: Model, old_model: Model, rng: Random) -> Self:
        if family_of(model.structure) != family_of(old_model.structure):
            raise ModelError(
                "With this arm the likelihood is of another kind, so what was learned cannot be "
                "carried over. Give the arm settings like those of the others."
            )
        store = self.store.restored(old.store.with_arms(model.n_arms).saved())
        alike = model.independent and (old.route, old.space) == (self.route, self.space)
        valid = [arm for arm in old.fitted if alike and model.gives_the_same(old_model, arm)]
        fitted = {arm: old.fitted[arm] for arm in valid}
        tried = np.flatnonzero(model.by_block(store.count)).tolist()
        rows_since = old.rows_since_renewal
        posterior = self.replace(store=store, fitted=fitted, rows_since_renewal=rows_since)
        return posterior._anew([block for block in tried if block not in fitted])

    def fit(self, rng: Random) -> Fit:
        blocks = range(self.model.n_blocks)
        weight_ess = [1 / (self.draws_of(block).weights ** 2).sum() for block in blocks]
        # Chains are run again if they lack rows. A prior's own draws are better than any chain.
        stale = [block for block, x in self.fitted.items() if self.route.chains and not x.is_fresh]
        return conversions.as_fit(self._renewed(stale), np.array(weight_ess), rng)

    def compilable(self) -> LaneParticles:
        return conversions.as_lanes(self)

    def saved(self) -> Saved:
        return {
            "seed": self.seed,
            "renewals": np.array(self.renewals),
            "rows_since_renewal": np.array(self.rows_since_renewal),
            **self.store.saved(),
            **conversions.saved_draws(self),
        }

    def restored(self, arrays: Saved) -> Self:
        counters = {name: int(arrays[name]) for name in ("renewals", "rows_since_renewal")}
        store = self.store.restored(arrays)
        prior = self.replace(store=store, seed=arrays["seed"], **counters)._with_priors()
        return prior.replace(fitted=conversions.restored_draws(prior, arrays))
