"""A short trial of an environment on NumPy, to check a set-up before anything is compiled."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.errors import RowError
from bayesbandit.live import saturation
from bayesbandit.model.model import Model
from bayesbandit.numerics.compiling import jax_settings
from bayesbandit.numerics.random import NumpyRandom
from bayesbandit.simulation.environment import Environment
from bayesbandit.state import State

if TYPE_CHECKING:
    from bayesbandit.bandit import Bandit

LANES = 128
STEPS = 4
"""Together, enough rewards to tell their scale and kind."""

FLOAT32_BUDGET = 1e6
"""float32 has 1.7e7 steps. A sum of this many resolvable units keeps each to about 6%."""

FLOAT32_SCALE = 1e9
"""Fourth powers of numbers from the inverse of this up to it still fit in float32."""

FLOAT32_GAP = 1e-5
"""float32 holds a gap of this share of the means to two digits."""

STANDARD_SIZE = 2.0
"""At most a quarter of any standardised numbers are larger, by Chebyshev's inequality."""


@dataclass
class Trial:
    """The means (arms, rows), contexts (features, rows), rewards and noise of random choices.

    `problem_size` counts the numbers in one run's problem.
    """

    means: np.ndarray
    contexts: np.ndarray | None
    rewards: np.ndarray
    noise: np.ndarray
    problem_size: int

    @classmethod
    def of(cls, env: Environment, runs: int) -> Self:
        # The seed is fixed so that the choice of dtype depends on the set-up alone.
        rng = NumpyRandom(np.random.default_rng(0), LANES)
        some = env.for_runs(np.linspace(0, runs - 1, LANES).astype(int))
        means, contexts, rewards, noise = [], [], [], []
        with jax_settings(x64=True):
            problem = some.problem(rng)
            for _ in range(STEPS):
                problem = jax.tree.map(_in_all_lanes, problem)
                means.append(_shaped(env, "means", some.means(problem), "(arms, lanes)"))
                if (context := some.context(problem)) is not None:
                    contexts.append(_shaped(env, "context", context, "(features, lanes)"))
                arm = rng.generator.integers(len(means[0]), size=LANES)
                rewards.append(_shaped(env, "reward", some.reward(problem, arm, rng), "(lanes,)"))
                noise.append(rewards[-1] - means[-1][arm, np.arange(LANES)])
                problem = some.advance(problem, rng)
        return cls(
            np.hstack(means),
            np.hstack(contexts) if contexts else None,
            np.hstack([*rewards, env.extreme_rewards()]),
            np.hstack(noise),
            sum(np.size(x) for x in jax.tree.leaves(problem)) // LANES,
        )

    def check(self, name: str, bandit: "Bandit") -> None:
        """Raise a ValueError if `bandit` cannot play in the environment."""
        if len(bandit.arms) != len(self.means):
            raise ValueError(
                f"The bandit {name!r} has {len(bandit.arms)} arms, and the environment has "
                f"{len(self.means)}. Give them the same number."
            )
        features = 0 if self.contexts is None else len(self.contexts)
        if bandit.n_features and bandit.n_features != features:
            raise ValueError(
                f"The bandit {name!r} needs a context of {bandit.n_features} features, and the "
                f"environment gives {features or 'none'}. Give them the same number."
            )
        if bandit.n_features and self.contexts is not None:
            _check_contexts(name, bandit, self.contexts)
        check_rewards(name, bandit, self.rewards)

    def float32_resolves(self, state: State, steps: int) -> bool:
        """Whether counts, sums and gaps between arms all survive float32's rounding."""
        if state.posterior.needs_float64:
            return False
        size = abs(self.means).max()
        gaps = self.means.max(0) - self.means
        gap = np.median(np.where(gaps > 0, gaps, np.inf).min(0))
        unit = abs(self.noise).max() and np.hypot.reduce(self.noise) / np.sqrt(self.noise.size)
        contexts = np.ones((1, 1)) if self.contexts is None else self.contexts
        leaves = [self.rewards, *contexts, *_numbers_of(state)]
        floats = [np.asarray(x) for x in leaves if np.result_type(x).kind == "f"]
        scales = [abs(x).max(initial=0, where=np.isfinite(x)) for x in floats]
        if not all(1 / FLOAT32_SCALE < scale < FLOAT32_SCALE for scale in scales if scale):
            return False
        growth = max(1, size / (unit or gap), (contexts**2).mean(1).max())
        return bool(
            (state.seen.max() + steps) * growth <= FLOAT32_BUDGET and gap > FLOAT32_GAP * size
        )


def check_rewards(name: str, bandit: "Bandit", rewards: np.ndarray, rounded: bool = False) -> None:
    """Raise a ValueError if a bandit rules out some rewards that an environment has given."""
    # A draw may round to an open end of its support, as one exponential in 2^23 does in float32.
    support = bandit._now.offered_support
    ends = np.nextafter(support.lower, -np.inf), np.nextafter(support.upper, np.inf)
    try:
        bandit.check_rewards(rewards[~np.isin(rewards, ends)] if rounded else rewards)
    except RowError as error:
        raise ValueError(
            f"The bandit {name!r} cannot learn from this environment's rewards. Choose a model "
            f"that allows them. {error.naming('one step')}"
        ) from None


def _numbers_of(state: State) -> Iterator[np.ndarray]:
    """Give a state's arrays and its model's constants, each of which has a scale of its own."""
    for leaf in jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Model)):
        yield from [*leaf.constants, *jax.tree.leaves(leaf)] if isinstance(leaf, Model) else [leaf]


def _in_all_lanes(x: ArrayLike) -> np.ndarray:
    if np.shape(x)[-1:] not in ((1,), (LANES,)):
        raise ValueError(
            f"A problem holds an array of shape {np.shape(x)} for {LANES} lanes. Put the lanes "
            "last, or add an axis of length 1 there: x[..., None]."
        )
    return np.broadcast_to(x, (*np.shape(x)[:-1], LANES))


def _shaped(env: Environment, method: str, x: ArrayLike, shape: str) -> np.ndarray:
    x, name = np.asarray(x, float), f"{type(env).__name__}.{method}"
    if x.ndim != len(shape.split()) or x.shape[-1] != LANES:
        raise ValueError(f"{name} must give the shape {shape}, not {x.shape} for {LANES} lanes.")
    if not np.isfinite(x).all():
        raise ValueError(f"{name} must give finite numbers, not {x[~np.isfinite(x)][0]}.")
    return x


def _check_contexts(name: str, bandit: "Bandit", contexts: np.ndarray) -> None:
    """An environment's numbers reach the model as they are, so they must already be encoded."""
    advice = "An environment gives what the model sees: make it from features.encode(rows)."
    if (features := bandit.features) is not None:
        sizes = np.median(abs(contexts), axis=1)
        if len(raw := np.flatnonzero((sizes > STANDARD_SIZE) & (features._reach > 0))):
            raise ValueError(
                f"The bandit {name!r} standardises {features.names[raw[0]]!r}, and the "
                f"environment's is typically {sizes[raw[0]]:.3g}. {advice}"
            )
    try:
        saturation.check(bandit._now, contexts)
    except RowError as error:
        raise ValueError(f"{error.naming('a row of the environment')} {advice}") from None
