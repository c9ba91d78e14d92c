"""A bandit at one moment. Each change makes a new snapshot, so it happens whole or not at all."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.errors import RowError
from bayesbandit.inference import choice
from bayesbandit.inference.average import NO_POSTERIOR
from bayesbandit.inference.choice import Start
from bayesbandit.inference.conjugate.linear import MAX_WEIGHTS
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.live.arms import Arms, Label
from bayesbandit.live.contexts import ContextSpec
from bayesbandit.live.inputs import Context
from bayesbandit.live.provenance import IN_PART, Provenance
from bayesbandit.live.spec import Spec
from bayesbandit.live.window import Window
from bayesbandit.model.building import check_settings
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.support import Support
from bayesbandit.numerics.random import Random
from bayesbandit.policies.policy import Memory, Policy
from bayesbandit.state import State

# Spare rows cost a fit as much as real ones, so a table that is full grows by no more than this.
GROWTH = 1.5


class Snapshot(NamedTuple):
    """Everything of a bandit but its random stream. `Average` has no model.

    Attributes
    ----------
    reason, capacity
        Why the route was taken, and how many arms it was given room for.
    version
        How many changes it has learned from.
    """

    spec: Spec
    arms: Arms
    features: ContextSpec
    model: Model | None
    reason: str
    capacity: int
    provenance: Provenance
    state: State[LivePosterior]
    window: Window = Window()
    version: int = 0

    @classmethod
    def start(
        cls,
        spec: Spec,
        arms: Arms,
        features: ContextSpec,
        model: Model | None,
        start: Start,
        capacity: int,
    ) -> "Snapshot":
        """Return a bandit before any reward."""
        spec.policy.check(start.prior)
        policy = spec.policy.prepare(start.prior, features.count)
        memory = policy.init(len(arms), features.count)
        state = State(start.prior, policy, memory, np.zeros(1), spec.decay, spec.floor)
        now = cls(spec, arms, features, model, start.reason, capacity, Provenance(), state)
        return now.offering(arms)

    @property
    def posterior(self) -> LivePosterior:
        return self.state.posterior

    @property
    def support(self) -> Support | None:
        return None if self.model is None else self.model.support

    @property
    def offered_support(self) -> Support:
        """The rewards of one trial that both model and policy allow, for each arm on offer."""
        (low, high), offered = self.spec.reward_range or (-np.inf, np.inf), self.arms.offered
        support = self.support or Support("Average", np.array([low]), np.array([high]))
        lower, upper = (np.broadcast_to(end, len(offered)) for end in support.ends(offered))
        return replace(support, lower=np.maximum(lower, low), upper=np.minimum(upper, high))

    def require_model(self) -> Model:
        """Return the model, or raise for `Average`."""
        if self.model is None:
            raise ValueError(NO_POSTERIOR)
        return self.model

    def check_indices(self, context: Context, arms: ArrayLike | None) -> None:
        """Raise if the model takes an index from the context that is out of range for some arms."""
        if self.model is None or not self.model.structure.indexes_by_context:
            return
        model = self.model if arms is None else self.model.select(np.unique(arms))
        if context.columns is None or context.rows == 0 or model.n_arms == 0:
            return
        distinct = model.select(np.unique(model.exchangeable_arms))
        faults = distinct.index_faults(context.columns).any(0)
        if faults.any():
            row = int(faults.argmax())
            shown = np.array2string(context.columns[:, row], threshold=10)
            raise RowError(
                "The model takes an index from the context that is out of range in ",
                row,
                f", {shown}. Codes count from 0, and a missing one needs a code of its own.",
            )

    def updated(self, state: State[LivePosterior], rows: Rows) -> "Snapshot":
        """Take the state that some rows have led to."""
        return Snapshot(*self[:-3], state, self.window.plus(rows), self.version + 1)

    def offering(self, arms: Arms, state: State[LivePosterior] | None = None) -> "Snapshot":
        """Change which arms are on offer."""
        floor = self.spec.floor
        if floor is not None and floor * arms.n_offered > 1:
            raise ValueError(
                f"A floor of {floor:g} for each of {arms.n_offered} arms adds up to over 1."
            )
        state = (state or self.state).replace(offered=arms.candidates)
        return self._replace(arms=arms, state=state)

    def with_arm(self, label: Label, settings: Mapping[str, object], rng: Random) -> "Snapshot":
        """Append an arm, or bring back a removed one, with any changes to its settings."""
        arms, model = self.arms.added(label, settings), None
        arm, is_new = arms.find(label), len(arms) > len(self.arms)
        if not (is_new or settings):
            return self.offering(arms)
        if self.model and (model := self.model.with_arm(arm, arms.table.settings[arm])):
            if model.arm_settings or model.structure.sees_index:
                check_settings(model.select(slice(arm, arm + 1)))
        elif self.model or settings:
            return self._rebuilt(arms, self.spec.read(arms, self.features.count, self.model), rng)
        if not is_new or (posterior := self.posterior.with_arm(model, rng)) is None:
            return self._rebuilt(arms, model, rng)
        policy = self.state.policy
        if type(policy).prepare is not Policy.prepare:
            policy = self.spec.policy.prepare(posterior.prior(), self.features.count)
        memory = self._memory_for(policy, len(arms))
        state = self.state.replace(posterior=posterior, policy=policy, memory=memory)
        return self._replace(model=model, version=self.version + 1).offering(arms, state)

    def _rebuilt(self, arms: Arms, model: Model | None, rng: Random) -> "Snapshot":
        """Start from a new prior, and carry what has been learned over to it."""
        assert model is not None and self.model is not None, "Average takes any arm as it is"
        capacity = self.capacity if len(arms) <= self.capacity else int(GROWTH * len(arms))
        # What particles have learned does not fit a closed form, even if the model now has one.
        route = choice.asked_for(self.spec.inference)
        start = choice.start(model, route, capacity, rng, exact=not self.posterior.inference.refits)
        if type(start.prior) is not type(self.posterior):
            raise ValueError(
                "With this arm the model is of another family, which cannot use the statistics "
                f"kept so far. So is a regression of over {MAX_WEIGHTS:,} weights, with those of "
                "removed arms. Build a new bandit and update it from the log."
            )
        fresh = Snapshot.start(self.spec, arms, self.features, model, start, capacity)
        state = fresh.state.replace(
            posterior=start.prior.inherit(self.posterior, model, self.model, rng),
            memory=self._memory_for(fresh.state.policy, len(arms)),
            seen=self.state.seen,
        )
        fresh = fresh._replace(provenance=self.provenance)
        return fresh._replace(state=state, window=self.window, version=self.version + 1)

    def _memory_for(self, policy: Policy, n_arms: int) -> Memory:
        fresh = policy.init(n_arms, self.features.count)
        return None if fresh is None else policy.inherit(fresh, self.state.memory)

    def signed(self) -> "Snapshot":
        """Return the same bandit as a new author of rows, as each copy of it must be."""
        return self._replace(provenance=self.provenance.signed(self.window.total))

    def merged(self, other: "Snapshot", base: "Snapshot", rng: Random) -> "Snapshot":
        """Add what `other` has learned since `base`, unless it is here already."""
        for name, snapshot in (("other", other), ("base", base)):
            self._check_mergeable(name, snapshot)
        mine, theirs, shared = (now.signed().provenance for now in (self, other, base))
        news = mine.checked_news(theirs, shared)
        if not mine.lacks(news):
            if mine.has(news):
                return self
            # If `other` has all that is here, this bandit is itself the right base.
            if (rest := theirs.news(mine)) is None:
                raise ValueError(IN_PART)
            base, news = self, rest
        state = self.state.replace(
            posterior=self.posterior.merge(other.posterior, base.posterior, rng),
            seen=self.state.seen + other.state.seen - base.state.seen,
        )
        provenance, is_new = mine.merged(theirs, news)
        count = provenance.total - mine.total
        if base is self and count > is_new.sum():  # the rest may be anywhere among its earlier rows
            provenance, window = replace(provenance, recent=theirs.recent), other.window
        else:
            window = self.window.merged(other.window, is_new, count)
        features = self.features if self.features.names else other.features
        now = self._replace(features=features, provenance=provenance)
        return now._replace(state=state, window=window, version=self.version + 1)

    def _check_mergeable(self, name: str, other: "Snapshot") -> None:
        if other.state.decay is not None or self.state.decay is not None:
            raise ValueError(
                "With decay the order of rewards matters, so bandits cannot be merged."
            )
        for state in (self.state, other.state):
            if state.memory is not None:
                policy = type(state.policy).__name__
                raise ValueError(f"{policy} depends on the order of rewards and cannot be merged.")
        if other.arms.labels != self.arms.labels:
            raise ValueError(f"{name} has other arms. Add the same arms, in order, to all three.")
        if len({self.features.names, other.features.names} - {None}) > 1:
            raise ValueError(f"{name} has other features, or has them in another order.")
        if self.features.encoding != other.features.encoding:
            raise ValueError(f"{name} encodes its features otherwise. Give all three one Features.")
        mine, theirs = self.model, other.model
        if mine is not theirs and not (mine and theirs and mine.same_as(theirs)):
            raise ValueError(f"{name} has another model or other prior settings.")
        if len({(type(now.posterior), type(now.posterior.inference)) for now in (self, other)}) > 1:
            raise ValueError(f"{name} is on another route, or is another kind of average.")
