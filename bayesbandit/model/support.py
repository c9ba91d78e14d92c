"""The rewards that a model allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesbandit.model.source import CONTEXT, TRIALS
from bayesbandit.model.structure import BOUNDS, ModelStructure, latents_of
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.records import cached
from bayesbandit.tracing.graph import Key


@dataclass(frozen=True)
class Support:
    """An interval of rewards for each arm.

    Attributes
    ----------
    lower, upper
        (arms,), or (1,) if all arms agree. Open ends are moved inwards by the smallest step.
    per_trial
        Whether `upper` is multiplied by a row's trials.
    """

    name: str
    lower: np.ndarray
    upper: np.ndarray
    integer: bool = False
    per_trial: bool = False

    @classmethod
    def of(
        cls, structure: ModelStructure, evaluate: Callable[[tuple[Key, ...]], list[Array]]
    ) -> Self:
        """Read the support at one trial."""
        per_trial = structure.forms([TRIALS])[BOUNDS[1]].powers == {TRIALS: 1}
        found, limits = [x[:, 0] for x in evaluate(BOUNDS)], []
        for side, sign in enumerate((-1, 1)):
            form = structure.forms()[BOUNDS[side]]
            # A bound that moves with the latents or the row is left to the likelihood.
            with_trials = TRIALS in form.uses and not (side and per_trial)
            moves = bool(latents_of(form)) or CONTEXT in form.uses or with_trials
            limit = np.full(1, sign * np.inf) if moves else found[side]
            closed = moves or found[side + 2] | np.isinf(limit)
            limits.append(np.where(closed, limit, np.nextafter(limit, -sign * np.inf)))
        likelihood = structure.likelihood
        name = likelihood.kind.__name__.removesuffix("Probs").removesuffix("Logits")
        lower, upper = np.broadcast_arrays(*limits)
        return cls(name, lower, upper, likelihood.integer, per_trial or structure.counts_successes)

    def ends(self, arm: Array | int) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest reward of some arms, at one trial."""
        arm = 0 if len(self.lower) == 1 else arm
        return self.lower[arm], self.upper[arm]

    def holds(self, reward: Array, arm: Array, trials: Numeric = 1.0) -> np.ndarray:
        """Say for each row whether its reward is possible."""
        lower, upper = self.ends(arm)
        inside = (lower <= reward) & (reward <= (upper * trials if self.per_trial else upper))
        return inside & (reward == np.floor(reward)) if self.integer else inside

    def holds_one(self, reward: float, arm: int) -> bool:
        """Say the same of one row of one trial, without NumPy's overhead."""
        lower, upper = self._shared_ends or (self.lower.item(arm), self.upper.item(arm))
        return lower <= reward <= upper and (not self.integer or reward.is_integer())

    @cached
    def _shared_ends(self) -> tuple[float, float] | None:
        return (self.lower.item(), self.upper.item()) if len(self.lower) == 1 else None

    def describe(self, arm: int, trials: float = 1.0) -> str:
        """Say in words which rewards are possible."""
        lower, upper = self.ends(arm)
        upper = upper * (trials if self.per_trial else 1)
        kind = "whole numbers" if self.integer else "numbers"
        start = "above 0" if lower == np.nextafter(0, 1) else f"from {lower:.12g}"
        ends = [start] * int(lower > -np.inf) + [f"up to {upper:.12g}"] * int(upper < np.inf)
        return f"{self.name}: {' '.join([kind, *ends])}"
