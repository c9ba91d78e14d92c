"""One bandit's share of a simulation, cut into blocks of runs that any worker can play."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.numerics.arrays import Array, to_jax
from bayesbandit.numerics.compiling import UNOPTIMISED, compiled, jax_settings
from bayesbandit.simulation import block
from bayesbandit.simulation.environment import Environment
from bayesbandit.simulation.feedback import Feedback
from bayesbandit.simulation.layout import Layout, compiler_options
from bayesbandit.simulation.tally import Tally
from bayesbandit.state import State
from bayesbandit.tracing.fingerprint import fingerprint

_first_use = threading.Lock()


@dataclass(frozen=True, eq=False)
class Job:
    """All that is needed to play any of a bandit's runs."""

    env: Environment
    state: State
    feedback: Feedback
    uses_context: bool
    seed: np.ndarray
    steps: int
    runs: int
    dtype: np.dtype
    layout: Layout
    user_code: str = ""

    def fingerprinted(self) -> Self:
        """Trace any code of the user's anew, since the globals that it reads may have changed."""
        if not any(map(_holds_user_code, (self.env, self.state.policy))):
            return self

        def one_step(env: Environment, state: State, feedback: Feedback, seed: Array) -> object:
            env, first = block.start("", 1, self.uses_context, env, state, feedback, seed, runs)
            return block.play(1, False, self.uses_context, env, first, jnp.ones(3, jnp.int32))

        runs = np.zeros(2, np.uint32)
        with jax_settings(x64=self.dtype == np.float64):
            env = self.env.for_runs(runs)
            found = fingerprint(one_step, env, self.state, self.feedback, self.seed)
        return replace(self, user_code=found)

    @property
    def blocks(self) -> range:
        """The first run of each block."""
        return range(0, self.runs, self.layout.lanes)

    def play(self, first_run: int, report: Callable[[int], object] = int) -> Tally:
        """Play one block on the default device, and `report` each number of steps that is done."""
        layout = self.layout
        runs = min(layout.lanes, self.runs - first_run)
        # Spare lanes repeat the last run.
        indices = first_run + np.minimum(np.arange(layout.lanes), runs - 1)
        with _first_use:
            play = _compiled_play(layout.refits)
        with jax_settings(x64=self.dtype == np.float64):
            env, current = block.start(
                self.user_code,
                layout.padded_steps(self.steps),
                self.uses_context,
                self.env.for_runs(indices),
                self.state,
                self.feedback,
                self.seed,
                indices.astype(np.uint32),
            )
            windows: list[block.Window] = []
            for first in range(0, self.steps, layout.window):
                length = min(layout.window, self.steps - first)
                counts = np.array([first, length, runs], np.int32)
                current, window = play(
                    layout.window, layout.fixed_length, self.uses_context, env, current, counts
                )
                # One window is left running, so that the device never waits for Python.
                windows[-1:] = [*(block.Window(*map(np.array, w)) for w in windows[-1:]), window]
                report(length * runs)
            if (failed := np.flatnonzero(current.state.posterior.failed)).size:
                raise RuntimeError(
                    f"The {current.state.posterior.inference.route} posterior failed in run "
                    f"{indices[failed[0]]}. Check that the model and its prior suit the "
                    "environment's rewards and their units, and that any index that it takes from "
                    "the context is in range."
                )
        regret = np.asarray(current.regret).astype(float) - np.asarray(current.regret_error)
        return Tally.of(windows, regret[:runs], self.steps)


def _holds_user_code(part: object) -> bool:
    is_built_in = type(part).__module__.startswith("bayesbandit.")
    return not is_built_in or any(map(callable, vars(part).values()))


def state_bytes(state: State, steps: int, dtype: np.dtype) -> int:
    """Measure the memory that one more run's state takes."""
    with jax_settings(x64=dtype == np.float64):
        return int(_bytes_of_a_run(steps, state))


@compiled(static=1, options=UNOPTIMISED)  # for its cache: tracing costs more than a short run
def _bytes_of_a_run(steps: int, state: State) -> float:
    def size(runs: int) -> int:
        shapes = jax.eval_shape(lambda: jax.tree.leaves(to_jax(state).broadcast_runs(runs, steps)))
        return sum(x.size * x.dtype.itemsize for x in shapes)

    return float(size(2) - size(1))


@cache
def _compiled_play(refits: bool) -> Callable[..., tuple[block.Block, block.Window]]:
    return compiled(static=3, options=compiler_options(refits))(block.play)
