"""Random draws for compiled code."""

import copy
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from bayesbandit.numerics import transforms
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.reductions import UNROLLED, highest_of_few, highest_of_many, stored
from bayesbandit.numerics.threefry import threefry

STREAM_LENGTH = 2**29
"""A step has 2^32 counters, so 8 streams of this many draws for each lane."""


def as_key(data: Array) -> jax.Array:
    """Make uint32 (..., 2) from `Random.key_data` into keys for `jax.random`."""
    return jax.random.wrap_key_data(data, impl="threefry2x32")  # type: ignore[arg-type]


class JaxRandom(Random):
    """Draws that depend only on a lane's key, the step, and how many were drawn before in it.

    The position within a step advances while JAX traces. So the body of a compiled loop must make
    a `JaxRandom` of its own, with a new `step` or new keys in each pass.

    Parameters
    ----------
    key_data
        One key for each lane: uint32 (lanes, 2).
    dtype
        float32, or float64 where JAX has it enabled.
    sample_size
        How many draws stand in for a mean or a quantile that has no closed form.
    step
        An integer below 2^32, which may be traced. Each has draws of its own.
    """

    xp = jnp

    def __init__(
        self,
        key_data: Array,
        dtype: DTypeLike = jnp.float32,
        sample_size: int = 256,
        step: Array | int = 0,
    ) -> None:
        self.lanes = len(key_data)
        self.dtype = jax.dtypes.canonicalize_dtype(dtype)
        self.sample_size = sample_size
        self._key = (key_data[:, 0], key_data[:, 1])
        self._step = jnp.asarray(step, jnp.uint32)
        self._position = 0

    def at(self, step: Array | int, stream: int = 0) -> Self:
        """Return a source with the same keys, at the start of a `stream` of another step."""
        other = copy.copy(self)
        other._step, other._position = jnp.asarray(step, jnp.uint32), stream * STREAM_LENGTH
        return other

    def uniform(self, *shape: int) -> Array:
        return stored(transforms.uniform(*self._words(*shape), self.dtype))

    def normal(self, *shape: int) -> Array:
        # Two short loops overlap their passes better than one long one.
        return stored(transforms.normal(stored(self._words(*shape)[0]), self.dtype))

    def log_gamma(self, a: Array, *shape: int) -> Array:
        scale, log_ratio = self._gamma(a, *shape)
        return stored(jnp.log(scale) + log_ratio)

    def gamma(self, a: Array, *shape: int) -> Array:
        scale, log_ratio = self._gamma(a, *shape)
        return stored(jnp.maximum(scale * jnp.exp(log_ratio), jnp.finfo(self.dtype).tiny))

    def beta(self, a: Array, b: Array, *shape: int) -> Array:
        (a, log_a), (b, log_b) = self._gamma(a, *shape), self._gamma(b, *shape)
        return a / (a + b * jnp.exp(log_b - log_a))

    def argmax(self, scores: Array) -> Array:
        """Find each lane's highest score, or give the number of arms if one of them is NaN."""
        scores = jnp.broadcast_to(scores, (len(scores), self.lanes)).astype(self.dtype)
        if len(scores) <= UNROLLED:
            return highest_of_few(scores, self.uniform())
        return highest_of_many(scores, self._words(len(scores))[0])

    def key_data(self) -> Array:
        return jnp.stack(self._words(), axis=-1)

    def _words(self, *shape: int) -> tuple[Array, Array]:
        """Draw two uint32 arrays (*shape, lanes)."""
        size = math.prod(shape)
        position = jnp.arange(size, dtype=jnp.uint32).reshape(*shape, 1) + np.uint32(self._position)
        self._position += size
        return threefry(self._key, (self._step, position))

    def _gamma(self, a: Array, *shape: int) -> tuple[Array, Array]:
        a = jnp.asarray(a, self.dtype)
        first, second = self._words(*shape, *a.shape[:-1])
        z = transforms.normal(first, self.dtype)
        return transforms.log_gamma_ratio(a, z, transforms.uniform(second, first, self.dtype))
