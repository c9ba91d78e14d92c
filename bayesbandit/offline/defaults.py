"""A built-in model and a weak prior for a log whose owner named neither."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special, stats

from bayesbandit.offline.features import DIGITS, centre_and_spread
from bayesbandit.offline.logs import Log

# Counts are Poisson only while their variance is within this factor of their mean. Revenue in
# cents is whole too, and a Poisson model would be far too sure of it.
DISPERSION = 1.25
# Counts with trials have no other built-in model, so they are refused only on strong evidence.
REFUSAL_P = 1e-3
# A prior is weakened if that raises the log's marginal likelihood by more than e^3, about 20.
CONFLICT = 3.0
# The strengths tried, as shares of one event: down to 1e-9, the rarest rate in a real log.
STRENGTHS = 0.5 ** np.arange(31)
# The lowest whole shape at which an Exponential's mean has a prior variance.
EXPONENTIAL_SHAPE = 3.0
# Ratings and percentages fit; a higher reward is an amount and not a category.
MAX_CATEGORIES = 101


def choose_model(log: Log) -> tuple[str, str]:
    """Return the name of the built-in model that suits the rewards, and the reason."""
    whole = bool(((log.reward >= 0) & (log.reward % 1 == 0)).all())
    size = 1 if log.trials is None else log.trials
    if whole and np.all((log.reward <= size) & (size % 1 == 0)):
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
        chi_square, freedom = _dispersion(log) if whole else (0.0, 0)
        if freedom and 1 / DISPERSION <= chi_square / freedom <= DISPERSION:
            return "gamma_poisson", "rewards are counts that vary as a Poisson's do"
        return "gaussian", "rewards are numbers of unknown spread"

    remedy = "Give one row for each event and no --trials, or name a --model."
    if not whole:
        row = int(((log.reward < 0) | (log.reward % 1 != 0)).argmax())
        raise ValueError(
            f"With --trials a reward is a count, but data row {row + 1} has "
            f"{log.reward[row]:g}. {remedy}"
        )
    if log.context is not None:
        raise ValueError(f"No built-in model takes counts with both exposure and context. {remedy}")
    chi_square, freedom = _dispersion(log)
    if chi_square > DISPERSION * freedom > 0 and stats.chi2.sf(chi_square, freedom) < REFUSAL_P:
        raise ValueError(
            f"The counts vary {chi_square / freedom:.3g} times as much as Poisson counts would, "
            f"so gamma_poisson would be too sure. {remedy}"
        )
    return "gamma_poisson", "rewards are taken for counts of events, and trials for their exposure"


def weak_prior(name: str, log: Log, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings that centre the built-in model `name` on all arms' rewards together."""
    if name in ("gaussian", "linear"):
        return dict(zip(("mean", "scale"), centre_and_spread(log.reward), strict=True))
    if name == "gaussian_known_sigma":  # sigma is known to the user alone
        return dict(zip(("mean", "sd"), centre_and_spread(log.reward), strict=True))
    # The prior stays valid whatever the rewards, so that the bandit can refuse a bad one by row.
    log = replace(log, reward=np.maximum(log.reward, 0))
    total, size = _totals(log)
    if name == "gamma_exponential":
        rate = (EXPONENTIAL_SHAPE - 1) * (log.reward.mean() or 1.0)
        return {"shape": EXPONENTIAL_SHAPE, "rate": _rounded(rate)}
    if name == "gamma_poisson":
        mean = (total.sum() + 1) / (size.sum() or 1.0)
        shape, rate = _weakened(1.0, 1 / mean, _poisson_evidence, total, size)
        return {"shape": shape, "rate": rate}
    if name == "dirichlet_categorical":
        return _categorical_prior(log, max(2, np.size(given.get("scores", 0))))
    total = np.minimum(total, size)
    share = (total.sum() + 1) / (size.sum() + 2)
    if name == "logistic":
        return {"rate": _rounded(share) if share < 0.5 else 1 - _rounded(1 - share)}
    # Worth one event of the rarer kind: Beta(1, 1) would favour arms that were seldom shown.
    rarer = min(share, 1 - share)
    a, b = _weakened(share / rarer, (1 - share) / rarer, _binomial_evidence, total, size)
    return {"a": a, "b": b}


def _totals(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Return each arm's sum of rewards and of trials."""
    return np.bincount(log.arm.codes, log.reward), np.bincount(log.arm.codes, log.trials) * 1.0


def _dispersion(log: Log) -> tuple[float, int]:
    """Return Pearson's chi-square of Poisson counts about their arms' rates, and its freedom."""
    total, size = _totals(log)
    rate = total / np.where(size, size, 1)
    expected = rate[log.arm.codes] * (1 if log.trials is None else log.trials)
    some = expected > 0
    chi_square = ((log.reward[some] - expected[some]) ** 2 / expected[some]).sum()
    return float(chi_square), int(some.sum() - np.count_nonzero(total))


def _weakened(
    a: float, b: float, evidence: Callable[..., np.ndarray], total: np.ndarray, size: np.ndarray
) -> tuple[float, float]:
    """Scale a prior down, keeping its mean, until it no longer fights arms far from that mean."""
    fit = np.array([evidence(a * k, b * k, total, size).sum() for k in STRENGTHS])
    strength = STRENGTHS[(fit >= fit.max() - CONFLICT).argmax()]
    return _rounded(a * strength), _rounded(b * strength)


def _binomial_evidence(a: float, b: float, total: np.ndarray, size: np.ndarray) -> np.ndarray:
    return special.betaln(a + total, b + size - total) - special.betaln(a, b)


def _poisson_evidence(a: float, b: float, total: np.ndarray, size: np.ndarray) -> np.ndarray:
    gain = special.gammaln(a + total) - special.gammaln(a)
    return gain + a * np.log(b) - (a + total) * np.log(b + size)


def _categorical_prior(log: Log, at_least: int) -> dict[str, Any]:
    """Spread one observation for each category as the pooled rewards are spread."""
    counts = np.bincount(np.minimum(log.reward, MAX_CATEGORIES - 1).astype(int), None, at_least) + 1
    return {"concentration": [_rounded(x) for x in len(counts) * counts / counts.sum()]}


def _rounded(x: float) -> float:
    return float(f"{x:.{DIGITS}g}")
