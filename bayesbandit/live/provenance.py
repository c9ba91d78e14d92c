"""Whose rows a bandit holds, so that a merge counts each of them once.

It is a version vector. A bandit is the *author* of the rows that `update` gives it, and becomes a
new author when it is copied, loaded, forked or merged into. It always holds the first so many rows
of each author. An update does nothing here: rows are signed only when the author changes.
"""

import hashlib
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from bayesbandit.live.window import WINDOW_ROWS

MAX_AUTHORS = 10_000  # that are remembered one by one, in about 1 MB
# An author is a time in milliseconds and then this many random bits. A wrong clock can only cause
# a refusal.
RANDOM_BITS = 80
DIGEST_BYTES = 16

NOT_AN_ANCESTOR = (
    "base is not known as an ancestor of other: it is newer, or learned its rows apart. Pass a "
    "copy of the bandit that other started from, taken before other learned anything."
)
NOT_SHARED = (
    "base has rows that this bandit lacks. Merge base into it first, or pass the older base that "
    "it shares with other."
)
IN_PART = (
    "This bandit already has some of the rows that other has learned since base. Pass as base a "
    "copy of other from when it was last merged, or start each worker anew from a copy of this one."
)
FORGOTTEN = (
    "This bandit cannot tell whether it has the rows of other: they come from a file of format 1, "
    f"or from before its last {MAX_AUTHORS:,} workers and restarts. Give it what is missing with "
    "update, and start the worker anew from a copy of it."
)


class Run(NamedTuple):
    """An author's rows from `start` up to `stop`, counted from its first."""

    author: int
    start: int
    stop: int


def _new_author(after: int = 0) -> int:
    milliseconds = max(time.time_ns() // 10**6, (after >> RANDOM_BITS) + 1)
    return milliseconds << RANDOM_BITS | secrets.randbits(RANDOM_BITS)


def _hash(text: bytes, size: int = DIGEST_BYTES) -> int:
    return int.from_bytes(hashlib.blake2b(text, digest_size=size).digest())


def _digest(runs: list[Run]) -> int:
    """Hash some runs so that two which meet give, by exclusive or, the hash of the whole."""
    digest = 0
    for author, *ends in runs:
        for end in filter(None, ends):
            digest ^= _hash(f"{author} {end}".encode())
    return digest


@dataclass(frozen=True)
class Provenance:
    """The authors of a bandit's rows.

    Attributes
    ----------
    held
        How many rows it has of each recent author, the most recently heard of last.
    horizon
        The highest author that may be missing from `held`.
    digest
        Of all signed rows, also those of forgotten authors.
    recent
        The signed rows of the window, in its order.
    total, author
        How many rows are signed, and the author of any later ones.
    """

    held: Mapping[int, int] = field(default_factory=dict)
    horizon: int = -1
    digest: int = 0
    recent: tuple[Run, ...] = ()
    total: int = 0
    author: int = field(default_factory=_new_author)

    @classmethod
    def unrecorded(cls, content: bytes) -> Self:
        """Return that of a file which has none. Its rows may be in any other such file too."""
        return cls(horizon=(1 << RANDOM_BITS) - 1, author=_hash(content, RANDOM_BITS // 8))

    def signed(self, total: int) -> Self:
        """Give the rows up to `total` to the present author, and go on as a new one."""
        own = [Run(self.author, 0, total - self.total)] if total > self.total else []
        return self._plus(own, own)

    def news(self, base: Self) -> list[Run] | None:
        """Return the rows that `base` lacks, or None unless it is proved to be an ancestor."""
        # The digest then proves that nothing else differs, even among forgotten authors.
        runs = [
            Run(author, start, stop)
            for author, stop in self.held.items()
            if (start := base._count(author)) is not None and start < stop
        ]
        return runs if base.digest ^ _digest(runs) == self.digest else None

    def checked_news(self, other: Self, base: Self) -> list[Run]:
        """Return the news of `other` since a shared `base`, if it is known which are here."""
        if (news := other.news(base)) is None:
            raise ValueError(NOT_AN_ANCESTOR)
        for author, count in base.held.items():
            if (here := self._count(author)) is not None and here < count:
                raise ValueError(NOT_SHARED)
        if any(self._count(run.author) is None for run in news):
            raise ValueError(FORGOTTEN)
        return news

    def lacks(self, news: list[Run]) -> bool:
        """Say whether some rows all follow on from those that are here."""
        return all(self._count(run.author) == run.start for run in news)

    def has(self, news: list[Run]) -> bool:
        """Say whether all of some rows are here."""
        return all(self.held.get(run.author, 0) >= run.stop for run in news)

    def merged(self, other: Self, news: list[Run]) -> tuple[Self, np.ndarray]:
        """Add some news of `other`. Also say which rows of its window are among them."""
        starts = {run.author: run.start for run in news}
        shown, is_new = [], [np.zeros(0, bool)]
        for author, start, stop in other.recent:
            first = max(start, starts.get(author, stop))
            shown += [Run(author, first, stop)] * (first < stop)
            is_new.append(np.arange(start, stop) >= first)
        wary = replace(self, horizon=max(self.horizon, other.horizon))
        return wary._plus(news, shown), np.concatenate(is_new)

    def _count(self, author: int) -> int | None:
        return self.held.get(author, 0 if author > self.horizon else None)

    def _plus(self, news: list[Run], shown: list[Run]) -> Self:
        held = dict(self.held)
        for run in news:
            held.pop(run.author, None)
            held[run.author] = run.stop
        forgotten = list(islice(held, max(len(held) - MAX_AUTHORS, 0)))
        for author in forgotten:
            del held[author]
        horizon = max([self.horizon, *forgotten])
        return type(self)(
            held=held,
            horizon=horizon,
            digest=self.digest ^ _digest(news),
            recent=tuple(_last_rows([*self.recent, *shown]))[::-1],
            total=self.total + sum(run.stop - run.start for run in news),
            author=_new_author(after=max([horizon, *held])),
        )

    def saved(self) -> dict[str, object]:
        """Return it for JSON. These names are the saved format."""
        return {
            "held": [[f"{author:x}", count] for author, count in self.held.items()],
            "recent": [[f"{author:x}", start, stop] for author, start, stop in self.recent],
            "total": self.total,
            **{name: f"{getattr(self, name):x}" for name in ("horizon", "digest", "author")},
        }

    @classmethod
    def restored(cls, saved: Mapping) -> Self:
        """Undo `saved`."""
        return cls(
            held={int(author, 16): count for author, count in saved["held"]},
            recent=tuple(Run(int(author, 16), *ends) for author, *ends in saved["recent"]),
            total=saved["total"],
            **{name: int(saved[name], 16) for name in ("horizon", "digest", "author")},
        )


def _last_rows(runs: list[Run]) -> Iterator[Run]:
    """Give the runs that a window holds, newest first."""
    room = WINDOW_ROWS
    for run in reversed(runs):
        if room <= 0:
            return
        yield run if run.stop - run.start <= room else run._replace(start=run.stop - room)
        room -= run.stop - run.start
