"""The bandit that users hold."""

import copy
import dataclasses
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence, Set
from os import PathLike
from typing import TYPE_CHECKING, Self, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesbandit.agent import Agent
from bayesbandit.diagnostics import summary
from bayesbandit.diagnostics.diagnose import diagnose
from bayesbandit.diagnostics.findings import Diagnosis
from bayesbandit.diagnostics.population import Population
from bayesbandit.diagnostics.prior_check import PriorCheck
from bayesbandit.errors import FitError
from bayesbandit.inference.average import Average
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.inference.route import Route
from bayesbandit.live import deciding, ranking, saturation
from bayesbandit.live.arms import Arms, Label, Settings, as_label
from bayesbandit.live.contexts import ContextLike, ContextSpec
from bayesbandit.live.deciding import Among, Decision, Request
from bayesbandit.live.features import Features
from bayesbandit.live.feedback import (
    Log,
    check_rewards,
    counted,
    name_impossible_row,
    plain_row,
    read_log,
    read_rows,
)
from bayesbandit.live.frames import RawRows
from bayesbandit.live.inputs import NO_CONTEXT, Context, by_name, common_index
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.spec import Spec
from bayesbandit.live.stepper import SpareDraws, Stepper
from bayesbandit.live.stream import Stream
from bayesbandit.model.captured import ModelFunction
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.settings import in_range, whole_number
from bayesbandit.policies.policy import Policy
from bayesbandit.saving import format_2
from bayesbandit.state import State

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree


class Bandit:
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
    features
        A sample of raw rows, or a `Features`. Every context is then raw rows, by name.
    n_features
        In place of that, for numbers that pass untouched: their count, or their names.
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
        arms: int | Iterable[Label] | Mapping[Label, Settings],
        model: ModelFunction | Average,
        *,
        policy: Policy | None = None,
        prior: Settings | None = None,
        inference: str | Route = "auto",
        features: Features | RawRows | None = None,
        n_features: int | Iterable[str] | None = None,
        decay: float | None = None,
        floor: float | None = None,
        seed: int | None = None,
    ) -> None:
        spec, stream = Spec.parse(model, policy, prior, inference, decay, floor), Stream(seed)
        context, table = ContextSpec.parse(n_features, features), Arms.parse(arms)
        names = context.names or ()
        spec = dataclasses.replace(spec, prior=by_name(spec.prior, names, table.labels))
        if names and any(table.settings):
            table = Arms.of(table.labels, (by_name(own, names) for own in table.settings))
        read = spec.read(table, context.count)
        start = spec.start(read, len(table), stream.fold_in(0))
        self._hold(Stepper(Snapshot.start(spec, table, context, read, start, len(table)), stream))

    def _hold(self, head: Stepper) -> Self:
        # Every change is one assignment to `_head`, under the stream's lock. Readers take no lock.
        self._head, self._stream = head, head.stream
        self._named: dict[str, ContextSpec] = {}
        _bandits.add(self)
        return self

    @property
    def _features(self) -> ContextSpec:
        """The features, with the names that the first named context gave them."""
        return self._named.get("features") or self._head.base.features

    @property
    def _now(self) -> Snapshot:
        now, features = self._head.snapshot(), self._features
        return now if now.features is features else now._replace(features=features)

    @property
    def arms(self) -> list[Label]:
        """The labels of the arms on offer."""
        return list(self._head.base.arms.on_offer)

    @property
    def route(self) -> str:
        """How it learns: "conjugate", "smc", "nuts", "svi" or "average"."""
        return self._head.base.posterior.inference.route

    @property
    def policy(self) -> Policy:
        """The policy that it was given."""
        return self._head.base.spec.policy

    @property
    def features(self) -> Features | None:
        """The encoding of raw rows, if it was given `features`."""
        return self._features.encoding

    @property
    def n_features(self) -> int | None:
        """The width of the context that the model sees, if it takes one."""
        return self._features.count

    @property
    def model(self) -> Model | None:
        """The model with its settings, or None for `Average`."""
        return self._head.base.model

    @property
    def state(self) -> State[LivePosterior]:
        """The posterior and the policy as an immutable pytree."""
        return self._head.snapshot().state

    def explain(self) -> str:
        """Say which route was taken, and why."""
        return f"Route: {self.route}. {self._head.base.reason}"

    @overload
    def choose(
        self,
        context: Sequence[float] | Mapping[str, float | str | None] | None = None,
        *,
        n: None = None,
        among: Label | Sequence[Label] | Set[Label] | None = None,
    ) -> Label: ...
    @overload
    def choose(
        self, context: ContextLike | None = None, *, n: int, among: Among | None = None
    ) -> np.ndarray: ...
    @overload
    def choose(
        self,
        context: ContextLike | None = None,
        *,
        n: int | None = None,
        among: Among | None = None,
    ) -> Label | np.ndarray: ...
    def choose(
        self,
        context: ContextLike | None = None,
        *,
        n: int | None = None,
        among: Among | None = None,
    ) -> Label | np.ndarray:
        """Return a label; or an array of them, each from its own draw, for `n` or for many rows.

        Parameters
        ----------
        context
            One row (features,) or many (rows, features). Named features are matched by name.
        n
            How many decisions to make, each from its own draw.
        among
            The labels that may be chosen: one collection, or one for each row.
        """
        head = self._head
        if context is n is among is head.base.features.count is None:
            return head.base.arms.table.labels[head.choose()]
        now, request = self._request(context, n, among)
        if request.n is None:
            rng, candidates = self._stream.random, request.candidates
            position = now.state.choose(rng, request.context, None, candidates).item()
            arms = now.arms.candidates if candidates is None else candidates
            return now.arms.table.labels[position if arms is None else arms[position]]
        positions = deciding.choose(now.state, request, self._stream.generator)
        return now.arms.array(request.arms(now.state)[positions])

    def decide(
        self,
        context: ContextLike | None = None,
        *,
        n: int | None = None,
        among: Among | None = None,
    ) -> Decision:
        """Choose as `choose` does, and give the exact probability with which each arm was drawn.

        Where the policy's probabilities have no closed form, they are estimated from 2,000
        decisions, 0.5% is spread evenly unless there is a `floor`, and the arm is drawn from that.

        Parameters
        ----------
        context
            One row (features,) or many (rows, features). Named features are matched by name.
        n
            How many decisions to make, each from its own draw.
        among
            The labels that may be chosen: one collection, or one for each row.
        """
        now, request = self._request(context, n, among)
        position, propensity = deciding.decide(now.state, request, self._stream.generator)
        arms = request.arms(now.state)[position]
        if request.n is None:
            return Decision(now.arms.table.labels[arms[0]], float(propensity[0]))
        return Decision(now.arms.array(arms), propensity)

    def rank(
        self, k: int, context: ContextLike | None = None, *, among: Among | None = None
    ) -> list[Label] | np.ndarray | list[list[Label]]:
        """Return a list of `k` distinct labels, best first; an array (rows, k) for many rows.

        A policy that explores by chance, and the floor, do so anew in each slot. A row with fewer
        than `k` allowed arms lists those, and lists of different lengths come as a list of lists.

        Parameters
        ----------
        k
            The length of a list, at most the number of arms on offer.
        context
            One row (features,) or many (rows, features). Named features are matched by name.
        among
            The labels that may be chosen: one collection, or one for each row.
        """
        now, request = self._request(context, None, among, needs_arm=False)
        k = whole_number("k", k, high=now.arms.n_offered)
        positions, lengths = ranking.rank(now.state, request, k, self._stream.generator)
        labels = now.arms.array(request.arms(now.state)[positions.T])
        if request.n is None:
            return labels[0].tolist()
        if len(np.unique(lengths)) > 1:
            return [row[:n] for row, n in zip(labels.tolist(), lengths, strict=True)]
        return labels[:, : lengths.min(initial=k)]

    def probabilities(
        self, context: ContextLike | None = None, *, among: Among | None = None
    ) -> pd.Series | pd.DataFrame:
        """Return the policy's chance of each arm, by label; a DataFrame for many rows.

        Where there is no closed form, it is estimated from up to 20,000 decisions, or 2,000 a row.

        Parameters
        ----------
        context
            One row (features,) or many (rows, features). Named features are matched by name.
        among
            The labels that may be chosen: one collection, or one for each row.
        """
        now, request = self._request(context, None, among)
        arms, labels = request.arms(now.state), pd.Index(now.arms.on_offer, name="arm")
        draws = summary.draws_for(len(arms)) if request.size == 1 else deciding.DRAWS_OFTEN
        generator = self._stream.fold_in(now.version).generator
        found, _ = deciding.probabilities(now.state, request, draws, generator)
        chances = np.zeros((len(labels), found.shape[1]))
        chances[now.arms.offered.searchsorted(arms)] = found
        if request.n is None:
            return pd.Series(chances[:, 0], labels, name="probability")
        return pd.DataFrame(chances.T, columns=labels)

    def update(
        self,
        arm: Label | ArrayLike,
        reward: ArrayLike,
        context: ContextLike | None = None,
        *,
        trials: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        sd: ArrayLike | None = None,
    ) -> None:
        """Learn from one row or from arrays of rows. If any row is bad, nothing changes.

        Parameters
        ----------
        arm, reward
            The label that was chosen and what it earned, or (rows,) of each. One serves all rows.
        context
            One row (features,) or many (rows, features). Named features are matched by name.
        trials
            A row's size: the tries behind a count of successes, or a Poisson's exposure.
        weight
            How many times a row counts.
        sd
            Makes a row a summary: `reward` is the mean of `trials` rewards, and this is their
            sample sd (ddof=1). It needs a Normal likelihood, or `Average`.
        """
        with self._stream.lock:
            head = self._head
            plain = context is trials is weight is sd is head.base.features.count is None
            checked = NO_CONTEXT
            try:
                if plain and (row := plain_row(head.base, arm, reward, None)):
                    self._head = head.update(row)
                    return
                checked, features = self._features.read(context)
                head = self._updated(arm, reward, checked, trials, weight, sd)
            except FitError as error:
                rows = read_rows(head.base, arm, reward, checked, trials, weight, sd)
                name_impossible_row(head.base, rows, error)
                raise
            if self._fix_names(features):
                self._head = head
            else:
                self.update(arm, reward, context, trials=trials, weight=weight, sd=sd)

    def _updated(
        self,
        arm: Label | ArrayLike,
        reward: ArrayLike,
        context: Context,
        trials: ArrayLike | None,
        weight: ArrayLike | None,
        sd: ArrayLike | None,
    ) -> Stepper:
        head = self._head
        saturation.check(head.base, context.columns)
        plain = trials is weight is sd is context.rows is None
        if plain and (row := plain_row(head.base, arm, reward, context.columns)):
            head.base.check_indices(context, [row.arm])
            return head.update(row)
        if isinstance(arm, Decision):
            raise TypeError("update takes the arm of a Decision: pass decision.arm.")
        now = head.snapshot()
        rows = counted(read_rows(now, arm, reward, context, trials, weight, sd))
        if not len(rows.arm):
            return head
        state = now.state.update_batch(rows, self._stream.fold_in(now.version + 1))
        return Stepper(now.updated(state, rows), self._stream)

    def add_arm(self, label: Label, /, **prior: object) -> None:
        """Add an arm with its own prior settings, or bring back a removed one with its rewards.

        Parameters
        ----------
        label
            A str or an int that no arm on offer has.
        **prior
            The arm's own settings. It shares any others.
        """
        with self._stream.lock:
            now, names = self._head.snapshot(), self._features.names or ()
            settings = by_name(copy.deepcopy(prior), names) if prior else prior
            rng = self._stream.fold_in(now.version + 1)
            self._head = Stepper(now.with_arm(as_label(label), settings, rng), self._stream)

    def remove_arm(self, label: Label) -> None:
        """Stop offering an arm. Late rewards for it are still taken, in case it returns.

        Parameters
        ----------
        label
            An arm on offer, other than the last.
        """
        with self._stream.lock:
            now = self._head.snapshot()
            self._head = Stepper(now.offering(now.arms.without(label)), self._stream)

    def merge(self, other: Self, *, base: Self) -> None:
        """Add what `other` has learned since it was a copy of `base`.

        No row counts twice: a repeated merge does nothing, and one that cannot tell new rows from
        old ones is refused.

        Parameters
        ----------
        other, base
            Bandits with the same model and arms as this one. Neither is changed. Both this bandit
            and `other` must descend from `base`, by copying, saving, forking or merging.
        """
        if not isinstance(other, Bandit) or not isinstance(base, Bandit):
            raise TypeError("merge takes two bandits: other, and the base that it started from.")
        with self._stream.lock:
            now = self._now
            rng = self._stream.fold_in(now.version + 1)
            if (merged := now.merged(other._now, base._now, rng)) is not now:
                self._head = Stepper(merged, self._stream)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the bandit to one file for `load`.

        Parameters
        ----------
        path
            Where to. An existing file is replaced only whole.
        """
        format_2.save(self._head, self._features, path)

    def agent(self, steps: int = 10_000) -> Agent:
        """Return the bandit as pure functions. With `features`, they take `features.encode(row)`.

        Parameters
        ----------
        steps
            How many more rows a route that stores them has room for.
        """
        now = self._now
        start = now.state.compilable(now.model, checks_rows=True)
        start = start.replace(context_limits=saturation.limits(now))
        steps = whole_number("steps", steps)
        return Agent(start, now.arms.n_offered, now.features.count, steps, now.offered_support)

    def check_rewards(self, rewards: ArrayLike) -> None:
        """Raise a ValueError if the model or the policy rules out some rewards for any arm.

        Parameters
        ----------
        rewards
            Numbers, each of one trial.
        """
        now, given = self._now, np.asarray(rewards, float).ravel()
        support = now.offered_support
        for arm in now.arms.offered[[support.lower.argmax(), support.upper.argmin()]]:
            check_rewards(now, Rows(np.full(len(given), arm), given))

    def draws(
        self,
        n: int,
        context: ContextLike | None = None,
        *,
        over: ContextLike | None = None,
        weight: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return `n` joint posterior draws of the arms' values: (n, arms), in the order of `arms`.

        Parameters
        ----------
        n
            How many draws.
        context
            The one row (features,) at which values are taken, if the model has a context.
        over, weight
            Rows of context, and how much each counts. Values are averaged over them, draw by draw.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bb.Bandit(3, bb.models.beta_bernoulli).draws(1000).shape
        (1000, 3)
        """
        n, (now, population, _) = whole_number("n", n, low=0), self._look(context, over, weight)
        values = summary.values_of(now, population, self._stream.generator)
        return np.vstack([np.zeros((0, len(now.arms.offered))), *summary.batches(now, values, n)])

    def summary(
        self,
        context: ContextLike | None = None,
        *,
        over: ContextLike | None = None,
        weight: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Describe each arm's value, at one row of context or averaged over many.

        Parameters
        ----------
        context
            The one row (features,) at which values are taken, if the model has a context.
        over, weight
            Rows of context, and how much each counts. Values are averaged over them, draw by draw.

        Returns
        -------
        DataFrame
            By label: `n` observations; the posterior `mean`, `median` and `sd`; `lower` and
            `upper`, a central 95% interval; `p_best`, the chance of being best; and
            `expected_loss`, E[best value - this value]. `Average` has only `n` and `mean`.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli)
        >>> bandit.update(["a", "b"], [30, 60], trials=1000)
        >>> bandit.summary()["p_best"].idxmax()
        'b'
        """
        now, population, generator = self._look(context, over, weight)
        return summary.summarise(now, summary.values_of(now, population, generator))

    def should_stop(
        self,
        max_loss: float,
        context: ContextLike | None = None,
        *,
        over: ContextLike | None = None,
        weight: ArrayLike | None = None,
    ) -> bool:
        """Say whether some arm's expected loss is at most `max_loss`, in the value's units.

        It is false while any value's tail is too heavy for an expectation to be trusted.

        Parameters
        ----------
        max_loss
            How far below the best arm the chosen one may be expected to be.
        context
            The one row (features,) at which values are taken, if the model has a context.
        over, weight
            Rows of context, and how much each counts. Values are averaged over them, draw by draw.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli)
        >>> bandit.update(["a", "b"], [30, 60], trials=1000)
        >>> bandit.should_stop(0.0001)
        True
        """
        max_loss = in_range("max_loss", max_loss)
        now, population, generator = self._look(context, over, weight)
        return summary.should_stop(now, summary.values_of(now, population, generator), max_loss)

    def to_arviz(
        self,
        context: ContextLike | None = None,
        *,
        over: ContextLike | None = None,
        weight: ArrayLike | None = None,
        log: Log | None = None,
    ) -> "DataTree":
        """Return the posterior, the prior, their predictions and the rewards, for ArviZ.

        Only NUTS gives several chains. Other draws form one, so that they get no R-hat.

        Parameters
        ----------
        context
            The row at which `value` is taken. By default it is averaged over the rows.
        over, weight
            Rows of context, and how much each counts. Values are averaged over them, draw by draw.
        log
            Rows to use in place of the last 2,000: a dict of the arguments of `update`, or a
            DataFrame with such columns and one for each named feature.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli)
        >>> bandit.to_arviz().posterior["value"].dims
        ('chain', 'draw', 'arm')
        """
        from bayesbandit.diagnostics.export import to_arviz

        return to_arviz(*self._examine(log, context, over, weight))

    def diagnose(self, *, log: Log | None = None) -> Diagnosis:
        """Check the computation, the prior, the fit and drift, on the rows kept or on `log`.

        Parameters
        ----------
        log
            Rows to use in place of those kept: a dict of the arguments of `update`, or a
            DataFrame with such columns and one for each named feature.

        Returns
        -------
        Diagnosis
            With `ok`, and `findings` that each have a `check`, a `message` and a `remedy`.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli, prior={"a": 500, "b": 500})
        >>> bandit.update(["a", "b"], [30, 60], trials=1000)
        >>> [problem.check for problem in bandit.diagnose().problems]
        ['prior conflict']
        """
        return diagnose(*self._examine(log), own=log is None)

    def check_prior(self, context: ContextLike | None = None) -> PriorCheck:
        """Say what rewards, values and gaps between arms the prior implies. Rewards are ignored.

        Parameters
        ----------
        context
            The row (features,) at which the prior is examined. By default every number that the
            model sees is 1, and a column of categories has its first.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> implied = bb.Bandit(2, bb.models.beta_bernoulli, seed=0).check_prior()
        >>> implied.table.loc["gap", "median"].round(1).item()
        0.3
        """
        now, population, generator = self._look(self._features.unit if context is None else context)
        return PriorCheck.of(now, population.context if population else None, generator)

    def plot(
        self,
        kind: str = "values",
        context: ContextLike | None = None,
        *,
        over: ContextLike | None = None,
        weight: ArrayLike | None = None,
        log: Log | None = None,
    ) -> "Figure":
        """Return a Matplotlib figure.

        Parameters
        ----------
        kind
            "values": each arm's posterior value. "prior": the prior against the posterior.
            "history": the chance of being best and the allocation over time. "predictive": the
            rewards against those that the posterior predicts.
        context, over, weight, log
            As in `to_arviz`.
        """
        from bayesbandit.diagnostics.plots import plot

        return plot(kind, *self._examine(log, context, over, weight))

    def _fix_names(self, features: ContextSpec) -> bool:
        """Keep the first names that a context brings. Say whether no other thread's came first."""
        if features.names is None or features is self._features:
            return True
        return self._named.setdefault("features", features) == features

    def _read(self, context: ContextLike | None) -> tuple[Snapshot, Context]:
        checked, features = self._features.read(context)
        return (self._now, checked) if self._fix_names(features) else self._read(context)

    def _request(
        self,
        context: ContextLike | None,
        n: int | None,
        among: Among | None,
        needs_arm: bool = True,
    ) -> tuple[Snapshot, Request]:
        now, checked = self._read(context)
        request = Request.parse(now.arms, checked, n, among)
        if among is not None and needs_arm:
            request.check_some_arm()
        arms = now.arms.candidates if request.candidates is None else request.candidates
        now.check_indices(checked, arms)
        saturation.check(now, checked.columns)
        return now, request

    def _look(
        self,
        context: ContextLike | None,
        over: ContextLike | None = None,
        weight: ArrayLike | None = None,
    ) -> tuple[Snapshot, Population | None, np.random.Generator]:
        """Return the bandit as it is now, where its values are taken, and draws for a report."""
        if over is None and weight is not None:
            raise ValueError("weight says how much each row of over= counts. Give those rows too.")
        if over is not None and context is not None:
            raise ValueError("Give one row as context, or rows to average as over=, not both.")
        if over is context is None and self._features.count:
            raise ValueError("This bandit needs a context: one row, or rows to average as over=.")
        now, checked = self._read(context if over is None else over)
        if over is None and checked.rows not in (None, 1):
            raise ValueError(
                f"Values are taken at one row of context, not at {checked.rows}. "
                "To average them over many, pass those as over=."
            )
        now.check_indices(checked, now.arms.candidates)
        common_index({"over": checked.labels, "weight": weight})
        population = None if checked.columns is None else Population.of(checked.columns, weight)
        return now, population, self._stream.fold_in(now.version).generator

    def _examine(
        self,
        log: Log | None,
        context: ContextLike | None = None,
        over: ContextLike | None = None,
        weight: ArrayLike | None = None,
    ) -> tuple[Snapshot, Rows | None, Population | None, np.random.Generator]:
        """Return what `_look` does and the rows to check, over which values go by default."""
        left_open = context is over is weight is None
        now, population = (self._now, None) if left_open else self._look(context, over, weight)[:2]
        rows = now.window.rows() if log is None else read_log(now, log)
        if left_open:
            population = Population.typical(now, None if log is None else rows)
        return now, rows, population, self._stream.fold_in(now.version).generator

    def __reduce__(self) -> tuple[object, ...]:
        head = self._head  # spare draws go by position, so they must come with their own arms
        now = head.snapshot()._replace(features=self._features)
        spare = None if self._stream.seed is None else head.spare
        return _bandit_of, (now, copy.copy(self._stream), spare)

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)  # a snapshot never changes, so it can be shared

    def __repr__(self) -> str:
        seen, policy = self.state.seen[0], self.policy
        return f"<Bandit: {len(self.arms)} arms, {self.route}, {policy}, {seen:,.0f} observations>"


def _bandit_of(now: Snapshot, stream: Stream, spare: SpareDraws | None = None) -> Bandit:
    return object.__new__(Bandit)._hold(Stepper(now.signed(), stream, spare))


def _after_fork() -> None:
    for bandit in _bandits:  # each is now a copy, whose rows are not those of its parent
        head = bandit._head
        bandit._head = Stepper(head.snapshot().signed(), head.stream, head.spare)


_bandits: "weakref.WeakSet[Bandit]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def load(
    path: str | PathLike[str],
    model: ModelFunction | None = None,
    *,
    seed: int | None = None,
    policy: Policy | None = None,
    inference: Route | None = None,
) -> Bandit:
    """Read a bandit that `Bandit.save` wrote. No code in the file is run.

    Parameters
    ----------
    path
        The file, of this release or of any earlier one.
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
    return object.__new__(Bandit)._hold(format_2.load(path, model, policy, inference, seed))
