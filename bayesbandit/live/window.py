"""The most recent rows, kept for checks of the model."""

from typing import NamedTuple

import numpy as np

from bayesbandit.model.rows import Rows

KEPT = 2000  # enough to see a misfit, and few enough for a predictive draw of each
PARTS = 256  # updates that are chained before they are joined, well below the recursion limit


class Window(NamedTuple):
    """An immutable chain of batches, newest first, so that adding one takes constant time.

    Attributes
    ----------
    total
        The rows ever added.
    """

    newest: Rows | None = None
    older: "Window | None" = None
    parts: int = 0
    total: int = 0

    def plus(self, rows: Rows, total: int | None = None) -> "Window":
        """Add a batch, which may be the end of `total` rows. Its arrays are copied."""
        total = self.total + (len(rows.arm) if total is None else total)
        window = Window(_joined([rows[-KEPT:]]), self, self.parts + 1, total)
        return window if window.parts < PARTS else window.joined()

    def joined(self) -> "Window":
        """Return the same window as one batch."""
        return Window(self.rows(), None, 1, self.total)

    def rows(self) -> Rows | None:
        """Return up to `KEPT` rows, oldest first, with trials and a weight for each."""
        batches, link = [], self
        while link is not None and link.newest is not None:
            batches.append(link.newest)
            link = link.older  # type: ignore[assignment]
        return _joined(batches[::-1])[-KEPT:] if batches else None


def _joined(batches: list[Rows]) -> Rows:
    def column(name: str) -> np.ndarray:
        return np.concatenate([np.broadcast_to(getattr(b, name), b.arm.shape) for b in batches])

    context = None if batches[0].context is None else np.hstack([b.context for b in batches])
    return Rows(column("arm"), column("reward"), context, column("trials"), column("weight"))
