"""The most recent rows, kept for checks of the model."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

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
    """

    filling: Chain = None
    full: Chain = None
    held: int = 0
    total: int = 0

    def plus(self, rows: Rows, total: int | None = None) -> "Window":
        """Add a copy of a batch, which may be the end of `total` rows."""
        n = 1 if type(rows.arm) is int else len(rows.arm)
        if type(rows.arm) is not int or rows.context is not None:
            recent = rows if n <= WINDOW_ROWS else rows[-WINDOW_ROWS:]
            rows = recent.each(np.ndarray.copy)  # type: ignore[arg-type]
        chain = rows, self.filling
        total = self.total + (n if total is None else total)
        if self.held + n < WINDOW_ROWS:
            return Window(chain, self.full, self.held + n, total)
        return Window(None, chain, 0, total)

    def rows(self) -> Rows | None:
        """Return up to `WINDOW_ROWS` rows, oldest first, with trials and a weight for each."""
        batches = list(self._batches())[::-1]
        return Rows.joined(batches)[-WINDOW_ROWS:] if batches else None

    def _batches(self) -> Iterator[Rows]:
        for chain in (self.filling, self.full):
            while chain is not None:
                batch, chain = chain
                yield batch

    def __reduce__(self) -> tuple[object, ...]:
        return restored, (self.rows(), self.total)  # a long chain would overflow pickle's stack


def restored(rows: Rows | None, total: int) -> Window:
    """Return the window that gave `rows`."""
    return Window() if rows is None else Window().plus(rows, total)
