"""Holding a bandit's snapshot and stream, and copying them."""

import copy
from typing import Any, Self

from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.stepper import Stepper, suits
from bayesbandit.live.stream import Stream


class Holder:
    """A part of `Bandit`. `_now` is its snapshot; set it only while holding the stream's lock."""

    _stream: Stream
    _base: Snapshot
    _stepper: Stepper | None = None

    @property
    def _now(self) -> Snapshot:
        with self._stream.lock:
            return self._stepper.snapshot() if self._stepper else self._base

    @_now.setter
    def _now(self, now: Snapshot) -> None:
        self._base, self._stepper, self._stream.spare = now, None, []

    def _new_stepper(self) -> Stepper | None:
        """Start to take single rows on the fast path, if there is one for this bandit."""
        if suits(self._base):
            self._stepper = Stepper(self._base, self._stream)
        return self._stepper

    def _frozen(self) -> tuple[Snapshot, Stream]:
        with self._stream.lock:
            return self._now, copy.copy(self._stream)

    @classmethod
    def _of(cls, now: Snapshot, stream: Stream) -> Self:
        holder = object.__new__(cls)
        holder._base, holder._stream = now, stream
        return holder

    def __copy__(self) -> Self:
        return self._of(*self._frozen())

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()  # a snapshot never changes, so it can be shared

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, self._frozen()
