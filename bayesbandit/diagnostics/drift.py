"""Have the rewards changed over time?

Each arm's cumulative sum of residuals is compared with those of its shuffled rows, so a wrong
likelihood does not pass for drift.
"""

from typing import NamedTuple

import numpy as np

from bayesbandit.diagnostics import text
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.observations import MAX_CHECKED, MIN_OBSERVATIONS
from bayesbandit.diagnostics.residuals import Residuals
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.numerics.arrays import Array

PERMUTATIONS = 400  # a permutation test against all of them has a level of 1 in 400
MIN_TIME_BINS = 8  # into which a long log is summed
# Added to a bridge's variance, or one rare click near either end would be a change.
VARIANCE_FLOOR = 0.1
# A policy drops an arm after a bad stretch, which a shuffle does not imitate.
MARGIN = 1.1


class Change(NamedTuple):
    """What changed, in which arms, and the position of the first row after it."""

    message: str
    arms: tuple[str | int, ...]
    first_later: int


class Series(NamedTuple):
    """Cells in order of time: each one's arm, totals, relative variance and last row's end."""

    arm: Array
    reward: Array
    residual: Array
    trials: Array
    variance: Array
    end: Array


def finding(message: str, arms: tuple[str | int, ...], rows: str, bears: bool) -> Finding:
    """Word a finding, given the `rows` that came after the change."""
    others = f" There is also a change in {text.listed(arms[1:])}." if arms[1:] else ""
    remedy = (
        f"Analyse only {rows}, as a log of their own or in a new bandit. If the cause is known, "
        "such as the weekday, add it to the context. A bandit that goes on learning can follow "
        "changes with decay=, such as 0.999 or lower, which forgets only between calls of update."
    )
    message = f"The rewards drift over time: {message}{others}"
    return Finding("drift", message, remedy, arms, bears_on_ranking=bears)


def change_point(
    snapshot: Snapshot, residuals: Residuals, generator: np.random.Generator
) -> Change | None:
    """Look for a change point in the rows whose order is time."""
    rows = _series(residuals)
    arms, arm = np.unique(rows.arm, return_inverse=True)
    counts = np.bincount(arm, rows.trials)
    centred = rows.residual - (np.bincount(arm, rows.residual) / counts)[arm] * rows.trials
    orders = np.empty((1 + PERMUTATIONS, len(arm)))
    orders[0] = centred / np.sqrt(rows.variance)
    scores, cuts = np.zeros((1 + PERMUTATIONS, len(arms) + 1)), {}
    own = np.split(np.argsort(arm, kind="stable"), np.cumsum(np.bincount(arm))[:-1])
    for i, index in enumerate(own):
        orders[1:, index] = generator.permuted(np.tile(orders[0, index], (PERMUTATIONS, 1)), axis=1)
        if counts[i] >= MIN_OBSERVATIONS:
            bridge = abs(_bridge(orders[:, index]))
            scores[:, i], cuts[i] = bridge.max(1), index[bridge[0].argmax()]

    # A lucky arm is tried until its luck ends, so each arm's rewards tend to fall while those of
    # all arms together rise. A shift that is common to the arms moves both the same way.
    bridge = _bridge(orders)
    raw = rows.reward - rows.reward.sum() / counts.sum() * rows.trials
    overall = _bridge((raw / np.sqrt(rows.variance))[None])[0]
    common = np.minimum(abs(bridge[0]), abs(overall)) * (bridge[0] * overall > 0)
    scores[1:, -1], scores[0, -1] = abs(bridge[1:]).max(1), common.max()

    found = scores[0] > MARGIN * scores[1:].max()
    if not found.any():
        return None
    worst = [i for i in np.argsort(-scores[0, :-1]) if found[i]]
    labels = tuple(snapshot.arms.labels[index] for index in arms[worst])
    cut, part = (cuts[worst[0]], arm == worst[0]) if worst else (common.argmax(), True)
    later = np.arange(len(arm)) > cut
    before, after = text.numbers(
        *(rows.reward[x].sum() / rows.trials[x].sum() for x in (part & ~later, part & later))
    )
    whose = f"arm {labels[0]!r}" if labels else "all arms together"
    message = f"the mean of {whose} changed from {before} to {after}"
    return Change(message, labels, residuals.start + int(rows.end[cut]))


def _bridge(x: np.ndarray) -> np.ndarray:
    """Return the standardised CUSUM bridges of series (m, n) that are permutations of the first."""
    x, share = x - x[0].mean(), np.arange(1, x.shape[1] + 1) / x.shape[1]
    if not np.ptp(x[0]):
        return np.zeros_like(x)
    return x.cumsum(1) / np.sqrt(x[0] @ x[0] * (share * (1 - share) + VARIANCE_FLOOR))


def _series(residuals: Residuals) -> Series:
    """Make each row a cell. A long log is summed for each arm over equal stretches of rows."""
    rows = residuals.rows[residuals.start :]
    totals = [x[residuals.start :] * rows.weight for x in (residuals.rewards, residuals.values)]
    totals += [rows.count, rows.trials**residuals.growth * rows.weight]  # type: ignore[list-item]
    if (n := len(rows.arm)) <= MAX_CHECKED:
        return Series._make([rows.arm, *totals, np.arange(1, n + 1)])
    sizes = np.bincount(rows.arm)
    # The busiest arms, as many as fit.
    arms = np.argsort(-sizes)[: min(np.count_nonzero(sizes), MAX_CHECKED // MIN_TIME_BINS)]
    place, bins = np.full(len(sizes), len(arms)), MAX_CHECKED // len(arms)
    place[arms] = np.arange(len(arms))
    cell = np.arange(n) * bins // n * (len(arms) + 1) + place[rows.arm]
    totals = [np.bincount(cell, x) for x in totals]
    time_bin, column = np.divmod(np.arange(len(totals[0])), len(arms) + 1)
    kept = (totals[-1] > 0) & (column < len(arms))
    end = -(-(time_bin[kept] + 1) * n // bins)
    return Series._make([arms[column[kept]], *(x[kept] for x in totals), end])
