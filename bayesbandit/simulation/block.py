"""The compiled core: one bandit playing a block of runs, a window of steps at a time."""

import math
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Record, one_hot, to_jax, widen
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.numerics.reductions import pick, stored
from bayesbandit.simulation.environment import Environment
from bayesbandit.simulation.feedback import Feedback
from bayesbandit.state import State

FOLDS = 16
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
    """

    state: State
    problem: Any
    feedback: Feedback
    keys: Array
    regret: Array
    regret_error: Array


class Window(NamedTuple):
    """What happened in a window of steps, over the runs of a block that count.

    Attributes
    ----------
    means, scatters
        Of the reward, of choosing an optimal arm, and of the regret so far: (3, window). A scatter
        is the sum of squares about the mean.
    pulls, arm_regret
        Sums over steps and runs, (arms,).
    """

    means: Array
    scatters: Array
    pulls: Array
    arm_regret: Array


@partial(jax.jit, static_argnames=["steps", "uses_context"])
def start(
    env: Environment,
    state: State,
    feedback: Feedback,
    seed: Array,
    runs: Array,
    steps: int,
    uses_context: bool,
) -> tuple[Environment, Block]:
    """Draw the problems of the `runs` with these indices, and copy `state` to each."""
    (env, state), lanes = to_jax((env, state)), len(runs)
    keys = stored(JaxRandom(jnp.broadcast_to(seed, (lanes, 2)), step=runs).key_data())
    problem = widen(env.problem(JaxRandom(keys, float).at(0, Stream.PROBLEM)), lanes)
    zero = jnp.zeros(lanes)
    row = Rows(zero.astype(jnp.int32), zero, env.context(problem) if uses_context else None)
    return env, Block(state.widen(lanes, steps), problem, feedback.start(row), keys, zero, zero)


def play(
    env: Environment, block: Block, counts: Array, window: int, whole: bool, uses_context: bool
) -> tuple[Block, Window]:
    """Play at most `window` steps. `counts` holds the first step, the steps and the runs.

    With `whole`, the loop goes on to the end of the window regardless. An accelerator can then
    queue all its passes without asking the host after each whether to stop.
    """
    first, length, runs = counts
    dtype, lanes, rng = block.regret.dtype, len(block.regret), JaxRandom(block.keys, float)
    stationary = env.advance(block.problem, rng.at(0)) is block.problem
    means = stored(env.means(block.problem).astype(dtype))
    best = means.max(0)

    def learn(state: State, row: Rows, step: Array) -> State:
        return _like(state, state.observe(row, rng.at(step, Stream.LEARN)))

    def step(i: Array, carry: Any) -> Any:
        state, problem, feedback, pulls, arm_regret, regret, trace = carry
        t = first + i
        context = env.context(problem) if uses_context else None
        arm = state.choose(rng.at(t, Stream.CHOOSE), context)
        reward = env.reward(problem, arm, rng.at(t, Stream.REWARD)).astype(dtype)
        now = means if stationary else stored(env.means(problem).astype(dtype))
        reward, gap = stored((reward, (best if stationary else now.max(0)) - pick(now, arm)))
        feedback, state = feedback.deliver(state, Rows(arm, reward, context), t, learn)
        problem = _like(problem, env.advance(problem, rng.at(t, Stream.ADVANCE)))
        if whole:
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
    carry = lax.fori_loop(jnp.int32(0), jnp.int32(window) if whole else length, step, carry)
    state, problem, feedback, pulls, arm_regret, regret, (rewards, optimal, regrets) = carry
    if stationary:
        arm_regret = pulls * (best - means)

    regrets = block.regret + (regrets - block.regret_error)
    curves = [_moments(x, runs) for x in (rewards, optimal.astype(dtype), regrets)]
    sums = _over_runs(pulls, runs), _over_runs(arm_regret, runs)
    # Kahan's summation, so that float32 loses nothing over thousands of windows.
    added = regret - block.regret_error
    regret = block.regret + added
    block = Block(state, problem, feedback, block.keys, regret, regret - block.regret - added)
    centres, scatters = jnp.array(curves).swapaxes(0, 1)
    return block, Window(centres, scatters, *sums)


def _moments(x: Array, runs: Array) -> tuple[Array, Array]:
    mean = _over_runs(x, runs) / runs
    return mean, _over_runs((x - mean[:, None]) ** 2, runs)


def _over_runs(x: Array, runs: Array) -> Array:
    """Sum (rows, lanes) over the first `runs` lanes."""
    rows, lanes = x.shape
    x = jnp.where(jnp.arange(lanes) < runs, x, 0).reshape(rows, math.gcd(lanes, FOLDS), -1)
    return stored(x.sum(1)).sum(1)


def _like(old: Any, new: Any) -> Any:
    """Give a new tree the shapes and types of the old one, as a compiled loop demands."""
    return jax.tree.map(
        lambda a, b: b if a is b else jnp.broadcast_to(b, a.shape).astype(a.dtype), old, new
    )
