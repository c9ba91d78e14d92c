"""A bandit as three pure functions, for users' own `jit`, `vmap` and `scan`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, to_jax
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.state import State


@dataclass(frozen=True, eq=False)
class Agent:
    """Pure `init`, `choose` and `update`, from `Bandit.agent`.

    An arm is a position in `Bandit.arms`. Shapes are checked but numbers cannot be, and the
    precision is JAX's default: in float32, counts stop growing at 2^24.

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

    start: State
    n_arms: int
    n_features: int | None
    steps: int

    def init(self, key: Array) -> State:
        """Return the state that the bandit had when this agent was made: a pytree."""
        return to_jax(self.start).widen(1, self.steps)

    def choose(
        self, state: State, key: Array, context: Array | None = None, mask: Array | None = None
    ) -> Array:
        """Choose an arm for `context` (features,), among those true in `mask` (arms,)."""
        if mask is not None:
            mask = _lane("mask", mask, (self.n_arms,), bool)
        return state.choose(_random(key), self._context(context), mask)[0]

    def update(
        self, state: State, key: Array, arm: Array, reward: Array, context: Array | None = None
    ) -> State:
        """Return the state after one reward."""
        arm, reward = _lane("arm", arm, (), jnp.int32), _lane("reward", reward, (), float)
        return state.observe(Rows(arm, reward, self._context(context)), _random(key))

    def _context(self, context: Array | None) -> Array | None:
        if (context is None) != (self.n_features is None):
            raise ValueError(
                f"This agent {'takes no' if self.n_features is None else 'needs a'} context."
            )
        return (
            None
            if self.n_features is None
            else _lane("context", context, (self.n_features,), float)
        )


def _lane(name: str, value: Array, shape: tuple[int, ...], dtype: Array) -> Array:
    array = jnp.asarray(value, dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}. Use vmap for more.")
    return array[..., None]


def _random(key: Array) -> JaxRandom:
    return JaxRandom(jax.random.bits(key, (1, 2), jnp.uint32), jnp.result_type(float))
