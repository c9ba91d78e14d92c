"""The policy-gradient bandit."""

import numpy as np

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, one_hot, share
from bayesbandit.numerics.records import static
from bayesbandit.policies.policy import RandomPolicy, View
from bayesbandit.policies.settings import flag, positive

Memory = dict[str, Array]
"""`weights` (arms, 1 + features, lanes); the rewards' `count` and `mean`, (lanes,)."""


class Gradient(RandomPolicy):
    """Choose by the softmax π of preferences H, which climb the gradient of the expected reward.

    Each reward does H ← H + `step_size` (reward - baseline) (1[chosen] - π). With a context, each
    arm's preference is an intercept plus weights times the context, and the same gradient trains
    them. A row that stands for n observations takes a step n times as long. The policy reads
    rewards and not the posterior, so `Average()` is model enough.

    Parameters
    ----------
    step_size
        In the inverse of the reward's units.
    baseline
        Whether the baseline is the mean of all rewards so far, this one included, or 0.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.Gradient(1.0))
    >>> bandit.update(["a", "b"], [0.0, 2.0])
    >>> bandit.probabilities().round(3).tolist()
    [0.269, 0.731]
    """

    step_size: float = 0.1
    baseline: bool = static(default=True)
    reads_rewards = True

    def __post_init__(self) -> None:
        self.step_size = positive("step_size", self.step_size)
        self.baseline = flag("baseline", self.baseline)

    def init(self, n_arms: int, n_features: int | None) -> Memory:
        weights = np.zeros((n_arms, 1 + (n_features or 0), 1))
        return {"weights": weights, "count": np.zeros(1), "mean": np.zeros(1)}

    def preferences(self, view: View) -> Array:
        return (view.memory["weights"] * _features(view)).sum(1)

    def learn(self, view: View, rows: Rows) -> Memory:
        weights, mean = view.memory["weights"], view.memory["mean"]
        count, total = view.memory["count"] + rows.count, rows.weight * rows.reward
        if self.baseline:
            mean = mean + share(total - rows.count * mean, count)
        direction = one_hot(rows.arm, len(weights)) - self.probabilities(view)
        step = self.step_size * (total - rows.count * mean) * direction
        return {"weights": weights + step[:, None] * _features(view), "count": count, "mean": mean}

    def forget(self, memory: Memory, factor: Numeric) -> Memory:
        return memory | {name: memory[name] * factor for name in ("weights", "count")}


def _features(view: View) -> Numeric:
    """Return the context behind a constant 1: (1 + features, lanes or 1)."""
    if view.context is None:
        return 1.0
    return view.xp.concatenate([view.xp.ones_like(view.context[:1]), view.context])
