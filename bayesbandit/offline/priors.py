"""A weak prior for a built-in model, centred on a log."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayesbandit.models import VARIANCE_SHAPE
from bayesbandit.offline.dispersion import NORMAL
from bayesbandit.offline.logs import Log
from bayesbandit.offline.rewards import Rewards

# Significant digits of a spread: enough to centre a prior, and few enough to read and to retype.
DIGITS = 3
# The posterior probability that the credible set holds the best arm. A set of one names a winner.
CREDIBLE_LEVEL = 0.95
# With this many rewards for each arm, the prior moves a variance by 3% at most.
MANY_REWARDS = 100
# A prior is weakened if that raises the marginal likelihood by more than e^3, about 20.
MAX_LOG_BAYES_FACTOR = 3.0
# The prior weights tried, in pseudo-events: down to 1e-9, the rarest rate in a real log.
PRIOR_WEIGHTS = 0.5 ** np.arange(31)
# The lowest whole shape at which an Exponential's mean has a prior variance.
EXPONENTIAL_SHAPE = 3.0
# Ratings and percentages fit; a higher reward is an amount and not a category.
MAX_CATEGORIES = 101


def weak_prior(name: str, rewards: Rewards, given: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """Return settings that centre the built-in model `name` on all arms' rewards together."""
    log = rewards.log
    if name in ("gaussian", "linear"):
        mean, sd = _moments(rewards)
        if log.sd is None and len(log.reward) < MANY_REWARDS * len(log.arm.categories):
            sd = max(sd, _row_scale(rewards))
        return dict(zip(("mean", "scale"), _rounded_alike(mean, sd), strict=True))
    if name == "gaussian_known_sigma":  # sigma is known to the user alone
        return dict(zip(("mean", "sd"), _rounded_alike(*_moments(rewards)), strict=True))
    if name.endswith(("_means", "_totals")):
        return _correlated_prior(rewards)
    # The prior stays valid whatever the rewards, so that the bandit can refuse a bad one by row.
    log = replace(log, reward=np.maximum(log.reward, 0))
    total, trials = _totals(log)
    if name == "gamma_exponential":
        rate = (EXPONENTIAL_SHAPE - 1) * (log.reward.mean() or 1.0)
        return {"shape": EXPONENTIAL_SHAPE, "rate": _rounded(rate)}
    mean = (total.sum() + 1) / (trials.sum() or 1.0)
    if name.startswith("negative_binomial"):
        return {"mean": _rounded(mean), **_spread(rewards, mean)}
    if name == "gamma_poisson":
        shape, rate = _weakened(1.0, 1 / mean, _poisson_log_evidence, total, trials)
        return {"shape": shape, "rate": rate}
    if name == "dirichlet_categorical":
        return _categorical_prior(log, max(2, np.size(given.get("scores", 0))))
    total = np.minimum(total, trials)
    pooled = (total.sum() + 1) / (trials.sum() + 2)
    rate = _rounded(pooled) if pooled < 0.5 else 1 - _rounded(1 - pooled)
    if name == "logistic":
        return {"rate": rate}
    if name.startswith("beta_binomial"):
        return {"rate": rate, **_spread(rewards, pooled * (1 - pooled))}
    # Worth one event of the rarer kind: Beta(1, 1) would favour arms that were seldom shown.
    rarer = min(pooled, 1 - pooled)
    a, b = _weakened(pooled / rarer, (1 - pooled) / rarer, _binomial_log_evidence, total, trials)
    return {"a": a, "b": b}


def _totals(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Return each arm's sum of rewards and of trials."""
    return np.bincount(log.arm.codes, log.reward), np.bincount(log.arm.codes, log.trials) * 1.0


def _moments(rewards: Rewards) -> tuple[float, float]:
    """Return the mean and the sd of all single rewards."""
    log = rewards.log
    if log.sd is None:
        return float(log.reward.mean()), _sd(log.reward)
    variance = _sd(log.reward, rewards.trials) ** 2 + rewards.within.mean()
    return float(np.average(log.reward, weights=log.trials)), float(variance**0.5)


def _sd(x: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the sd, which is 0 for equal numbers however their mean is rounded."""
    return float(np.sqrt(np.cov(x, ddof=0, aweights=weights))) if x.min() < x.max() else 0.0


def _row_scale(rewards: Rewards) -> float:
    """Return a `scale` from how rows of equal weight vary about their arms' fits."""
    found = rewards.beside(NORMAL, np.ones(len(rewards.arm)))
    return _calibrated(found.ratio if found.dof else _sd(rewards.rate) ** 2, found.dof)


def _calibrated(variance: float, dof: int) -> float:
    """Return the `scale` at which the posterior is as wide as Student's t for this estimate.

    The prior counts as rows, but its scale comes from the very rows that follow it. Left at their
    sd, it would name a false winner from a few days twice as often as it says.
    """
    widening = special.stdtrit(max(dof, 1), CREDIBLE_LEVEL) / special.ndtri(CREDIBLE_LEVEL)
    return float(((VARIANCE_SHAPE + 0.5) * variance) ** 0.5 * widening)


def _correlated_prior(rewards: Rewards) -> dict[str, ArrayLike]:
    """Split the variance of a reward into its own and its row's. If unknown, all is its row's."""
    rate = rewards.rate
    if rewards.family is None:
        correlation, scale = 1.0, _row_scale(rewards)
    else:
        found = rewards.dispersion
        variance = found.variance + found.between
        correlation, scale = found.between / variance, _calibrated(variance, found.dof)
    mean = float(np.average(rate, weights=rewards.trials))
    mean, scale = _rounded_alike(mean, max(scale, _sd(rate, rewards.trials)))
    return {"mean": mean, "scale": scale, "correlation": _rounded(correlation)}


def _spread(rewards: Rewards, slope: float) -> dict[str, ArrayLike]:
    """Return the sd of the rows' own rates on the link's scale, on which a rate has this slope."""
    return {"spread": _rounded(rewards.dispersion.between**0.5 / slope)} if rewards.family else {}


def _weakened(
    a: float,
    b: float,
    log_evidence: Callable[[float, float, np.ndarray, np.ndarray], np.ndarray],
    total: np.ndarray,
    trials: np.ndarray,
) -> tuple[float, float]:
    """Scale a prior down, keeping its mean, until there is no prior-data conflict."""
    fit = np.array([log_evidence(a * k, b * k, total, trials).sum() for k in PRIOR_WEIGHTS])
    weight = PRIOR_WEIGHTS[(fit >= fit.max() - MAX_LOG_BAYES_FACTOR).argmax()]
    return _rounded(a * weight), _rounded(b * weight)


def _binomial_log_evidence(a: float, b: float, total: np.ndarray, trials: np.ndarray) -> np.ndarray:
    return special.betaln(a + total, b + trials - total) - special.betaln(a, b)


def _poisson_log_evidence(a: float, b: float, total: np.ndarray, trials: np.ndarray) -> np.ndarray:
    gain = special.gammaln(a + total) - special.gammaln(a)
    return gain + a * np.log(b) - (a + total) * np.log(b + trials)


def _categorical_prior(log: Log, min_categories: int) -> dict[str, ArrayLike]:
    """Spread one observation for each category as the pooled rewards are spread."""
    category = np.minimum(log.reward, MAX_CATEGORIES - 1).astype(int)
    counts = np.bincount(category, minlength=min_categories) + 1
    return {"concentration": [_rounded(x) for x in len(counts) * counts / counts.sum()]}


def _rounded(x: float) -> float:
    return float(f"{x:.{DIGITS}g}")


def _rounded_alike(mean: float, sd: float) -> tuple[float, float]:
    """Round both to the digits of the sd. Numbers that do not vary get their magnitude as sd."""
    sd = sd or abs(mean) or 1.0
    places = DIGITS - 1 - int(np.floor(np.log10(sd)))
    return round(mean, places), round(sd, places)
