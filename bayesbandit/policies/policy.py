"""What a policy sees, and what it must give."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Self, TypeAlias

import jax
import numpy as np

from bayesbandit.inference.posterior import Posterior
from bayesbandit.inference.values import Values
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.random import NumpyRandom, Random
from bayesbandit.numerics.records import Configurable, cached

Memory: TypeAlias = Any
"""A policy's own state: any tree of arrays (..., lanes), or None."""


@dataclass(eq=False)
class View:
    """Everything that a decision may rest on. Arrays put arms first and lanes last.

    A lane is one run of a simulation or one decision of a live call, so reduce over axis 0 only.

    Attributes
    ----------
    posterior
        The posterior of all arms, which `values` and `count` read.
    t
        1 + the observations so far, (lanes or 1,).
    context
        (features, lanes or 1), or None.
    mask
        Which arms may be chosen, (arms, lanes or 1), or None for all.
    memory
        The policy's own state, from `Policy.init` and `Policy.learn`.
    rng
        Random draws for each lane.
    candidates
        For a policy that declares `candidates_suffice`, the indices of the arms that it is shown,
        or None for all.
    earlier
        In `Policy.learn`, the memory from before the first row of this update.
    floor
        In `Policy.learn`, the least chance that the bandit gives each arm, or 0.
    """

    posterior: Posterior
    t: Array
    context: Array | None
    mask: Array | None
    memory: Memory
    rng: Random
    candidates: Array | None = None
    earlier: Memory = None
    floor: Numeric = 0.0

    @property
    def xp(self) -> ModuleType:
        """`numpy` when live, `jax.numpy` when compiled."""
        return self.rng.xp

    @property
    def count(self) -> Array:
        """Each arm's observations, (arms, lanes or 1)."""
        count = self.posterior.count
        return count if self.candidates is None else count[self.candidates]

    @cached
    def values(self) -> Values:
        """The posterior of the arms' values: `draw()`, `mean`, `sd`, `quantile(q)`, `cdf(x)`."""
        return self.posterior.values(self.context, self.rng, self.candidates)

    @property
    def parametric_values(self) -> Values:
        """The same as `values`, always as the posterior's own class, such as `BetaValues`."""
        return self.posterior.values(self.context, self.rng, self.candidates)

    @property
    def sampled(self) -> bool:
        """Whether a mean, a quantile or the like has been estimated from fresh draws."""
        return "values" in vars(self) and "sample" in vars(self.values)

    def allowed(self, scores: Array) -> Array:
        """Put the arms that may not be chosen strictly below all others.

        Parameters
        ----------
        scores
            One for each arm, (arms, lanes or 1).
        """
        if self.mask is None:
            return scores
        lowest = self.xp.finfo(self.rng.dtype).min
        return self.xp.where(self.mask, self.xp.maximum(scores, lowest), -self.xp.inf)

    def shares(self, scores: Array) -> Array:
        """Split a probability of 1 evenly among the allowed arms with the highest score.

        Parameters
        ----------
        scores
            One for each arm, (arms, lanes or 1).
        """
        scores = self.allowed(scores)
        tied = (scores == scores.max(0)).astype(self.rng.dtype)
        return tied / tied.sum(0)

    def relative(self, scores: Array) -> Array:
        """Subtract the highest allowed score, even an infinite one, from the allowed scores.

        Parameters
        ----------
        scores
            One for each arm, (arms, lanes or 1).
        """
        xp, top = self.xp, self.allowed(scores).max(0)
        gaps = xp.where(scores == top, 0, scores - xp.where(scores == top, 0, top))
        return gaps if self.mask is None else xp.where(self.mask, gaps, -xp.inf)

    def softmax(self, scores: Array) -> Array:
        """Split a probability of 1 among the allowed arms in proportion to exp(score).

        Parameters
        ----------
        scores
            One for each arm, (arms, lanes or 1).
        """
        weights = self.xp.exp(self.relative(scores))
        return weights / weights.sum(0)

    def gumbel(self) -> Array:
        """Draw noise (arms, lanes) that turns log probabilities into scores with those chances."""
        return -self.xp.log(-self.xp.log(self.rng.uniform(len(self.count))))


class Policy(Configurable, ABC):
    """A rule that scores the arms. The allowed arm with the highest score is chosen.

    Ties are broken at random. A subclass is a dataclass whose annotated fields are its settings;
    the same `scores` runs live on NumPy and compiled on JAX.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> class Optimistic(bb.Policy):
    ...     def scores(self, view):
    ...         return view.xp.maximum(view.values.draw(), view.values.mean)
    >>> bb.Bandit(["a", "b"], bb.models.beta_bernoulli, policy=Optimistic()).choose() in "ab"
    True
    """

    needs_uncertainty: ClassVar[bool] = False
    """Whether the policy asks for more than a mean, which `Average` cannot give."""

    reads_rewards: ClassVar[bool] = False
    """Whether the policy learns from raw rewards, and so cannot follow a model's "value" site."""

    candidates_suffice: ClassVar[bool] = False
    """Whether it may be shown only the arms that can be chosen, and so costs what those cost.

    Otherwise it sees every arm that there ever was, and a mask. A subclass must declare it anew.
    """

    @property
    def reward_range(self) -> tuple[float, float] | None:
        """The lowest and the highest reward that it can work with, if there are such."""
        return None

    @property
    def sees_only_candidates(self) -> bool:
        return vars(type(self)).get("candidates_suffice", False)

    @abstractmethod
    def scores(self, view: View) -> Array:
        """Score every arm: (arms, lanes or 1).

        Parameters
        ----------
        view
            What the decision may rest on.
        """

    def probabilities(self, view: View) -> Array | None:
        """Return each arm's chance (arms, lanes or 1), or None to have it estimated from scores.

        Parameters
        ----------
        view
            What the decision may rest on.
        """
        return None

    def mixture(self, view: View) -> list[tuple[Numeric, Array]]:
        """Return the scores that it chooses between by chance, as pairs of a chance and scores.

        `rank` chooses anew for each slot. By default one set of scores orders the whole list.

        Parameters
        ----------
        view
            What the decision may rest on.
        """
        return [(1.0, self.scores(view))]

    def check(self, posterior: Posterior) -> None:
        """Raise a ValueError if this policy cannot work on `posterior`.

        Parameters
        ----------
        posterior
            The bandit's prior.
        """
        if self.needs_uncertainty and not posterior.inference.has_uncertainty:
            raise ValueError(
                f"{type(self).__name__} needs a posterior, and Average() has only a mean. "
                "Pass a model such as bb.models.beta_bernoulli, or a policy such as bb.UCB()."
            )

    def prepare(self, prior: Posterior, n_features: int | None) -> Self:
        """Return the policy with any tables that it derives from the prior, set by `replace`.

        Parameters
        ----------
        prior, n_features
            The posterior before any row, and the width of the context or None.
        """
        return self

    def init(self, n_arms: int, n_features: int | None) -> Memory:
        """Return the first memory: a tree of NumPy arrays (..., 1), or None for no memory.

        Parameters
        ----------
        n_arms, n_features
            How many arms there have been, and the width of the context or None.
        """
        return None

    def learn(self, view: View, rows: Rows) -> Memory:
        """Return the memory after one row in each lane; `view` is from before the update.

        Parameters
        ----------
        view
            What the decision may rest on.
        rows
            `arm`, `reward`, `trials` and `weight`, each (lanes,) or a number, and `context`.
        """
        return view.memory

    def forget(self, memory: Memory, factor: Numeric) -> Memory:
        """Return the memory once decay has multiplied all evidence by `factor`.

        Parameters
        ----------
        memory, factor
            The memory so far, and a number or (lanes,).
        """
        return memory

    def inherit(self, fresh: Memory, old: Memory) -> Memory:
        """Extend the memory `old` to added arms; `fresh` is the first memory for all arms.

        Parameters
        ----------
        fresh, old
            The result of `init` for the new number of arms, and the memory so far.
        """
        return jax.tree.map(lambda new, x: np.concatenate([x, new[len(x) :]]), fresh, old)


class IndexPolicy(Policy):
    """A policy whose scores involve no chance, so that its probabilities follow from them."""

    def probabilities(self, view: View) -> Array:
        return view.shares(self.scores(view))


class RandomPolicy(Policy):
    """A policy that gives each arm's chance, from which its scores follow."""

    @abstractmethod
    def preferences(self, view: View) -> Array:
        """Return the logarithm of each arm's chance, up to a constant: (arms, lanes or 1).

        Parameters
        ----------
        view
            What the decision may rest on.
        """

    def scores(self, view: View) -> Array:
        return view.relative(self.preferences(view)) + view.gumbel()

    def probabilities(self, view: View) -> Array:
        return view.softmax(self.preferences(view))


def prior_values(prior: Posterior, n_features: int | None) -> Values:
    """Return the values before any data, at a context of ones, for a policy to inspect."""
    context = None if n_features is None else np.ones((n_features, 1))
    return prior.values(context, NumpyRandom(np.random.default_rng(0)))
