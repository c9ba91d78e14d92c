"""One bandit's share of a simulation, cut into blocks of runs that any worker can play."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from bayesbandit.numerics.arrays import to_jax
from bayesbandit.simulation import block
from bayesbandit.simulation.environment import Environment
from bayesbandit.simulation.feedback import Feedback
from bayesbandit.simulation.layout import Layout, compiler_options
from bayesbandit.simulation.tally import Tally
from bayesbandit.state import State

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

    @property
    def blocks(self) -> range:
        """The first run of each block."""
        return range(0, self.runs, self.layout.lanes)

    def play(self, first_run: int, report: Callable[[int], Any] = int) -> Tally:
        """Play one block on the default device, and `report` each number of steps that is done."""
        layout = self.layout
        runs = min(layout.lanes, self.runs - first_run)
        # Spare lanes repeat the last run.
        indices = first_run + np.minimum(np.arange(layout.lanes), runs - 1)
        with _first_use:
            play = _compiled_play(layout.fits)
        with jax.enable_x64(self.dtype == np.float64):
            env, now = block.start(
                self.env.for_runs(indices),
                self.state,
                self.feedback,
                self.seed,
                indices.astype(np.uint32),
                layout.room(self.steps),
                self.uses_context,
            )
            windows: list[block.Window] = []
            for first in range(0, self.steps, layout.window):
                length = min(layout.window, self.steps - first)
                counts = np.array([first, length, runs], np.int32)
                now, window = play(env, now, counts, layout.window, layout.whole, self.uses_context)
                # One window is left running, so that the device never waits for Python.
                windows[-1:] = [*(block.Window(*map(np.array, w)) for w in windows[-1:]), window]
                report(length * runs)
            if (failed := np.flatnonzero(now.state.posterior.failed)).size:
                raise RuntimeError(
                    f"A fit of the {now.state.posterior.route} posterior failed in run "
                    f"{indices[failed[0]]}. Check that the model and its prior suit the "
                    "environment's rewards and their units."
                )
        regret = np.asarray(now.regret).astype(float) - np.asarray(now.regret_error)
        return Tally.of(windows, regret[:runs], self.steps)


def state_bytes(state: State, steps: int, dtype: np.dtype) -> int:
    """Measure the memory that one more run's state takes."""
    with jax.enable_x64(dtype == np.float64):
        shapes = [jax.tree.leaves(_widened.eval_shape(state, n, steps)) for n in (1, 2)]
    one, two = (sum(x.size * x.dtype.itemsize for x in leaves) for leaves in shapes)
    return two - one


@partial(jax.jit, static_argnums=(1, 2))
def _widened(state: State, lanes: int, steps: int) -> State:
    return to_jax(state).widen(lanes, steps)


@cache
def _compiled_play(fits: bool) -> Callable[..., tuple[block.Block, block.Window]]:
    return jax.jit(block.play, static_argnums=(3, 4, 5), compiler_options=compiler_options(fits))
