"""Tables of Gittins indices, which a policy can read at every step."""

import functools
from typing import Self, TypeVar, cast

import numpy as np
from scipy.interpolate import CubicSpline

from bayesbandit.inference.posterior import LivePosterior, Posterior
from bayesbandit.inference.values import BetaValues, NormalValues, Values
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.records import Record
from bayesbandit.policies.gittins_index import beta_bonus, gaussian_bonus
from bayesbandit.policies.policy import View, prior_values

NODES = np.sort([-10, -8, -6, *range(-4, 13), 14, 17, 22, *np.log2([0.7, 1.5, 3, 6, 11, 23])])
"""The log2 of the shapes at which indices are computed: densest where a few rewards lead."""
LOWEST, HIGHEST, PER_OCTAVE = -10, 22, 8
"""The even grid of log2 shapes that a spline carries them to, where straight lines then suffice."""

TABULATED = (
    "independent Beta-Bernoulli arms, or Gaussian arms with a known sigma, on the conjugate route "
    "and without a context"
)

V = TypeVar("V", bound=Values)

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
            noise = np.maximum(after - before, before / 2**HIGHEST) ** -0.5
            return cls(np.stack([_gaussian_table(*problem) for problem in problems]), noise)
        return None

    def bonus(self, view: View, problem: Array | None = None) -> Array:
        """Return each arm's index less its mean; `problem` may lie between two positions."""
        xp, values = view.xp, view.parametric_values
        if isinstance(values, BetaValues):
            shapes = [values.a, values.b]
        else:
            shapes = [(self.noise / values.sd) ** 2]  # type: ignore[operator]
        positions = [(xp.log2(shape) - LOWEST) * PER_OCTAVE for shape in shapes]
        table = self.log_bonus[0] if problem is None else self.log_bonus
        positions = positions if problem is None else [problem, *positions]
        cells = [_locate(view, x, size) for x, size in zip(positions, table.shape, strict=True)]
        return values.sd * xp.exp(_interpolate(table, cells))


def bernoulli_prior(prior: Posterior, n_features: int | None) -> BetaValues | None:
    """Return the values if they are independent Beta rates that learn one try from each row."""
    if n_features is None and (probe := _before_and_after(prior, BetaValues)):
        before, after = probe
        if np.allclose(after.b - before.b, 1):
            return before
    return None


def _before_and_after(prior: Posterior, kind: type[V]) -> tuple[V, V] | None:
    """Return the values before and after a reward of 0 on each arm, if they are of this kind."""
    before = prior_values(prior, None)
    if type(before) is not kind:
        return None
    arms = np.arange(len(prior.count))
    # A policy is prepared on the live path, and an update keeps the family.
    updated = cast(LivePosterior, prior).update_batch(Rows(arms, np.zeros(len(arms))), before.rng)
    return before, cast(V, prior_values(updated, None))


def _locate(view: View, position: Array, size: int) -> tuple[Array, Array]:
    """Return the entry below a position along an axis, and how far it is towards the next one."""
    position = view.xp.clip(position, 0, size - 1)
    below = view.xp.minimum(view.xp.floor(position), size - 2)
    return below.astype(view.xp.int32), position - below


def _interpolate(
    table: Array, cells: list[tuple[Array, Array]], corner: tuple[Array, ...] = ()
) -> Array:
    """Interpolate linearly along each axis in turn."""
    if not cells:
        return table[corner]
    (below, share), *rest = cells
    low, high = (_interpolate(table, rest, (*corner, below + side)) for side in (0, 1))
    return low + share * (high - low)


def _on_grid(bonus: Array) -> Array:
    """Carry a bonus from the nodes to the grid along every axis, as its logarithm."""
    table, grid = np.log(bonus), np.arange(LOWEST * PER_OCTAVE, HIGHEST * PER_OCTAVE + 1)
    for axis in range(table.ndim):
        table = CubicSpline(NODES, table, axis)(grid / PER_OCTAVE)
    return table


@functools.lru_cache(maxsize=64)
def _beta_table(discount: float, steps: int | None) -> Array:
    a, b = np.exp2(np.meshgrid(NODES, NODES, indexing="ij"))
    sd = np.sqrt(a * b / (a + b + 1)) / (a + b)
    return _on_grid(beta_bonus(discount, a, b, steps) / sd)


@functools.lru_cache(maxsize=64)
def _gaussian_table(discount: float, steps: int | None) -> Array:
    return _on_grid(gaussian_bonus(discount, np.exp2(NODES), steps))
