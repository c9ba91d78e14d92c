"""Intervals for weighted means of rewards, which are skewed when rewards or matches are rare."""

import numpy as np
from scipy import stats


def interval(terms: np.ndarray, lowest: float, highest: float, level: float) -> list[float]:
    """Bound the expected value of independent `terms`.

    Each bound is a quantile of the Bayesian bootstrap's mean after one more term, `lowest` or
    `highest`, has been added for the rare row that the log may have missed. For terms of 0 and 1
    that is the Clopper-Pearson interval, and with many terms it becomes mean ± z se. The quantile
    comes from the bootstrap's first three moments, which have a closed form.
    """
    if lowest == highest:
        return [np.nan, np.nan]
    tail = (1 - level) / 2
    return [
        _quantile(np.append(terms, lowest), tail),
        _quantile(np.append(terms, highest), 1 - tail),
    ]


def _quantile(terms: np.ndarray, q: float) -> float:
    n, mean, spread = len(terms), terms.mean(), terms.std()
    if spread == 0:
        return float(mean)
    z = (terms - mean) / spread
    skew = 2 * np.sqrt(n + 1) / (n + 2) * np.mean(z * z * z)
    bound = stats.pearson3.ppf(q, skew, mean, spread / np.sqrt(n + 1))
    return float(np.clip(bound, terms.min(), terms.max()))
