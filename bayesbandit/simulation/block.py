"""The compiled core: one bandit playing a block of runs, a window of steps at a time."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, T, broadcast_runs, one_hot, to_jax
from bayesbandit.numerics.compiling import compiled
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.numerics.records import Record, static
from bayesbandit.numerics.reductions import pick, stored
from bayesbandit.simulation.environment import Environment
from bayesbandit.simulation.feedback import Feedback
from bayesbandit.state import State

PARTIAL_SUMS = 16
"""The lanes are first added in this many slices, which vectorises; a sum along them does not."""


class Stream(IntEnum):
    """Separate streams, so that what a bandit draws never shifts what the environment draws."""

    PROBLEM, ADVANCE, REWARD, CHOOSE, LEARN = range(5)


class Block(Record):
    """All that changes as a block of runs is played.

    Attributes
    ----------
    keys
        Each run's own, (lanes, 2).
    regret, regret_error
        Each run's regret so far is their difference, (lanes,).
    user_code
        A fingerprint of what any of the user's own code computes, so that a change compiles again.
    """

    state: State
    problem: Any
    feedback: Feedback
    keys: Array
    regret: Array
    regret_error: Array
    user_code: str = static()


Carry = tuple[State, Any, Feedback, Array, Array, Array, list[jax.Array]]
"""Within a window: the state, problem, feedback, pulls, regret by arm, regret and curves."""


class Window(NamedTuple):
    """What happened in a window of steps, over the runs of a block that count.

    Attributes
    ----------
    means, sums_of_squares
        Of the reward, of choosing an optimal arm, and of the regret so far: (3, window). The
        squares are about the mean.
    pulls, arm_regret
        Sums over steps and runs, (arms,).
    extremes
        The lowest reward, the highest, and one that is no whole number if there is any. It is
        empty if the environment has declared its own.
    """

    means: Array
    sums_of_squares: Array
    pulls: Array
    arm_regret: Array
    extremes: Array


@compiled(static=3)
def start(
    user_code: str,
    steps: int,
    uses_context: bool,
    env: Environment,
    state: State,
    feedback: Feedback,
    seed: Array,
    runs: Array,
) -> tuple[Environment, Block]:
    """Draw the problems of the `runs` with these indices, and copy `state` to each."""
    (env, state), lanes = to_jax((env, state)), len(runs)
    keys = stored(JaxRandom(jnp.broadcast_to(seed, (lanes, 2)), step=runs).key_data())
    problem = broadcast_runs(env.problem(JaxRandom(keys, float).at(0, Stream.PROBLEM)), lanes)
    zero = jnp.zeros(lanes)
    row = Rows(zero.astype(jnp.int32), zero, env.context(problem) if uses_context else None)
    state = state.broadcast_runs(lanes, steps)
    return env, Block(state, problem, feedback.start(row), keys, zero, zero, user_code)


def play(
    window: int,
    fixed_length: bool,
    uses_context: bool,
    env: Environment,
    block: Block,
    counts: Array,
) -> tuple[Block, Window]:
    """Play at most `window` steps. `counts` holds the first step, the steps and the runs.

    With `fixed_length`, the loop goes on to the end of the window regardless. An accelerator can
    then queue all its passes without asking the host after each whether to stop.
    """
    first, length, runs = counts
    dtype, lanes, rng = block.regret.dtype, len(block.regret), JaxRandom(block.keys, float)
    stationary = env.advance(block.problem, rng.at(0)) is block.problem
    means = stored(env.means(block.problem).astype(dtype))
    best = means.max(0)

    def learn(state: State, row: Rows, step: Array) -> State:
        return _like(state, state.update_lanes(row, rng.at(step, Stream.LEARN)))

    def step(i: Array, carry: Carry) -> Carry:
        state, problem, feedback, pulls, arm_regret, regret, trace = carry
        t = first + i
        context = env.context(problem) if uses_context else None
        arm = state.choose(rng.at(t, Stream.CHOOSE), context)
        reward = env.reward(problem, arm, rng.at(t, Stream.REWARD)).astype(dtype)
        current = means if stationary else stored(env.means(problem).astype(dtype))
        reward, gap = stored(
            (reward, (best if stationary else current.max(0)) - pick(current, arm))
        )
        feedback, state = feedback.deliver(state, Rows(arm, reward, context), t, learn)
        problem = _like(problem, env.advance(problem, rng.at(t, Stream.ADVANCE)))
        if fixed_length:
            arm, gap = jnp.where(i < length, arm, -1), jnp.where(i < length, gap, 0)
        chosen = one_hot(arm, len(means))
        if not stationary:
            arm_regret += jnp.where(chosen, gap, 0)
        regret += gap
        trace = [
            lax.dynamic_update_index_in_dim(past, x, i.astype(jnp.uint32), 0)
            for past, x in zip(trace, (reward, gap == 0, regret), strict=True)
        ]
        return state, problem, feedback, pulls + chosen, arm_regret, regret, trace

    by_arm = jnp.zeros((len(means), lanes), dtype)
    trace = [jnp.zeros((window, lanes), kind) for kind in (dtype, bool, dtype)]
    carry = block.state, block.problem, block.feedback, by_arm, by_arm, by_arm[0], trace
    carry = lax.fori_loop(jnp.int32(0), jnp.int32(window) if fixed_length else length, step, carry)
    state, problem, feedback, pulls, arm_regret, regret, (rewards, optimal, regrets) = carry
    if stationary:
        arm_regret = pulls * (best - means)

    regrets = block.regret + (regrets - block.regret_error)
    curves = [_moments(x, runs) for x in (rewards, optimal.astype(dtype), regrets)]
    sums = _over_runs(pulls, runs), _over_runs(arm_regret, runs)
    # Kahan's summation, so that float32 loses nothing over thousands of windows.
    added = regret - block.regret_error
    regret = block.regret + added
    error = regret - block.regret - added
    block = Block(state, problem, feedback, block.keys, regret, error, block.user_code)
    centres, sums_of_squares = jnp.array(curves).swapaxes(0, 1)
    declared = type(env).extreme_rewards is not Environment.extreme_rewards
    extremes = jnp.zeros(0, dtype) if declared else _extremes(rewards, length)
    return block, Window(centres, sums_of_squares, *sums, extremes)


def _extremes(rewards: Array, steps: Array) -> Array:
    x = jnp.where(jnp.arange(len(rewards))[:, None] < steps, rewards, rewards[0])
    lowest = x.min(0).min()
    fractional = jnp.where(x == jnp.floor(x), -jnp.inf, x).max(0).max()
    return jnp.stack([lowest, x.max(0).max(), jnp.maximum(fractional, lowest)])


def _moments(x: Array, runs: Array) -> tuple[Array, Array]:
    mean = _over_runs(x, runs) / runs
    return mean, _over_runs((x - mean[:, None]) ** 2, runs)


def _over_runs(x: Array, runs: Array) -> Array:
    """Sum (rows, lanes) over the first `runs` lanes."""
    rows, lanes = x.shape
    x = jnp.where(jnp.arange(lanes) < runs, x, 0).reshape(rows, math.gcd(lanes, PARTIAL_SUMS), -1)
    return stored(x.sum(1)).sum(1)


def _like(old: T, new: T) -> T:
    """Give a new tree the shapes and types of the old one, as a compiled loop demands."""
    return jax.tree.map(
        lambda a, b: b if a is b else jnp.broadcast_to(b, a.shape).astype(a.dtype), old, new
    )
