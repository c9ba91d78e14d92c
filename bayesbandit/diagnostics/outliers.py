"""Is any reward, in any row, far beyond all that the model predicts?"""

from typing import NamedTuple

import numpy as np

from bayesbandit.diagnostics import predictive
from bayesbandit.diagnostics.observations import ratio
from bayesbandit.diagnostics.ranking import FEW
from bayesbandit.diagnostics.residuals import Replicates, Residuals
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.model import Latents
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

SUSPECTS = 256  # the least likely rows, which are replicated to see how far out they are
BEYOND = 1.5  # times the farthest of all replicates
APART = 5.0  # times as far out as all but a few other rewards
LEVEL = 3e-4  # the chance that any row of a sound model is taken for an outlier
IN_TAIL = 200  # replicates from which the tail is extended
DECILE_RANGE = 2.56  # sds between a Normal's first and last decile


class Outliers(NamedTuple):
    """Some `rows`, the farthest first.

    `excess` is what each adds to its arm's total beyond a typical reward. It is 0 unless the row
    stands apart from the other rewards, as those in a long tail do not.
    """

    rows: Rows
    excess: Array


def find(
    snapshot: Snapshot,
    latents: Latents,
    rows: Rows,
    sample: Replicates,
    residuals: Residuals,
    generator: np.random.Generator,
) -> Outliers | None:
    """Search `rows` of the arms in `sample`, which says how far predictions reach."""
    model, n_arms, arm = snapshot.require_model(), len(snapshot.arms.labels), sample.rows.arm
    sizes = np.bincount(arm, minlength=n_arms)
    suspects = Replicates.of(model, latents, _suspects(snapshot, latents, rows, sizes), generator)
    assert suspects is not None, "the sample has replicates"
    sd = np.sqrt(ratio(np.bincount(arm, sample.rewards[1:].var(0), n_arms), sizes))

    def standardised(x: Array, of: Replicates) -> Array:
        """Measure from the median in the arm's sd, or in the row's own if it is larger."""
        own = (of.deciles[-1] - of.deciles[0]) / DECILE_RANGE
        return ratio(abs(x - of.deciles[4]), np.maximum(own, sd[of.rows.arm]))

    n_rows = max(len(rows.arm), snapshot.window.total)
    limit = _limit(standardised(sample.rewards[1:], sample).ravel(), n_rows)
    # Where a whole arm is off, its level is at fault and not its rows.
    level = residuals.gaps[suspects.rows.arm] * suspects.rows.trials
    distance = standardised(suspects.rewards[0] - level, suspects)
    distance = np.minimum(distance, standardised(suspects.rewards[0], suspects))
    order = np.argsort(-distance)
    if not len(found := order[: np.count_nonzero(distance > limit)]):
        return None
    apart = distance > APART * distance[order[: FEW + 1][-1]]
    excess = apart * suspects.rows.weight * (suspects.rewards[0] - suspects.deciles[4])
    return Outliers(suspects.rows[found], excess[found])


def _suspects(snapshot: Snapshot, latents: Latents, rows: Rows, sizes: Array) -> Rows:
    """Return the least likely rows of the arms whose `sizes` are not 0."""
    model = snapshot.require_model()
    if model.structure.counts_successes or rows.sd is not None:
        # The model's own density is that of one trial, and would point to the largest rows.
        mean = predictive.expected(model, latents, rows)
        assert mean is not None
        density = -(rows.totals(rows.reward - mean[0]) ** 2) / rows.trials
    else:
        (density,) = predictive.log_likelihood(model, latents, rows)
    density = np.where(sizes[rows.arm] > 0, np.nan_to_num(density, nan=-np.inf), np.inf)
    n = min(SUSPECTS, int(np.count_nonzero(density < np.inf)))
    return rows[np.argpartition(density, n - 1)[:n]]


def _limit(distances: Array, n_rows: float) -> float:
    """Return how far the farthest of `n_rows` may lie, by Hill's estimate of the tail."""
    j = min(IN_TAIL, len(distances) // 100)
    start, *tail = np.sort(np.partition(distances, -j - 1)[-j - 1 :])
    index = np.log(np.divide(tail, start)).mean() if start > 0 else 0
    return max(BEYOND * tail[-1], start * (j * n_rows / len(distances) / LEVEL) ** index)
