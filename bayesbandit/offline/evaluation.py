"""Off-policy evaluation: what a bandit would have earned on traffic that another policy served."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from bayesbandit.bandit import Bandit
from bayesbandit.diagnostics.summary import draws_for
from bayesbandit.live import deciding
from bayesbandit.live.contexts import ContextLike
from bayesbandit.live.deciding import Among
from bayesbandit.live.feedback import check_rewards
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import share
from bayesbandit.numerics.settings import in_range, whole_number
from bayesbandit.offline.decisions import LoggedDecisions
from bayesbandit.offline.intervals import interval
from bayesbandit.offline.overlap import are_off, check_logged, check_weights

ESTIMATORS = ("ips", "snips", "dr", "replay")
# Each row's reward is predicted from the other four fifths of the log.
FOLDS = 5
# Rows of data that the penalty on each standardised coefficient of the reward model is worth.
RIDGE_PENALTY = 10.0
# The policy's probabilities are held for this many pairs of a row and an arm at a time.
BLOCK_CELLS = 1 << 20
# The propensity at this quantile gives the largest weight that a log may have missed by chance.
# The very smallest would let one row excuse anything.
RARE = 0.01
# Keeps this stream apart from one that made the log with the same seed; any number would do.
SEED_SALT = 0x0FF


class _Terms(NamedTuple):
    """The numbers whose mean is an estimate, and the rows that they are worth.

    `noise` is the standard error that comes of the policy's probabilities or the propensities.
    """

    terms: np.ndarray
    ess: float
    noise: float = 0.0


def evaluate(
    bandit: Bandit,
    arm: ArrayLike,
    reward: ArrayLike,
    propensity: ArrayLike,
    context: ContextLike | None = None,
    *,
    among: Among | None = None,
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
        (rows, features), if the bandit takes one. It is read as `Bandit.choose` reads it.
    among
        The labels that each decision was among: one collection, or one for each row. The bandit
        is held to the same.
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
        Intervals lie within the range of the log's rewards.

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
    bandit = copy.deepcopy(bandit)
    log = LoggedDecisions.read(bandit._now, arm, reward, propensity, context, among)
    fold_rng, thinning_rng = np.random.default_rng(
        [whole_number("seed", seed, 0), SEED_SALT]
    ).spawn(2)

    terms = {}
    if set(names) != {"replay"}:
        terms = _weighted_terms(bandit, log, fold_rng)
    if "replay" in names:
        terms["replay"] = _replay(bandit, log, thinning_rng)
    table = [_estimate(terms[name], log.reward, level) for name in names]
    index = pd.Index(names, name="estimator")
    return pd.DataFrame(table, index, ["value", "lower", "upper", "ess"])


def _estimate(found: _Terms, reward: np.ndarray, level: float) -> list[float]:
    terms, ess, noise = found
    if ess == 0:
        return [np.nan, np.nan, np.nan, 0.0]
    value, ends = terms.mean(), (reward.min(), reward.max())
    # The term of a row with the most extreme reward, at the weight typical of the rows that count.
    lowest, highest = (value + len(terms) / ess * (r - value) for r in ends)
    if ends[0] == ends[1]:
        return [value, np.nan, np.nan, float(ess)]
    reach = np.array(interval(terms, lowest, highest, level)) - value
    reach = np.copysign(np.hypot(reach, stats.norm.ppf((1 + level) / 2) * noise), [-1, 1])
    return [value, *np.clip(value + reach, *ends), float(ess)]


def _weighted_terms(
    bandit: Bandit, log: LoggedDecisions, rng: np.random.Generator
) -> dict[str, _Terms]:
    """Return the terms of each importance-weighted estimator."""
    now, n = bandit._now, len(log)
    n_arms, generator = len(now.arms), bandit._stream.fold_in(now.version).generator
    fold, design = rng.integers(FOLDS, size=n, dtype=np.int8), _design(log)
    coefficients = np.stack([_ridge(design, log, fold != k, n_arms) for k in range(FOLDS)])
    target_prob, direct, fitted = np.empty(n), np.empty(n), np.empty(n)
    traffic, variance = np.zeros(n_arms), 0.0
    for rows, typical, group in log.situations(max(1, BLOCK_CELLS // n_arms)):
        request, probs = log.request(typical), np.zeros((len(typical), n_arms))
        arms = request.arms(now.state)
        draws = draws_for(len(arms)) if len(typical) == 1 else deciding.DRAWS_OFTEN
        chances, estimated = deciding.probabilities(now.state, request, draws, generator)
        probs[:, arms] = chances.T
        arm, x, size = log.arm[rows], design[rows], np.bincount(group) / n
        target_prob[rows] = probs[group, arm]
        direct[rows] = ((probs @ coefficients)[fold[rows], group] * x).sum(1)
        fitted[rows] = (coefficients[fold[rows], arm] * x).sum(1)
        traffic += size @ probs
        if estimated:
            q = design[typical] @ coefficients.mean(0).T
            spread = (probs * (q - (probs * q).sum(1, keepdims=True)) ** 2).sum(1)
            variance += size**2 @ spread / draws
    weight, noise = target_prob / log.propensity, variance**0.5
    check_logged(log, now.arms.labels, traffic, weight)
    rare = np.quantile(log.propensity, RARE, method="lower")
    check_weights(weight, highest := max(weight.max(), 1 / rare))
    if not weight.any():
        return dict.fromkeys(("ips", "snips", "dr"), _Terms(weight, 0.0))
    normalised = weight / weight.mean()
    ess, snips = n / np.mean(normalised**2), np.mean(normalised * log.reward)
    # Weights that are a little off are accepted. They scale ips, and hardly move the others.
    bias = snips * (weight.mean() - 1) if are_off(weight, highest) else 0.0
    return {
        "ips": _Terms(weight * log.reward, ess, np.hypot(noise, bias)),
        "snips": _Terms(snips + normalised * (log.reward - snips), ess, noise),
        "dr": _Terms(direct + weight * (log.reward - fitted), ess, noise),
    }


def _design(log: LoggedDecisions) -> np.ndarray:
    """Return a column of ones and the standardised context: (rows, 1 + features)."""
    ones = np.ones((len(log.arm), 1))
    if log.context is None:
        return ones
    spread = log.context.std(0)
    return np.hstack([ones, (log.context - log.context.mean(0)) / np.where(spread, spread, 1)])


def _ridge(design: np.ndarray, log: LoggedDecisions, train: np.ndarray, n_arms: int) -> np.ndarray:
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


def _replay(bandit: Bandit, log: LoggedDecisions, rng: np.random.Generator) -> _Terms:
    """Return the rewards of the rows that the learning bandit would have made itself."""
    now, least = bandit._now, log.propensity.min()
    check_rewards(now, Rows(log.arm, log.reward))
    accepted = np.flatnonzero(rng.random(len(log)) * log.propensity <= least)
    used, made, start = np.zeros(len(log), bool), [], 0
    while start < len(accepted):
        # The bandit changes only at a match, so one call decides for the rows up to the next.
        rows = accepted[start : start + len(log.offers[log.offer[accepted[start]]])]
        request, state = log.request(rows), bandit.state
        choices = request.arms(state)[deciding.choose(state, request, bandit._stream.generator)]
        if len(matches := np.flatnonzero(choices == log.arm[rows])):
            choices, row = choices[: matches[0] + 1], rows[matches[0]]
            context = log.context_of(slice(row, row + 1))
            bandit.update(now.arms.labels[log.arm[row]], log.reward[row], context)
            used[row] = True
        made.append(choices)
        start += len(choices)
    n_arms = len(now.arms)
    traffic = np.bincount(np.concatenate(made), minlength=n_arms) / len(accepted)
    chance = share(traffic, log.offered_shares(n_arms))
    check_logged(log, now.arms.labels, traffic, chance[log.arm] / log.propensity)
    # Whatever the bandit chooses, a log that covers it gives each row the chance `least` of use.
    check_weights(used / least, highest=1 / least)
    return _Terms(log.reward[used], used.sum())
