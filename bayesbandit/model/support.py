"""The rewards that a model allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import numpyro.distributions as dist

from bayesbandit.model.source import CONTEXT, TRIALS
from bayesbandit.model.structure import BOUNDS, LOG_LIKELIHOOD, ModelStructure, latents_of
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.records import cached

POINTS = 8  # latents at which an end is tried
AT_AN_END = (
    " It leaves out that end. If the reward was rounded, move it just inside. If it is exact, "
    "use a likelihood that gives it a chance of its own, such as a hurdle for zeros."
)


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
    def of(cls, structure: ModelStructure, evaluate: Callable[..., list[Array]]) -> Self:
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
            if not structure.likelihood.integer and (closed & np.isfinite(limit)).any():
                closed = closed & (np.isinf(limit) | _has_density(structure, evaluate, limit))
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

    def objection(self, reward: float, arm: int, trials: float = 1.0) -> str:
        """Say why a reward is not possible, and what to do if it lies at an open end."""
        lower, upper = self.ends(arm)
        upper = upper * (trials if self.per_trial else 1)
        words = ["whole numbers" if self.integer else "numbers"]
        ends = (lower, -np.inf, "from", "above"), (upper, np.inf, "up to", "below")
        for end, outwards, closed, opened in ends:
            if np.isfinite(end):  # an open end is one step from a round number
                beyond = np.nextafter(end, outwards)
                is_open = len(str(beyond)) < len(str(end))
                words.append(f"{opened} {beyond + 0:.12g}" if is_open else f"{closed} {end:.12g}")
        at_end = reward in (np.nextafter(lower, -np.inf), np.nextafter(upper, np.inf))
        return f"outside the model's support ({self.name}: {' '.join(words)}).{AT_AN_END * at_end}"


def _has_density(
    structure: ModelStructure, evaluate: Callable[..., list[Array]], end: Array
) -> np.ndarray:
    """Say for each arm whether a reward at one end may have a density that is neither 0 nor ∞.

    NumPyro's supports include ends that have none, such as the 0 and 1 of a Beta.
    """
    if structure.likelihood.kind is dist.Kumaraswamy:  # it hides the lack by clipping
        return np.zeros(1, bool)
    generator, free = np.random.default_rng(0), {}
    for name, prior in structure.priors.items():
        shape = (1,) * structure.sites[name].own + prior.unconstrained_shape
        free[name] = generator.normal(size=(*shape, POINTS))
    with np.errstate(all="ignore"):
        (density,) = evaluate((LOG_LIKELIHOOD,), unconstrained=free, reward=end[:, None])
    return np.asarray(np.isfinite(density).any(-1))
