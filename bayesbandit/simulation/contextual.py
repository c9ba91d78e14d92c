"""Environments with a context."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesbandit.live.arms import Label
from bayesbandit.live.contexts import ContextSpec
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import static
from bayesbandit.numerics.reductions import pick
from bayesbandit.numerics.settings import in_range, whole_number
from bayesbandit.simulation.environment import Environment, check_order, finite_array

Payoff = Mapping[Any, Iterable[ArrayLike]] | Iterable[Iterable[ArrayLike]]
"""What each arm pays, for each class."""

DEFAULT_SIZE = 10
"""Arms and features of `Linear`, after the 10-armed testbed."""


class Linear(Environment):
    """The context is N(0, I), and an arm pays N(weights[arm] · context, sigma).

    Parameters
    ----------
    arms, n_features
        Each is 10 unless it is given, or follows from `weights`.
    sigma
        The standard deviation of the noise.
    weights
        (arms, features). By default each run draws its own, with variance 1 / features, so that
        the arms' values have variance 1.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> blind = bb.Bandit(2, bb.Average(), policy=bb.UCB())
    >>> result = bb.simulate(Linear(weights=[[1], [-1]]), {"blind": blind}, steps=200, runs=200)
    >>> round(float(result.data.optimal.mean()), 1)
    0.5
    """

    arms: int
    n_features: int
    sigma: float
    weights: Array | None

    def __init__(
        self,
        arms: int | None = None,
        n_features: int | None = None,
        sigma: float = 1.0,
        *,
        weights: ArrayLike | None = None,
    ) -> None:
        shape: tuple[int, ...] = (DEFAULT_SIZE, DEFAULT_SIZE)
        if weights is not None:
            weights = finite_array("weights", weights, (2,), "(arms, features)")
            shape = weights.shape
        self.arms = whole_number("arms", shape[0] if arms is None else arms)
        self.n_features = whole_number("n_features", shape[1] if n_features is None else n_features)
        if weights is not None and shape != (self.arms, self.n_features):
            raise ValueError(
                f"weights must have the shape {self.arms, self.n_features}, not {shape}."
            )
        self.sigma = in_range("sigma", sigma)
        self.weights = weights

    def problem(self, rng: Random) -> tuple[Array, Array]:
        if self.weights is None:
            weights = rng.normal(self.n_features, self.arms) / math.sqrt(self.n_features)
        else:
            weights = self.weights.T[..., None]
        return weights, rng.normal(self.n_features)

    def advance(self, problem: tuple[Array, Array], rng: Random) -> tuple[Array, Array]:
        return problem[0], rng.normal(self.n_features)

    def context(self, problem: tuple[Array, Array]) -> Array:
        return problem[1]

    def means(self, problem: tuple[Array, Array]) -> Array:
        weights, context = problem
        return (weights * context[:, None]).sum(0)

    def reward(self, problem: tuple[Array, Array], arm: Array, rng: Random) -> Array:
        return pick(self.means(problem), arm) + self.sigma * rng.normal()


class Classification(Environment):
    """Each step shows a row of `X`, drawn with replacement. The arm of its class pays 1, others 0.

    Parameters
    ----------
    X
        Numbers, (rows, features).
    y
        Each row's class, (rows,). The arms are the classes in sorted order.
    payoff
        Other arms and rewards: {class: what each arm pays}, or those rows in the classes' sorted
        order. An arm pays a number, or one of a list of equally likely numbers.

    Examples
    --------
    The arms are to eat a mushroom or to pass, and a poisonous one harms half of the time:

    >>> payoff = {"edible": [5, 0], "poisonous": [[5, -35], 0]}
    >>> Classification([[0], [1]], ["edible", "poisonous"], payoff).outcomes.mean(-1).tolist()
    [[5.0, 0.0], [-15.0, 0.0]]
    """

    X: Array
    y: Array
    outcomes: Array
    labels: tuple[Hashable, ...] = static()
    columns: tuple[str, ...] = static()

    def __init__(self, X: ArrayLike, y: ArrayLike, payoff: Payoff | None = None) -> None:
        self.X = finite_array("X", X, (2,), "(rows, features)")
        self.columns = tuple(map(str, getattr(X, "columns", ())))
        if np.shape(y) != self.X.shape[:1]:
            raise ValueError(f"y must have the shape ({len(self.X)},), not {np.shape(y)}.")
        codes, classes = pd.factorize(pd.Series(y), sort=True)
        if codes.min() < 0:
            raise ValueError(f"y has no class in row {codes.argmin()}. Leave that row out.")
        self.y = codes.astype(np.int32)
        self.outcomes = _outcomes(np.eye(len(classes)) if payoff is None else payoff, list(classes))
        self.labels = tuple(classes) if payoff is None else ()

    def problem(self, rng: Random) -> tuple[Array, Array]:
        row = _index(len(self.X), rng)
        return self.X[row].T, self.y[row]

    def advance(self, problem: tuple[Array, Array], rng: Random) -> tuple[Array, Array]:
        return self.problem(rng)

    def context(self, problem: tuple[Array, Array]) -> Array:
        return problem[0]

    def means(self, problem: tuple[Array, Array]) -> Array:
        return self.outcomes.mean(-1).T[:, problem[1]]

    def reward(self, problem: tuple[Array, Array], arm: Array, rng: Random) -> Array:
        return self.outcomes[problem[1], arm, _index(self.outcomes.shape[-1], rng)]

    def check(self, arms: list[Label], runs: int) -> None:
        check_order("arms", arms, self.labels)

    def check_features(self, features: ContextSpec) -> None:
        """Raise if a bandit would misread the named columns of `X`."""
        if features.encoding is not None and set(features.columns) <= set(self.columns):
            raise ValueError(
                "The bandit encodes raw rows, and an environment gives its model the numbers as "
                "they are. Pass bandit.features.encode(X) to Classification."
            )
        check_order("features", features.names or (), self.columns)

    def extreme_rewards(self) -> Array:
        return np.unique(self.outcomes)


def _index(size: int, rng: Random) -> Array:
    """Draw an index below `size` from whole words: a float32 would favour some of many rows."""
    return (rng.key_data()[:, 0] % np.uint32(size)).astype(np.int32)


def _outcomes(payoff: Payoff, classes: list[Hashable]) -> np.ndarray:
    """Lay out a payoff table as (classes, arms, equally likely outcomes)."""
    if isinstance(payoff, Mapping):
        if missing := [label for label in classes if label not in payoff]:
            raise ValueError(f"payoff needs a row for the class {missing[0]!r}.")
        payoff = [payoff[label] for label in classes]
    payoff = list(payoff) if np.iterable(payoff) else []
    if len(payoff) != len(classes) or not all(map(np.iterable, payoff)):
        raise ValueError(f"payoff needs a list of rewards for each of the classes {classes}.")
    rows = [[finite_array("A payoff", x, (0, 1), "() or (outcomes,)") for x in r] for r in payoff]
    if len(widths := {len(row) for row in rows}) > 1 or not rows[0]:
        raise ValueError(f"Each row of payoff needs one entry for each arm, not {sorted(widths)}.")
    size = math.lcm(*(entry.size for row in rows for entry in row))
    return np.array([[np.resize(entry, size) for entry in row] for row in rows])
