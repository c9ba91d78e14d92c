"""One bandit's share of a simulation, cut into blocks of runs that any worker can play."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from bayesbandit.numerics.arrays import to_jax
from bayesbandit.simulation import block
from bayesbandit.simulation.environment import Environment
from bayesbandit.simulation.feedback import Feedback
from bayesbandit.simulation.tally import Tally
from bayesbandit.state import State


@dataclass(frozen=True)
class Limits:
    """How large a block may be on one kind of device.

    Attributes
    ----------
    lanes, state_bytes
        The most runs in a block, and the most memory for their state.
    window, window_bytes
        The most steps in one compiled call, and the most state that it may pass over in all. Only
        between calls can work be stopped and progress shown.
    """

    lanes: int
    state_bytes: int
    window: int
    window_bytes: int


CPU = Limits(lanes=512, state_bytes=2**20, window=256, window_bytes=2**26)
"""A block stays in one core's cache, and is wide enough to hide the cost of starting kernels."""

ACCELERATOR = Limits(lanes=2**18, state_bytes=2**30, window=32, window_bytes=2**34)
"""A block fills a large GPU. Windows are short, since the last is played to its end."""

VECTOR = 16
"""The float32 numbers in the widest CPU register. Lanes come in multiples of it."""


@dataclass(frozen=True, eq=False)
class Job:
    """All that is needed to play any of a bandit's runs. Nothing in it depends on the workers."""

    env: Environment
    state: State
    feedback: Feedback
    uses_context: bool
    seed: np.ndarray
    steps: int
    runs: int
    dtype: np.dtype
    lanes: int = 1
    window: int = 1
    whole: bool = False

    def sized_for(self, platform: str) -> Self:
        """Choose the block and the window from the memory that one run takes."""
        limits = CPU if platform == "cpu" else ACCELERATOR
        with jax.enable_x64(self.dtype == np.float64):
            one, two = (self._bytes(lanes) for lanes in (1, 2))
        per_lane = two - one
        most = int(np.clip(limits.state_bytes // per_lane, 1, limits.lanes))
        unit = VECTOR if min(most, self.runs) >= VECTOR else 1
        blocks = -(-self.runs // (most // unit * unit))
        lanes = -(-self.runs // (blocks * unit)) * unit
        window = int(np.clip(limits.window_bytes // (lanes * per_lane), 1, limits.window))
        return replace(self, lanes=lanes, window=window, whole=platform != "cpu")

    @property
    def blocks(self) -> range:
        """The first run of each block."""
        return range(0, self.runs, self.lanes)

    def play(self, first_run: int, report: Callable[[int], Any] = int) -> Tally:
        """Play one block on the default device, and `report` each number of steps that is done."""
        runs = min(self.lanes, self.runs - first_run)
        with jax.enable_x64(self.dtype == np.float64):
            env, *arguments = self._arguments(first_run, self.lanes)
            env = jax.device_put(env)
            now = self._start(env, *arguments)
            windows: list[block.Window] = []
            for first in range(0, self.steps, self.window):
                length = min(self.window, self.steps - first)
                now, window = block.play(
                    env,
                    now,
                    *np.array([first, length, runs], np.int32),
                    self.window,
                    self.whole,
                    self.uses_context,
                )
                windows.append(window)
                # One window is left running, so that the device never waits for Python.
                if len(windows) > 1:
                    windows[-2] = jax.tree.map(np.array, windows[-2])
                report(length * runs)
            regret = np.asarray(now.regret, float) - np.asarray(now.regret_error)
            return Tally.of(windows, regret[:runs], self.steps)

    def _arguments(self, first_run: int, lanes: int) -> tuple[Any, ...]:
        # Spare lanes repeat the last run.
        runs = np.minimum(np.arange(first_run, first_run + lanes), self.runs - 1)
        env, state = to_jax((self.env.for_runs(runs), self.state), self.dtype)
        return env, state, self.feedback, self.seed, runs.astype(np.uint32)

    @property
    def _start(self) -> Callable[..., block.Block]:
        room = -(-self.steps // self.window) * self.window if self.whole else self.steps
        return partial(block.start, steps=room, uses_context=self.uses_context)

    def _bytes(self, lanes: int) -> int:
        shapes = jax.eval_shape(self._start, *self._arguments(0, lanes))
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
