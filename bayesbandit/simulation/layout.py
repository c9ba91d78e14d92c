"""How runs and steps are cut up and compiled on each kind of device."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import jax

CPU_OPTIONS = {
    # Use all of an AVX-512 register.
    "xla_cpu_prefer_vector_width": 512,
    # Let `stored` take effect: JAX 0.10 drops its barriers before it fuses.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    # A sum over a few arms is several times faster fused than as a library call.
    "xla_cpu_experimental_ynn_fusion_type": "",
}

VECTOR = 16
"""The float32 numbers in the widest CPU register. Lanes come in multiples of it."""

SPREAD = 32
"""Long work is cut into at least this many blocks, where they stay wide enough, for the cores."""


@dataclass(frozen=True)
class Limits:
    """Sizes that suit one kind of device. Work is counted in bytes of state times steps.

    Attributes
    ----------
    lanes, state_bytes
        The most runs in a block, and the most memory for their state.
    narrowest, least_work
        No block is split, for the sake of more workers, below this many bytes or this much work.
    window, window_work
        The most steps and work in one compiled call. Only between calls can a block be stopped.
    """

    lanes: int
    state_bytes: int
    narrowest: int
    least_work: int
    window: int
    window_work: int


CPU = Limits(1024, 2**19, 2**16, 2**32, window=256, window_work=2**27)
"""A block stays in one core's cache, and is wide enough to hide the cost of starting kernels."""

ACCELERATOR = Limits(2**19, 2**30, 2**26, 2**38, window=32, window_work=2**34)
"""A block fills a large GPU. Windows are short, since the last is played to its end."""


@dataclass(frozen=True)
class Layout:
    """The runs in a block, the steps in a window, and whether windows are played `whole`.

    It never depends on the number of workers, since the last bits of a result depend on it.
    """

    lanes: int
    window: int
    whole: bool

    @classmethod
    def of(cls, runs: int, steps: int, run_bytes: int, platform: str) -> Self:
        limits = CPU if platform == "cpu" else ACCELERATOR
        spread = min(SPREAD, _ceil(runs * steps * run_bytes, limits.least_work))
        wanted = max(_ceil(runs, spread), limits.narrowest // run_bytes, VECTOR)
        most = max(1, min(wanted, limits.lanes, limits.state_bytes // run_bytes))
        unit = VECTOR if min(most, runs) >= VECTOR else 1
        lanes = _ceil(runs, _ceil(runs, _ceil(most, unit) * unit) * unit) * unit
        window = max(1, min(limits.window, limits.window_work // (lanes * run_bytes)))
        return cls(lanes, window, whole=platform != "cpu")

    def room(self, steps: int) -> int:
        """Count the steps that are played for `steps` to be recorded."""
        return _ceil(steps, self.window) * self.window if self.whole else steps


@cache
def compiler_options() -> dict[str, Any]:
    """Return the tuning that this XLA knows. Its options come and go, and only affect speed."""
    known = {}
    if jax.default_backend() == "cpu":
        nothing = jax.jit(lambda: None).lower()
        for name, value in CPU_OPTIONS.items():
            with suppress(jax.errors.JaxRuntimeError):
                nothing.compile({name: value})
                known[name] = value
    return known


def _ceil(a: int, b: int) -> int:
    return -(-a // b)
