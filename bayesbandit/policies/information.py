"""Information-directed sampling."""

from bayesbandit.numerics.arrays import Array, one_hot
from bayesbandit.numerics.records import static
from bayesbandit.numerics.settings import whole_number
from bayesbandit.policies.joint_draws import TINY, draws_and_wins
from bayesbandit.policies.policy import Policy, View


class InformationDirected(Policy):
    """Choose from the mix of arms with the lowest (expected regret)² / information.

    An arm's information is the variance of its expected value given which arm is best (Russo and
    Van Roy's variance-based form). It takes the arms' rewards to be equally noisy. The best mix has
    at most two arms; the others rank by their own ratio.

    Parameters
    ----------
    draws
        The joint posterior draws behind each decision. An arm that is best in none of them is not
        explored, so a long run needs more.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli, policy=bb.InformationDirected())
    >>> bandit.update(["a", "b"], [10, 90], trials=100)
    >>> bandit.choose()
    'b'
    """

    draws: int = static(default=256)
    needs_uncertainty = True
    candidates_suffice = True

    def __post_init__(self) -> None:
        self.draws = whole_number("draws", self.draws, 2)

    def scores(self, view: View) -> Array:
        xp, rng = view.xp, view.rng
        regret, information = self._estimate(view)
        n_arms = len(regret)
        chance, ratio = _mix(view, regret[:, None], information[:, None], regret, information)
        if view.mask is not None:
            ratio = xp.where(view.mask[:, None] & view.mask, ratio, xp.inf)
        first = one_hot(rng.argmax(-ratio.min(1)), n_arms)
        chance, ratio = (xp.where(first[:, None], x, 0).sum(0) for x in (chance, ratio))
        second = one_hot(rng.argmax(-ratio), n_arms)
        chosen = xp.where(rng.uniform() < (chance * second).sum(0), first, second)
        return xp.where(chosen, 1, -(regret**2) / (information + TINY))

    def _estimate(self, view: View) -> tuple[Array, Array]:
        """Return each arm's expected regret and information, (arms, lanes)."""
        xp = view.xp
        sample, wins = draws_and_wins(view, self.draws)
        regret = (sample.max(1, keepdims=True) - sample).mean(0)
        # By lane, (winner, draws) times (draws, arm).
        moved = wins.transpose(2, 1, 0) @ (sample - sample.mean(0)).transpose(2, 0, 1)
        won = xp.maximum(wins.sum(0), TINY).T[:, :, None]
        return regret, (moved**2 / won).sum(1).T / self.draws


def _mix(
    view: View, regret: Array, gain: Array, other_regret: Array, other_gain: Array
) -> tuple[Array, Array]:
    """Return the best chance of the first of two arms, and the ratio that it attains."""
    xp = view.xp
    extra_regret, extra_gain = regret - other_regret, gain - other_gain
    # Only where more regret buys more information can a mix beat both arms. The ratio is convex.
    trade_off = extra_regret * extra_gain > TINY
    level = (other_regret * extra_gain - 2 * other_gain * extra_regret) / xp.where(
        trade_off, extra_regret * extra_gain, 1
    )
    chance = xp.where(trade_off, xp.clip(level, 0, 1), 1)
    mixed_regret = chance * regret + (1 - chance) * other_regret
    return chance, mixed_regret**2 / (chance * gain + (1 - chance) * other_gain + TINY)
