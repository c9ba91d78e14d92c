"""A posterior and a policy together: the pure core that live use and simulation share."""

from typing import Generic, Self, TypeVar, cast

import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.posterior import LanePosterior, LivePosterior, Posterior
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.structure import index_fault
from bayesbandit.numerics.arrays import Array, Numeric, broadcast_runs, put
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import Record
from bayesbandit.policies.policy import Memory, Policy, View

P = TypeVar("P", bound=Posterior, covariant=True)
Live = TypeVar("Live", bound=LivePosterior)
Lane = TypeVar("Lane", bound=LanePosterior)


class State(Generic[P], Record):
    """All that a bandit knows, as an immutable pytree.

    A decision is among *candidates*: the indices of some arms, by default those on offer. Masks,
    scores and choices number the candidates, and so does `update_lanes`. The posterior and the live
    updates number all arms that there ever were.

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
    indexing
        In compiled code, the model if it takes an index from the context, which each row may break.
    context_limits
        In compiled code, the half-axes (features, 1) of an ellipsoid outside which a row fails.
    """

    posterior: P
    policy: Policy
    memory: Memory
    seen: Array
    decay: float | None
    floor: float | None = None
    offered: Array | None = None
    indexing: Model | None = None
    context_limits: Array | None = None

    def view(
        self, rng: Random, context: Array | None, mask: Array | None, candidates: Array | None
    ) -> tuple[View, Array | None]:
        """Return what the policy sees, and if that is every arm, which rows are the candidates."""
        candidates = self.offered if candidates is None else candidates
        if candidates is None or self.policy.sees_only_candidates:
            view = View(self.posterior, self.seen + 1, context, mask, self.memory, rng, candidates)
            return view, None
        return self._whole_view(rng, context, mask, candidates), candidates

    def _whole_view(
        self, rng: Random, context: Array | None, mask: Array | None, candidates: Array | None
    ) -> View:
        if candidates is not None:
            lanes = 1 if mask is None else mask.shape[1]
            none = rng.xp.zeros((len(self.posterior.count), lanes), bool)
            mask = put(none, candidates, True if mask is None else mask)
        return View(self.posterior, self.seen + 1, context, mask, self.memory, rng)

    def scores(
        self,
        rng: Random,
        context: Array | None = None,
        mask: Array | None = None,
        candidates: Array | None = None,
    ) -> Array:
        """Return the policy's scores (candidates, lanes or 1), with masked arms the lowest."""
        view, rows = self.view(rng, context, mask, candidates)
        scores = self.scores_in(view)
        return scores if rows is None else scores[rows]

    def scores_in(self, view: View) -> Array:
        """Score the arms of a view, with the floor and the mask applied."""
        scores = self.policy.scores(view)
        if self.floor is not None:
            allowed = len(view.count) if view.mask is None else view.mask.sum(0)
            scores = view.xp.where(view.rng.uniform() < self.floor * allowed, 0, scores)
        return scores if view.mask is None else view.allowed(scores)

    def probabilities(
        self,
        rng: Random,
        context: Array | None = None,
        mask: Array | None = None,
        candidates: Array | None = None,
    ) -> Array | None:
        """Return each candidate's chance before the floor, if it has a closed form."""
        view, rows = self.view(rng, context, mask, candidates)
        chances = self.policy.probabilities(view)
        if chances is None or view.sampled:
            return None
        return chances if rows is None else chances[rows]

    def choose(
        self,
        rng: Random,
        context: Array | None = None,
        mask: Array | None = None,
        candidates: Array | None = None,
    ) -> Array:
        """Choose a candidate in each lane."""
        return rng.argmax(self.scores(rng, context, mask, candidates))

    def update_one(self: "State[Live]", row: Rows, rng: Random) -> "State[Live]":
        """Learn from a live row of Python numbers."""
        count = row.count
        posterior, memory = self._aged(count, rng), self._forgotten(count)
        if memory is not None:
            memory = self._remembered(memory, memory, row.filled(), rng)
        posterior = posterior.update_one(row, rng)
        return self.replace(posterior=posterior, memory=memory, seen=self.seen + count)

    def update_batch(self: "State[Live]", rows: Rows, rng: Random) -> "State[Live]":
        """Learn from any number of live rows, which are equally recent."""
        count = rows.total
        posterior, memory = self._aged(count, rng), self._forgotten(count)
        earlier, means = memory, rows.as_means()
        for i in range(0 if memory is None else len(rows.arm)):
            memory = self._remembered(memory, earlier, means[i : i + 1], rng)
        # What depends on order must not see a pair, whose lower half always comes first.
        needs_spread = posterior.inference.has_uncertainty
        posterior = posterior.update_batch(rows.as_pairs() if needs_spread else means, rng)
        return self.replace(posterior=posterior, memory=memory, seen=self.seen + count)

    def update_lanes(self: "State[Lane]", rows: Rows, rng: Random) -> "State[Lane]":
        """Learn from one row in each lane."""
        state, rows = self.checked(rows)
        return state.learned(rows, rng).replace(memory=state.memory_after(rows, rng))

    def checked(self, rows: Rows) -> tuple[Self, Rows]:
        """Give each lane's row its arm's index. One that is out of range fails, and counts 0."""
        n_arms = len(self.posterior.count if self.offered is None else self.offered)
        faults = self.posterior.faults
        bad = (rows.arm < 0) | (rows.arm >= n_arms)
        rows = rows if self.offered is None else rows.replace(arm=self.offered[rows.arm])
        if faults is None:
            return self, rows
        if self.indexing is not None and rows.context is not None:
            # The lanes take the place of the arms, since each has its own.
            by_lane = self.indexing.select(rows.arm)
            (out_of_range,) = by_lane.evaluate(index_fault, context=rows.context[..., None])
            bad |= out_of_range[:, 0]
        if self.context_limits is not None and rows.context is not None:
            bad |= ((rows.context / self.context_limits) ** 2).sum(0) > 1
        rows = rows.replace(weight=jnp.where(bad, 0, rows.weight).astype(rows.reward.dtype))
        return self.replace(posterior=self.posterior.replace(faults=faults | bad)), rows

    def learned(self: "State[Lane]", rows: Rows, rng: Random) -> "State[Lane]":
        """Update the posterior, and not the memory, with the result of `checked`."""
        posterior = self._aged(rows.count, rng).update_lanes(rows, rng)
        return self.replace(posterior=posterior, seen=self.seen + rows.count)

    def memory_after(self, rows: Rows, rng: Random) -> Memory:
        """Return the memory after the result of `checked`."""
        memory = self._forgotten(rows.count)
        return None if memory is None else self._remembered(memory, memory, rows, rng)

    def compilable(
        self: "State[LivePosterior]", model: Model | None, checks_rows: bool = False
    ) -> "State[LanePosterior]":
        """Return a live state in a form for compiled code. With `checks_rows`, any row may fail."""
        posterior = self.posterior.compilable()
        indexing = model if model and model.structure.indexes_by_context else None
        if checks_rows or indexing:
            posterior = posterior.replace(faults=np.zeros(1, bool))
        return cast("State[LanePosterior]", self.replace(posterior=posterior, indexing=indexing))

    def broadcast_runs(self: "State[Lane]", lanes: int, steps: int) -> "State[Lane]":
        """Copy the one lane to `lanes` runs, each with room for `steps` more rows."""
        posterior = self.posterior.broadcast_runs(lanes, steps)
        posterior = posterior.replace(faults=broadcast_runs(posterior.faults, lanes))
        # Runs have seen as much as each other, unless rows can fail.
        seen = self.seen if posterior.faults is None else broadcast_runs(self.seen, lanes)
        memory = broadcast_runs(self.memory, lanes)
        return self.replace(posterior=posterior, memory=memory, seen=seen)

    def _aged(self, count: Numeric, rng: Random) -> P:
        if self.decay is None:
            return self.posterior
        return self.posterior.decay(self.decay**count, rng)

    def _forgotten(self, count: Numeric) -> Memory:
        if self.decay is None:
            return self.memory
        return self.policy.forget(self.memory, self.decay**count)

    def _remembered(self, memory: Memory, earlier: Memory, rows: Rows, rng: Random) -> Memory:
        view = self._whole_view(rng, rows.context, None, self.offered)
        view.memory, view.earlier = memory, earlier
        view.floor = 0.0 if self.floor is None else self.floor
        return self.policy.learn(view, rows)
