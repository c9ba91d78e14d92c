"""Preparing rows for checks: what their weights stand for, and whether their order is time."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesbandit.diagnostics.subject import Subject
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

ENOUGH = 30  # observations from which an arm's own rewards outweigh a weak prior
MAX_CHECKED = 10_000  # rows that are replicated: a misfit that these do not show is slight
ROUNDING = 1 - 1e-9  # fractional weights need not add up to the same last digit
LONG = 30  # rewards that vary are in order for this many rows only if they were sorted
VARIED = 5  # rows that must differ from each end of such a stretch, as ties are always in order


def filled(rows: Rows) -> Rows:
    """Give each row its own trials and weight."""
    trials, weight = (np.broadcast_to(x, rows.arm.shape) for x in (rows.trials, rows.weight))
    return rows.replace(trials=trials, weight=weight)


def is_whole(subject: Subject, rows: Rows) -> bool:
    """Say whether the rows hold all that the bandit has learned from."""
    return bool(rows.count.sum() >= subject.state.seen[0] * ROUNDING)


def typical_context(subject: Subject, rows: Rows | None) -> Array | None:
    """Return the rows' mean context (features, 1), or ones if there is no row yet."""
    width = None if subject.model is None else subject.model.program.n_features
    if width is None:
        return None
    return (
        np.ones((width, 1))
        if rows is None
        else rows.context @ rows.count[:, None] / rows.count.sum()
    )


def unweighted(rows: Rows, most: float) -> tuple[Rows, Array]:
    """Repeat each row as its weight says, and sample `most` if there are more. Add their positions.

    The sample depends on the rows alone, so two models of the same rows can be compared.
    """
    ends = np.cumsum(rows.weight)
    slots = int(np.clip(np.round(ends[-1]), 1, 2**53))
    taken = np.random.default_rng(0).choice(slots, int(min(slots, most)), replace=False)
    index = ends.searchsorted((np.sort(taken) + 0.5) * (ends[-1] / slots)).clip(max=len(ends) - 1)
    return rows[index].replace(weight=np.ones(len(index))), index


def with_trials(subject: Subject, rows: Rows) -> Rows:
    """Undo the split of a count of successes into one row of failures and one of successes."""
    model, support = subject.model, subject.support
    if model is None or support is None or "trials" in model.program.takes:
        return rows
    weight, reward = rows.weight, rows.reward
    if support.name != "Bernoulli" or (weight == 1).all() or (weight % 1).any():
        return rows
    pair = (np.diff(reward) == 1) & (np.diff(rows.arm) == 0) & (weight[:-1] + weight[1:] > 2)
    if rows.context is not None:
        pair &= (rows.context[:, 1:] == rows.context[:, :-1]).all(0)
    first = np.append(True, ~pair)
    if (first & (reward == 1) & (weight > 1))[1:].sum() > pair.sum():
        return rows  # a table of outcomes and their counts
    starts = np.flatnonzero(first)
    successes, trials = (np.add.reduceat(x, starts) for x in (weight * reward, weight))
    return rows[starts].replace(reward=successes, trials=trials, weight=np.ones(len(starts)))


def first_in_time(rows: Rows) -> int:
    """Return the position from which the rows may be in order of time.

    Before it they are sorted by reward, overall or within arms, or are a table of counts.
    """
    n = len(rows.arm)
    if (rows.weight != 1).mean() > 0.5:
        return n
    keys = [rows.reward] if (rows.trials == 1).all() else [rows.reward, rows.reward / rows.trials]
    falls = [(key, order(key[1:], key[:-1])) for key in keys for order in (np.less, np.greater)]
    start = max(_sorted_start(rows.arm, fall) for _, fall in falls)
    start = start if start >= min(LONG, n) else 0
    in_blocks = max(_in_sorted_blocks(key[start:], fall[start:]) for key, fall in falls)
    return n if 2 * in_blocks > n - start else start


def _sorted_start(arm: Array, falls: Array) -> int:
    """Count the first rows whose rewards never fall, or fall only from one arm to the next."""
    overall = int(np.append(falls, True).argmax()) + 1
    changes = arm[1:] != arm[:-1]
    end = int(np.append(falls & ~changes, True).argmax()) + 1
    starts = np.flatnonzero(np.append(True, changes[: end - 1]))
    # An arm that comes back for a few rows was chosen, not sorted.
    chosen = np.diff(starts, append=end) < LONG
    chosen[np.unique(arm[starts], return_index=True)[1]] = False
    return max(overall, int(starts[chosen.argmax()]) if chosen.any() else end)


def _in_sorted_blocks(key: Array, falls: Array) -> int:
    """Count the rows in long stretches that rise and never fall."""
    edges = np.concatenate([[0], np.flatnonzero(falls) + 1, [len(key)]])
    long = np.flatnonzero(np.diff(edges) >= LONG)
    first, end = edges[long], edges[long + 1]
    return int((end - first)[key[first + VARIED - 1] < key[end - VARIED]].sum())


@dataclass(frozen=True)
class Observations:
    """The rows of the arms on offer that a posterior should explain.

    Attributes
    ----------
    sample
        Rows of weight 1 that stand for their arms' rewards, in their order. There may be none.
    in_time
        The rows whose order is taken for time. There may be none.
    timed
        Which rows of `sample` are among those.
    unordered
        Whether most rows are sorted or aggregated.
    """

    sample: Rows
    in_time: Rows
    timed: Array
    unordered: bool

    @classmethod
    def of(cls, subject: Subject, rows: Rows) -> Self:
        whole, decay = is_whole(subject, rows), subject.state.decay
        rows = with_trials(subject, rows)
        if not whole and rows.trials[0] != 1:
            rows = rows[1:]  # the window may have cut it from its failures
        if decay is not None:
            age = np.cumsum(rows.count[::-1])[::-1] - rows.count
            kept = age <= math.log(0.5, decay)  # the others are more than half forgotten
            rows, whole = rows[kept], whole and kept.all()
        if len(subject.offered) < len(subject.labels):
            rows = rows[np.isin(rows.arm, subject.offered)]
        if not len(rows.arm):
            return cls(rows, rows, np.zeros(0, bool), False)
        start = first_in_time(rows)
        in_time = rows[start:]
        unordered = bool(2 * start > len(rows.arm) and rows.count.sum() >= ENOUGH)
        if not whole:  # the end of a sorted table is no sample of it
            rows, start = in_time, 0
        if not len(rows.arm):
            return cls(rows, rows, np.zeros(0, bool), unordered)
        most = float(MAX_CHECKED)
        if subject.support is not None and not subject.support.integer:
            # Repeats of a real number are not independent draws of it.
            most = min(most, np.ceil(rows.weight.sum() ** 2 / (rows.weight**2).sum()))
        sample, index = unweighted(rows, most)
        return cls(sample, in_time, index >= start, unordered)


def by_arm(arm: Array, x: Array, n_arms: int) -> Array:
    """Sum (replicates, rows) over each arm's rows: (replicates, arms)."""
    return np.array([np.bincount(arm, each, n_arms) for each in x])
