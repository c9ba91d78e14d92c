"""Greedy choices mixed with uniform ones."""

from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.policy import Policy, View


class EpsilonGreedy(Policy):
    """Choose any arm with probability `epsilon`, and otherwise the one with the highest mean.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.EpsilonGreedy(0.1), seed=0)
    >>> bandit.update("b", 1.0)
    >>> bandit.choose()
    'b'
    """

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        self.epsilon = in_range("epsilon", self.epsilon, high=1)

    def scores(self, view: View) -> Array:
        # To explore is to tie all arms.
        return view.xp.where(view.rng.uniform() < self.epsilon, 0, view.values.mean)

    def probabilities(self, view: View) -> Array:
        mean = view.values.mean
        uniform = view.shares(view.xp.zeros_like(mean))
        return self.epsilon * uniform + (1 - self.epsilon) * view.shares(mean)
