"""A bandit's random stream and its lock."""

import os
import threading
import weakref
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandit.numerics.random import NumpyRandom, ScalarRandom
from bayesbandit.numerics.settings import whole_number

# Users draw their rewards from default_rng(seed), and choices must not follow the same numbers.
SALT = int.from_bytes(b"bandit")
_streams: "weakref.WeakSet[Stream]" = weakref.WeakSet()


class Stream:
    """A seeded stream continues in a copy or a forked process; an unseeded one starts afresh.

    Attributes
    ----------
    generator, random, scalar
        For decisions.
    spare
        Empty, or each arm's unused posterior draws: None if it has had none since its update.
    lock
        Held for each change to the bandit.
    """

    spare: list[Any]

    def __init__(self, seed: int | None, position: dict[str, Any] | None = None) -> None:
        self.seed = None if seed is None else whole_number("seed", seed, low=0)
        self.lock = threading.RLock()
        self._restart()
        if seed is not None and position is not None:
            self.generator.bit_generator.state = position["generator"]
            self.spare = position["spare"]
        _streams.add(self)

    @property
    def position(self) -> dict[str, Any] | None:
        """What continues a seeded stream."""
        if self.seed is None:
            return None
        spare = [None if own is None else list(map(float, own)) for own in self.spare]
        return {"generator": self.generator.bit_generator.state, "spare": spare}

    def aside(self, version: int) -> NumpyRandom:
        """Return draws that follow from the seed and `version`, and leave the decisions alone.

        So a failed update, or a look at the summary, changes nothing that happens later.
        """
        return _Aside(self._entropy, version)

    def _restart(self) -> None:
        sequence = np.random.SeedSequence(self.seed, spawn_key=(SALT,))
        self._entropy = sequence.entropy
        self.generator = np.random.Generator(np.random.PCG64(sequence))
        self.random, self.scalar = NumpyRandom(self.generator), ScalarRandom(self.generator)
        self.spare = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.seed, self.position)


class _Aside(NumpyRandom):
    """Most updates draw nothing, so the generator is made on first use."""

    lanes, sample_size = 1, NumpyRandom.SAMPLE_SIZE

    def __init__(self, entropy: Any, version: int) -> None:
        self._source = entropy, version

    @cached_property
    def generator(self) -> np.random.Generator:  # type: ignore[override]
        entropy, version = self._source
        return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(SALT, version)))


def _after_fork() -> None:
    for stream in _streams:
        stream.lock = threading.RLock()  # the thread that held it did not come along
        if stream.seed is None:
            stream._restart()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
