"""A posterior and a policy together: the pure core that live use and simulation share."""

from typing import Any, Self

import numpy as np

from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Record, widen
from bayesbandit.numerics.random import Random
from bayesbandit.policies.policy import Policy, View


class State(Record):
    """All that a bandit knows, as an immutable pytree.

    Masks, scores, choices and `observe` number the arms that are on offer. The posterior and
    `learn` number all arms that there ever were.

    Attributes
    ----------
    memory
        The policy's own state, or None.
    seen
        The observations so far, which do not decay: (lanes or 1,).
    decay
        What each observation multiplies earlier evidence by, or None.
    floor
        The least chance of each allowed arm, or None.
    offered
        Which arms are on offer, (arms on offer,), or None for all.
    """

    posterior: Posterior
    policy: Policy
    memory: Any
    seen: Array
    decay: float | None
    floor: float | None = None
    offered: Array | None = None

    @classmethod
    def start(
        cls, posterior: Posterior, policy: Policy, n_features: int | None, decay: float | None
    ) -> Self:
        """Pair a prior with a policy, or raise if they do not fit."""
        policy.check(posterior)
        policy = policy.prepare(posterior, n_features)
        memory = policy.init(len(posterior.count), n_features)
        return cls(posterior, policy, memory, np.zeros(1), decay)

    def view(self, rng: Random, context: Array | None = None, mask: Array | None = None) -> View:
        """Return what the policy sees."""
        if self.offered is not None:
            place = rng.xp.arange(len(self.posterior.count))
            position = rng.xp.minimum(
                rng.xp.searchsorted(self.offered, place), len(self.offered) - 1
            )
            on_offer = (self.offered[position] == place)[:, None]
            mask = on_offer if mask is None else on_offer & mask[position]
        return View(self.posterior, self.seen + 1, context, mask, self.memory, rng)

    def scores(self, rng: Random, context: Array | None = None, mask: Array | None = None) -> Array:
        """Return the policy's scores (arms, lanes or 1), with masked arms below all others."""
        view = self.view(rng, context, mask)
        scores = self.policy.scores(view)
        if self.floor is not None:
            scores = rng.xp.where(rng.uniform() < self._uniform_share(view), 0, scores)
        return self.on_offer(view.allowed(scores))

    def probabilities(
        self, rng: Random, context: Array | None = None, mask: Array | None = None
    ) -> Array | None:
        """Return each arm's chance (arms, lanes or 1), if the policy has a closed form for it."""
        view = self.view(rng, context, mask)
        chances = self.policy.probabilities(view)
        if chances is None or view.sampled:
            return None
        if self.floor is not None:
            share = self._uniform_share(view)
            chances = (1 - share) * chances + share * view.shares(rng.xp.zeros_like(chances))
        return self.on_offer(chances)

    def on_offer(self, by_arm: Array) -> Array:
        """Leave the removed arms out of an array (..., arms, lanes)."""
        return by_arm if self.offered is None else by_arm[..., self.offered, :]

    def choose(self, rng: Random, context: Array | None = None, mask: Array | None = None) -> Array:
        """Choose an arm in each lane."""
        return rng.argmax(self.scores(rng, context, mask))

    def observe(self, rows: Rows, rng: Random) -> Self:
        """Learn from one row in each lane."""
        if self.offered is not None:
            rows = rows.replace(arm=self.offered[rows.arm])
        aged = self._aged(rows.count, rng)
        return self.replace(
            memory=self.replace(memory=aged.memory)._remember(rows, rng, aged.memory),
            posterior=aged.posterior.observe(rows, rng),
            seen=self.seen + rows.count,
        )

    def learn(self, rows: Rows, rng: Random) -> Self:
        """Learn from any number of equally recent rows, on the live path."""
        count = rows.total
        aged = self._aged(count, rng)
        state = self.replace(memory=aged.memory)
        if self.memory is not None:
            for i in range(len(rows.arm)):
                row = rows[i : i + 1]
                state = state.replace(memory=state._remember(row, rng, aged.memory))
        return state.replace(posterior=aged.posterior.learn(rows, rng), seen=self.seen + count)

    def widen(self, lanes: int, steps: int) -> Self:
        """Copy the one lane to `lanes` runs, each with room for `steps` more rows."""
        posterior = self.posterior.widen(lanes, steps)
        return self.replace(posterior=posterior, memory=widen(self.memory, lanes))

    def _uniform_share(self, view: View) -> Array:
        """Return the share of decisions that the floor takes."""
        allowed: Array = len(view.count) if view.mask is None else view.mask.sum(0)
        return self.floor * allowed

    def _remember(self, rows: Rows, rng: Random, earlier: Any) -> Any:
        if self.memory is None:
            return None
        view = self.view(rng, rows.context)
        view.earlier = earlier
        return self.policy.learn(view, rows)

    def _aged(self, count: Array, rng: Random) -> Self:
        if self.decay is None:
            return self
        factor = self.decay**count
        memory = self.policy.forget(self.memory, factor)
        return self.replace(posterior=self.posterior.decay(factor, rng), memory=memory)
