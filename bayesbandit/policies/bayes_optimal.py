"""The exact solution of small Bernoulli problems, by dynamic programming.

A state is the successes and failures of every arm. With P_j the sum of its first j counts, its
position in the table is Σ_j C(P_j + j - 1, j), which lists the states by step without gaps.
"""

import functools
import math
from typing import Self

import numpy as np
from scipy import special

from bayesbandit.inference.posterior import Posterior
from bayesbandit.inference.values import BetaValues
from bayesbandit.numerics.arrays import Array, namespace
from bayesbandit.numerics.records import static
from bayesbandit.numerics.settings import whole_number
from bayesbandit.policies.index_table import bernoulli_prior
from bayesbandit.policies.policy import IndexPolicy, View

MAX_ENTRIES = 30_000_000
"""The limit on states times arms, which keeps the work to seconds and the memory under 1 GB."""


class BayesOptimal(IndexPolicy):
    """Choose the arm that maximises the expected successes up to `horizon`, under the prior.

    It needs independent Beta-Bernoulli arms, and few of them: at most 135 steps for two arms, 40
    for three and 16 for five. An arm's score is the expected number of successes from now on if it
    is chosen next. The plan counts on all arms staying available and on whole observations;
    weighted or decayed counts take the nearest state. Past the horizon the policy is greedy.

    Parameters
    ----------
    horizon
        The number of observations to plan for, those already made included.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["tried", "new"], bb.models.beta_bernoulli, policy=bb.BayesOptimal(30))
    >>> bandit.update("tried", 3, trials=5)
    >>> bandit.choose()
    'new'
    """

    horizon: int = static()
    needs_uncertainty = True

    def __post_init__(self) -> None:
        self.horizon = whole_number("horizon", self.horizon, 1)
        self.start: Array | None = None
        self.table: Array | None = None

    def prepare(self, prior: Posterior, n_features: int | None) -> Self:
        values = bernoulli_prior(prior, n_features)
        if values is None:
            raise ValueError(
                "BayesOptimal needs independent Beta-Bernoulli arms, on the conjugate route and "
                "without a context. HorizonIndex suits any posterior."
            )
        n_arms = len(prior.count)
        if special.comb(self.horizon + 2.0 * n_arms, 2 * n_arms) * n_arms > MAX_ENTRIES:
            raise ValueError(
                f"BayesOptimal cannot hold the states of {n_arms} arms over {self.horizon} steps: "
                f"states times arms may be at most {MAX_ENTRIES:,}. Use HorizonIndex."
            )
        start = _interleave(values.a, values.b)
        return self.replace(start=start, table=_solve(tuple(start[:, 0]), self.horizon))

    def scores(self, view: View) -> Array:
        xp, values = view.xp, view.parametric_values
        assert isinstance(values, BetaValues)
        # `prepare` has set `start` and `table`.
        observed = _interleave(values.a, values.b) - self.start  # type: ignore[operator]
        counts = xp.clip(xp.round(observed), 0, self.horizon)
        sums = xp.cumsum(counts.astype(xp.int32), axis=0)
        planned = (sums[-1] < self.horizon) & (view.t <= self.horizon)
        offsets = xp.asarray(_offsets(len(sums), self.horizon))
        sums = xp.where(planned, sums, 0)
        q = _action_values(values.mean, sums, offsets, self.table)  # type: ignore[arg-type]
        return xp.where(planned, q, values.mean)


def _interleave(a: Array, b: Array) -> Array:
    """Turn two arrays (arms, lanes) into one (2 arms, lanes), arm by arm."""
    return namespace(a).stack([a, b], axis=1).reshape(2 * len(a), -1)


@functools.lru_cache(maxsize=4)
def _offsets(size: int, horizon: int) -> Array:
    """Return C(P + j - 1, j), by j from 1 to `size` and by P up to `horizon`."""
    rows = [[math.comb(p + j, j + 1) for p in range(horizon + 1)] for j in range(size)]
    return np.array(rows, np.int32)


def _action_values(mean: Array, sums: Array, offsets: Array, table: Array) -> Array:
    """Return the expected successes on choosing each arm, in the states with these running sums."""
    xp = namespace(sums)
    position = xp.arange(len(sums))[:, None]
    here, raised = offsets[position, sums], offsets[position, sums + 1]
    # One more of a count raises its own running sum and all the later ones.
    following = table[here.sum(0) + xp.cumsum((raised - here)[::-1], axis=0)[::-1]]
    return mean * (1 + following[::2]) + (1 - mean) * following[1::2]


@functools.lru_cache(maxsize=2)
def _solve(start: tuple[float, ...], horizon: int) -> Array:
    """Return the expected successes still to come in every state, under the best play."""
    size = len(start)
    offsets = _offsets(size, horizon)
    # A step's states are the first ones of this list of all running sums but the last.
    leading = np.empty((size - 1, math.comb(horizon + size - 2, size - 1)), np.int32)
    rank = np.arange(leading.shape[1])
    for j in reversed(range(size - 1)):
        leading[j] = np.searchsorted(offsets[j], rank, side="right") - 1
        rank -= offsets[j, leading[j]]

    table = np.zeros(math.comb(horizon + size, size))
    for step in reversed(range(horizon)):
        first, end = offsets[-1, step], offsets[-1, step + 1]
        sums = np.vstack([leading[:, : end - first], np.full(end - first, step, np.int32)])
        shapes = np.diff(sums, axis=0, prepend=0) + np.array(start)[:, None]
        mean = shapes[::2] / (shapes[::2] + shapes[1::2])
        table[first:end] = _action_values(mean, sums, offsets, table).max(0)
    return table
