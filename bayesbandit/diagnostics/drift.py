"""Have the rewards changed over time?

Within the rows, each arm's cumulative sum of residuals is compared with those of its shuffled rows,
so a wrong likelihood does not pass for drift. A change before the rows began shows as a gap between
them and a posterior that also holds the earlier ones.
"""

from collections.abc import Iterator

import numpy as np

from bayesbandit.diagnostics import text
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.observations import MAX_CHECKED, MIN_OBSERVATIONS, by_arm
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

PERMUTATIONS = 400  # a permutation test against all of them has a level of 1 in 400
MIN_TIME_BINS = 8  # into which a long log is summed
# Added to a bridge's variance, or one rare click near either end would be a change.
VARIANCE_FLOOR = 0.1
# A policy drops an arm after a bad stretch, which a shuffle does not imitate.
MARGIN = 1.1
REMEDY = (
    "Forget old rewards with decay=, such as 0.999, or update a new bandit from the rows since the "
    "change. If the cause is known, such as the weekday, add it to the context."
)


def change_point(
    snapshot: Snapshot, rows: Rows, expected: Array | None, generator: np.random.Generator
) -> Iterator[Finding]:
    """Look for a change point. `expected` is each row's mean reward, where it has a context."""
    if expected is None:
        rows = _binned(rows)
    trials = np.asarray(rows.trials)
    arms, arm = np.unique(rows.arm, return_inverse=True)
    counts = np.bincount(arm, rows.trials)
    residual = rows.reward - (0 if expected is None else expected)
    centred = residual - (np.bincount(arm, residual) / counts)[arm] * rows.trials
    orders = np.empty((1 + PERMUTATIONS, len(arm)))
    orders[0] = centred / np.sqrt(rows.trials)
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
    overall = _bridge((raw / np.sqrt(rows.trials))[None])[0]
    common = np.minimum(abs(bridge[0]), abs(overall)) * (bridge[0] * overall > 0)
    scores[1:, -1], scores[0, -1] = abs(bridge[1:]).max(1), common.max()

    found = scores[0] > MARGIN * scores[1:].max()
    if not found.any():
        return
    worst = [i for i in np.argsort(-scores[0, :-1]) if found[i]]
    labels = tuple(snapshot.arms.labels[index] for index in arms[worst])
    cut, part = (cuts[worst[0]], arm == worst[0]) if worst else (common.argmax(), True)
    later = np.arange(len(arm)) > cut
    before, after = text.numbers(
        *(rows.reward[x].sum() / trials[x].sum() for x in (part & ~later, part & later))
    )
    whose = f"arm {labels[0]!r}" if labels else "all arms together"
    share = trials[~later].sum() / trials.sum()
    message = (
        f"The rewards drift over time: the mean of {whose} changed from {before} to {after}, with "
        f"a change point about {share:.0%} of the way through the rows checked."
    )
    yield _finding(message, labels)


def recent_shift(
    snapshot: Snapshot, rows: Rows, replicates: Array, earlier: Array
) -> Iterator[Finding]:
    """Compare rows with their `replicates`, for arms with enough `earlier` (arms,) observations."""
    arms, arm = np.unique(rows.arm, return_inverse=True)
    counts = np.bincount(arm, rows.trials)
    testable = (counts >= MIN_OBSERVATIONS) & (earlier[arms] >= MIN_OBSERVATIONS)
    rewards = np.vstack([rows.reward, replicates])
    with np.errstate(all="ignore"):
        residual = rewards - rewards.mean(0)
        sums = by_arm(arm, residual, len(arms))
        z = abs(sums) / sums[1:].std(0)
        # Rewards that vary more than the model's have a mean that does, too.
        squares = by_arm(arm, (residual - (sums / counts)[:, arm] * rows.trials) ** 2, len(arms))
        z[0] /= np.sqrt(np.fmax(squares[0] / squares[1:].mean(0), 1))
    z = np.where(testable & np.isfinite(z), z, 0)
    worst = [i for i in np.argsort(-z[0]) if z[0, i] > MARGIN * z[1:].max()]
    if worst:
        labels, own = tuple(snapshot.arms.labels[index] for index in arms[worst]), arm == worst[0]
        recent, expected = text.numbers(
            *(x / counts[worst[0]] for x in (rows.reward @ own, (replicates @ own).mean()))
        )
        message = (
            f"The rewards drift over time: the recent mean of arm {labels[0]!r} is {recent}, where "
            f"all its rewards so far predict {expected}."
        )
        yield _finding(message, labels)


def _finding(message: str, labels: tuple[str | int, ...]) -> Finding:
    others = f" There is also a change in {text.listed(labels[1:])}." if labels[1:] else ""
    return Finding("drift", message + others, REMEDY, labels, bears_on_ranking=True)


def _bridge(x: np.ndarray) -> np.ndarray:
    """Return the standardised CUSUM bridges of series (m, n) that are permutations of the first."""
    x, share = x - x[0].mean(), np.arange(1, x.shape[1] + 1) / x.shape[1]
    if not np.ptp(x[0]):
        return np.zeros_like(x)
    return x.cumsum(1) / np.sqrt(x[0] @ x[0] * (share * (1 - share) + VARIANCE_FLOOR))


def _binned(rows: Rows) -> Rows:
    """Return rows of weight 1. A long log is summed for each arm over equal stretches of rows."""
    reward, count, n = rows.reward * rows.weight, rows.count, len(rows.arm)
    if n <= MAX_CHECKED:
        return Rows(rows.arm, reward, None, count)
    sizes = np.bincount(rows.arm)
    # The busiest arms, as many as fit.
    arms = np.argsort(-sizes)[: min(np.count_nonzero(sizes), MAX_CHECKED // MIN_TIME_BINS)]
    place = np.full(len(sizes), len(arms))
    place[arms] = np.arange(len(arms))
    time_bin = np.arange(n) * (MAX_CHECKED // len(arms)) // n
    cell = time_bin * (len(arms) + 1) + place[rows.arm]
    totals, counts = np.bincount(cell, reward), np.bincount(cell, count)
    column = np.arange(len(counts)) % (len(arms) + 1)
    nonempty = (counts > 0) & (column < len(arms))
    return Rows(arms[column[nonempty]], totals[nonempty], None, counts[nonempty])
