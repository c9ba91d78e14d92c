"""Greedy choices mixed with uniform ones."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.records import static
from bayesbandit.numerics.settings import in_range, whole_number
from bayesbandit.policies.policy import Memory, Policy, View
from bayesbandit.policies.settings import flag


class EpsilonPolicy(Policy):
    """Explore uniformly with some chance, and otherwise take the best estimate."""

    @abstractmethod
    def chance(self, view: View) -> Numeric:
        """Return the chance of exploring: a number, or (lanes or 1,).

        Parameters
        ----------
        view
            What the decision may rest on.
        """

    def estimates(self, view: View) -> Array:
        """Return the scores for exploiting.

        Parameters
        ----------
        view
            What the decision may rest on.
        """
        return view.values.mean

    def exploring(self, view: View) -> Array:
        """Return the scores for exploring, which is to tie the arms.

        Parameters
        ----------
        view
            What the decision may rest on.
        """
        return view.xp.zeros(view.count.shape, view.rng.dtype)

    def scores(self, view: View) -> Array:
        explore = view.rng.uniform() < self.chance(view)
        return view.xp.where(explore, self.exploring(view), self.estimates(view))

    def mixture(self, view: View) -> list[tuple[Numeric, Array]]:
        if type(self).scores is not EpsilonPolicy.scores:  # a subclass has a rule of its own
            return super().mixture(view)
        chance = view.xp.clip(self.chance(view), 0, 1)
        return [(chance, self.exploring(view)), (1 - chance, self.estimates(view))]

    def probabilities(self, view: View) -> Array:
        chance = view.xp.clip(self.chance(view), 0, 1)
        explored, exploited = view.shares(self.exploring(view)), view.shares(self.estimates(view))
        return chance * explored + (1 - chance) * exploited


class EpsilonGreedy(EpsilonPolicy):
    """Choose any arm with probability `epsilon`, and otherwise the one with the highest mean.

    Parameters
    ----------
    epsilon
        A number, or a schedule: a function from the time t, an array (lanes,), to ε. Write it with
        arithmetic only, as in ``lambda t: t**-0.5``, so that it also runs compiled. Results are
        clipped to [0, 1].
    try_each
        Whether arms without any observation come first.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.EpsilonGreedy(0.1), seed=0)
    >>> bandit.update("b", 1.0)
    >>> bandit.choose()
    'b'
    """

    epsilon: float | Callable[[Array], Array] = 0.1
    try_each: bool = static(default=False)
    candidates_suffice = True

    def __post_init__(self) -> None:
        self.try_each = flag("try_each", self.try_each)
        if not callable(self.epsilon):
            self.epsilon = in_range("epsilon", self.epsilon, high=1)
        elif not np.all(np.asarray(first := self.epsilon(np.ones(1)), float) >= 0):
            raise ValueError(f"The epsilon schedule must give a chance, but gave {first} at t = 1.")

    def chance(self, view: View) -> Numeric:
        return self.epsilon(view.t) if callable(self.epsilon) else self.epsilon

    def estimates(self, view: View) -> Array:
        return self._untried_first(view, super().estimates(view))

    def exploring(self, view: View) -> Array:
        return self._untried_first(view, super().exploring(view))

    def _untried_first(self, view: View, scores: Array) -> Array:
        if not self.try_each:
            return scores
        finite = view.xp.minimum(scores, view.xp.finfo(view.rng.dtype).max)
        return view.xp.where(view.count > 0, finite, view.xp.inf)


class DecayingEpsilon(EpsilonPolicy):
    """Explore with probability min(1, `c` / t), and otherwise choose the highest mean.

    Parameters
    ----------
    c
        Regret is logarithmic if this is large enough. For K arms with rewards in [0, 1] and a
        smallest gap d, Auer's schedule is c = 5 K / d²; far less is usually better.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.DecayingEpsilon(20))
    >>> bandit.update("b", 1.0, weight=39)
    >>> bandit.probabilities().tolist()
    [0.25, 0.75]
    """

    c: float = 20.0
    candidates_suffice = True

    def __post_init__(self) -> None:
        self.c = in_range("c", self.c)

    def chance(self, view: View) -> Numeric:
        return self.c / view.t


class EpsilonFirst(EpsilonPolicy):
    """Run an A/B test: choose uniformly for `steps` observations, then the highest mean.

    Parameters
    ----------
    steps
        The length of the test.
    freeze
        Whether to keep to the means as they stood after the update that completed the test. Later
        rewards and later arms then change no choice.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.EpsilonFirst(2, freeze=True))
    >>> bandit.update(["a", "b"], [0.0, 1.0])
    >>> bandit.update("b", -9.0)
    >>> bandit.choose()
    'b'
    """

    steps: float = 100.0
    freeze: bool = static(default=False)

    def __post_init__(self) -> None:
        self.steps = float(whole_number("steps", self.steps, 0))
        self.freeze = flag("freeze", self.freeze)

    @property
    def sees_only_candidates(self) -> bool:
        return type(self) is EpsilonFirst and not self.freeze

    def prepare(self, prior: Posterior, n_features: int | None) -> Self:
        if self.freeze and n_features is not None:
            raise ValueError("With a context there is no one winner to freeze. Use freeze=False.")
        return self

    def init(self, n_arms: int, n_features: int | None) -> Memory:
        if not self.freeze:
            return None
        return {
            "frozen": np.zeros(1, bool),
            "means": np.full((n_arms, 1), -np.inf),
        }

    def learn(self, view: View, rows: Rows) -> Memory:
        frozen = view.memory["frozen"] | (view.t > self.steps)
        return {"frozen": frozen, "means": self.estimates(view)}

    def chance(self, view: View) -> Numeric:
        return view.xp.where(view.t <= self.steps, 1.0, 0.0)

    def estimates(self, view: View) -> Array:
        if not self.freeze:
            return view.values.mean
        return view.xp.where(view.memory["frozen"], view.memory["means"], view.values.mean)
