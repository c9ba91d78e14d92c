"""Refusing a log that does not cover what a bandit would do."""

from collections.abc import Sequence

import numpy as np

from bayesbandit.live.arms import Label
from bayesbandit.offline.decisions import LoggedDecisions
from bayesbandit.offline.intervals import interval

# The share of the policy's choices that may fall on arms which the log knows nothing about.
MAX_UNLOGGED_SHARE = 0.01
# Propensities that were rounded or estimated may move the mean weight this far from 1.
TOLERANCE = 0.05
FALSE_ALARMS = 1e-5  # the chance that a log with true propensities is refused
SUSPICION = 1e-3  # and that it is allowed for as if they were not


def check_logged(
    log: LoggedDecisions, labels: Sequence[Label], traffic: np.ndarray, weight: np.ndarray
) -> None:
    """Raise if much of a policy's `traffic` (arms,) goes to arms that the log never shows."""
    # An arm can be absent from a sparse log by chance, but then the weights still average 1.
    unlogged = np.where(np.bincount(log.arm, minlength=len(labels)), 0, traffic)
    if unlogged.sum() > MAX_UNLOGGED_SHARE and 1 - weight.mean() > unlogged.sum() / 2:
        raise ValueError(
            f"The bandit makes {unlogged.sum():.0%} of its choices among arms that the log never "
            f"shows, such as {labels[int(unlogged.argmax())]!r}. Remove them, or log them first."
        )


def are_off(weight: np.ndarray, highest: float) -> bool:
    """Say whether weights up to `highest` differ from an average of 1 by more than chance."""
    lower, upper = interval(weight, 0.0, highest, 1 - SUSPICION)
    return bool(lower > 1 or upper < 1)


def check_weights(weight: np.ndarray, highest: float) -> None:
    """Raise if weights up to `highest` that should average 1 are far from it, beyond chance."""
    if abs((mean := weight.mean()) - 1) <= TOLERANCE:
        return
    lower, upper = interval(weight, 0.0, highest, 1 - FALSE_ALARMS)
    found = f"The weights of the log's rows average {mean:.2g}, and should average 1."
    if upper < 1 - TOLERANCE:
        raise ValueError(
            f"{found} The bandit makes choices that had no chance in the log. Pass the arms that "
            "each row allowed as among=, or log with a floor."
        )
    if lower > 1 + TOLERANCE:
        raise ValueError(
            f"{found} The propensities are too small for these rows. Pass every decision, "
            "whatever its arm, with the propensity that `decide` gave it."
        )
