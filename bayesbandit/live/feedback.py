"""From the arguments of `update` to checked rows."""

from typing import Any

import numpy as np

from bayesbandit.live.arms import Arms
from bayesbandit.live.inputs import LARGEST, LARGEST_COUNT, Context, common_length, numbers
from bayesbandit.live.rules import Rules
from bayesbandit.model.rows import Rows
from bayesbandit.model.support import Support

# Types whose checks need no NumPy call.
LABELS = frozenset({str, int, np.str_, np.int64, np.int32})
NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})


def plain_row(arms: Arms, rules: Rules, arm: Any, reward: Any) -> tuple[int, float] | None:
    """Return an arm's index and a reward if they are one good row; `read_rows` judges the rest."""
    index = arms.index.get(arm) if type(arm) in LABELS else None
    if index is None or type(reward) not in NUMBERS:
        return None
    reward = float(reward) if type(reward) is not int or abs(reward) <= LARGEST else np.inf
    if abs(reward) <= LARGEST and (rules.support is None or rules.support.holds_one(reward, index)):
        return index, reward
    return None


def read_rows(
    arms: Arms, rules: Rules, arm: Any, reward: Any, context: Context, trials: Any, weight: Any
) -> Rows:
    """Check some rows, where one label or number serves them all. Rows that count 0 are dropped."""
    if trials is weight is context.rows is None and (row := plain_row(arms, rules, arm, reward)):
        return Rows(np.array(row[:1]), np.array(row[1:]), context.columns)
    one_arm = isinstance(arm, str) or not np.iterable(arm)
    given = {
        "arm": np.asarray(arms.find(np.asarray(arm, object).item()))
        if one_arm
        else arms.find_all(arm),
        "reward": numbers("reward", reward),
    }
    for name, count in (("trials", trials), ("weight", weight)):
        if count is not None:
            given[name] = numbers(name, count, 0, LARGEST_COUNT)
    for name, array in given.items():
        if array.ndim > 1:
            raise ValueError(
                f"{name} must be one number or a flat list, not of shape {array.shape}."
            )
    lengths = {name: len(array) if array.ndim else None for name, array in given.items()}
    n = common_length(lengths | {"context": context.rows})
    n = 1 if n is None else n
    columns = context.columns
    rows = Rows(
        context=None if columns is None else np.broadcast_to(columns, (len(columns), n)),
        **{name: np.broadcast_to(array, n) for name, array in given.items()},
    )
    if trials is not None:
        rows = _with_trials(rows, rules)
    elif rules.support is not None:
        check_rewards(rows, rules.support)
    counted = np.asarray(rows.count) > 0
    return rows if counted.all() else rows[counted]


def check_rewards(rows: Rows, support: Support) -> None:
    """Raise, naming the first row whose reward the model rules out."""
    possible = support.holds(rows.reward, rows.arm, rows.trials)
    if not possible.all():
        row = possible.argmin()
        allowed = support.describe(rows.arm[row], np.broadcast_to(rows.trials, possible.shape)[row])
        raise ValueError(
            f"The reward in row {row} is {rows.reward[row]:.12g}, outside the model's support "
            f"({allowed})."
        )


def _with_trials(rows: Rows, rules: Rules) -> Rows:
    support = rules.support
    _refuse((rows.trials == 0) & (rows.reward != 0), rows, "A reward needs at least some trials.")
    if support is None:
        return rows
    if support.integer and (support.per_trial or rules.splits_trials):
        _refuse(rows.trials != np.floor(rows.trials), rows, "This model needs a whole number.")
    if not rules.splits_trials:
        advice = "The model has no `trials` argument; use weight= for a repeated row."
        _refuse((rows.trials != 1) & (not rules.takes_trials), rows, advice)
        check_rewards(rows, support)
        return rows
    check_rewards(rows, Support(support.name, support.lower, support.upper, True, per_trial=True))
    # Each row becomes one of failures and one of successes.
    repeats = np.stack([rows.trials - rows.reward, rows.reward]) * rows.weight
    twice = rows[np.repeat(np.arange(len(rows.arm)), 2)]
    return Rows(
        twice.arm, np.tile([0.0, 1.0], len(rows.arm)), twice.context, 1.0, repeats.T.ravel()
    )


def _refuse(bad: np.ndarray, rows: Rows, advice: str) -> None:
    if bad.any():
        row = bad.argmax()
        raise ValueError(f"Row {row} has trials={rows.trials[row]:.12g}. {advice}")
