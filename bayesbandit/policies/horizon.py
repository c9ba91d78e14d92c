"""An index that explores as much as the remaining steps can repay."""

from typing import Any, Self

from bayesbandit.inference.posterior import Posterior
from bayesbandit.inference.values import Values
from bayesbandit.numerics.arrays import Array, static
from bayesbandit.numerics.iteration import converge
from bayesbandit.numerics.settings import whole_number
from bayesbandit.policies.index_table import TABULATED, IndexTable
from bayesbandit.policies.policy import IndexPolicy, View
from bayesbandit.policies.settings import flag

SETTLED = 0.003
"""Convergence is quadratic, so a step of this share of the bonus leaves about 1e-4 of it."""
MAX_STEPS = 40
"""A guard only: the steps needed grow as the logarithm of the horizon."""
LONGEST_EXACT = 4096
"""The work grows as horizon ** 1.5, so the table is already slow here."""


class HorizonIndex(IndexPolicy):
    """Choose the highest λ that solves λ = mean + (m - 1) E[max(value - λ, 0)], with m steps left.

    λ is the sure reward per step that is worth as much as trying the arm, if one try revealed its
    value. The index is greedy at the last step. Past the horizon it expects to go on for as long as
    it has overrun, so it explores again. It suits any posterior.

    Parameters
    ----------
    horizon
        The number of observations to plan for, those already made included.
    exact
        Use the finite-horizon Gittins index, which allows for how slowly an arm reveals its value.
        It needs Beta-Bernoulli arms or Gaussian arms with a known noise, a horizon of at most 4,096
        and some seconds to build its table.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> def choice(horizon):
    ...     policy = bb.HorizonIndex(horizon)
    ...     bandit = bb.Bandit(["tried", "new"], bb.models.beta_bernoulli, policy=policy)
    ...     bandit.update("tried", 70, trials=100)
    ...     return bandit.choose()
    >>> choice(102), choice(1000)
    ('tried', 'new')
    """

    horizon: float
    exact: bool = static(default=False)
    needs_uncertainty = True

    def __post_init__(self) -> None:
        self.horizon = float(whole_number("horizon", self.horizon, 1))
        self.exact = flag("exact", self.exact)
        self.table: Any = None
        if self.exact and self.horizon > LONGEST_EXACT:
            raise ValueError(
                f"An exact index can plan for {LONGEST_EXACT:,} steps, not {self.horizon:,.0f}. "
                "Use exact=False."
            )

    def prepare(self, prior: Posterior, n_features: int | None) -> Self:
        if not self.exact:
            return self
        # Problem i has 2 ** i steps after this one.
        doublings = int(max(self.horizon - 2, 1)).bit_length()
        table = IndexTable.of(prior, n_features, [(1.0, 2**i + 1) for i in range(doublings + 1)])
        if table is None:
            raise ValueError(f"An exact HorizonIndex needs {TABULATED}. Use exact=False.")
        return self.replace(table=table)

    def scores(self, view: View) -> Array:
        xp, later = view.xp, view.xp.abs(self.horizon - view.t)
        if not self.exact:
            return break_even(view.values, later)
        bonus = self.table.bonus(view, xp.log2(xp.maximum(later, 1)))
        return view.values.mean + xp.minimum(later, 1) * bonus


def break_even(values: Values, later: Array) -> Array:
    """Solve bonus = `later` E[max(value - mean - bonus, 0)], and return mean + bonus."""
    xp = values.rng.xp
    finite = xp.isfinite(values.mean)
    mean = xp.where(finite, values.mean, 0)

    def step(bonuses: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        trial, known = bonuses
        excess, above = values.excess(mean + trial)
        usable = finite & xp.isfinite(excess)
        gain, slope = later * xp.where(usable, xp.maximum(excess, 0), 0), later * above
        # The gain is convex, so its tangent gives a bonus that is sure to be low enough.
        known = xp.maximum(known, (gain + slope * trial) / (1 + slope))
        # Newton's method on the square roots of both sides strides further through a thin tail.
        left, right = xp.sqrt(trial), xp.sqrt(gain)
        stride = 2 * (right - left) * left * right / xp.where(gain > 0, slope * left + right, 1)
        following = xp.where(gain > 0, xp.maximum(trial + stride, known), (trial + known) / 2)
        settled = (xp.abs(following - trial) <= SETTLED * trial) | ~usable | (later == 0)
        return (following, xp.where(usable, known, xp.inf)), settled

    start = xp.where(xp.isfinite(values.sd), values.sd, 0) + xp.zeros_like(later)
    _, bonus = converge(step, (start, xp.zeros_like(start)), MAX_STEPS)
    return xp.where(finite, mean + xp.where(later > 0, bonus, 0), values.mean)
