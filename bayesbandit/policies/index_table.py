"""Tables of Gittins indices, which a policy can read at every step."""

import functools
from typing import Any, Self

import numpy as np

from bayesbandit.inference.posterior import Posterior
from bayesbandit.inference.values import BetaValues, NormalValues
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Record
from bayesbandit.policies.gittins_index import beta_bonus, gaussian_bonus
from bayesbandit.policies.policy import View, prior_values

NODES = np.concatenate(
    [
        [2**-10, 2**-6, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 1.5, 2, 3, 4, 5, 6, 8, 11, 16, 23],
        2.0 ** np.array([5, 6, 7, 8, 9, 10, 12, 14, 17, 22, 30]),
    ]
)
"""Where the bonus is tabulated. Its logarithm is nearly linear in theirs, and more so far out."""

TABULATED = (
    "independent Beta-Bernoulli arms, or Gaussian arms with a known sigma, on the conjugate route "
    "and without a context"
)

Problem = tuple[float, int | None]
"""A discount, and the steps left or None for no end."""


class IndexTable(Record):
    """The indices of Bernoulli or Gaussian arms, in each of several problems.

    Attributes
    ----------
    log_bonus
        The log of (index - mean) / sd: (problems, a, b) for Bernoulli arms, and (problems, n) for
        Gaussian arms that are known as well as by n rewards.
    noise
        The sd of each Gaussian arm's rewards, (arms, 1), or None for Bernoulli arms.
    """

    log_bonus: Array
    noise: Array | None

    @classmethod
    def of(cls, prior: Posterior, n_features: int | None, problems: list[Problem]) -> Self | None:
        """Tabulate for the arms of `prior`, or return None if they are of neither kind."""
        if bernoulli_prior(prior, n_features):
            return cls(np.stack([_beta_table(*problem) for problem in problems]), None)
        if n_features is None and (probe := _before_and_after(prior, NormalValues)):
            before, after = (values.sd**-2 for values in probe)
            noise = np.maximum(after - before, before / NODES[-1]) ** -0.5
            return cls(np.stack([_gaussian_table(*problem) for problem in problems]), noise)
        return None

    def bonus(self, view: View, problem: Array = None) -> Array:
        """Return each arm's index less its mean; `problem` may lie between two positions."""
        xp, values = view.xp, view.values
        if isinstance(values, BetaValues):
            places = [_locate(view, values.a), _locate(view, values.b)]
        else:
            places = [_locate(view, (self.noise / values.sd) ** 2)]
        if problem is None:
            return values.sd * xp.exp(_interpolate(self.log_bonus[0], places))
        problem = xp.clip(problem, 0, len(self.log_bonus) - 1)
        below = xp.minimum(xp.floor(problem), len(self.log_bonus) - 2)
        places.insert(0, (below.astype(xp.int32), problem - below))
        return values.sd * xp.exp(_interpolate(self.log_bonus, places))


def bernoulli_prior(prior: Posterior, n_features: int | None) -> BetaValues | None:
    """Return the values if they are independent Beta rates that learn one try from each row."""
    if n_features is None and (probe := _before_and_after(prior, BetaValues)):
        before, after = probe
        if np.allclose(after.b - before.b, 1):
            return before
    return None


def _before_and_after(prior: Posterior, kind: type) -> tuple[Any, Any] | None:
    """Return the values before and after a reward of 0 on each arm, if they are of this kind."""
    before = prior_values(prior, None)
    if type(before) is not kind:
        return None
    arms = np.arange(len(prior.count))
    return before, prior_values(prior.learn(Rows(arms, np.zeros(len(arms))), before.rng), None)


def _locate(view: View, x: Array) -> tuple[Array, Array]:
    """Return the node below `x`, and how far `x` is towards the next one on the log scale."""
    xp = view.xp
    nodes = xp.asarray(np.log(NODES), view.rng.dtype)
    position = xp.clip(xp.log(x), nodes[0], nodes[-1])
    below = sum((position >= node).astype(xp.int32) for node in np.log(NODES[1:-1]).tolist())
    return below, (position - nodes[below]) / (nodes[below + 1] - nodes[below])


def _interpolate(table: Array, places: list[tuple[Array, Array]], corner: tuple = ()) -> Array:
    """Interpolate linearly along each axis in turn."""
    if not places:
        return table[corner]
    (below, share), *rest = places
    low, high = (_interpolate(table, rest, (*corner, below + side)) for side in (0, 1))
    return low + share * (high - low)


@functools.lru_cache(maxsize=64)
def _beta_table(discount: float, steps: int | None) -> Array:
    a, b = np.meshgrid(NODES, NODES, indexing="ij")
    sd = np.sqrt(a * b / (a + b + 1)) / (a + b)
    return np.log(beta_bonus(discount, a, b, steps) / sd)


@functools.lru_cache(maxsize=64)
def _gaussian_table(discount: float, steps: int | None) -> Array:
    return np.log(gaussian_bonus(discount, NODES, steps))
