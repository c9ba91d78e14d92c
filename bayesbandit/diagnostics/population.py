"""The rows of context over which arms are compared."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesbandit.live.inputs import numbers
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.records import cached

GLANCE = 1000  # rows that show which features take few values


@dataclass(frozen=True, eq=False)
class Population:
    """Rows of `context` (features, rows), and each one's `share` of them all, which is above 0."""

    context: Array
    share: Array

    @classmethod
    def of(cls, context: Array, weight: ArrayLike | None = None) -> Self:
        """Check the weights of some rows. Rows of weight 0 are dropped."""
        n, weights = context.shape[1], numbers("weight", 1 if weight is None else weight, 0)
        if weights.shape not in ((), (n,)):
            raise ValueError(
                f"weight must have shape ({n},), as over has rows, not {weights.shape}."
            )
        weights = np.broadcast_to(weights, n)
        if not (kept := weights > 0).any():
            raise ValueError("over needs at least one row, with a weight above 0.")
        return cls(context if kept.all() else context[:, kept], weights[kept] / weights.sum())

    @classmethod
    def typical(cls, snapshot: Snapshot, log: Rows | None) -> Self | None:
        """Return the contexts of a log or of the bandit's own rows, as often as each was seen."""
        if (unit := snapshot.features.unit.columns) is None:
            return None
        rows = _own_rows(snapshot) if log is None else log
        if rows is None or rows.context is None:
            return cls.of(unit)
        return cls.of(rows.context, rows.count)

    @property
    def size(self) -> int:
        return len(self.share)

    @property
    def mean(self) -> Array:
        """The mean context, (features, 1)."""
        return self.context @ self.share[:, None]

    @cached
    def distinct(self) -> "Population":
        """The same population with each row once, sorted by the features that vary least."""
        glance = self.context[:, :: -(-self.size // GLANCE)]
        group, groups = np.zeros(self.size, np.int64), 1
        for feature in np.argsort([len(np.unique(x)) for x in glance], kind="stable"):
            codes, found = pd.factorize(self.context[feature], sort=True)
            group, seen = pd.factorize(group * len(found) + codes, sort=True)
            if (groups := len(seen)) == self.size:
                break
        one = np.empty(groups, int)
        one[group] = np.arange(self.size)
        return Population(self.context.T[one].T, np.bincount(group, self.share))


def _own_rows(snapshot: Snapshot) -> Rows | None:
    """Return the recent rows and, unless they decay, a sample that stands for all earlier ones."""
    window = snapshot.window
    recent, earlier = window.rows(), window.earlier()
    if recent is None or earlier is None or snapshot.state.decay is not None:
        return recent
    sample = earlier.rows[earlier.sampled(window.left)].filled()
    weight = sample.weight * window.left / max(len(sample.arm), 1)
    return Rows.joined([sample.replace(weight=weight), recent])
