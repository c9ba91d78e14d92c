"""Statistics of some runs, which combine without cancellation."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from bayesbandit.numerics.arrays import Array
from bayesbandit.simulation.block import Window


@dataclass
class Tally:
    """A `Window` for all steps, in float64, with each run's regret in the order of the runs."""

    runs: int
    means: np.ndarray
    sums_of_squares: np.ndarray
    pulls: np.ndarray
    arm_regret: np.ndarray
    regrets: list[np.ndarray]
    extremes: np.ndarray

    @classmethod
    def of(cls, windows: list[Window], regret: np.ndarray, steps: int) -> Self:
        """Join the windows of one block."""
        return cls(
            len(regret),
            np.hstack([window.means for window in windows], dtype=float)[:, :steps],
            np.hstack([window.sums_of_squares for window in windows], dtype=float)[:, :steps],
            reduce(np.add, (np.array(window.pulls, float) for window in windows)),
            reduce(np.add, (np.array(window.arm_regret, float) for window in windows)),
            [regret],
            _extremes([window.extremes for window in windows]),
        )

    def add(self, other: Self) -> None:
        """Take in later runs, by the pairwise update of Chan, Golub and LeVeque."""
        gap, share = other.means - self.means, other.runs / (self.runs + other.runs)
        self.means += share * gap
        self.sums_of_squares += other.sums_of_squares + self.runs * share * gap**2
        self.runs += other.runs
        self.pulls += other.pulls
        self.arm_regret += other.arm_regret
        self.regrets += other.regrets
        self.extremes = _extremes([self.extremes, other.extremes])

    @property
    def errors(self) -> np.ndarray:
        """The standard errors of `means`. One run has none."""
        return np.sqrt(self.sums_of_squares / (self.runs * (self.runs - 1) or np.nan))


def _extremes(parts: list[Array]) -> np.ndarray:
    """Keep the lowest reward, the highest, and one that is no whole number."""
    x = np.sort(np.hstack(parts, dtype=float))
    return np.hstack([x[:1], x[-1:], x[x != np.floor(x)][:1]])
