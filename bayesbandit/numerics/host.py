"""Calling JAX from the live path, which computes in float64 on the CPU."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from bayesbandit.numerics.arrays import namespace

KEPT_PROGRAMS = 256  # far more models than a process uses at once, and only megabytes
_programs: dict[str, Any] = {}


@contextmanager
def float64_on_cpu() -> Iterator[None]:
    """Compute in float64 on the CPU, in this thread only."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


def digest(lowered: Any) -> str:
    """Identify a lowered program, with its constants."""
    return hashlib.sha256(lowered.as_text().encode()).hexdigest()


def compiled(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """Compile a function that will run only a few times, from NumPy arrays to NumPy arrays.

    The compiler does not optimise, and a program that was met before is not compiled again.
    """
    with float64_on_cpu():
        lowered: Any = jax.jit(function, keep_unused=True).lower(*examples)
        key = f"{digest(lowered)} {lowered.in_tree} {lowered.out_tree}"
        program = _programs.get(key) or lowered.compile({"xla_backend_optimization_level": 0})
    if len(_programs) >= KEPT_PROGRAMS:
        _programs.clear()
    _programs[key] = program

    def call(*args: Any) -> Any:
        with float64_on_cpu():
            return jax.tree.map(np.asarray, program(*args))

    return call


def over_lanes(jitted: Callable[[Any, Any], Any], fixed: Any, lanes: Any) -> Any:
    """Call `jitted(fixed, lanes)`, which works along the last axis of the tree `lanes`.

    NumPy input is padded to a power of two, so that new lengths seldom compile.
    """
    leaves = jax.tree.leaves(lanes)
    if namespace(leaves[0]) is not np:
        return jitted(fixed, lanes)
    with float64_on_cpu():
        result = jitted(fixed, jax.tree.map(padded, lanes))
    return jax.tree.map(lambda x: np.asarray(x)[..., : leaves[0].shape[-1]], result)


def padded(array: np.ndarray, axis: int = -1) -> np.ndarray:
    """Repeat the last entry along an axis up to a power of two."""
    length = array.shape[axis]
    size = 1 << (length - 1).bit_length()
    return array if size == length else array.take(np.minimum(np.arange(size), length - 1), axis)
