"""From the arguments of `update` to checked rows."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpy.typing import ArrayLike

from bayesbandit.errors import FitError, ImpossibleRowError, RowError
from bayesbandit.live.arms import MAX_ARMS
from bayesbandit.live.inputs import (
    LARGEST,
    LARGEST_COUNT,
    Context,
    common_index,
    common_length,
    numbers,
)
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.structure import LOG_LIKELIHOOD
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom

Log: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame
"""The arguments of `update` by name, or a table with such columns."""

LOG_COLUMNS = ("arm", "reward", "context", "trials", "weight", "sd")
ROUNDING = 1e-9  # by which a sum of rewards at a bound may pass it
ANY_REWARD = -LARGEST, LARGEST
ROWS_AT_ONCE, PRIOR_DRAWS = 4096, 256  # in the search for an impossible row: 8 MB of densities
# Types whose checks need no NumPy call.
LABELS = frozenset({str, int, np.str_, np.int64, np.int32})
NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})


def plain_row(
    now: Snapshot, arm: object, reward: object, context: np.ndarray | None
) -> Rows | None:
    """Return a row of Python numbers if these are one good row; `read_rows` judges the rest."""
    index = now.arms.table.index.get(arm, MAX_ARMS) if type(arm) in LABELS else MAX_ARMS
    if index >= now.arms.length or type(reward) not in NUMBERS:
        return None
    try:
        number = float(reward)  # type: ignore[arg-type]
    except OverflowError:
        return None
    low, high = now.spec.reward_range or ANY_REWARD
    if low <= number <= high and (now.model is None or now.model.support.holds_one(number, index)):
        return Rows(index, number, context)  # type: ignore[arg-type]
    return None


def read_rows(
    now: Snapshot,
    arm: object,
    reward: object,
    context: Context,
    trials: object,
    weight: object,
    sd: object = None,
) -> Rows:
    """Check some rows, where one label or number serves them all."""
    if isinstance(arm, str) or not np.iterable(arm):
        index = np.asarray(now.arms.find(np.asarray(arm, object).item()))
    else:
        index = now.arms.find_all(arm)
    given = {"arm": index, "reward": numbers("reward", reward)}
    for name, count in (("trials", trials), ("weight", weight)):
        if count is not None:
            given[name] = numbers(name, count, 0, LARGEST_COUNT)
    if sd is not None:
        if trials is None:
            raise ValueError("sd needs trials: the number of rewards behind each mean and sd.")
        missing = pd.isna(raw := np.asarray(sd)) | np.ma.getmask(sd)  # type: ignore[call-overload]
        given["sd"] = np.where(missing, np.nan, numbers("sd", np.where(missing, 0, raw), 0))
    for name, array in given.items():
        if array.ndim > 1:
            raise ValueError(
                f"{name} must be one number or a flat list, not of shape {array.shape}."
            )
    lengths = {name: len(array) if array.ndim else None for name, array in given.items()}
    n = common_length(lengths | {"context": context.rows})
    n = 1 if n is None else n
    others = {"reward": reward, "trials": trials, "weight": weight, "sd": sd}
    by_arm = common_index({"arm": arm, "context": context.labels, **others})
    if by_arm is not None and index.ndim and not pd.api.types.is_numeric_dtype(by_arm):
        # Totals from a groupby are labelled by their arms. Numbers may just count the rows.
        common_index({"arm": pd.Index(now.arms.array(index)), **others})
    columns = {name: np.broadcast_to(array, n) for name, array in given.items()}
    if context.columns is not None:
        columns["context"] = np.broadcast_to(context.columns, (len(context.columns), n))
    rows = Rows(**columns)
    if trials is not None:
        _refuse(rows, (rows.trials == 0) & (rows.reward != 0), "A reward needs some trials.")
    if sd is not None:
        rows = _summaries(rows, now.model)
    elif trials is not None and now.model is not None:
        _check_trials(rows, now.model)
    check_rewards(now, rows)
    now.check_indices(context, rows.arm)
    return rows


def counted(rows: Rows) -> Rows:
    """Drop the rows that count 0."""
    counts = np.asarray(rows.count) > 0
    return rows if counts.all() else rows[counts]


def name_impossible_row(now: Snapshot, rows: Rows, error: FitError) -> None:
    """After a fit has failed, raise for any row that no draw from the prior allows."""
    model, prior = now.require_model(), now.posterior.prior()
    rows = rows.filled().as_means()
    if model.structure.counts_successes:  # a Bernoulli's support does not move
        rows = rows.replace(reward=np.minimum(rows.reward, 1), trials=1.0)
    for start in range(0, len(rows.arm), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        arms, position = np.unique(some.arm, return_inverse=True)
        latents = prior.latents(NumpyRandom(np.random.default_rng(0)), PRIOR_DRAWS, arms)
        with np.errstate(all="ignore"):
            (density,) = model.select(arms).at_rows(
                (LOG_LIKELIHOOD,), latents, some.replace(arm=position)
            )
        if (impossible := ~np.isfinite(density).any(-1) & (some.count > 0)).any():
            row = start + impossible.argmax()
            raise ImpossibleRowError("The model gives ", row, f" no likelihood. {error}") from None


def check_rewards(now: Snapshot, rows: Rows) -> None:
    """Raise, naming the first row whose reward the model or the policy rules out."""
    rows = rows.as_means()
    trials = np.broadcast_to(rows.trials, rows.arm.shape)

    def refuse(possible: np.ndarray, why: Callable[[int], str]) -> None:
        if not possible.all():
            row = int(possible.argmin())
            raise RowError("The reward in ", row, f" is {rows.reward[row]:.12g}, {why(row)}")

    if (support := now.support) is not None:
        refuse(
            support.holds(rows.reward, rows.arm, rows.trials),
            lambda row: support.objection(rows.reward.item(row), rows.arm.item(row), trials[row]),
        )
    if (ends := now.spec.reward_range) is not None:
        (low, high), name = ends, type(now.spec.policy).__name__
        slack = ROUNDING * max(abs(low), abs(high)) * (trials != 1)
        refuse(
            ((low - slack) * trials <= rows.reward) & (rows.reward <= (high + slack) * trials),
            lambda _: (
                f"and {name} needs rewards from {low:g} to {high:g} for each trial. Rescale "
                "them to that range, or choose another policy."
            ),
        )


def _refuse(rows: Rows, bad: Array, advice: str) -> None:
    if bad.any():
        row = bad.argmax()
        raise RowError("", row, f" has trials={np.asarray(rows.trials)[row]:.12g}. {advice}")


def _check_trials(rows: Rows, model: Model) -> None:
    trials = np.asarray(rows.trials)
    if model.support.integer and model.support.per_trial:
        _refuse(rows, trials != np.floor(trials), "This model needs a whole number.")
    if not ("trials" in model.structure.takes or model.structure.counts_successes):
        advice = (
            "If the reward is the mean of that many, give their sample sd as sd=."
            if _is_normal(model)
            else "Give each reward a row of its own."
        )
        _refuse(rows, trials != 1, f"The model has no `trials` argument. {advice}")


def _is_normal(model: Model) -> bool:
    """Say whether the rewards reach the posterior only through their count, mean and scatter."""
    return model.structure.likelihood.kind is dist.Normal


def _summaries(rows: Rows, model: Model | None) -> Rows:
    """Check rows that have an sd. One reward has none, so its row may give NaN or 0."""
    if model is not None and not _is_normal(model):
        counts = ", or the total of `trials` of them without sd" * model.support.per_trial
        raise ValueError(
            "A mean and an sd stand for their rewards only under a Normal likelihood, and this "
            f"model's is {model.support.name}. Give each reward a row of its own{counts}."
        )
    trials, sd = np.asarray(rows.trials), np.asarray(rows.sd)
    _refuse(rows, trials != np.floor(trials), "A mean and an sd are of a whole number of rewards.")
    _refuse(rows, (trials > 1) & np.isnan(sd), "Its sd is missing.")
    _refuse(rows, (trials < 2) & (sd > 0), "A sample sd above 0 needs at least two rewards.")
    return rows.replace(sd=np.where(trials > 1, sd, np.nan))


def read_log(now: Snapshot, log: Log) -> Rows:
    """Check a log as `update` would."""
    features: list[str] = []
    if isinstance(log, Mapping):
        names = list(log)
        if unknown := [name for name in names if name not in LOG_COLUMNS]:
            raise ValueError(f"log has {unknown[0]!r}. It may have {', '.join(LOG_COLUMNS)}.")
    elif hasattr(log, "columns"):
        names = list(log.columns)
        features = [] if "context" in names else now.features.columns
    else:
        raise TypeError(f"log must be a dict or a DataFrame, not a {type(log).__name__}.")
    if missing := [name for name in ("arm", "reward", *features) if name not in names]:
        raise ValueError(f"log lacks {missing[0]!r}. It has {names}.")
    # A feature that is named "weight" or "trials" says nothing of how much its row counts.
    given = {name: log[name] for name in LOG_COLUMNS if name in names and name not in features}
    context = log[features] if features else given.get("context")  # type: ignore[index]
    checked, _ = now.features.read(context)
    trials, weight, sd = map(given.get, ("trials", "weight", "sd"))
    rows = counted(read_rows(now, log["arm"], log["reward"], checked, trials, weight, sd))
    if not len(rows.arm):
        raise ValueError("log has no rows. Leave it out to use the most recent ones.")
    return rows.filled()
