"""An index that explores as much as the remaining steps can repay."""

from typing import Self

from bayesbandit.inference.posterior import Posterior
from bayesbandit.inference.values import Values
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.iteration import converge
from bayesbandit.numerics.records import static
from bayesbandit.numerics.settings import whole_number
from bayesbandit.policies.index_table import TABULATED, IndexTable
from bayesbandit.policies.policy import IndexPolicy, View
from bayesbandit.policies.settings import flag

TOLERANCE = 0.003
"""Convergence is quadratic, so a step of this share of the bonus leaves about 1e-4 of it."""
MAX_STEPS = 40
"""A guard only: the steps needed grow as the logarithm of the horizon."""
MAX_EXACT_HORIZON = 4096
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
        self.table: IndexTable | None = None
        if self.exact and self.horizon > MAX_EXACT_HORIZON:
            raise ValueError(
                f"An exact index can plan for {MAX_EXACT_HORIZON:,} steps, not "
                f"{self.horizon:,.0f}. Use exact=False."
            )

    @property
    def sees_only_candidates(self) -> bool:
        return type(self) is HorizonIndex and not self.exact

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
        xp, remaining = view.xp, view.xp.abs(self.horizon - view.t)
        if not self.exact:
            return break_even(view.values, remaining)
        problem = xp.log2(xp.maximum(remaining, 1))
        # `prepare` has set the table.
        bonus = self.table.bonus(view, problem)  # type: ignore[union-attr]
        return view.values.mean + xp.minimum(remaining, 1) * bonus


def break_even(values: Values, remaining: Array) -> Array:
    """Solve bonus = `remaining` E[max(value - mean - bonus, 0)], and return mean + bonus."""
    xp = values.rng.xp
    finite = xp.isfinite(values.mean)
    mean = xp.where(finite, values.mean, 0)

    def step(bonuses: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        bonus, lower = bonuses
        excess, above = values.excess(mean + bonus)
        usable = finite & xp.isfinite(excess)
        gain, slope = remaining * xp.where(usable, xp.maximum(excess, 0), 0), remaining * above
        # The gain is convex, so its tangent gives a bonus that is sure to be low enough.
        lower = xp.maximum(lower, (gain + slope * bonus) / (1 + slope))
        # Newton's method on the square roots of both sides converges faster in a thin tail.
        left, right = xp.sqrt(bonus), xp.sqrt(gain)
        newton = 2 * (right - left) * left * right / xp.where(gain > 0, slope * left + right, 1)
        updated = xp.where(gain > 0, xp.maximum(bonus + newton, lower), (bonus + lower) / 2)
        converged = (xp.abs(updated - bonus) <= TOLERANCE * bonus) | ~usable | (remaining == 0)
        return (updated, xp.where(usable, lower, xp.inf)), converged

    start = xp.where(xp.isfinite(values.sd), values.sd, 0) + xp.zeros_like(remaining)
    _, bonus = converge(step, (start, xp.zeros_like(start)), MAX_STEPS)
    return xp.where(finite, mean + xp.where(remaining > 0, bonus, 0), values.mean)
