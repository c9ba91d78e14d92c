"""Fit a bandit to a log, and compare the arms by its posterior."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayesbandit import models, overdispersed
from bayesbandit.bandit import Bandit
from bayesbandit.diagnostics import curvature
from bayesbandit.diagnostics.findings import Diagnosis, Finding
from bayesbandit.errors import RowError
from bayesbandit.live.features import Features
from bayesbandit.live.inputs import LARGEST
from bayesbandit.offline.cells import clean_label
from bayesbandit.offline.defaults import MAX_DISTINCT, Choice, asked_for, choose_model, pair
from bayesbandit.offline.logs import Log
from bayesbandit.offline.priors import CREDIBLE_LEVEL, weak_prior
from bayesbandit.offline.rewards import Rewards
from bayesbandit.offline.tables import quoted
from bayesbandit.saving.encoding import built_in_models

# Their rows are single rewards, or summaries of them with an sd.
_NORMAL = models.gaussian, models.gaussian_known_sigma, models.linear
# Their rows are means. The sds reach them only as their prior's correlation.
_MEANS = overdispersed.gaussian_means, overdispersed.linear_means


class Observations(TypedDict):
    """A log's rows as the arguments of `Bandit.update`."""

    arm: pd.Categorical
    reward: NDArray[np.float64]
    context: pd.DataFrame | None
    trials: NDArray[np.float64] | None
    sd: NDArray[np.float64] | None


@dataclass
class Analysis:
    """A bandit fitted to a log, with every choice that was made on the way.

    Attributes
    ----------
    model
        Its name, and why it was taken.
    prior, centred
        The settings passed to the model, and the names of those that came from the pooled data.
    at, over
        The context columns that were fixed, as text; and the log's context with those put in, over
        which values are averaged, or None.
    observations
        The log as it was passed to `update`.
    """

    log: Log
    bandit: Bandit
    model: Choice
    prior: Mapping[str, ArrayLike]
    centred: list[str]
    at: dict[str, str]
    over: pd.DataFrame | None
    observations: Observations

    @property
    def weight(self) -> np.ndarray | None:
        """How much each row of `over` counts."""
        return None if self.over is None else self.log.trials

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The bandit's summary, with the lowest expected loss first."""
        table = self.bandit.summary(over=self.over, weight=self.weight)
        return table.sort_values(["expected_loss", "p_best"], ascending=[True, False])

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The checks of the bandit against the whole log."""
        found = self.bandit.diagnose(log=self.observations)
        # A missed term may cancel in the average over the rows, but not at one context.
        findings = tuple(
            replace(x, bears_on_ranking=True) if self.at and x.check in curvature.WORDS else x
            for x in (self.model.doubt, *found.findings)
            if x is not None
        )
        return replace(found, findings=findings)

    @property
    def objections(self) -> list[Finding]:
        """The findings for which the model's ranking of the arms cannot be trusted."""
        return [finding for finding in self.diagnosis.problems if finding.bears_on_ranking]

    @property
    def credible_set(self) -> list[str]:
        """The smallest set of arms that holds the best with probability `CREDIBLE_LEVEL`."""
        p_best = self.summary["p_best"].sort_values(ascending=False)
        return list(p_best.index[: int((p_best.cumsum() < CREDIBLE_LEVEL).sum()) + 1])

    @property
    def best(self) -> str | None:
        """The arm that is clearly best, if there is one."""
        return self.credible_set[0] if len(self.credible_set) == 1 and not self.objections else None

    @property
    def leader(self) -> str | None:
        """The arm to keep if the test ended now: the clearly best, or that of the lowest loss."""
        if self.objections:
            return None
        return self.summary.index[0] if self.best is None else self.best

    @property
    def split(self) -> pd.Series:
        """The next traffic split: Thompson sampling's, or an even one for a rejected model."""
        p_best = self.summary["p_best"]
        return pd.Series(1 / len(p_best), p_best.index) if self.objections else p_best


def analyze(
    log: Log,
    model: Callable[..., object] | None = None,
    prior: Mapping[str, ArrayLike] | None = None,
    at: Mapping[str, str] | None = None,
    seed: int | None = 0,
) -> Analysis:
    """Fit a new bandit to the whole log.

    Without a `model`, a built-in one is chosen from the rewards. A built-in model's settings that
    `prior` leaves open are centred on the pooled rewards, and its context is standardised. Any
    other model keeps its own defaults and sees numeric context as it is.
    """
    try:
        return _analysis(log, model, dict(prior or {}), dict(at or {}), seed)
    except RowError as error:
        raise ValueError(error.naming(log.name_row(error.row))) from error


def _analysis(
    log: Log,
    model: Callable[..., object] | None,
    given: dict[str, ArrayLike],
    at: dict[str, str],
    seed: int | None,
) -> Analysis:
    if at and log.context is None:
        raise ValueError("--at sets a context column, and there is none. Give --context too.")
    built_in = model is None or model in built_in_models().values()
    features = None if log.context is None else Features.from_frame(log.context, built_in)
    over = None if log.context is None else _fixed(log.context, at)
    rewards = Rewards(log, features, log.sd is not None or model in _MEANS)
    if model is None:
        choice = choose_model(rewards, given.keys())
    else:
        choice = asked_for(getattr(model, "__name__", repr(model)), rewards, given.keys())
    if built_in:
        choice, rewards = pair(choice, rewards, given.keys())
        log, model = rewards.log, built_in_models()[choice.name]
    assert model is not None
    takes_context = "context" in inspect.signature(model).parameters
    if takes_context != (log.context is not None):
        remedy = "needs --context columns" if takes_context else "takes no --context columns"
        raise ValueError(f"The model {choice.name} {remedy}.")

    pooled = weak_prior(choice.name, rewards, given) if built_in else {}
    settings = pooled | given
    bandit = Bandit(list(log.arm.categories), model, prior=settings, features=features, seed=seed)
    if model in _NORMAL and log.sd is None and (rewards.trials != 1).any():
        raise ValueError(
            f"With --trials, {choice.name} takes each reward for a mean, and needs the sd of the "
            "rewards behind it. Give that column with --sd."
        )
    sd = None if model in _MEANS else log.sd
    rows = Observations(
        arm=log.arm, reward=log.reward, context=log.context, trials=log.trials, sd=sd
    )
    _learn(bandit, rows, rewards)
    centred = [key for key in pooled if key not in given]
    return Analysis(log, bandit, choice, settings, centred, at, over, rows)


def _fixed(context: pd.DataFrame, at: Mapping[str, str]) -> pd.DataFrame:
    """Return the context with each column of `at` set to its one value."""
    over = context.copy(deep=False)
    for name, text in at.items():
        if name not in context:
            raise ValueError(f"--at names {name!r}, but the context columns are {list(context)}.")
        if isinstance(dtype := context[name].dtype, pd.CategoricalDtype):
            if (label := clean_label(text)) not in dtype.categories:
                raise ValueError(f"--at: column {name!r} has no category {quoted(text)}.")
            over[name] = pd.Series(label, context.index, dtype)
        elif abs(number := float(pd.to_numeric(text, errors="coerce"))) <= LARGEST:
            over[name] = number
        else:
            raise ValueError(f"--at: column {name!r} needs a number, not {quoted(text)}.")
    return over


def _learn(bandit: Bandit, rows: Observations, rewards: Rewards) -> None:
    """Update the bandit. A fit that must read every row of a long log reads equal rows once."""
    if bandit.route == "conjugate" or len(rewards.arm) <= MAX_DISTINCT:
        bandit.update(**rows)
        return
    first, copies = rewards.distinct
    columns = cast(dict[str, Any], rows)
    distinct = {name: x.take(first, axis=0) for name, x in columns.items() if x is not None}
    try:
        bandit.update(**distinct, weight=copies)
    except RowError as error:
        raise RowError(error.before, first[error.row], error.after) from error
