"""Top-two Thompson sampling, for finding the best arm."""

from bayesbandit.numerics.arrays import Array, one_hot
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.joint_draws import TINY, draws_and_wins
from bayesbandit.policies.policy import Policy, View

REDRAWS = 64
"""Enough to find a challenger until the leader is about 98% sure, and to judge gaps after that."""


class TopTwoThompson(Policy):
    """Choose the winner of a posterior draw with probability `beta`, and otherwise a challenger.

    The challenger wins a further draw that the leader loses. If the leader wins all 64 of them,
    it is the arm whose gap to the leader is the fewest sds, which is the limit of that rule. The
    policy finds the best arm in few steps, and pays for it: its regret grows linearly.

    Parameters
    ----------
    beta
        The leader's share. 1 is Thompson sampling.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b", "c"], bb.models.beta_bernoulli, policy=bb.TopTwoThompson())
    >>> bandit.update(["a", "b", "c"], [10, 600, 900], trials=1000)
    >>> sorted(set(bandit.choose(n=100).tolist()))
    ['b', 'c']
    """

    beta: float = 0.5
    needs_uncertainty = True
    candidates_suffice = True

    def __post_init__(self) -> None:
        self.beta = in_range("beta", self.beta, high=1)

    def scores(self, view: View) -> Array:
        xp, rng = view.xp, view.rng
        leader = one_hot(rng.argmax(view.allowed(view.values.draw())), len(view.count))
        sample, wins = draws_and_wins(view, REDRAWS)
        gap = (sample * leader).sum(1, keepdims=True) - sample
        distance = gap.mean(0) / (gap.std(0) + TINY)
        # A race of exponential clocks picks in proportion to the wins, and scores above 0.
        won = wins.sum(0)
        challenge = xp.where(won > 0, won * xp.exp(view.gumbel()), -xp.abs(distance))
        # The leader ranks first or second.
        rival = view.allowed(xp.where(leader, -xp.inf, challenge))
        top = xp.where(rng.uniform() < self.beta, leader, ~leader & (rival == rival.max(0)))
        return xp.where(top, xp.inf, xp.where(leader, xp.finfo(rng.dtype).max, challenge))
