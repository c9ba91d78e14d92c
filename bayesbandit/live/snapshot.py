"""A bandit at one moment. Each change makes a new snapshot, so it happens whole or not at all."""

from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandit.diagnostics.subject import Subject
from bayesbandit.inference.conjugate.readout import family_of
from bayesbandit.live.arms import Arms
from bayesbandit.live.inputs import Context, Features
from bayesbandit.live.rules import Recipe, Rules, apply, examine
from bayesbandit.live.window import Window
from bayesbandit.model.indices import check_context
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.random import Random
from bayesbandit.state import State

COUNT_ROUNDING = 1 - 1e-9  # fractional weights need not add up to the same last digit


class Snapshot(NamedTuple):
    """Everything of a bandit but its random stream. `version` counts what it has learned from."""

    recipe: Recipe
    arms: Arms
    features: Features
    rules: Rules
    state: State
    window: Window = Window()
    version: int = 0

    @classmethod
    def start(cls, recipe: Recipe, arms: Arms, features: Features, rng: Random) -> "Snapshot":
        """Return a bandit before any reward."""
        rules = apply(
            examine(recipe, arms, features.count), len(arms.labels), recipe.inference, rng
        )
        return cls.under(rules, recipe, arms, features)

    @classmethod
    def under(cls, rules: Rules, recipe: Recipe, arms: Arms, features: Features) -> "Snapshot":
        """Return a bandit before any reward, whose model has been read already."""
        state = State.start(rules.prior, recipe.policy, features.count, recipe.decay)
        return cls(recipe, arms, features, rules, state.replace(floor=recipe.floor)).offering(arms)

    def offering(self, arms: Arms) -> "Snapshot":
        """Change which of the same arms are on offer."""
        floor, n_arms = self.recipe.floor, len(arms.on_offer)
        if floor is not None and floor * n_arms > 1:
            raise ValueError(f"A floor of {floor:g} for each of {n_arms} arms adds up to over 1.")
        state = self.state.replace(offered=arms.offered if arms.removed else None)
        return self._replace(arms=arms, state=state)

    def read(self, context: Any) -> tuple[Context, Features]:
        """Check a context. Return it, and the features with any names that it brought."""
        checked, features = self.features.read(context)
        if self.rules.indexes_by_context and checked.rows != 0:
            check_context(self.rules.model, checked.columns)  # type: ignore[arg-type]
        return checked, features

    def taught(self, rows: Rows, features: Features, rng: Random) -> "Snapshot":
        """Learn from checked rows."""
        state, window = self.state.learn(rows, rng), self.window.plus(rows)
        return Snapshot(
            self.recipe, self.arms, features, self.rules, state, window, self.version + 1
        )

    def grown(self, arms: Arms, rng: Random) -> "Snapshot":
        """Carry what has been learned over to more arms, or to new settings."""
        fresh, old = Snapshot.start(self.recipe, arms, self.features, rng), self.state
        new = fresh.state
        kinds = [type(family_of(state.posterior)) for state in (old, new)]
        if "conjugate" in (old.posterior.route, new.posterior.route) and kinds[0] is not kinds[1]:
            raise ValueError(
                "With this arm the model is of another family, which cannot use the statistics "
                "kept so far. Build a new bandit and update it from the log."
            )
        state = new.replace(
            posterior=new.posterior.inherit(family_of(old.posterior), rng),
            memory=new.policy.inherit(new.memory, old.memory),
            seen=old.seen,
        )
        return fresh._replace(state=state, window=self.window, version=self.version + 1)

    def merged(self, other: "Snapshot", base: "Snapshot", rng: Random) -> "Snapshot":
        """Add what `other` has learned since `base`."""
        for name, snapshot in (("other", other), ("base", base)):
            self._check_mergeable(name, snapshot)
        mine, theirs, common = self.state, other.state, base.state
        if (theirs.posterior.count < common.posterior.count * COUNT_ROUNDING).any():
            raise ValueError("base has observations that other lacks, so it is not its ancestor.")
        state = mine.replace(
            posterior=mine.posterior.merge(theirs.posterior, common.posterior, rng),
            seen=mine.seen + theirs.seen - common.seen,
        )
        window, news, recent = (
            self.window,
            other.window.total - base.window.total,
            other.window.rows(),
        )
        if news > 0 and recent is not None:
            window = window.plus(recent[-news:], news)
        features = self.features if self.features.names else other.features
        return self._replace(
            state=state, window=window, features=features, version=self.version + 1
        )

    def subject(self) -> Subject:
        """Return what diagnostics look at."""
        rules = self.rules
        return Subject(
            state=self.state,
            prior=rules.prior,
            model=rules.model,
            observed=rules.observed,
            support=rules.support,
            labels=self.arms.labels,
            offered=self.arms.offered,
            feature_names=self.features.names,
            recent=self.window.rows,
        )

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
        names = {self.features.names, other.features.names} - {None}
        if len(names) > 1:
            raise ValueError(f"{name} has other features, or has them in another order.")
        models: list[Any] = [jax.tree.flatten(now.rules.model) for now in (self, other)]
        (mine, program), (theirs, their_program) = models
        if program != their_program or not all(map(np.array_equal, mine, theirs)):
            raise ValueError(f"{name} has another model or other prior settings.")
        kinds = {(type(now.state.posterior), now.state.posterior.route) for now in (self, other)}
        if len(kinds) > 1:
            raise ValueError(f"{name} is on another route, or is another kind of average.")
