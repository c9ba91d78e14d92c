"""The compiled core: one bandit playing a block of runs, a window of steps at a time."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Record, one_hot, widen
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.numerics.reductions import highest, pick, stored
from bayesbandit.simulation.environment import Environment
from bayesbandit.simulation.feedback import Feedback
from bayesbandit.state import State

COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
"""XLA otherwise leaves half of an AVX-512 register idle."""

STREAMS = ("problem", "advance", "reward", "choose", "learn")
"""Each has its own key, so that what a bandit draws never shifts what the environment draws."""


class Block(Record):
    """All that changes as a block of runs is played.

    Attributes
    ----------
    keys
        For each stream, (lanes, 2).
    regret, regret_error
        Each run's regret so far is their difference, (lanes,).
    """

    state: State
    problem: Any
    feedback: Feedback
    keys: dict[str, Array]
    regret: Array
    regret_error: Array


class Window(Record):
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
) -> Block:
    """Draw the problems of the `runs` with these indices, and copy `state` to each."""
    lanes, dtype = len(runs), state.seen.dtype
    by_run = JaxRandom(jnp.broadcast_to(seed, (lanes, 2)), step=runs)
    keys = {stream: by_run.key_data() for stream in STREAMS}
    problem = widen(env.problem(JaxRandom(keys.pop("problem"), dtype)), lanes)
    zero = jnp.zeros(lanes, dtype)
    row = Rows(zero.astype(jnp.int32), zero, env.context(problem) if uses_context else None)
    return Block(state.widen(lanes, steps), problem, feedback.start(row), keys, zero, zero)


@partial(
    jax.jit,
    static_argnames=["window", "whole", "uses_context"],
    compiler_options=COMPILER_OPTIONS,
)
def play(
    env: Environment,
    block: Block,
    first: Array,
    length: Array,
    runs: Array,
    window: int,
    whole: bool,
    uses_context: bool,
) -> tuple[Block, Window]:
    """Play `length` steps, at most `window`, from step `first`; only the first `runs` lanes count.

    With `whole`, the loop goes on to the end of the window regardless. An accelerator can then
    queue all its passes without asking the host after each whether to stop.
    """
    dtype, lanes = block.regret.dtype, len(block.regret)
    streams = {name: JaxRandom(key, dtype) for name, key in block.keys.items()}
    means = env.means(block.problem)
    stationary = env.advance(block.problem, streams["advance"].at(0)) is block.problem
    best = highest(means)

    def learn(state: State, row: Rows, step: Array) -> State:
        return _like(state, state.observe(row, streams["learn"].at(step)))

    def step(i: Array, carry: Any) -> Any:
        state, problem, feedback, pulls, arm_regret, regret, trace = carry
        t = first + i
        context = env.context(problem) if uses_context else None
        arm = state.choose(streams["choose"].at(t), context)
        reward = env.reward(problem, arm, streams["reward"].at(t)).astype(dtype)
        now = env.means(problem)
        gap = ((best if stationary else highest(now)) - pick(now, arm)).astype(dtype)
        reward, gap = stored((reward, gap))
        feedback, state = feedback.deliver(state, Rows(arm, reward, context), t, learn)
        problem = _like(problem, env.advance(problem, streams["advance"].at(t)))
        if whole:
            arm, gap = jnp.where(i < length, arm, -1), jnp.where(i < length, gap, 0)
        chosen = one_hot(arm, len(means))
        if not stationary:
            arm_regret += jnp.where(chosen, gap, 0)
        regret += gap
        trace = [
            lax.dynamic_update_index_in_dim(past, x, i.astype(jnp.uint32), 0)
            for past, x in zip(trace, (reward, gap, regret), strict=True)
        ]
        return state, problem, feedback, pulls + chosen, arm_regret, regret, trace

    by_arm, trace = jnp.zeros((len(means), lanes), dtype), [jnp.zeros((window, lanes), dtype)] * 3
    carry = block.state, block.problem, block.feedback, by_arm, by_arm, by_arm[0], trace
    carry = lax.fori_loop(jnp.int32(0), jnp.int32(window) if whole else length, step, carry)
    state, problem, feedback, pulls, arm_regret, regret, (rewards, gaps, regrets) = carry
    if stationary:
        arm_regret = pulls * (best - means).astype(dtype)

    counted = jnp.arange(lanes) < runs
    curves = rewards, (gaps == 0).astype(dtype), block.regret + (regrets - block.regret_error)
    centres = [_over_runs(x, counted) / runs for x in curves]
    scatters = [
        _over_runs((x - c[:, None]) ** 2, counted) for x, c in zip(curves, centres, strict=True)
    ]
    sums = _over_runs(pulls, counted), _over_runs(arm_regret, counted)
    # Kahan's summation, so that float32 loses nothing over thousands of windows.
    added = regret - block.regret_error
    total = block.regret + added
    block = Block(state, problem, feedback, block.keys, total, total - block.regret - added)
    return block, Window(jnp.stack(centres), jnp.stack(scatters), *sums)


def _over_runs(x: Array, counted: Array) -> Array:
    return jnp.where(counted, x, 0).sum(-1)


def _like(old: Any, new: Any) -> Any:
    """Give a new tree the shapes and types of the old one, as a compiled loop demands."""
    return jax.tree.map(
        lambda a, b: b if a is b else jnp.broadcast_to(b, a.shape).astype(a.dtype), old, new
    )
