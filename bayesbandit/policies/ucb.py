"""Upper confidence bounds from counts."""

import math

from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.policy import IndexPolicy, View


class UCB(IndexPolicy):
    """Try every arm once, then choose the highest mean + `c` sqrt(ln t / n).

    Parameters
    ----------
    c
        The width of the bound, in the reward's units. The default is UCB1's, for rewards in [0, 1].

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.UCB(2))
    >>> bandit.update("a", 100.0)
    >>> bandit.choose()
    'b'
    """

    c: float = math.sqrt(2)
    candidates_suffice = True

    def __post_init__(self) -> None:
        self.c = in_range("c", self.c)

    def scores(self, view: View) -> Array:
        xp, tried = view.xp, view.count > 0
        width = self.c * xp.sqrt(xp.log(view.t)) / xp.sqrt(xp.where(tried, view.count, 1))
        return xp.where(tried, view.values.mean + width, xp.inf)
