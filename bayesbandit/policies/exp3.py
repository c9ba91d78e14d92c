"""Exponential weights, for rewards that need not be random at all."""

import numpy as np

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, one_hot
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.policy import RandomPolicy, View
from bayesbandit.policies.settings import positive


class Exp3(RandomPolicy):
    """Choose with chances p = (1 - γ) w / Σ w + γ / K, for K arms with rewards in [0, 1].

    A reward multiplies its arm's weight w by exp(γ reward / (K p)), with p as it was before the
    update, with any floor and without any mask. The policy reads rewards, and uses neither
    posterior nor context.

    Parameters
    ----------
    gamma
        The share γ of uniform choices. For T steps, theory takes sqrt(K ln K / ((e - 1) T)).

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.Exp3(0.5))
    >>> bandit.update("b", 1.0)
    >>> bandit.probabilities().round(3).tolist()
    [0.439, 0.561]
    """

    gamma: float = 0.1
    reads_rewards = True

    def __post_init__(self) -> None:
        self.gamma = positive("gamma", in_range("gamma", self.gamma, high=1))

    @property
    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def init(self, n_arms: int, n_features: int | None) -> Array:
        # The log weights. Their highest stays 0, so an added arm joins the leader.
        return np.zeros((n_arms, 1))

    def preferences(self, view: View) -> Array:
        return view.xp.log(self._chances(view, view.memory))

    def mixture(self, view: View) -> list[tuple[Numeric, Array]]:
        weighted = view.relative(view.memory) + view.gumbel()
        return [(self.gamma, view.xp.zeros_like(view.memory)), (1 - self.gamma, weighted)]

    def learn(self, view: View, rows: Rows) -> Array:
        n_arms = len(view.memory)
        own = self._chances(view, view.earlier)
        chances = view.floor + (1 - view.floor * _allowed(view)) * own
        gain = self.gamma / n_arms * rows.weight * rows.reward / chances
        return view.relative(view.memory + view.xp.where(one_hot(rows.arm, n_arms), gain, 0))

    def forget(self, memory: Array, factor: Numeric) -> Array:
        return memory * factor

    def _chances(self, view: View, memory: Array) -> Array:
        return (1 - self.gamma) * view.softmax(memory) + self.gamma / _allowed(view)


def _allowed(view: View) -> Numeric:
    return len(view.memory) if view.mask is None else view.mask.sum(0, dtype=view.rng.dtype)
