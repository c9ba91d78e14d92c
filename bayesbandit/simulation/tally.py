"""Statistics of some runs, which combine without cancellation."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesbandit.simulation.block import Window


@dataclass
class Tally:
    """A `Window` for all steps, in float64, with each run's regret in the order of the runs."""

    runs: int
    means: np.ndarray
    scatters: np.ndarray
    pulls: np.ndarray
    arm_regret: np.ndarray
    regrets: list[np.ndarray]

    @classmethod
    def of(cls, windows: list[Window], regret: np.ndarray, steps: int) -> Self:
        """Join the windows of one block."""
        return cls(
            len(regret),
            np.hstack([window.means for window in windows], dtype=float)[:, :steps],
            np.hstack([window.scatters for window in windows], dtype=float)[:, :steps],
            sum(np.asarray(window.pulls, float) for window in windows),  # type: ignore[arg-type]
            sum(np.asarray(window.arm_regret, float) for window in windows),  # type: ignore[arg-type]
            [regret],
        )

    def add(self, other: Self) -> None:
        """Take in later runs, by the pairwise update of Chan, Golub and LeVeque."""
        gap, share = other.means - self.means, other.runs / (self.runs + other.runs)
        self.means += share * gap
        self.scatters += other.scatters + self.runs * share * gap**2
        self.runs += other.runs
        self.pulls += other.pulls
        self.arm_regret += other.arm_regret
        self.regrets += other.regrets

    @property
    def errors(self) -> np.ndarray:
        """The standard errors of `means`. One run has none."""
        return np.sqrt(self.scatters / (self.runs * (self.runs - 1) or np.nan))
