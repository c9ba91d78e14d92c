"""Tables whose rows are not separate trials, though each row on its own looks like some."""

import numpy as np
import pandas as pd

from bayesbandit.diagnostics.findings import Finding
from bayesbandit.offline.dispersion import TINY
from bayesbandit.offline.rewards import Rewards

MIN_ROWS = 3  # of an arm, to show running totals or a subtotal
# Rows that only grow are running totals if those explain them e² times as well as separate trials
# do. If they grow steadily from nothing, it takes as much to show that they are not.
LOG_RATIO = 2.0
STEADY = 3.0  # the largest increment over their lower quartile
# Fewer rows that fall steadily may well be segments in order of size.
MIN_FALLING = 7
# Rounding moves a mean of four digits, and so a subtotal, by less.
ROUNDING = 1e-3


def doubt(rewards: Rewards, override: str) -> Finding | None:
    """Object to rows that count the same trials twice, or that count how often a reward came."""
    if rewards.log.trials is None:
        return None
    columns = {"arm": rewards.arm, "n": rewards.trials, "total": rewards.rate * rewards.trials}
    rows = pd.DataFrame(columns | {"reward": rewards.log.reward})
    several = rows[np.bincount(rewards.arm)[rewards.arm] >= MIN_ROWS]
    if rewards.log.sd is None and _are_frequencies(rows):
        check = "frequencies"
        message = "Each arm has one row for each reward, so the trials look like how often it came."
        remedy = "Give each arm's successes and trials in one row, or its mean with --sd."
    elif _have_subtotals(several):
        check = "subtotals"
        message = "Each arm has a row that is the sum of its others, so its trials count twice."
        remedy = "Remove the rows of totals."
    elif _are_running(several, MIN_ROWS) or _are_running(several[::-1], MIN_FALLING):
        check = "running totals"
        message = "Each arm's rows look like running totals, which count a trial many times."
        remedy = "Give only each arm's latest row, or what each day added."
    else:
        return None
    remedy += f" If the rows are separate trials after all, give {override}."
    return Finding(check, message, remedy, bears_on_ranking=True)


def _are_frequencies(rows: pd.DataFrame) -> bool:
    values, arms = np.unique(rows["reward"]), rows["arm"].nunique()
    scale = len(values) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all()
    complete = arms > 1 and len(rows) == arms * len(values) and rows["n"].max() > values[-1]
    return bool(scale and complete and not rows.duplicated(["arm", "reward"]).any())


def _have_subtotals(rows: pd.DataFrame) -> bool:
    own = rows[["n", "total"]]
    whole = own.groupby(rows["arm"]).transform("sum")
    is_sum = np.isclose(2 * own, whole, [TINY, ROUNDING], 0).all(1)
    return bool(rows["total"].any() and rows["arm"].isin(rows["arm"][is_sum]).all())


def _are_running(rows: pd.DataFrame, min_steady: int) -> bool:
    """Compare the Normal likelihoods of the rows and of their increments, as separate trials."""
    own = rows[["n", "total"]]
    steps = own.groupby(rows["arm"]).diff().fillna(own)
    if rows.empty or (steps["n"] < 0).any() or (steps["total"][steps["n"] == 0] != 0).any():
        return False
    grew = steps["n"] > 0  # an arm that was paused repeats its row
    if 2 * grew.sum() <= len(rows):
        return False

    def log_likelihood(table: pd.DataFrame) -> float:
        """Integrate each arm's rate out, and take the likeliest variance."""
        sums = table.groupby(arm := rows["arm"][grew]).sum()
        expected = table["n"] * arm.map(sums["total"] / sums["n"])
        squares = ((table["total"] - expected) ** 2 / table["n"]).sum()
        sizes = np.log(table["n"]).sum() + np.log(sums["n"]).sum()
        return float(-sizes - (len(table) - len(sums)) * np.log(squares + TINY)) / 2

    added = steps["n"].groupby(rows["arm"])
    steady = (
        added.max() <= STEADY * added.quantile(0.25)
    ).all() and added.size().max() >= min_steady
    ratio = log_likelihood(steps[grew]) - log_likelihood(own[grew])
    return ratio > (-LOG_RATIO if steady else LOG_RATIO)
