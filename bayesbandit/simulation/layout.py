"""How runs and steps are cut up and compiled on each kind of device."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Self

import jax

CPU_OPTIONS: dict[str, str | int] = {
    # Use all of an AVX-512 register.
    "xla_cpu_prefer_vector_width": 512,
    # A sum over a few arms is several times faster fused than as a library call.
    "xla_cpu_experimental_ynn_fusion_type": "",
}

KEEP_BARRIERS = "cse_barrier_expander"
"""In JAX 0.10 this pass drops the barriers of `stored` before XLA fuses."""

TINY_LOOPS = "small-while-loop-hoisting"
"""This pass fails on a tiny loop that holds a barrier. Fits have none, and need it for speed."""

VECTOR = 16
"""The float32 numbers in the widest CPU register. Lanes come in multiples of it."""

STRIDE = 4 * VECTOR
"""A long loop takes four registers at a time, and any lanes left over one by one."""

MIN_LANES = 48
"""XLA unrolls a loop over fewer lanes instead of vectorising it, which is three times slower."""

SMALL_ARM_BYTES, LARGE_RUN_BYTES = 64, 2**20
"""Many arms of a few bytes each lose more from narrow blocks than from leaving the cache."""

MIN_BLOCKS = 32
"""Long work is cut into at least this many blocks, where they stay wide enough, for the cores."""


@dataclass(frozen=True)
class Limits:
    """Sizes that suit one kind of device. Work is counted in bytes of state times steps.

    Attributes
    ----------
    lanes, state_bytes
        The most runs in a block, and the most memory for their state.
    min_bytes, min_work
        No block is split, for the sake of more workers, below this many bytes or this much work.
    window, window_work
        The most steps and work in one compiled call. Only between calls can a block be stopped.
    """

    lanes: int
    state_bytes: int
    min_bytes: int
    min_work: int
    window: int
    window_work: int


CPU = Limits(2048, 3 * 2**18, 2**16, 2**32, window=128, window_work=2**27)
"""A block stays in one core's cache, and is wide enough to hide the cost of starting kernels."""

ACCELERATOR = Limits(2**19, 2**30, 2**26, 2**38, window=32, window_work=2**34)
"""A block fills a large GPU. Windows are short, since the last is played to its end."""


@dataclass(frozen=True)
class Layout:
    """The runs in a block, the steps in a window, and whether the last window is padded.

    It never depends on the number of workers, since the last bits of a result depend on it.
    """

    lanes: int
    window: int
    fixed_length: bool
    refits: bool

    @classmethod
    def of(
        cls, runs: int, steps: int, arms: int, run_bytes: int, refits: bool, platform: str
    ) -> Self:
        """Lay out runs of `run_bytes` each; `refits` says that they refit their posteriors."""
        limits = CPU if platform == "cpu" else ACCELERATOR
        max_lanes = max(1, min(limits.lanes, limits.state_bytes // run_bytes))
        if refits:
            # Fits take their lanes in turn, and cost far more than their bytes suggest.
            unit, min_blocks, min_lanes = 1, MIN_BLOCKS, 1
        else:
            if run_bytes <= min(SMALL_ARM_BYTES * arms, LARGE_RUN_BYTES):
                max_lanes = max(max_lanes, MIN_LANES)
            widest = min(max_lanes, runs)
            unit = STRIDE if widest >= 2 * STRIDE else VECTOR if widest >= VECTOR else 1
            min_lanes = MIN_LANES
            min_blocks = min(MIN_BLOCKS, _ceil(runs * steps * run_bytes, limits.min_work))
        wanted = min(
            max_lanes, max(_ceil(runs, min_blocks), limits.min_bytes // run_bytes, min_lanes)
        )
        blocks = _ceil(runs, _ceil(wanted, unit) * unit)
        lanes = _ceil(runs, blocks * unit) * unit
        window = max(1, min(limits.window, limits.window_work // (lanes * run_bytes)))
        return cls(lanes, window, platform != "cpu", refits)

    def padded_steps(self, steps: int) -> int:
        """Count the steps that are played for `steps` to be recorded."""
        return _ceil(steps, self.window) * self.window if self.fixed_length else steps


@cache
def compiler_options(refits: bool) -> dict[str, str | int]:
    """Return the tuning that this XLA knows. Its options come and go, and only affect speed."""
    known: dict[str, str | int] = {}
    if jax.default_backend() == "cpu":
        passes = KEEP_BARRIERS if refits else f"{KEEP_BARRIERS},{TINY_LOOPS}"
        known["xla_disable_hlo_passes"] = passes
        nothing = jax.jit(lambda: None).lower()
        for name, value in CPU_OPTIONS.items():
            with suppress(jax.errors.JaxRuntimeError):
                nothing.compile({name: value})  # type: ignore[dict-item]
                known[name] = value
    return known


def _ceil(a: int, b: int) -> int:
    return -(-a // b)
