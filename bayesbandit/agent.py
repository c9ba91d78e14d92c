"""A bandit as three pure functions, for users' own `jit`, `vmap` and `scan`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from bayesbandit.inference.posterior import LanePosterior
from bayesbandit.model.rows import Rows
from bayesbandit.model.support import Support
from bayesbandit.numerics.arrays import Array, to_jax
from bayesbandit.numerics.compiling import jax_settings
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.state import State

TINY = np.finfo(float).tiny


@dataclass(frozen=True, eq=False)
class Agent:
    """Pure `init`, `choose` and `update`, from `Bandit.agent`.

    An arm is a position in `Bandit.arms`. Shapes are checked at once. Compiled code cannot raise,
    so a row that `Bandit.update` would refuse is left out and sets `state.posterior.failed`, as a
    fit that fails does. Decisions have JAX's default precision, but a closed form always learns in
    float64.

    Examples
    --------
    >>> import jax, bayesbandit as bb
    >>> agent = bb.Bandit(2, bb.models.beta_bernoulli).agent()
    >>> def step(state, key):
    ...     choosing, learning = jax.random.split(key)
    ...     arm = agent.choose(state, choosing)
    ...     return agent.update(state, learning, arm, reward=arm == 1), arm
    >>> keys = jax.random.split(jax.random.key(0), 200)
    >>> state, arms = jax.lax.scan(step, agent.init(keys[0]), keys)
    >>> bool(arms.mean() > 0.9)
    True
    """

    start: State[LanePosterior]
    n_arms: int
    n_features: int | None
    steps: int
    support: Support

    def init(self, key: Array) -> State[LanePosterior]:
        """Return the state that the bandit had when this agent was made: a pytree.

        Parameters
        ----------
        key
            A JAX random key. The state does not depend on it.
        """
        with jax_settings(_is_x64()):
            state = to_jax(self.start).broadcast_runs(1, self.steps)
        if self.start.posterior.inference.refits:
            return state
        with jax_settings(x64=True):
            exact = to_jax(self.start).broadcast_runs(1, self.steps)
        return exact.replace(policy=state.policy, memory=state.memory, offered=state.offered)

    def choose(
        self,
        state: State[LanePosterior],
        key: Array,
        context: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> Array:
        """Return the position of an arm.

        Parameters
        ----------
        state, key
            The result of `init` or `update`, and a JAX random key.
        context
            (features,), if the model takes one.
        mask
            (arms,), true for the arms that may be chosen.
        """
        with jax_settings(_is_x64()):
            allowed = None if mask is None else _lane("mask", mask, (self.n_arms,), bool)
            plain = _in_default_precision(state)
            return plain.choose(_random(key), self._context(context), allowed)[0]

    def update(
        self,
        state: State[LanePosterior],
        key: Array,
        arm: ArrayLike,
        reward: ArrayLike,
        context: ArrayLike | None = None,
    ) -> State[LanePosterior]:
        """Return the state after one reward.

        Parameters
        ----------
        state, key
            The result of `init` or `update`, and a JAX random key.
        arm, reward
            The position that was chosen, and what it earned: scalars.
        context
            (features,), if the model takes one.
        """
        x64 = _is_x64()
        with jax_settings(x64):
            arms, rewards = _lane("arm", arm, (), jnp.int32), _lane("reward", reward, (), float)
            row, rng = self._screened(Rows(arms, rewards, self._context(context))), _random(key)
            plain, row = _in_default_precision(state).checked(row)
            memory = plain.memory_after(row, rng)
        with jax_settings(x64 or state.seen.dtype == np.float64):
            flagged = state.posterior.replace(faults=plain.posterior.faults)
            return state.replace(posterior=flagged).learned(row, rng).replace(memory=memory)

    def _screened(self, row: Rows) -> Rows:
        """Give a bad row no arm, so that it fails, and numbers that do no harm."""
        reward, context, support = row.reward, row.context, self.support
        good = jnp.isfinite(reward) & ((reward == jnp.floor(reward)) | (not support.integer))
        for sign, exact in ((1, support.lower), (-1, support.upper)):
            with np.errstate(over="ignore"):
                end = exact.astype(reward.dtype)
            # Rounding may close an open end, and XLA takes the smallest numbers for 0.
            closed = (sign * end >= sign * exact) & ((exact == 0) | (abs(end) >= TINY))
            at = jnp.asarray(end)[row.arm]
            good &= (sign * reward > sign * at) | ((reward == at) & jnp.asarray(closed)[row.arm])
        if context is not None:
            good &= jnp.isfinite(context).all()
            context = jnp.where(good, context, 1)
        return Rows(jnp.where(good, row.arm, -1), jnp.where(good, reward, 1), context)

    def _context(self, context: ArrayLike | None) -> Array | None:
        if self.n_features is None:
            if context is not None:
                raise ValueError("This agent takes no context.")
            return None
        if context is None:
            raise ValueError("This agent needs a context.")
        return _lane("context", context, (self.n_features,), float)


def _lane(name: str, value: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    array = jnp.asarray(value, dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}. Use vmap for more.")
    return array[..., None]


def _is_x64() -> bool:
    return jnp.result_type(float) == np.float64


def _in_default_precision(state: State[LanePosterior]) -> State[LanePosterior]:
    def narrowed(x: ArrayLike) -> jax.Array:
        return jnp.asarray(x).astype(jax.dtypes.canonicalize_dtype(jnp.result_type(x)))

    return jax.tree.map(narrowed, state)


def _random(key: Array) -> JaxRandom:
    return JaxRandom(jax.random.bits(key, (1, 2), jnp.uint32), jnp.result_type(float))
