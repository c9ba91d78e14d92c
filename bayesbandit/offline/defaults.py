"""A built-in model and a weak prior for a log whose owner named neither."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from bayesbandit.offline.features import DIGITS, mean_and_sd
from bayesbandit.offline.logs import Log

# Counts are Poisson only while their variance is within this factor of their mean. Revenue in
# cents is whole too, and a Poisson model would be far too sure of it.
MAX_DISPERSION = 1.25
# Counts with trials have no other built-in model, so overdispersion must be this significant.
OVERDISPERSION_P_VALUE = 1e-3
# A prior is weakened if that raises the marginal likelihood by more than e^3, about 20.
MAX_LOG_BAYES_FACTOR = 3.0
# The prior weights tried, in pseudo-events: down to 1e-9, the rarest rate in a real log.
PRIOR_WEIGHTS = 0.5 ** np.arange(31)
# The lowest whole shape at which an Exponential's mean has a prior variance.
EXPONENTIAL_SHAPE = 3.0
# Ratings and percentages fit; a higher reward is an amount and not a category.
MAX_CATEGORIES = 101


def choose_model(log: Log) -> tuple[str, str]:
    """Return the name of the built-in model that suits the rewards, and the reason."""
    are_counts = bool(((log.reward >= 0) & (log.reward % 1 == 0)).all())
    trials = 1 if log.trials is None else log.trials
    if are_counts and np.all((log.reward <= trials) & (trials % 1 == 0)):
        reason = "rewards are 0 or 1" if log.trials is None else "rewards are successes in trials"
        return "beta_bernoulli" if log.context is None else "logistic", reason
    if log.trials is None:
        if len(log.reward) == len(log.arm.categories):
            raise ValueError(
                "Each arm has one row, which cannot tell a difference from noise. Give one row for "
                "each event, or counts with --trials."
            )
        if log.context is not None:
            return "linear", "rewards are numbers with a context"
        chi_square, dof = _pearson_chi_square(log) if are_counts else (0.0, 0)
        if dof and 1 / MAX_DISPERSION <= chi_square / dof <= MAX_DISPERSION:
            return "gamma_poisson", "rewards are counts that vary as a Poisson's do"
        return "gaussian", "rewards are numbers of unknown spread"

    remedy = "Give one row for each event and no --trials, or name a --model."
    if not are_counts:
        row = int(((log.reward < 0) | (log.reward % 1 != 0)).argmax())
        raise ValueError(
            f"With --trials a reward is a count, but data row {row + 1} has "
            f"{log.reward[row]:g}. {remedy}"
        )
    if log.context is not None:
        raise ValueError(f"No built-in model takes counts with both exposure and context. {remedy}")
    chi_square, dof = _pearson_chi_square(log)
    if (
        chi_square > MAX_DISPERSION * dof > 0
        and stats.chi2.sf(chi_square, dof) < OVERDISPERSION_P_VALUE
    ):
        raise ValueError(
            f"The counts vary {chi_square / dof:.3g} times as much as Poisson counts would, "
            f"so gamma_poisson would be too sure. {remedy}"
        )
    return "gamma_poisson", "rewards are taken for counts of events, and trials for their exposure"


def weak_prior(name: str, log: Log, given: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """Return settings that centre the built-in model `name` on all arms' rewards together."""
    if name in ("gaussian", "linear"):
        return dict(zip(("mean", "scale"), mean_and_sd(log.reward), strict=True))
    if name == "gaussian_known_sigma":  # sigma is known to the user alone
        return dict(zip(("mean", "sd"), mean_and_sd(log.reward), strict=True))
    # The prior stays valid whatever the rewards, so that the bandit can refuse a bad one by row.
    log = replace(log, reward=np.maximum(log.reward, 0))
    total, trials = _totals(log)
    if name == "gamma_exponential":
        rate = (EXPONENTIAL_SHAPE - 1) * (log.reward.mean() or 1.0)
        return {"shape": EXPONENTIAL_SHAPE, "rate": _rounded(rate)}
    if name == "gamma_poisson":
        mean = (total.sum() + 1) / (trials.sum() or 1.0)
        shape, rate = _weakened(1.0, 1 / mean, _poisson_log_evidence, total, trials)
        return {"shape": shape, "rate": rate}
    if name == "dirichlet_categorical":
        return _categorical_prior(log, max(2, np.size(given.get("scores", 0))))
    total = np.minimum(total, trials)
    pooled = (total.sum() + 1) / (trials.sum() + 2)
    if name == "logistic":
        return {"rate": _rounded(pooled) if pooled < 0.5 else 1 - _rounded(1 - pooled)}
    # Worth one event of the rarer kind: Beta(1, 1) would favour arms that were seldom shown.
    rarer = min(pooled, 1 - pooled)
    a, b = _weakened(pooled / rarer, (1 - pooled) / rarer, _binomial_log_evidence, total, trials)
    return {"a": a, "b": b}


def _totals(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Return each arm's sum of rewards and of trials."""
    return np.bincount(log.arm.codes, log.reward), np.bincount(log.arm.codes, log.trials) * 1.0


def _pearson_chi_square(log: Log) -> tuple[float, int]:
    """Return Pearson's chi-square about each arm's Poisson rate, and its degrees of freedom."""
    total, trials = _totals(log)
    rate = total / np.where(trials, trials, 1)
    expected = rate[log.arm.codes] * (1 if log.trials is None else log.trials)
    positive = expected > 0
    chi_square = ((log.reward[positive] - expected[positive]) ** 2 / expected[positive]).sum()
    return float(chi_square), int(positive.sum() - np.count_nonzero(total))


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
