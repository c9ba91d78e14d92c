"""How much a log's rows vary about their arms' fitted means, beside what their trials explain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

# Up to this ratio of variances, intervals are at most a tenth too narrow.
MAX_DISPERSION = 1.25
# The chance that some arm on its own is taken for overdispersed when none is.
LEVEL = 0.01
# Scoring settles in a few steps, unless a mean runs off to 0, where its rows count for nothing.
STEPS = 12
# Keeps quotients finite where an arm has no event, or where one row fixes its own mean.
TINY = 1e-12


class Family(NamedTuple):
    """A generalised linear model with its canonical link."""

    link: Callable[[np.ndarray], np.ndarray]
    mean: Callable[[np.ndarray], np.ndarray]
    variance: Callable[[np.ndarray], np.ndarray]


BINOMIAL = Family(special.logit, special.expit, lambda mean: np.maximum(mean * (1 - mean), TINY))
POISSON = Family(np.log, np.exp, lambda mean: np.maximum(mean, TINY))
NORMAL = Family(np.asarray, np.asarray, np.ones_like)


@dataclass(frozen=True)
class Dispersion:
    """The rows' residuals, weighted as they are in an arm's mean.

    Attributes
    ----------
    ratio, dof
        Their variance over the family's, and its degrees of freedom. Without any, the ratio is 1.
    some_arm
        Whether one arm's ratio is too high on its own evidence.
    variance, trials
        The family's variance for one trial, and a row's trials, each for a typical row.
    """

    ratio: float
    dof: int
    some_arm: bool
    variance: float
    trials: float

    @classmethod
    def of(
        cls,
        family: Family,
        arm: np.ndarray,
        rate: np.ndarray,
        trials: np.ndarray,
        context: np.ndarray | None,
        scale: np.ndarray | float = 1.0,
    ) -> Self:
        """Measure rows of a mean `rate` over `trials`. `scale` multiplies the family's variance."""
        mean, leverage = _fit(family, arm, rate, trials, context)
        unit = family.variance(mean)
        weight = trials * unit
        free = (1 - leverage) * (unit > TINY)
        # The ratio of the sandwich variance of an arm's mean to the model's variance of it.
        seen = np.bincount(arm, (trials * (rate - mean)) ** 2)
        expected = np.bincount(arm, parts := weight * scale * free)
        if not round(free.sum()):
            typical = np.average([unit * scale, trials], 1, weight)
            return cls(1.0, 0, False, *map(float, typical))
        # Satterthwaite's degrees of freedom. An arm's own allow for its mean, and for the fourth
        # cumulant by which a rare count's square varies more than a Normal's.
        dof = max(round(parts.sum() ** 2 / (parts @ (weight * scale))), 1)
        noise = np.bincount(arm, parts * (parts + (family is not NORMAL) / 2))
        own_dof = np.maximum(expected**2 / np.maximum(noise, TINY) - 1, 1)
        own = seen / np.maximum(expected, TINY)
        clear = special.chdtrc(own_dof, own * own_dof / MAX_DISPERSION) < LEVEL / len(own)
        typical = np.average([unit * scale, trials], 1, parts)
        return cls(float(seen.sum() / expected.sum()), dof, bool(clear.any()), *map(float, typical))

    @property
    def excessive(self) -> bool:
        """Whether the family is too sure.

        It takes no proof: a few days cannot give one, and would then name false winners.
        """
        return self.ratio > MAX_DISPERSION or self.some_arm

    @property
    def between(self) -> float:
        """The variance of the rows' own true rates: what explains the excess, or a slight one."""
        return self.variance * (max(self.ratio, MAX_DISPERSION) - 1) / self.trials


def _fit(
    family: Family,
    arm: np.ndarray,
    rate: np.ndarray,
    trials: np.ndarray,
    context: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's fitted mean and its leverage."""
    total = np.bincount(arm, trials)[arm]
    mean, leverage = np.bincount(arm, rate * trials)[arm] / total, trials / total
    if context is not None:
        for own in np.split(np.argsort(arm, kind="stable"), np.cumsum(np.bincount(arm))[:-1]):
            if len(own) and family.variance(mean[own[0]]) > TINY:
                fitted = _regression(family, rate[own], trials[own], context[own], mean[own])
                mean[own], leverage[own] = fitted
    return mean, leverage


def _regression(
    family: Family, rate: np.ndarray, trials: np.ndarray, context: np.ndarray, overall: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit one arm by iteratively reweighted least squares."""
    design = np.column_stack([np.ones(len(rate)), context])
    mean = (rate + overall) / 2
    predictor = family.link(mean)
    for _ in range(1 if family is NORMAL else STEPS):
        weight = trials * family.variance(mean)
        root = design @ np.linalg.pinv(design.T * weight @ design, TINY, hermitian=True)
        predictor = root @ (design.T @ (weight * predictor + trials * (rate - mean)))
        mean = family.mean(predictor)
    return mean, np.minimum(weight * np.einsum("ij,ij->i", root, design), 1)
