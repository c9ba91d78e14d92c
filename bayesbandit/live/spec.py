"""The arguments that a bandit was built from."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from bayesbandit.inference import choice
from bayesbandit.inference.average import Average
from bayesbandit.inference.route import Route
from bayesbandit.live.arms import Arms
from bayesbandit.model.building import build
from bayesbandit.model.captured import ModelFunction
from bayesbandit.model.model import Model
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import cached
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.policy import Policy
from bayesbandit.policies.thompson import Thompson


@dataclass(frozen=True)
class Spec:
    """All that a bandit was given but its arms, features and seed. It never changes."""

    model: ModelFunction | Average
    policy: Policy
    prior: Mapping[str, object]
    inference: str | Route
    decay: float | None
    floor: float | None

    @classmethod
    def parse(
        cls,
        model: object,
        policy: object,
        prior: object,
        inference: str | Route,
        decay: float | None,
        floor: float | None,
    ) -> Self:
        """Check the arguments, and copy those that their owner might change."""
        if isinstance(model, type) or not (callable(model) or isinstance(model, Average)):
            raise TypeError(f"model must be a NumPyro function or bb.Average(), not {model!r}.")
        if not isinstance(policy, Policy | None):
            raise TypeError(f"policy must be an instance such as bb.Thompson(), not {policy!r}.")
        if not isinstance(prior, Mapping | None):
            raise TypeError(f"prior must be a dict of the model's settings, not {prior!r}.")
        if decay is not None and in_range("decay", decay, high=1) == 0:
            raise ValueError("A decay of 0 forgets everything. Try a number such as 0.999.")
        decay = None if decay in (None, 1) else float(decay)
        floor = None if floor is None else in_range("floor", floor, high=1) or None
        policy = Thompson() if policy is None else copy.copy(policy)
        model = copy.copy(model) if isinstance(model, Average) else model
        return cls(model, policy, copy.deepcopy(dict(prior or {})), inference, decay, floor)

    @cached
    def reward_range(self) -> tuple[float, float] | None:
        """The policy's bounds, unless a model stands between it and the rewards."""
        direct = self.policy.reads_rewards or isinstance(self.model, Average)
        return self.policy.reward_range if direct else None

    def read(
        self, arms: Arms, n_features: int | None, earlier: Model | None = None
    ) -> Model | None:
        """Give the model its arms and settings, and check it. `Average` has no model.

        If it was read `earlier`, it must still be what it was then.
        """
        if isinstance(self.model, Average):
            if self.prior or any(arms.settings) or self.inference != "auto":
                raise ValueError("Average() takes no prior settings and no inference.")
            return None
        route = choice.asked_for(self.inference)
        if earlier is not None:
            earlier.check_unchanged()
        function = earlier.source.function if earlier else self.model
        whole = route is not None and not route.separates_arms
        model = build(function, self.prior, arms.settings, n_features, whole)
        if self.policy.reads_rewards and model.structure.value_site:
            raise ValueError(
                f"{type(self.policy).__name__} learns from the rewards themselves, and would "
                'ignore the site "value". Choose another policy, or pass the value as the reward.'
            )
        return model

    def start(
        self, model: Model | None, capacity: int, rng: Random, route: str | None = None
    ) -> choice.Start:
        """Return the prior on the route that was asked for, or that a saved file names."""
        if model is not None:
            return choice.start(model, choice.asked_for(route or self.inference), capacity, rng)
        assert isinstance(self.model, Average), "only Average has no model"
        return choice.Start(self.model.start(None, capacity, rng), f"{self.model} uses no model.")
