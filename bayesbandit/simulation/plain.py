"""Environments without a context."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from bayesbandit.live.arms import Label
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.reductions import pick
from bayesbandit.numerics.settings import in_range, whole_number
from bayesbandit.numerics.transforms import NORMAL_REACH
from bayesbandit.simulation.environment import Environment, finite_array


class GivenMeans(Environment):
    """Arms whose means are in a table.

    Parameters
    ----------
    means
        (arms,), or (runs, arms) to give each run its own problem.
    """

    table: Array

    def __init__(self, means: ArrayLike) -> None:
        self.table = finite_array("means", means, (1, 2), "(arms,) or (runs, arms)")

    def problem(self, rng: Random) -> Array:
        return self.table.T

    def for_runs(self, runs: np.ndarray) -> Self:
        table = np.atleast_2d(self.table)
        return self.replace(table=table[runs % len(table)])

    def check(self, arms: list[Label], runs: int) -> None:
        if self.table.ndim == 2 and len(self.table) != runs:
            raise ValueError(
                f"means has a row for each of {len(self.table)} runs, but runs is {runs}. "
                f"Pass runs={len(self.table)}, or means of shape (arms,)."
            )


class Bernoulli(GivenMeans):
    """Each arm pays 1 with its own chance, and otherwise 0.

    Parameters
    ----------
    means
        The chances: (arms,), or (runs, arms) to give each run its own problem.

    Examples
    --------
    >>> round(Bernoulli([0.4, 0.5]).lai_robbins(), 2)
    4.97
    """

    def __init__(self, means: ArrayLike) -> None:
        super().__init__(means)
        for mean in (self.table.min(), self.table.max()):
            in_range("Each of the means", float(mean), high=1)

    def reward(self, problem: Array, arm: Array, rng: Random) -> Array:
        return (rng.uniform() < pick(problem, arm)).astype(rng.dtype)

    def extreme_rewards(self) -> Array:
        return np.array([0.0, 1.0])

    def lai_robbins(self) -> float | None:
        if self.table.ndim == 2:
            return None
        best = self.table.max()
        worse = self.table[self.table < best]
        return float(sum((best - worse) / (rel_entr(worse, best) + rel_entr(1 - worse, 1 - best))))


class Gaussian(GivenMeans):
    """Each arm pays N(mean, sigma).

    Parameters
    ----------
    means
        (arms,), or (runs, arms) to give each run its own problem.
    sigma
        The standard deviation of the noise: one number, or (arms,).

    Examples
    --------
    >>> Gaussian([0.0, 0.5], sigma=2).lai_robbins()
    16.0
    """

    sigma: Array

    def __init__(self, means: ArrayLike, sigma: ArrayLike = 1.0) -> None:
        super().__init__(means)
        arms = self.table.shape[-1]
        sigma = finite_array("sigma", sigma, (0, 1), "() or (arms,)")
        if sigma.size not in (1, arms):
            raise ValueError(f"sigma must be one number or {arms}, not {sigma.size}.")
        in_range("sigma", float(sigma.min()))
        self.sigma = np.broadcast_to(sigma, arms)

    def reward(self, problem: Array, arm: Array, rng: Random) -> Array:
        return pick(problem, arm) + pick(self.sigma[:, None], arm) * rng.normal()

    def extreme_rewards(self) -> Array:
        reach = NORMAL_REACH * self.sigma
        return np.array([(self.table - reach).min(), (self.table + reach).max()])

    def lai_robbins(self) -> float | None:
        if self.table.ndim == 2:
            return None
        gap = self.table.max() - self.table
        return float(sum(2 * self.sigma[gap > 0] ** 2 / gap[gap > 0]))


class Testbed(Environment):
    """Sutton and Barto's testbed: each run draws its means from N(mean, 1); the noise has sd 1.

    Parameters
    ----------
    arms
        The number of arms.
    mean
        The centre of the distribution of their means.
    drift
        After every step, each mean takes an independent N(0, drift) step.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(10, bb.Average(), policy=bb.EpsilonGreedy(0.1))
    >>> bb.simulate(Testbed(), {"ε = 0.1": bandit}, steps=100, runs=20).data.regret.shape
    (1, 100)
    """

    arms: int
    mean: float
    drift: float | None
    __test__ = False  # pytest would take the name for that of a test class

    def __init__(self, arms: int = 10, mean: float = 0.0, drift: float = 0.0) -> None:
        self.arms = whole_number("arms", arms)
        self.mean = in_range("mean", mean, low=-math.inf)
        # None leaves the draws for drift out of the compiled code.
        self.drift = in_range("drift", drift) or None

    def problem(self, rng: Random) -> Array:
        return self.mean + rng.normal(self.arms)

    def advance(self, problem: Array, rng: Random) -> Array:
        return problem if self.drift is None else problem + self.drift * rng.normal(self.arms)

    def reward(self, problem: Array, arm: Array, rng: Random) -> Array:
        return pick(problem, arm) + rng.normal()

    def extreme_rewards(self) -> Array:
        return self.mean + np.array([-NORMAL_REACH, NORMAL_REACH]) * math.sqrt(2)
