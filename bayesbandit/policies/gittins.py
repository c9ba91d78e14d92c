"""The Gittins index policy."""

import functools
from typing import Self

import numpy as np

from bayesbandit.inference.posterior import Posterior
from bayesbandit.inference.values import BetaValues, NormalValues
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.policies.gittins_index import beta_bonus, checked_discount, gaussian_bonus
from bayesbandit.policies.policy import IndexPolicy, View, prior_values

NODES = np.concatenate(
    [
        [2**-10, 2**-6, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 1.5, 2, 3, 4, 5, 6, 8, 11, 16, 23],
        2.0 ** np.array([5, 6, 7, 8, 9, 10, 12, 14, 17, 22, 30]),
    ]
)
"""Where the bonus is tabulated. Its logarithm is nearly linear in theirs, and more so far out."""


class Gittins(IndexPolicy):
    """Choose the highest Gittins index, which maximises the expected Σ `discount`^t reward.

    It needs independent Beta-Bernoulli arms, or Gaussian arms with a known noise. The indices of
    `gittins_index` are tabulated when the first `Bandit` is built, and interpolated to within 2% of
    their distance from the mean. The policy may settle on a wrong arm for good, as that is optimal
    under discounting; for a known number of steps use `HorizonIndex`.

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
        self.table: Array = None
        self.noise: Array = None

    def prepare(self, prior: Posterior, n_features: int | None) -> Self:
        values = prior_values(prior, n_features)
        if n_features is None and type(values) is BetaValues:
            return self.replace(table=_beta_table(self.discount), noise=None)
        if n_features is None and type(values) is NormalValues and values.independent:
            # One reward adds the noise's precision, in the value's units, to each arm's.
            arms = np.arange(len(prior.count))
            after = prior_values(prior.learn(Rows(arms, np.zeros(len(arms))), values.rng), None)
            noise = np.maximum(after.sd**-2 - values.sd**-2, values.sd**-2 / NODES[-1]) ** -0.5
            return self.replace(table=_gaussian_table(self.discount), noise=noise)
        raise ValueError(
            "Gittins needs independent Beta-Bernoulli arms, or Gaussian arms with a known sigma, "
            "on the conjugate route and without a context. HorizonIndex suits any posterior."
        )

    def scores(self, view: View) -> Array:
        xp, values = view.xp, view.values
        if isinstance(values, BetaValues):
            (i, down), (j, right) = _locate(view, values.a), _locate(view, values.b)
            upper = self.table[i, j] + right * (self.table[i, j + 1] - self.table[i, j])
            lower = self.table[i + 1, j] + right * (self.table[i + 1, j + 1] - self.table[i + 1, j])
        else:
            i, down = _locate(view, (self.noise / values.sd) ** 2)
            upper, lower = self.table[i], self.table[i + 1]
        return values.mean + values.sd * xp.exp(upper + down * (lower - upper))


def _locate(view: View, x: Array) -> tuple[Array, Array]:
    """Return the node below `x`, and how far `x` is towards the next one on the log scale."""
    xp = view.xp
    nodes = xp.asarray(np.log(NODES), view.rng.dtype)
    position = xp.clip(xp.log(x), nodes[0], nodes[-1])
    below = (position[..., None] >= nodes[1:-1]).sum(-1)
    return below, (position - nodes[below]) / (nodes[below + 1] - nodes[below])


@functools.lru_cache(maxsize=32)
def _beta_table(discount: float) -> Array:
    a, b = np.meshgrid(NODES, NODES, indexing="ij")
    sd = np.sqrt(a * b / (a + b + 1)) / (a + b)
    return np.log(beta_bonus(discount, a, b) / sd)


@functools.lru_cache(maxsize=32)
def _gaussian_table(discount: float) -> Array:
    return np.log(gaussian_bonus(discount, NODES))
