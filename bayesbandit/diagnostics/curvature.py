"""Do the rewards curve with a feature in a way that the model does not follow?"""

from collections.abc import Iterator

import numpy as np

from bayesbandit.diagnostics import text
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

MARGIN = 1.1  # over the highest score of any replicate, arm and feature
REMEDY = "Add the feature's square to the context, or cut it into categories."


def numeric(context: Array) -> Array:
    """Return the features that take more than two values, as no others can show curvature."""
    low, high = context.min(1, keepdims=True), context.max(1, keepdims=True)
    return np.flatnonzero(((low < context) & (context < high)).any(1))


def check(snapshot: Snapshot, rows: Rows, replicates: Array, features: Array) -> Iterator[Finding]:
    """Correlate each arm's residuals with each feature's distance from its median."""
    assert rows.context is not None
    rewards, arms = np.vstack([rows.reward, replicates]), np.unique(rows.arm)
    scores = np.zeros((len(rewards), len(arms), len(features)))
    for i, arm in enumerate(arms):
        own = rows.arm == arm
        x, residual = rows.context[features][:, own], rewards[:, own] - rewards[:, own].mean(0)
        distance = abs(x - np.median(x, axis=1, keepdims=True))
        distance -= distance.mean(1, keepdims=True)
        residual -= residual.mean(1, keepdims=True)
        with np.errstate(all="ignore"):
            # Scaled by the residuals' own size, so that a wrong spread does not pass for a curve.
            scores[:, i] = abs(residual @ distance.T) / np.sqrt(residual**2 @ distance.T**2)
    scores[~np.isfinite(scores)] = 0
    highest = scores[0].max(1)
    worst = [i for i in np.argsort(-highest) if highest[i] > MARGIN * scores[1:].max()]
    if worst:
        labels = tuple(snapshot.arms.labels[arm] for arm in arms[worst])
        index = int(features[scores[0, worst[0]].argmax()])
        name = snapshot.features.names[index] if snapshot.features.names else index
        message = (
            f"The model misses a curve: for {text.listed(labels)} its errors depend on the "
            f"context, most of all on feature {name!r}."
        )
        yield Finding("curvature", message, REMEDY, labels)
