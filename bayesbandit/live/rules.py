"""What follows from a bandit's model and arms, and does not change as it learns."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from bayesbandit.inference import route
from bayesbandit.inference.average import Average
from bayesbandit.inference.posterior import Posterior
from bayesbandit.live.arms import Arms
from bayesbandit.model.captured import capture
from bayesbandit.model.contract import Checked, check
from bayesbandit.model.model import Model
from bayesbandit.model.support import Support
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.policy import Policy
from bayesbandit.policies.thompson import Thompson


@dataclass(frozen=True)
class Recipe:
    """The arguments that a bandit was built from, apart from its arms and features."""

    model: Callable[..., Any] | Average
    captured: Callable[..., Any] | Average
    policy: Policy
    prior: Mapping[str, Any]
    inference: str | route.Inference
    decay: float | None
    floor: float | None

    @classmethod
    def parse(
        cls, model: Any, policy: Any, prior: Any, inference: Any, decay: Any, floor: Any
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
        captured = model if isinstance(model, Average) else capture(model)
        return cls(
            model, captured, policy, copy.deepcopy(dict(prior or {})), inference, decay, floor
        )


@dataclass(frozen=True, eq=False)
class Rules:
    """A recipe applied to some arms. `Average` has no model, support or observed site.

    Attributes
    ----------
    reason
        Why the route was taken.
    observed
        The name of the site with obs=reward.
    """

    prior: Posterior
    reason: str
    model: Model | None = None
    support: Support | None = None
    observed: str | None = None
    indexes_by_context: bool = False

    @property
    def takes_trials(self) -> bool:
        return self.model is not None and "trials" in self.model.program.takes

    @property
    def splits_trials(self) -> bool:
        """Whether a count of successes in some trials is read as that many Bernoulli rows."""
        return (
            self.support is not None and self.support.name == "Bernoulli" and not self.takes_trials
        )


def examine(recipe: Recipe, arms: Arms, n_features: int | None) -> Checked | Average:
    """Give the model its arms and settings, and check it."""
    if not isinstance(recipe.captured, Average):
        checked = check(Model.bind(recipe.captured, recipe.prior, arms.settings, n_features))
        if recipe.policy.reads_rewards and checked.outline.has_value_site:
            raise ValueError(
                f"{type(recipe.policy).__name__} learns from the rewards themselves, and would "
                'ignore the site "value". Choose another policy, or pass the value as the reward.'
            )
        return checked
    if recipe.prior or any(arms.settings) or recipe.inference != "auto":
        raise ValueError("Average() takes no prior settings and no inference.")
    return recipe.captured


def apply(
    examined: Checked | Average, n_arms: int, inference: str | route.Inference, rng: Random
) -> Rules:
    """Find the route and the prior on it."""
    if isinstance(examined, Average):
        return Rules(examined.start(n_arms), f"{examined} uses no model.")
    prior, reason = route.start(examined, inference, rng)
    facts = examined.support, examined.observed, examined.outline.indexes_by_context
    return Rules(prior, reason, examined.model, *facts)
