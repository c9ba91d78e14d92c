"""Does drift change the comparison of the arms?

It does not if it moves all arms alike, and they were played in the same proportions throughout.
"""

import numpy as np

from bayesbandit.diagnostics.observations import ratio
from bayesbandit.diagnostics.ranking import MIN_SHIFT, Ranking
from bayesbandit.diagnostics.residuals import Residuals
from bayesbandit.numerics.arrays import Array

MAX_PERIODS, ROWS_PER_ARM = 20, 4  # arms are compared within periods of at least so many rows each
# Standard errors that chance explains: in what the periods add to an arm, and in a change of its
# lead at a change point that was searched for.
BY_CHANCE, BY_SEARCH = 2.5, 3.5


def confounds(ranking: Ranking, residuals: Residuals, first_later: int) -> bool:
    """Say whether the ranking differs within periods, or in the rows from `first_later` on."""
    rows, counts, n = residuals.rows, residuals.counts, len(residuals.values)
    means = ratio(residuals.sums(residuals.rewards), counts)
    reward = residuals.centred + means[rows.arm] * rows.trials  # without the context's part
    later = np.arange(n) >= first_later
    periods = np.clip(n // (ROWS_PER_ARM * np.count_nonzero(counts)), 1, MAX_PERIODS)
    period = np.arange(n) * periods // n + later
    pooled = ratio(np.bincount(period, reward * rows.weight), np.bincount(period, rows.count))
    overall = means @ counts / counts.sum()
    trend = (pooled[period] - overall) * rows.trials

    def mean_of(x: Array, part: Array | bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return each arm's mean of `x` in some rows, and its standard error."""
        count = residuals.sums(part * rows.trials)
        mean = ratio(residuals.sums(part * x), count)
        squares = residuals.sums(part * (x - mean[rows.arm] * rows.trials) ** 2)
        return mean, ratio(np.sqrt(squares), count)

    bias, chance = mean_of(trend)
    large = abs(bias) > np.maximum(MIN_SHIFT * residuals.errors, BY_CHANCE * chance)
    if large.any() and ranking.moved_by(-bias):
        return True
    before, error_before = mean_of(reward - trend, ~later)
    after, error_after = mean_of(reward - trend, later)
    share = ratio(residuals.sums(later * rows.trials), counts)
    both = (share > 0) & (share < 1)
    changed = both & (abs(after - before) > BY_SEARCH * np.hypot(error_before, error_after))
    shift, scale = (share > 0) * (after - means), np.where(share > 0, share, 1) ** -0.5
    return bool(changed.any()) and ranking.moved_by(shift, scale)
