"""What a bandit is simulated against."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from bayesbandit.live.arms import Label
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import Configurable, static


class Environment(Configurable, ABC):
    """Pure functions for a run's problem, its context and its rewards.

    A subclass is a dataclass whose annotated fields are its settings. Those annotated `int` are
    sizes, which recompile when they change; all other numbers and arrays are data. Arrays put the
    runs (lanes) last. Write the methods with `rng.xp`: they run on NumPy to check the set-up,
    and then compiled on JAX.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> class Waits(bb.Environment):
    ...     arms: int = 3
    ...     def problem(self, rng):
    ...         return 1 + rng.uniform(self.arms)
    ...     def reward(self, problem, arm, rng):
    ...         return -bb.envs.pick(problem, arm) * rng.xp.log(rng.uniform())
    >>> bandit = bb.Bandit(3, bb.Average(), policy=bb.UCB())
    >>> float(bb.simulate(Waits(), {"ucb": bandit}, steps=50, runs=8).data.pulls.sum())
    50.0
    """

    def __init_subclass__(cls) -> None:
        for name, kind in inspect.get_annotations(cls).items():
            if kind in (int, "int"):
                default = {"default": vars(cls)[name]} if name in vars(cls) else {}
                setattr(cls, name, static(**default))
        super().__init_subclass__()

    @abstractmethod
    def problem(self, rng: Random) -> Any:
        """Draw each run's hidden state at its first step: a tree of arrays (..., lanes or 1).

        Parameters
        ----------
        rng
            Random draws for each run.
        """

    @abstractmethod
    def reward(self, problem: Any, arm: Array, rng: Random) -> Array:
        """Draw each run's reward, (lanes,).

        Parameters
        ----------
        problem
            Each run's hidden state, from `problem` or `advance`.
        arm
            Each run's choice, as integers from 0: (lanes,).
        rng
            Random draws for each run.
        """

    def means(self, problem: Any) -> Array:
        """Return the arms' true values (arms, lanes). By default, that is all a problem holds.

        Parameters
        ----------
        problem
            Each run's hidden state, from `problem` or `advance`.
        """
        return problem

    def context(self, problem: Any) -> Array | None:
        """Return what the bandit sees before it chooses: (features, lanes), or None.

        Parameters
        ----------
        problem
            Each run's hidden state, from `problem` or `advance`.
        """
        return None

    def advance(self, problem: Any, rng: Random) -> Any:
        """Return the problem at the next step: after drift, or with a new context.

        Parameters
        ----------
        problem
            Each run's hidden state, from `problem` or `advance`.
        rng
            Random draws for each run.
        """
        return problem

    def for_runs(self, runs: np.ndarray) -> Self:
        """Return the environment with any settings that are given for each run narrowed to some.

        Parameters
        ----------
        runs
            The index of the run in each lane, (lanes,).
        """
        return self

    def check(self, arms: list[Label], runs: int) -> None:
        """Raise a ValueError if a bandit cannot be simulated in this environment.

        Parameters
        ----------
        arms
            The bandit's labels, in order.
        runs
            The number of runs in the simulation.
        """

    def extreme_rewards(self) -> Array:
        """List the most extreme rewards, to have them checked before the runs and not after."""
        return np.empty(0)

    def lai_robbins(self) -> float | None:
        """Return C in the asymptotic lower bound C ln t on regret, or None if there is none."""
        return None


def check_order(what: str, given: Sequence[Hashable], expected: Sequence[Hashable]) -> None:
    """Raise if names that are matched by position are the same ones in another order."""
    if set(given) == set(expected) and list(given) != list(expected):
        raise ValueError(f"List the {what} in the order {list(expected)}, not {list(given)}.")


def finite_array(name: str, value: object, ndims: tuple[int, ...], shape: str) -> np.ndarray:
    """Copy a setting to a float64 array, or raise if it is empty, misshapen or not finite."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers of shape {shape}: {error}.") from None
    if array.ndim not in ndims or array.size == 0:
        raise ValueError(f"{name} must have the shape {shape} and not be empty, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, not {array[~np.isfinite(array)][0]}.")
    return array
