"""Which likelihood suits rewards that the model does not fit."""

from collections.abc import Collection

import numpy as np

from bayesbandit.model.rows import Rows
from bayesbandit.model.support import Support

MAX_RATING, MAX_COUNT = 10, 100  # higher whole numbers may be amounts, such as cents

CLICKS = "The rewards are all 0 or 1, so use bb.models.{}."
MEANS = (
    "Something changes from row to row, such as the day. Give each row's mean as one reward, "
    "without trials= and sd=."
)
RATES = "Give each row's reward divided by its trials to bb.models.gaussian, without trials=."
SUCCESSES = (
    "Let the rate vary from row to row: dist.BetaBinomial with a prior on its concentration."
)
CATEGORIES = (
    "Give each count its own chance: bb.models.dirichlet_categorical, or dist.OrderedLogistic with "
    "a context."
)
COUNTS = "Let the model learn the spread: dist.NegativeBinomial2 with a prior on its concentration."
ZEROS_IN_COUNTS = "Give zeros their own chance: dist.HurdleNegativeBinomial2."
ZEROS = "Give zeros their own chance: dist.HurdleLogNormal or dist.HurdleGamma."
SPREAD = "Give each arm a scale of its own with a wide prior, as bb.models.gaussian does for σ."
SKEW = "For amounts that are skewed, use dist.LogNormal or dist.Gamma."
TAILS = "Use a likelihood with heavier tails: dist.StudentT with priors on its scale and its df."
MIXTURE = (
    "If the rewards come from several groups, add the group to the context. If it is not known, "
    "use a mixture such as dist.MixtureSameFamily."
)


def likelihood_for(check: str, found: Collection[str], support: Support, rows: Rows) -> str:
    """Advise on one `check` among those `found`, from the kind of rewards that `rows` hold."""
    reward, single = rows.reward, bool(np.all(rows.trials == 1))
    lowest, highest = reward.min(), reward.max()
    if rows.is_summary.any():
        return MEANS
    if single and np.isin(reward, (0, 1)).all():
        return CLICKS.format("beta_bernoulli" if rows.context is None else "logistic")
    whole = lowest >= 0 and not (reward % 1).any()
    if support.integer or (whole and highest <= MAX_COUNT):
        too_wide = not {"overdispersion", "tails"}.isdisjoint(found)
        if support.per_trial and not single:
            return SUCCESSES if too_wide else RATES
        if single and highest <= MAX_RATING:
            return CATEGORIES
        if "zeros" in found:
            return ZEROS_IN_COUNTS
        if too_wide or (not support.integer and reward.var() > reward.mean()):
            return COUNTS
        return CATEGORIES if single else RATES
    if "zeros" in found:
        return ZEROS if lowest >= 0 else MIXTURE
    if check.endswith("dispersion"):
        return SPREAD
    low, median, high = np.quantile(reward, [0.1, 0.5, 0.9])
    if lowest > 0 and high - median > 1.5 * (median - low) and support.lower.min() < 0:
        return SKEW
    return TAILS if check == "tails" else MIXTURE
