"""The most recent rows, kept for checks of the model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.model.rows import Rows

KEPT = 2000  # enough to see a misfit, and few enough for a predictive draw of each


class Window(NamedTuple):
    """Immutable chains of batches, so that adding one takes constant time.

    Attributes
    ----------
    filling, full
        Each is None or (newest batch, the rest). `filling` becomes `full` when it has `KEPT` rows.
    held, total
        The rows in `filling`, and the rows ever added.
    """

    filling: Any = None
    full: Any = None
    held: int = 0
    total: int = 0

    def plus(self, rows: Rows, total: int | None = None) -> "Window":
        """Add a copy of a batch, which may be the end of `total` rows."""
        n = len(rows.arm)
        chain = (rows if n <= KEPT else rows[-KEPT:]).each(np.ndarray.copy), self.filling
        total = self.total + (n if total is None else total)
        if self.held + n < KEPT:
            return Window(chain, self.full, self.held + n, total)
        return Window(None, chain, 0, total)

    def rows(self) -> Rows | None:
        """Return up to `KEPT` rows, oldest first, with trials and a weight for each."""
        batches = list(self._batches())[::-1]
        if not batches:
            return None

        def column(name: str) -> np.ndarray:
            return np.concatenate([np.full(len(b.arm), getattr(b, name)) for b in batches])

        contexts = [b.context for b in batches if b.context is not None]
        context = np.hstack(contexts) if contexts else None
        rows = Rows(column("arm"), column("reward"), context, column("trials"), column("weight"))
        return rows[-KEPT:]

    def _batches(self) -> Iterator[Rows]:
        for chain in (self.filling, self.full):
            while chain is not None:
                batch, chain = chain
                yield batch

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (self.rows(), self.total)  # a long chain would overflow pickle's stack


def restored(rows: Rows | None, total: int) -> Window:
    """Return the window that gave `rows`."""
    return Window() if rows is None else Window().plus(rows, total)
