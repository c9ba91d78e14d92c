"""Is each arm's mean reward what the posterior expects of these rows?

If it is not, either the model cannot follow the arm, or earlier rewards were different.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from bayesbandit.diagnostics import drift, text
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.observations import MIN_OBSERVATIONS, ratio
from bayesbandit.diagnostics.residuals import Residuals
from bayesbandit.live.snapshot import Snapshot

LEVEL = 5e-4  # the chance of a false alarm, for all arms together

OWN_TERM = (
    "The model ties the arms together more than their rewards allow. Give each arm a term of its "
    "own, such as an offset that is indexed by [arm]."
)
OWN_MEAN = (
    "Unless the prior is too firm, which check_prior() shows, use a likelihood whose mean follows "
    "the rewards' whatever their shape: bb.models.gaussian, bb.models.linear or dist.Gamma."
)


def check(snapshot: Snapshot, residuals: Residuals) -> Iterator[Finding]:
    """Compare each arm's sum of residuals with its standard error."""
    model, counts = snapshot.require_model(), residuals.counts
    sums = residuals.gaps * counts
    variance = (residuals.errors * counts) ** 2 + residuals.doubt
    if model.support.integer:  # a few rare events are far from Normal
        variance = variance + abs(sums)
    testable = counts >= MIN_OBSERVATIONS
    z = testable * ratio(abs(sums), np.sqrt(variance))
    limit = -ndtri(LEVEL / 2 / max(testable.sum(), 1))
    if not (worst := [arm for arm in np.argsort(-z) if z[arm] > limit]):
        return
    arm, labels = worst[0], tuple(snapshot.arms.labels[arm] for arm in worst)
    mean = residuals.sums(residuals.rewards)[arm] / counts[arm]
    seen, expected = text.numbers(mean, mean - residuals.gaps[arm])
    if snapshot.posterior.count[arm, 0] - counts[arm] >= MIN_OBSERVATIONS:
        message = (
            f"the recent mean of arm {labels[0]!r} is {seen}, where all its rewards so far predict "
            f"{expected}."
        )
        unsure = (
            "If the model cannot follow the arm, it looks the same: diagnose(log=) tells which."
        )
        yield drift.finding(f"{message} {unsure}", labels, "the recent rows", True)
        return
    others = f" The same holds for {text.listed(labels[1:])}." if labels[1:] else ""
    message = (
        f"The model misses the mean reward of arm {labels[0]!r}: it is {seen}, where the model "
        f"expects {expected}.{others}"
    )
    remedy = OWN_MEAN if model.independent else OWN_TERM
    yield Finding("level", message, remedy, labels, bears_on_ranking=True)
