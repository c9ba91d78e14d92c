"""A bandit's random stream and its lock."""

import os
import threading
import weakref
from collections.abc import Mapping, Sequence

import numpy as np

from bayesbandit.numerics.random import NumpyRandom, ScalarRandom
from bayesbandit.numerics.records import cached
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
        Draws that were made ahead, which a restart must drop.
    lock
        Held for each change to the bandit, and never to read it.
    """

    def __init__(self, seed: int | None, position: Mapping[str, object] | None = None) -> None:
        self.seed = None if seed is None else whole_number("seed", seed, low=0)
        self.lock = threading.RLock()
        self.generator = np.random.Generator(np.random.PCG64(0))
        self.random, self.scalar = NumpyRandom(self.generator), ScalarRandom(self.generator)
        self.spare: Sequence[list[float]] = ()
        self.restart()
        if seed is not None and position is not None:
            self.generator.bit_generator.state = position
        _streams.add(self)

    @property
    def position(self) -> Mapping[str, object] | None:
        """What continues a seeded stream."""
        return None if self.seed is None else self.generator.bit_generator.state

    def fold_in(self, version: int) -> NumpyRandom:
        """Return draws that follow from the seed and `version`, and leave the decisions alone.

        So a failed update, or a look at the summary, changes nothing that happens later.
        """
        return _Folded(self._entropy, version)

    def restart(self) -> None:
        """Start from the seed, or from new entropy without one."""
        sequence = np.random.SeedSequence(self.seed, spawn_key=(SALT,))
        self._entropy = sequence.entropy
        self.generator.bit_generator.state = np.random.PCG64(sequence).state
        for draws in self.spare:
            draws.clear()

    def __reduce__(self) -> tuple[object, ...]:
        return Stream, (self.seed, self.position)


class _Folded(NumpyRandom):
    """Most updates draw nothing, so the generator is made on first use."""

    lanes, sample_size = 1, NumpyRandom.SAMPLE_SIZE

    def __init__(self, entropy: int | Sequence[int] | None, version: int) -> None:
        self._source = entropy, version

    @cached
    def generator(self) -> np.random.Generator:
        entropy, version = self._source
        return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(SALT, version)))


def _after_fork() -> None:
    for stream in _streams:
        stream.lock = threading.RLock()  # the thread that held it did not come along
        if stream.seed is None:
            stream.restart()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
