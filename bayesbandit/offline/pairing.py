"""Comparing arms within days or segments, where their rows rise and fall together.

A weekend lowers every arm, which leaves their differences as they were. Taken for noise, it would
hide a clear winner. This is the analysis of a randomised block design.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesbandit.offline.dispersion import TINY
from bayesbandit.offline.rewards import Rewards

LEVEL = 0.01  # the chance that unrelated rows are taken to move together
MIN_BLOCKS = 3
MAX_PLAIN_BLOCKS = 400  # without trials, more rows than a year's days are single events


def paired(rewards: Rewards) -> Rewards | None:
    """Return the rows without what the k-th rows of all arms share, if they clearly share some.

    What is left of each row varies about its arm's mean as much as the row's own noise did.
    """
    log, sizes = rewards.log, np.bincount(rewards.arm)
    arms, blocks = len(sizes), sizes[0]
    if rewards.features is not None or arms < 2 or blocks < MIN_BLOCKS or np.ptp(sizes):
        return None
    if log.trials is None and blocks > MAX_PLAIN_BLOCKS:
        return None
    index = np.argsort(rewards.arm, kind="stable").reshape(arms, blocks)
    rate, weight = rewards.rate[index], rewards.trials[index]
    # Rows that were sorted by their outcomes move together for that reason alone.
    by_trials = _sorted(weight) and np.diff(weight).all()
    if (_sorted(rate) or _sorted(log.reward[index])) and not by_trials:
        return None

    share, total = weight / weight.sum(0), weight.sum(1)
    level, residual = _two_way_fit(rate, weight)
    alone = rate - np.average(rate, 1, weight, keepdims=True)
    within, overall = (weight * residual**2).sum(), (weight * alone**2).sum()
    if within <= TINY * overall:
        return None
    f = (overall / within - 1) * (arms - 1)
    if special.fdtrc(blocks - 1, (arms - 1) * (blocks - 1), f) > LEVEL:
        return None
    # An arm whose share of the traffic moves is compared on less than all its trials.
    efficiency = (weight * (1 - share)).sum(1) / (total * (1 - total / total.sum()))
    noise = residual / np.sqrt(np.maximum((1 - share) * efficiency[:, None], TINY))
    adjusted = np.empty(index.size)
    adjusted[index] = level[:, None] + noise - np.average(noise, 1, weight, keepdims=True)
    reward = adjusted if rewards.are_means else adjusted * rewards.trials
    return replace(rewards, log=replace(log, reward=reward), raw=rewards)


def _sorted(table: np.ndarray) -> bool:
    steps = np.diff(table)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _two_way_fit(rate: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit (arms, blocks) by weighted least squares. Return each arm's mean, and the residuals."""
    if wide := len(rate) > rate.shape[1]:  # solve for the fewer effects
        rate, weight = rate.T, weight.T
    share = weight / weight.sum(0)
    centred = rate - (share * rate).sum(0)
    information = np.diag(weight.sum(1)) - weight @ share.T
    effect = np.zeros(len(rate))
    effect[1:] = np.linalg.solve(information[1:, 1:], (weight * centred).sum(1)[1:])
    residual = centred - effect[:, None] + effect @ share
    if wide:
        rate, weight, residual = rate.T, weight.T, residual.T
    return np.average(rate - residual, 1, weight.sum(0)), residual
