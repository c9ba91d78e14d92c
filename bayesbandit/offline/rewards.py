"""What kind of rewards a log has, for the choice of a model and of its prior."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesbandit.errors import RowError
from bayesbandit.live.features import Features
from bayesbandit.offline.dispersion import BINOMIAL, NORMAL, POISSON, TINY, Dispersion, Family
from bayesbandit.offline.logs import Log


@dataclass
class Rewards:
    """A log, and the encoding of its context if it has one.

    Attributes
    ----------
    are_means
        Whether a reward is the mean of its trials, and not their sum.
    raw
        The rewards as they were read, if these are `paired`.
    """

    log: Log
    features: Features | None = None
    are_means: bool = False
    raw: "Rewards | None" = None

    def either(self, plain: str, contextual: str) -> str:
        """Return the one of two models that suits the context."""
        return plain if self.features is None else contextual

    @cached_property
    def context(self) -> np.ndarray | None:
        """What the model sees: (rows, features)."""
        return None if self.features is None else self.features.encode(self.log.context)

    @cached_property
    def arm(self) -> np.ndarray:
        return self.log.arm.codes.astype(np.intp)

    @cached_property
    def trials(self) -> np.ndarray:
        return np.ones(len(self.arm)) if self.log.trials is None else self.log.trials

    @cached_property
    def rate(self) -> np.ndarray:
        """Each row's reward for one trial."""
        return self.log.reward if self.are_means else self.log.reward / self.trials

    @cached_property
    def not_counts(self) -> np.ndarray:
        return (self.log.reward < 0) | (self.log.reward != np.floor(self.log.reward))

    @cached_property
    def family(self) -> Family | None:
        """The family that says how much a row would vary by chance, if the log implies one."""
        if self.raw is not None:
            return self.raw.family
        if self.log.sd is not None:
            return NORMAL
        if self.are_means or self.not_counts.any():
            return None
        successes = (self.log.reward <= self.trials) & (self.trials == np.floor(self.trials))
        return BINOMIAL if successes.all() else POISSON

    @cached_property
    def within(self) -> np.ndarray:
        """Each arm's variance by its rows' sds, or that of all arms where it has none."""
        assert self.log.sd is not None
        if self.log.sd[row := int((self.log.sd < 0).argmax())] < 0:
            raise RowError("The sd in ", row, f" is {self.log.sd[row]:g}, and cannot be negative.")
        dof = np.bincount(self.arm, own := np.maximum(self.trials - 1, 0))
        squares = np.bincount(self.arm, own * np.nan_to_num(self.log.sd) ** 2)
        pooled = squares.sum() / (dof.sum() or 1) or self.rate.var() * TINY or 1.0
        return np.divide(squares, dof, out=np.full(len(dof), pooled), where=squares > 0)

    @cached_property
    def dispersion(self) -> Dispersion:
        """How the rows vary beside their `family`."""
        assert self.family is not None
        scale = 1.0 if self.log.sd is None else self.within[self.arm]
        return self.beside(self.family, self.trials, scale)

    def beside(
        self, family: Family, trials: np.ndarray, scale: np.ndarray | float = 1.0
    ) -> Dispersion:
        """Measure the rows against any family. Pairing has used up one arm's degrees of freedom."""
        found = Dispersion.of(family, self.arm, self.rate, trials, self.context, scale)
        left = 1 - 1 / len(self.log.arm.categories)
        return found if self.raw is None else replace(found, dof=math.ceil(found.dof * left))

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The position of each distinct row's first copy, and its number of copies."""
        columns = [self.arm, self.log.reward, self.log.trials, self.log.sd]
        columns += [] if self.log.context is None else [x for _, x in self.log.context.items()]
        table = pd.DataFrame({i: x for i, x in enumerate(columns) if x is not None}, copy=False)
        group = table.groupby(list(table), sort=False, dropna=False).ngroup().to_numpy()
        return np.unique(group, return_index=True, return_counts=True)[1:]
