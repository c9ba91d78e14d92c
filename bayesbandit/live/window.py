"""The most recent rows, kept for checks of the model."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesbandit.live.earlier import NOWHERE, Earlier, joined
from bayesbandit.model.rows import Rows

WINDOW_ROWS = 2000  # enough to see a misfit, and few enough for a predictive draw of each

Chain: TypeAlias = "tuple[Rows, Chain] | None"


class Window(NamedTuple):
    """Immutable chains of batches, so that adding one takes constant time.

    Attributes
    ----------
    filling, full
        Each is None or (newest batch, the rest). `filling` becomes `full` at `WINDOW_ROWS` rows.
    held, total
        The rows in `filling`, and the rows ever added.
    kept
        What will remain of the rows before `filling`.
    """

    filling: Chain = None
    full: Chain = None
    held: int = 0
    total: int = 0
    kept: Earlier | None = None

    def plus(self, rows: Rows, total: int | None = None) -> "Window":
        """Add a copy of a batch, which may be the end of `total` rows."""
        n = 1 if type(rows.arm) is int else len(rows.arm)
        total = self.total + (n if total is None else total)
        if self.held + n < WINDOW_ROWS:
            if type(rows.arm) is not int or rows.context is not None:
                rows = rows.each(np.ndarray.copy)  # type: ignore[arg-type]
            return Window((rows, self.filling), self.full, self.held + n, total, self.kept)
        rows, before, kept = rows if n > 1 else rows.filled(), _joined(self.filling), self.kept
        left = total - WINDOW_ROWS
        if before is not None:
            kept = joined(kept, Earlier(before, np.arange(self.total - self.held, self.total)))
        kept = joined(kept, Earlier(rows, np.arange(total - n, total)).thinned(left)).thinned(left)
        full = Rows.joined([x[-WINDOW_ROWS:] for x in (before, rows) if x is not None])
        return Window(None, (full, None), 0, total, kept)

    def rows(self) -> Rows | None:
        """Return up to `WINDOW_ROWS` rows, oldest first, with trials and a weight for each."""
        parts = [rows for rows in map(_joined, (self.full, self.filling)) if rows is not None]
        return Rows.joined(parts)[-WINDOW_ROWS:] if parts else None

    @property
    def left(self) -> int:
        """How many rows came before those of `rows`."""
        return max(self.total - WINDOW_ROWS, 0)

    def earlier(self) -> Earlier | None:
        """Return what is kept of those."""
        if self.kept is None or not (gone := self.kept.positions < self.left).any():
            return None
        return self.kept.part(gone)

    def merged(self, other: "Window", is_new: np.ndarray, count: int) -> "Window":
        """Add `count` rows of another: the recent ones that are new, and the last before those."""
        if not count or (recent := other.rows()) is None:
            return self
        recent = recent[is_new[-len(recent.arm) :]]
        window, unseen = self.plus(recent, count), count - len(recent.arm)
        if (theirs := other.earlier()) is None:
            return window
        parts = [window.kept, theirs._replace(positions=np.full(len(theirs.positions), NOWHERE))]
        if (new := theirs.sampled(other.left) & (theirs.positions >= other.left - unseen)).any():
            parts.append(
                theirs.part(new).moved(range(self.total, self.total + unseen), window.left)
            )
        kept = joined(*parts).thinned(window.left)
        return window._replace(kept=kept.part(np.argsort(kept.positions, kind="stable")))

    def __reduce__(self) -> tuple[object, ...]:
        # A long chain would overflow pickle's stack.
        return restored, (self.rows(), self.total, self.earlier())


def restored(rows: Rows | None, total: int, earlier: Earlier | None = None) -> Window:
    """Return the window that gave `rows` and `earlier`."""
    return Window() if rows is None else Window(kept=earlier).plus(rows, total)


def _joined(chain: Chain) -> Rows | None:
    """Join a chain's batches, oldest first. Rows of Python numbers are joined all at once."""
    parts: list[Rows] = []
    for single, group in groupby([*_batches(chain)][::-1], lambda rows: type(rows.arm) is int):
        batches = list(group)
        if single:
            arm, reward, context = zip(
                *((x.arm, x.reward, x.context) for x in batches), strict=True
            )
            columns = None if context[0] is None else np.concatenate(context, 1)
            batches = [Rows(np.array(arm), np.array(reward), columns)]
        parts += batches
    return Rows.joined(parts) if parts else None


def _batches(chain: Chain) -> Iterator[Rows]:
    while chain is not None:
        batch, chain = chain
        yield batch
