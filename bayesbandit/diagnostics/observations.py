"""Preparing rows for checks: what their weights stand for, and whether their order is time."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesbandit.live.earlier import Earlier, joined
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

MIN_OBSERVATIONS = 30  # observations from which an arm's own rewards outweigh a weak prior
MAX_CHECKED = 10_000  # rows that are replicated: a misfit that these do not show is slight
ROUNDING = 1 - 1e-9  # fractional weights need not add up to the same last digit
MIN_SORTED = 30  # rewards that vary are in order for this many rows only if they were sorted
# Rows that must differ from each end of such a stretch, as ties are always in order.
MIN_DISTINCT = 5


def is_complete(snapshot: Snapshot, rows: Rows) -> bool:
    """Say whether the rows hold all that the bandit has learned from."""
    return bool(rows.count.sum() >= snapshot.state.seen[0] * ROUNDING)


def _remembered(snapshot: Snapshot, rows: Rows) -> Array:
    """Say which of the last rows decay has left over half of."""
    if (decay := snapshot.state.decay) is None:
        return np.ones(len(rows.arm), bool)
    age, half_life = np.cumsum(rows.count[::-1])[::-1] - rows.count, math.log(0.5, decay)
    # The rows of one call are equally recent. Calls of n rows add about n / 2 to what is held.
    held = snapshot.posterior.count.sum()
    reach = min(held, half_life + 2 * (held - 1 / (1 - decay)))
    return (age <= half_life) | (age + rows.count / 2 <= reach)


def unweighted(rows: Rows, max_rows: float) -> tuple[Rows, Array]:
    """Repeat each row by its weight, and subsample to `max_rows`. Also return their positions.

    The sample depends on the rows alone, so two models of the same rows can be compared.
    """
    ends = np.cumsum(rows.weight)
    slots = int(np.clip(np.round(ends[-1]), 1, 2**53))
    taken = np.random.default_rng(0).choice(slots, int(min(slots, max_rows)), replace=False)
    index = ends.searchsorted((np.sort(taken) + 0.5) * (ends[-1] / slots)).clip(max=len(ends) - 1)
    return rows[index].replace(weight=np.ones(len(index))), index


def first_in_time(rows: Rows) -> int:
    """Return the position from which the rows may be in order of time.

    Before it they are sorted by reward, overall or within arms, or are a table of counts.
    """
    n = len(rows.arm)
    if np.mean(rows.weight != 1) > 0.5:
        return n
    trials = rows.as_means().trials
    keys = [rows.reward] if np.all(trials == 1) else [rows.reward, rows.reward / trials]
    falls = [(key, order(key[1:], key[:-1])) for key in keys for order in (np.less, np.greater)]
    start = max(_sorted_start(rows.arm, fall) for _, fall in falls)
    start = start if start >= min(MIN_SORTED, n) else 0
    in_runs = max(_in_ascending_runs(key[start:], fall[start:]) for key, fall in falls)
    return n if 2 * in_runs > n - start else start


def _sorted(rows: Rows) -> bool:
    return 2 * first_in_time(rows) > len(rows.arm)


def _sorted_start(arm: Array, falls: Array) -> int:
    """Count the first rows whose rewards never fall, or fall only from one arm to the next."""
    overall = int(np.append(falls, True).argmax()) + 1
    changes = arm[1:] != arm[:-1]
    end = int(np.append(falls & ~changes, True).argmax()) + 1
    starts = np.flatnonzero(np.append(True, changes[: end - 1]))
    # An arm that comes back for a few rows was chosen, not sorted.
    chosen = np.diff(starts, append=end) < MIN_SORTED
    chosen[np.unique(arm[starts], return_index=True)[1]] = False
    return max(overall, int(starts[chosen.argmax()]) if chosen.any() else end)


def _in_ascending_runs(key: Array, falls: Array) -> int:
    """Count the rows in long stretches that rise and never fall."""
    edges = np.concatenate([[0], np.flatnonzero(falls) + 1, [len(key)]])
    long = np.flatnonzero(np.diff(edges) >= MIN_SORTED)
    first, end = edges[long], edges[long + 1]
    return int((end - first)[key[first + MIN_DISTINCT - 1] < key[end - MIN_DISTINCT]].sum())


@dataclass(frozen=True)
class Observations:
    """The rows of the arms on offer that a posterior should explain.

    Attributes
    ----------
    rows
        All of them, in their order. There may be none.
    start
        The position from which their order is taken for time.
    sample, index
        Rows of weight 1 that stand for them, and their positions.
    complete
        Whether the posterior has learned of these arms from these rows alone.
    unordered
        Whether most rows are sorted or aggregated.
    places
        Each row's position among all that were learned, if they are a sample of those.
    extremes
        Further rows, which are searched only for outliers.
    """

    rows: Rows
    start: int
    sample: Rows
    index: Array
    complete: bool
    unordered: bool
    places: Array | None = None
    extremes: Rows | None = None

    @classmethod
    def kept_by(cls, snapshot: Snapshot, recent: Rows) -> Self:
        """Join the window's `recent` rows and what is kept of the earlier ones."""
        window = snapshot.window
        if snapshot.state.decay is not None or (earlier := window.earlier()) is None:
            return cls.of(snapshot, recent)
        places = np.arange(window.total - len(recent.arm), window.total)
        kept = joined(earlier, Earlier(recent, places))
        even, is_recent = kept.sampled(window.left), kept.positions >= window.left
        before, both = kept.rows[even & ~is_recent], kept.part(even | is_recent)
        sorted_before = not len(before.arm) or _sorted(before)
        # Rewards that have stopped look sorted too, but the earlier ones then do not.
        stopped = not (sorted_before or np.ptp(recent.reward[: len(recent.arm) // 2]))
        # A sample of a table of counts may lack the rows that count most.
        if _sorted(recent) and not stopped and np.all(kept.rows.weight == 1):
            return replace(cls.of(snapshot, kept.rows[even], even=True), extremes=kept.rows[~even])
        if sorted_before or (_sorted(recent) and not stopped):
            return replace(cls.of(snapshot, recent), extremes=earlier.rows)
        offered = both.part(np.isin(both.rows.arm, snapshot.arms.offered))
        found = cls.of(snapshot, both.rows)
        last = offered.positions[len(offered.positions) - len(found.rows.arm) :]
        return replace(found, places=last, extremes=kept.rows[~(even | is_recent)])

    def share_before(self, row: int) -> float:
        """Return the share of the rows that came before one, with those that they stand for."""
        if self.places is None:
            return row / len(self.rows.arm)
        return float(self.places[row - 1] + 1) / float(self.places[-1] + 1)

    @classmethod
    def of(cls, snapshot: Snapshot, rows: Rows, even: bool = False) -> Self:
        """Prepare the last rows that were learned, or an `even` sample of them, if sorted."""
        recent = _remembered(snapshot, rows)
        complete = is_complete(snapshot, rows) and bool(recent.all())
        if len(snapshot.arms.offered) < len(snapshot.arms.labels):
            offered = np.isin(rows.arm, snapshot.arms.offered)
            rows, recent = rows[offered], recent[offered]
        if not recent.any():
            return cls(rows[:0], 0, rows[:0], np.zeros(0, int), complete, False)
        # The few rows that decay leaves may be in order of their rewards by chance.
        judged, rows = rows[-max(recent.sum(), MIN_SORTED) :], rows[int(recent.argmax()) :]
        in_time = 0 if even else len(judged.arm) - first_in_time(judged)
        start = max(len(rows.arm) - in_time, 0)
        unordered = bool(2 * start > len(rows.arm) and rows.count.sum() >= MIN_OBSERVATIONS)
        if not (complete or even):  # the end of a sorted table is no sample of it
            rows, start = rows[start:], 0
        if not len(rows.arm):
            return cls(rows, 0, rows, np.zeros(0, int), complete, unordered)
        max_rows = float(MAX_CHECKED)
        if snapshot.support is not None and not snapshot.support.integer:
            # Repeats of a real number are not independent draws of it.
            max_rows = min(
                max_rows, float(np.ceil(np.sum(rows.weight) ** 2 / np.sum(rows.weight**2)))
            )
        return cls(rows, start, *unweighted(rows, max_rows), complete, unordered)


def by_arm(arm: Array, x: Array, n_arms: int) -> np.ndarray:
    """Sum (replicates, rows) over each arm's rows: (replicates, arms)."""
    return np.array([np.bincount(arm, each, n_arms) for each in x])


def ratio(total: Array, count: Array) -> np.ndarray:
    """Divide, with 0 where the divisor is 0, as for an arm without rows."""
    return np.divide(total, np.where(count > 0, count, np.inf))
