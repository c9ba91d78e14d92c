"""Off-policy evaluation: what a bandit would have earned on traffic that another policy served."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayesbandit.bandit import Bandit
from bayesbandit.live.arms import Arms
from bayesbandit.live.contexts import ContextLike
from bayesbandit.live.inputs import Context, common_length, numbers
from bayesbandit.numerics.settings import in_range, whole_number
from bayesbandit.offline.intervals import interval

ESTIMATORS = ("ips", "snips", "dr", "replay")
# Each row's reward is predicted from the other four fifths of the log.
FOLDS = 5
# Rows of data that the penalty on each standardised coefficient of the reward model is worth.
RIDGE_PENALTY = 10.0
# The policy's probabilities are held for this many pairs of a row and an arm at a time.
BLOCK_CELLS = 1 << 20
# The share of the policy's choices that may fall on arms which the log knows nothing about.
MAX_UNLOGGED_SHARE = 0.01
# Above zero, and far enough from it that the square of a weighted reward cannot overflow.
MIN_PROPENSITY = 1e-30
# Keeps this stream apart from one that made the log with the same seed; any number would do.
SEED_SALT = 0x0FF


@dataclass
class _LoggedDecisions:
    """Checked rows. `arm` holds positions in the bandit's arms."""

    arm: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    context: np.ndarray | None

    def context_of(self, rows: NDArray[np.intp]) -> Context:
        """Return some rows' context, which the bandit will not read again."""
        assert self.context is not None
        return Context(self.context[rows].T, len(rows))


def evaluate(
    bandit: Bandit,
    arm: ArrayLike,
    reward: ArrayLike,
    propensity: ArrayLike,
    context: ContextLike | None = None,
    *,
    estimators: Sequence[str] = ESTIMATORS,
    level: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """Estimate a bandit's mean reward from a log of another policy's decisions.

    With w = π(arm | context) / propensity for the bandit's policy π as it is now, ``ips`` is
    mean(w r), ``snips`` is mean(w r) / mean(w), and ``dr`` is mean(Σ π q + w (r - q)) for a
    cross-fitted ridge regression q. ``replay`` lets a copy of the bandit learn from the rows on
    which it makes the logged choice, after thinning the log until its choices are uniform.

    Parameters
    ----------
    bandit
        The target policy. It is left unchanged, and so is its random stream.
    arm
        (rows,): the label of the arm that the logging policy chose, in time order.
    reward
        (rows,): the reward that followed each choice.
    propensity
        (rows,): the probability that the logging policy gave the logged arm, in (0, 1].
    context
        (rows, features), if the bandit takes one. Named features are matched by name.
    estimators
        Which of ``ips``, ``snips``, ``dr`` and ``replay`` to compute. Only ``replay`` takes a
        Python step for each row that it uses.
    level
        The intervals' coverage, between 0 and 1.
    seed
        Fixes the folds and the thinning.

    Returns
    -------
    pandas.DataFrame
        By estimator: value, lower, upper, and ess, the effective number of rows. An estimate
        with no rows behind it is NaN, and so is an interval where all rewards are the same.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.EpsilonGreedy(0.0))
    >>> bandit.update("b", 1.0)
    >>> result = bb.evaluate(bandit, ["a", "b", "a", "b"], [0, 1, 0, 0], [0.5] * 4)
    >>> float(result.value["ips"])
    0.5
    """
    names = [estimators] if isinstance(estimators, str) else list(estimators)
    if not names or not set(names) <= set(ESTIMATORS):
        raise ValueError(f"estimators must be some of {ESTIMATORS}, not {estimators!r}.")
    if in_range("level", level, high=1) in (0, 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    log = _checked_log(bandit, arm, reward, propensity, context)
    fold_rng, thinning_rng = np.random.default_rng(
        [whole_number("seed", seed, 0), SEED_SALT]
    ).spawn(2)

    terms = {}
    if set(names) != {"replay"}:
        terms = _weighted_terms(copy.deepcopy(bandit), log, fold_rng)
    if "replay" in names:
        earned = _replay(copy.deepcopy(bandit), log, thinning_rng)
        terms["replay"] = earned, len(earned)
    table = [_estimate(*terms[name], log.reward, level) for name in names]
    index = pd.Index(names, name="estimator")
    return pd.DataFrame(table, index, ["value", "lower", "upper", "ess"])


def _checked_log(
    bandit: Bandit,
    arm: ArrayLike,
    reward: ArrayLike,
    propensity: ArrayLike,
    context: ContextLike | None,
) -> _LoggedDecisions:
    checked, _ = bandit._features.read(context)
    rows = None if checked.columns is None else checked.columns.T
    columns = {
        "arm": Arms.parse(bandit.arms).find_all(arm),
        "reward": numbers("reward", reward),
        "propensity": numbers("propensity", propensity, MIN_PROPENSITY, 1),
    }
    for name, column in columns.items():
        if column.ndim != 1:
            raise ValueError(f"{name} must have one number for each row, not shape {column.shape}.")
    lengths = {name: len(column) for name, column in columns.items()}
    if not common_length(lengths | {"context": None if rows is None else len(rows)}):
        raise ValueError("The log has no rows.")
    return _LoggedDecisions(**columns, context=rows)


def _estimate(terms: np.ndarray, ess: float, reward: np.ndarray, level: float) -> list[float]:
    if ess == 0:
        return [np.nan, np.nan, np.nan, 0.0]
    value = terms.mean()
    # The term of a row with the most extreme reward, at the weight typical of the rows that count.
    lowest, highest = (value + len(terms) / ess * (r - value) for r in (reward.min(), reward.max()))
    return [value, *interval(terms, lowest, highest, level), float(ess)]


def _weighted_terms(
    bandit: Bandit, log: _LoggedDecisions, rng: np.random.Generator
) -> dict[str, tuple[np.ndarray, float]]:
    """Return each importance-weighted estimator's per-row terms and effective sample size."""
    n, n_arms = len(log.arm), len(bandit.arms)
    fold, design = rng.integers(FOLDS, size=n, dtype=np.int8), _design(log)
    coefficients = np.stack([_ridge(design, log, fold != k, n_arms) for k in range(FOLDS)])
    target_prob, direct, fitted, traffic = np.empty(n), np.empty(n), np.empty(n), np.zeros(n_arms)
    for rows, probs, context_index in _policy_blocks(bandit, log):
        arm, x = log.arm[rows], design[rows]
        target_prob[rows] = probs[context_index, arm]
        direct[rows] = ((probs @ coefficients)[fold[rows], context_index] * x).sum(1)
        fitted[rows] = (coefficients[fold[rows], arm] * x).sum(1)
        traffic += np.bincount(context_index) @ probs / n
    weight = target_prob / log.propensity

    # An arm can be absent from a sparse log by chance, but then the weights still average 1.
    unlogged = np.where(np.bincount(log.arm, minlength=n_arms), 0, traffic)
    if unlogged.sum() > MAX_UNLOGGED_SHARE and 1 - weight.mean() > unlogged.sum() / 2:
        raise ValueError(
            f"The bandit makes {unlogged.sum():.0%} of its choices among arms that the log never "
            f"shows, such as {bandit.arms[unlogged.argmax()]!r}. Remove them, or log them first."
        )
    if not weight.any():
        return dict.fromkeys(("ips", "snips", "dr"), (weight, 0.0))
    normalised = weight / weight.mean()
    ess, snips = n / np.mean(normalised**2), np.mean(normalised * log.reward)
    return {
        "ips": (weight * log.reward, ess),
        "snips": (snips + normalised * (log.reward - snips), ess),
        "dr": (direct + weight * (log.reward - fitted), ess),
    }


def _policy_blocks(
    bandit: Bandit, log: _LoggedDecisions
) -> Iterator[tuple[slice | NDArray[np.intp], np.ndarray, NDArray[np.intp]]]:
    """Yield rows, the probabilities (contexts, arms) at their contexts, and each row's context."""
    n = len(log.arm)
    if log.context is None:
        yield slice(None), bandit.probabilities().to_numpy()[None], np.zeros(n, np.intp)
        return
    # Sorting brings equal contexts into one block, where the policy is evaluated once for each.
    order = np.lexsort(log.context.T)
    size = max(1, BLOCK_CELLS // len(bandit.arms))
    for rows in np.split(order, range(size, n, size)):
        block = log.context[rows]
        new = np.append(True, (block[1:] != block[:-1]).any(1))
        probs = np.atleast_2d(bandit.probabilities(log.context_of(rows[new])).to_numpy())
        yield rows, probs, np.cumsum(new) - 1


def _design(log: _LoggedDecisions) -> np.ndarray:
    """Return a column of ones and the standardised context: (rows, 1 + features)."""
    ones = np.ones((len(log.arm), 1))
    if log.context is None:
        return ones
    spread = log.context.std(0)
    return np.hstack([ones, (log.context - log.context.mean(0)) / np.where(spread, spread, 1)])


def _ridge(design: np.ndarray, log: _LoggedDecisions, train: np.ndarray, n_arms: int) -> np.ndarray:
    """Regress the reward on the design for each arm, shrunk to the pooled fit: (arms, columns)."""
    arm, x, y = log.arm[train], design[train], log.reward[train]
    penalty = RIDGE_PENALTY * np.eye(x.shape[1])
    pooled = np.zeros(x.shape[1])
    pooled[0] = y.mean() if len(y) else 0.0
    pooled += np.linalg.solve(x.T @ x + penalty, x.T @ (y - pooled[0]))
    y = y - x @ pooled
    if log.context is None:  # the loop below, without its sort
        counts = np.bincount(arm, minlength=n_arms)
        return pooled + (np.bincount(arm, y, n_arms) / (counts + RIDGE_PENALTY))[:, None]
    groups = np.split(np.argsort(arm), np.cumsum(np.bincount(arm, minlength=n_arms))[:-1])
    return pooled + [np.linalg.solve(x[g].T @ x[g] + penalty, x[g].T @ y[g]) for g in groups]


def _replay(bandit: Bandit, log: _LoggedDecisions, rng: np.random.Generator) -> np.ndarray:
    """Return the rewards of the rows that the learning bandit would have made itself."""
    accepted = np.flatnonzero(rng.random(len(log.arm)) * log.propensity <= log.propensity.min())
    labels = np.array(list(bandit.arms), object)
    used, start = [], 0
    while start < len(accepted):
        # The bandit changes only at a match, so one call decides for the rows up to the next.
        rows = accepted[start : start + len(labels)]
        no_context = log.context is None
        choices = bandit.choose(n=len(rows)) if no_context else bandit.choose(log.context_of(rows))
        matches = np.flatnonzero(np.asarray(choices, object) == labels[log.arm[rows]])
        if len(matches):
            row = rows[matches[0] : matches[0] + 1]
            bandit.update(
                labels[log.arm[row]], log.reward[row], None if no_context else log.context_of(row)
            )
            used.append(row[0])
        start += matches[0] + 1 if len(matches) else len(rows)
    return log.reward[used]
