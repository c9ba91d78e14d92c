"""The Gittins index policy."""

from typing import Self

from bayesbandit.inference.posterior import Posterior
from bayesbandit.numerics.arrays import Array
from bayesbandit.policies.gittins_index import checked_discount
from bayesbandit.policies.index_table import TABULATED, IndexTable
from bayesbandit.policies.policy import IndexPolicy, View


class Gittins(IndexPolicy):
    """Choose the highest Gittins index, which maximises the expected Σ `discount`^t reward.

    It needs independent Beta-Bernoulli arms, or Gaussian arms with a known noise. The indices of
    `gittins_index` are tabulated when the first `Bandit` is built, and interpolated: usually to
    0.1% of their distance from the mean, and at worst to 2%. The policy may settle on a wrong arm
    for good, as that is optimal under discounting; for a known end use `HorizonIndex`.

    Parameters
    ----------
    discount
        What a reward one step later is worth: above 0, and at most 0.999.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["tried", "new"], bb.models.beta_bernoulli, policy=bb.Gittins(0.9))
    >>> bandit.update("tried", 65, trials=100)
    >>> bandit.choose()
    'new'
    """

    discount: float = 0.99
    needs_uncertainty = True

    def __post_init__(self) -> None:
        self.discount = checked_discount(self.discount)
        self.table: IndexTable | None = None

    def prepare(self, prior: Posterior, n_features: int | None) -> Self:
        table = IndexTable.of(prior, n_features, [(self.discount, None)])
        if table is None:
            raise ValueError(f"Gittins needs {TABULATED}. HorizonIndex suits any posterior.")
        return self.replace(table=table)

    def scores(self, view: View) -> Array:
        # `prepare` has set the table.
        return view.values.mean + self.table.bonus(view)  # type: ignore[union-attr]
