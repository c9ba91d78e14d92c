"""The rewards that a model allows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from bayesbandit.numerics.arrays import Array


def bounds(support: Any) -> tuple[Array, Array]:
    """Return the lowest and the highest member of a NumPyro support."""
    if isinstance(support, type(constraints.boolean)):
        support = constraints.integer_interval(0, 1)
    lower, upper = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return jnp.asarray(lower) * 1.0, jnp.asarray(upper) * 1.0


@dataclass(frozen=True)
class Support:
    """An interval of rewards for each arm.

    Attributes
    ----------
    lower, upper
        (arms,). Open ends are moved inwards by the smallest step.
    per_trial
        Whether `upper` is multiplied by a row's trials.
    """

    name: str
    lower: np.ndarray
    upper: np.ndarray
    integer: bool = False
    per_trial: bool = False

    @cached_property
    def _is_shared(self) -> bool:
        return len(set(self.lower)) == len(set(self.upper)) == 1

    def holds(self, reward: Array, arm: Array, trials: Array = 1.0) -> Array:
        """Say for each row whether its reward is possible."""
        arm = 0 if self._is_shared else arm
        upper = self.upper[arm] * trials if self.per_trial else self.upper[arm]
        inside = (self.lower[arm] <= reward) & (reward <= upper)
        return inside & (reward == np.floor(reward)) if self.integer else inside

    def holds_one(self, reward: float, arm: int) -> bool:
        """Say the same of one row of one trial, without NumPy's overhead."""
        inside = self.lower.item(arm) <= reward <= self.upper.item(arm)
        return inside and (not self.integer or reward.is_integer())

    def describe(self, arm: int, trials: float = 1.0) -> str:
        """Say in words which rewards are possible."""
        lower, upper = self.lower[arm], self.upper[arm] * (trials if self.per_trial else 1)
        kind = "whole numbers" if self.integer else "numbers"
        start = "above 0" if lower == np.nextafter(0, 1) else f"from {lower:.12g}"
        ends = [start] * int(lower > -np.inf) + [f"up to {upper:.12g}"] * int(upper < np.inf)
        return f"{self.name}: {' '.join([kind, *ends])}"
