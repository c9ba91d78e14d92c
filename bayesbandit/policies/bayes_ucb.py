"""Upper bounds from the posterior."""

from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.policy import IndexPolicy, View


class BayesUCB(IndexPolicy):
    """Choose the arm with the highest upper bound on its value.

    By default the bound is the posterior's 1 - 1/t quantile. The first decision, where that would
    be the lowest possible value, uses the median.

    Parameters
    ----------
    quantile
        Use this fixed quantile instead.
    c
        Use mean + `c` sd instead.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["tried", "new"], bb.models.beta_bernoulli, policy=bb.BayesUCB(0.95))
    >>> bandit.update("tried", 60, trials=100)
    >>> bandit.choose()
    'new'
    """

    quantile: float | None = None
    c: float | None = None
    needs_uncertainty = True
    candidates_suffice = True

    def __post_init__(self) -> None:
        if self.quantile is not None and self.c is not None:
            raise ValueError("BayesUCB takes quantile or c, not both.")
        if self.c is not None:
            self.c = in_range("c", self.c)
        if self.quantile is not None:
            self.quantile = in_range("quantile", self.quantile, high=1)
            if self.quantile in (0, 1):
                raise ValueError(f"quantile must lie between 0 and 1, not at {self.quantile:g}.")

    def scores(self, view: View) -> Array:
        xp, values = view.xp, view.values
        if self.c is not None:
            # An sd may be infinite, and 0 times that is not a number.
            return values.mean + self.c * xp.where(self.c > 0, values.sd, 0)
        level = 1 - 1 / xp.maximum(view.t, 2) if self.quantile is None else self.quantile
        return values.quantile(xp.minimum(level, 1 - xp.finfo(view.rng.dtype).epsneg))
