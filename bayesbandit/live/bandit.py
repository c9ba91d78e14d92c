"""The bandit that users hold."""

import copy
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbandit.agent import Agent
from bayesbandit.diagnostics.summary import draws_for
from bayesbandit.inference.average import Average
from bayesbandit.inference.route import Inference
from bayesbandit.live import deciding, saving
from bayesbandit.live.arms import Arms, Label, as_label
from bayesbandit.live.deciding import Decision, Request
from bayesbandit.live.feedback import check_rewards, plain_row, read_rows
from bayesbandit.live.holder import Holder
from bayesbandit.live.inputs import Features
from bayesbandit.live.reports import Reports
from bayesbandit.live.rules import Recipe
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.stream import Stream
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.settings import whole_number
from bayesbandit.policies.policy import Policy
from bayesbandit.state import State


class Bandit(Holder, Reports):
    """Chooses arms and learns from their rewards. It may be shared between threads.

    Parameters
    ----------
    arms
        A count, a list of labels (str or int), or {label: that arm's prior settings}.
    model
        A NumPyro function in which one site has obs=reward, or `Average()`.
    policy
        `Thompson()` unless given.
    prior
        The prior settings that all arms share.
    inference
        "auto", "conjugate", "smc", "nuts", "svi", or a configured `SMC`, `NUTS` or `SVI`.
    n_features
        The width of the context, or the names of its features.
    decay
        What each observation multiplies all earlier evidence by, such as 0.999.
    floor
        The least probability of each allowed arm in every decision.
    seed
        Makes every choice and report repeatable.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, bayesbandit as bb
    >>> def click(reward=None, a=2.0, b=50.0):
    ...     rate = numpyro.sample("rate", dist.Beta(a, b))
    ...     numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)
    >>> bandit = bb.Bandit(["red", "green", "blue"], click)
    >>> bandit.update(bandit.choose(), 1)
    >>> bandit.route
    'conjugate'
    """

    def __init__(
        self,
        arms: int | Iterable[Label] | Mapping[Label, Mapping[str, Any]],
        model: Callable[..., Any] | Average,
        *,
        policy: Policy | None = None,
        prior: Mapping[str, Any] | None = None,
        inference: str | Inference = "auto",
        n_features: int | Iterable[str] | None = None,
        decay: float | None = None,
        floor: float | None = None,
        seed: int | None = None,
    ) -> None:
        recipe = Recipe.parse(model, policy, prior, inference, decay, floor)
        self._stream = Stream(seed)
        features = Features.parse(n_features)
        self._now = Snapshot.start(recipe, Arms.parse(arms), features, self._stream.aside(0))

    @property
    def arms(self) -> list[Label]:
        """The labels of the arms on offer."""
        return list(self._now.arms.on_offer)

    @property
    def route(self) -> str:
        """How it learns: "conjugate", "smc", "nuts", "svi" or "average"."""
        return self._now.state.posterior.route

    @property
    def policy(self) -> Policy:
        """The policy that it was given."""
        return self._now.recipe.policy

    @property
    def n_features(self) -> int | None:
        """The width of the context, if it takes one."""
        return self._now.features.count

    @property
    def model(self) -> Model | None:
        """The model with its settings, or None for `Average`."""
        return self._now.rules.model

    @property
    def state(self) -> State:
        """The posterior and the policy as an immutable pytree."""
        return self._now.state

    def explain(self) -> str:
        """Say which route was taken, and why."""
        return f"Route: {self.route}. {self._now.rules.reason}"

    def choose(self, context: Any = None, *, n: int | None = None, among: Any = None) -> Any:
        """Return a label; or an array of them, each from its own draw, for `n` or for many rows.

        Parameters
        ----------
        context
            One row (features,) or many (rows, features). Named features are matched by name.
        among
            The labels that may be chosen: one collection, or one for each row.
        """
        if context is n is among is None:
            with self._stream.lock:
                if stepper := self._stepper or self._new_stepper():
                    return self._base.arms.labels[stepper.choose()]
        now, request = self._request(context, n, among)
        if request.n is None:
            position = now.state.choose(self._stream.random, request.context, request.mask)
            return now.arms.on_offer[position.item()]
        return now.arms.array[deciding.choose(now.state, request, self._stream.generator)]

    def decide(self, context: Any = None, *, n: int | None = None, among: Any = None) -> Decision:
        """Choose as `choose` does, and give the exact probability with which each arm was drawn.

        Where the policy's probabilities have no closed form, they are estimated from 2,000
        decisions, 0.5% is spread evenly unless there is a `floor`, and the arm is drawn from that.
        """
        now, request = self._request(context, n, among)
        arms, generator = now.arms, self._stream.generator
        position, propensity = deciding.decide(now.state, request, len(arms.on_offer), generator)
        if request.n is None:
            return Decision(arms.on_offer[position[0]], float(propensity[0]))
        return Decision(arms.array[position], propensity)

    def rank(self, k: int, context: Any = None, *, among: Any = None) -> Any:
        """Return a list of `k` distinct labels, best first; an array (rows, k) for many rows."""
        now, request = self._request(context, None, among)
        most = len(now.arms.on_offer) if request.mask is None else int(request.mask.sum(0).min())
        k = whole_number("k", k, high=most)
        labels = now.arms.array[deciding.rank(now.state, request, k, self._stream.generator).T]
        return labels[0].tolist() if request.n is None else labels

    def probabilities(self, context: Any = None, *, among: Any = None) -> pd.Series | pd.DataFrame:
        """Return the policy's chance of each arm, by label; a DataFrame for many rows.

        Where there is no closed form, it is estimated from up to 20,000 decisions, or 2,000 a row.
        """
        now, request = self._request(context, None, among)
        labels = pd.Index(now.arms.on_offer, name="arm")
        draws = draws_for(len(labels)) if request.size == 1 else deciding.DRAWS_OFTEN
        generator = self._stream.aside(now.version).generator
        chances, _ = deciding.probabilities(now.state, request, len(labels), draws, generator)
        if request.n is None:
            return pd.Series(chances[:, 0], labels, name="probability")
        return pd.DataFrame(chances.T, columns=labels)

    def update(
        self, arm: Any, reward: Any, context: Any = None, *, trials: Any = None, weight: Any = None
    ) -> None:
        """Learn from one row or from arrays of rows. If any row is bad, nothing changes.

        Parameters
        ----------
        trials
            A row's size: the tries behind a count of successes, or a Poisson's exposure.
        weight
            How many times a row counts.
        """
        with self._stream.lock:
            if (
                context is trials is weight is None
                and (row := plain_row(self._base.arms, self._base.rules, arm, reward))
                and (stepper := self._stepper or self._new_stepper())
            ):
                stepper.update(*row)
                return
            if isinstance(arm, Decision):
                raise TypeError("update takes the arm of a Decision: pass decision.arm.")
            now = self._now
            checked, features = now.read(context)
            rows = read_rows(now.arms, now.rules, arm, reward, checked, trials, weight)
            if len(rows.arm):
                self._now = now.taught(rows, features, self._stream.aside(now.version + 1))

    def add_arm(self, label: Label, /, **prior: Any) -> None:
        """Add an arm with its own prior settings, or bring back a removed one with its rewards."""
        with self._stream.lock:
            now = self._now
            arms = now.arms.added(as_label(label), copy.deepcopy(prior))
            if label in now.arms.removed and not prior:
                self._now = now.offering(arms)
            else:
                self._now = now.grown(arms, self._stream.aside(now.version + 1))

    def remove_arm(self, label: Label) -> None:
        """Stop offering an arm. Late rewards for it are still taken, in case it returns."""
        with self._stream.lock:
            self._now = self._now.offering(self._now.arms.without(label))

    def merge(self, other: Self, *, base: Self) -> None:
        """Add what `other` has learned since it was a copy of `base`."""
        if not isinstance(other, Bandit) or not isinstance(base, Bandit):
            raise TypeError("merge takes two bandits: other, and the base that it started from.")
        with self._stream.lock:
            rng = self._stream.aside(self._now.version + 1)
            self._now = self._now.merged(other._now, base._now, rng)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the bandit to one file for `load`. An existing file is replaced only whole."""
        saving.save(*self._frozen(), path)

    def agent(self, steps: int = 10_000) -> Agent:
        """Return the bandit as pure functions. A route that stores rows has room for `steps`."""
        now = self._now
        return Agent(
            now.state, len(now.arms.on_offer), now.features.count, whole_number("steps", steps)
        )

    def check_rewards(self, rewards: Any) -> None:
        """Raise a ValueError if the model rules out some of these rewards for any arm."""
        now, distinct = self._now, np.unique(np.asarray(rewards, float))
        if (support := now.rules.support) is not None:
            offered = now.arms.offered
            for arm in (
                offered[support.lower[offered].argmax()],
                offered[support.upper[offered].argmin()],
            ):
                check_rewards(Rows(np.full(len(distinct), arm), distinct), support)

    def _request(self, context: Any, n: Any, among: Any) -> tuple[Snapshot, Request]:
        now, checked = self._read(context)
        return now, Request.parse(now.arms, checked, n, among)

    def __repr__(self) -> str:
        seen, policy = self.state.seen[0], self.policy
        return f"<Bandit: {len(self.arms)} arms, {self.route}, {policy}, {seen:,.0f} observations>"


def load(
    path: str | PathLike[str],
    model: Callable[..., Any] | None = None,
    *,
    seed: int | None = None,
    policy: Policy | None = None,
    inference: Inference | None = None,
) -> Bandit:
    """Read a bandit that `Bandit.save` wrote. No code in the file is run.

    Parameters
    ----------
    model
        The same function as before, unless it was a built-in one. A different one is refused.
    seed
        Start a new random stream. Otherwise a seeded bandit continues its own.
    policy, inference
        The same as before, where they hold your own code, such as a schedule or a guide.

    Examples
    --------
    >>> import tempfile, bayesbandit as bb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bb.Bandit(["a", "b"], bb.models.beta_bernoulli).save(f"{folder}/shop.bandit")
    ...     bb.load(f"{folder}/shop.bandit").arms
    ['a', 'b']
    """
    return Bandit._of(*saving.load(path, model, policy, inference, seed))
