"""What a simulation found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandit.live.arms import Label
from bayesbandit.simulation.tally import Tally

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CURVES = ("reward", "optimal", "regret")


@dataclass(eq=False, repr=False)
class Result:
    """The outcome of `simulate`.

    Attributes
    ----------
    data
        Means over the runs. By (bandit, step), each with a standard error in `..._se`: `reward`,
        `optimal` (the share of choices of an arm that is best or tied for best) and cumulative
        `regret`. By (bandit, arm): `pulls`; `arm_regret`, which adds up to the regret; and their
        ratio `gap`, the regret of one pull. By (bandit, run): `total_regret`.
    """

    data: xr.Dataset

    @classmethod
    def of(
        cls,
        tallies: dict[str, Tally],
        arms: list[Label],
        attrs: dict[str, object],
        bound: float | None,
    ) -> Self:
        """Label the statistics of a simulation.

        Parameters
        ----------
        tallies
            Each bandit's statistics, by its name.
        arms
            The labels of the arms.
        attrs
            The settings to record in `data.attrs`.
        bound
            The Lai-Robbins constant, or None.
        """
        each = list(tallies.values())
        means, errors = np.stack([t.means for t in each], 1), np.stack([t.errors for t in each], 1)
        runs, by_step, by_arm = each[0].runs, ("bandit", "step"), ("bandit", "arm")
        pulls = np.stack([t.pulls for t in each]) / runs
        arm_regret = np.stack([t.arm_regret for t in each]) / runs
        variables = {
            **{name: (by_step, x) for name, x in zip(CURVES, means, strict=True)},
            **{f"{name}_se": (by_step, x) for name, x in zip(CURVES, errors, strict=True)},
            "total_regret": (("bandit", "run"), np.stack([np.hstack(t.regrets) for t in each])),
            "pulls": (by_arm, pulls),
            "arm_regret": (by_arm, arm_regret),
            "gap": (by_arm, arm_regret / np.where(pulls > 0, pulls, np.nan)),
        }
        coords = {
            "bandit": pd.Index(list(tallies), dtype=object, tupleize_cols=False),
            "step": pd.RangeIndex(1, means.shape[-1] + 1),
            "run": pd.RangeIndex(runs),
            "arm": pd.Index(arms, dtype=None if all(type(a) is int for a in arms) else object),
        }
        attrs = attrs if bound is None else attrs | {"lai_robbins": bound}
        return cls(xr.Dataset(variables, coords, attrs))

    def summary(self) -> pd.DataFrame:
        """Tabulate by bandit: the final `regret` and `regret_se`; mean `reward` and `optimal`."""
        last = {name: self.data[name].values[:, -1] for name in ("regret", "regret_se")}
        means = {name: self.data[name].values.mean(1) for name in ("reward", "optimal")}
        return pd.DataFrame(last | means, self.data.indexes["bandit"])

    def plot(self) -> "Figure":
        """Draw the three curves with bands of two standard errors, and each arm's regret."""
        from bayesbandit.simulation.plot import plot

        return plot(self.data)

    def __repr__(self) -> str:
        sizes = self.data.sizes
        return f"Result of {sizes['run']:,} runs of {sizes['step']:,} steps\n{self.summary()!r}"
