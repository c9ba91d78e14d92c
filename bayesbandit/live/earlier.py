"""What is kept of the rows that leave the window: an even sample, and each arm's extremes."""

from typing import NamedTuple

import numpy as np

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

SAMPLE_ROWS = 2000  # and at most so many highest rewards, and lowest
# Multiples of the golden ratio, modulo 1 in 32 bits, are spread evenly and have no period that arms
# played in turn could share. So whether a row is kept depends on its position and the count alone.
GOLDEN, SPAN = np.uint32(0x9E3779B9), 2**32
NOWHERE = -1  # the position of another bandit's extreme
BLOCK = 2**20  # positions that are tested at a time


class Earlier(NamedTuple):
    """Some `rows`, and their `positions` among all that a bandit has learned from."""

    rows: Rows
    positions: Array

    def part(self, index: Array) -> "Earlier":
        return Earlier(self.rows[index], self.positions[index])

    def sampled(self, count: int) -> Array:
        """Say which of the rows are in the sample of the first `count`."""
        return _in_sample(self.positions, count) & (self.positions != NOWHERE)

    def moved(self, places: range, count: int) -> "Earlier":
        """Spread the rows evenly over those `places` that are in the sample for `count` rows."""
        blocks = (np.arange(x, min(x + BLOCK, places.stop)) for x in places[::BLOCK])
        slots = np.concatenate([block[_in_sample(block, count)] for block in blocks])
        taken = (2 * np.arange(len(slots)) + 1) * len(self.positions) // max(2 * len(slots), 1)
        return Earlier(self.rows[taken], slots)

    def thinned(self, count: int) -> "Earlier":
        """Keep the sample for `count` rows, and the highest and lowest reward of each arm."""
        arm, rate = self.rows.arm, self.rows.reward / self.rows.as_means().trials
        kept = self.sampled(count)
        sample = np.flatnonzero(kept)
        for x in rate, -rate:
            highest = np.full(arm.max() + 1, -np.inf)
            np.maximum.at(highest, arm[sample], x[sample])
            # Few rows pass the sample's own extremes, which spares a long batch any sorting.
            beyond = np.flatnonzero(x > highest[arm])
            beyond = beyond[np.argsort(-x[beyond], kind="stable")]
            _, first = np.unique(arm[beyond], return_index=True)
            kept[beyond[np.sort(first)[:SAMPLE_ROWS]]] = True
        return self.part(np.flatnonzero(kept))


def _in_sample(positions: Array, count: int) -> Array:
    limit = min(SPAN * SAMPLE_ROWS // max(count, 1), SPAN - 1)
    return positions.astype(np.uint32) * GOLDEN <= limit


def joined(*parts: Earlier | None) -> Earlier:
    rows, positions = zip(*(part for part in parts if part is not None), strict=True)
    return Earlier(Rows.joined(rows), np.concatenate(positions))
