"""Fit a bandit to a log, and compare the arms by its posterior."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayesbandit import models
from bayesbandit.bandit import Bandit
from bayesbandit.diagnostics.findings import Diagnosis
from bayesbandit.offline.defaults import choose_model, weak_prior
from bayesbandit.offline.features import Feature, encode, features_of, reference_context
from bayesbandit.offline.logs import Log

# The posterior probability that the credible set holds the best arm. A set of one names a winner.
CREDIBLE_LEVEL = 0.95

_ROW = re.compile(r"\b([Rr])ow (\d+)")


class Observations(TypedDict):
    """A log's rows as the arguments of `Bandit.update`."""

    arm: pd.Categorical
    reward: NDArray[np.float64]
    context: NDArray[np.float64] | None
    trials: NDArray[np.float64] | None


@dataclass
class Analysis:
    """A bandit fitted to a log, with every choice that was made on the way.

    Attributes
    ----------
    model, reason
        The model's name, and why it was taken.
    prior, centred
        The settings passed to the model, and the names of those that came from the pooled data.
    features
        How the log's context columns became the bandit's context; empty without any.
    context
        Where the arms are compared, (features,), or None: the log's mean, with `at` put in.
    observations
        The log as it was passed to `update`.
    """

    log: Log
    bandit: Bandit
    model: str
    reason: str
    prior: Mapping[str, ArrayLike]
    centred: list[str]
    features: list[Feature]
    at: dict[str, str]
    context: np.ndarray | None
    observations: Observations

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The bandit's summary, with the lowest expected loss first."""
        table = self.bandit.summary(self.context)
        return table.sort_values(["expected_loss", "p_best"], ascending=[True, False])

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The checks of the bandit against the whole log."""
        return self.bandit.diagnose(log=self.observations)

    @property
    def credible_set(self) -> list[str]:
        """The smallest set of arms that holds the best with probability `CREDIBLE_LEVEL`."""
        p_best = self.summary["p_best"].sort_values(ascending=False)
        return list(p_best.index[: int((p_best.cumsum() < CREDIBLE_LEVEL).sum()) + 1])

    @property
    def best(self) -> str | None:
        """The arm that is clearly best, if there is one."""
        return self.credible_set[0] if len(self.credible_set) == 1 else None

    @property
    def leader(self) -> str:
        """The arm to keep if the test ended now: the clearly best, or that of the lowest loss."""
        return self.summary.index[0] if self.best is None else self.best

    @property
    def split(self) -> pd.Series:
        """The next traffic split. Thompson sampling gives each arm its chance of being best."""
        return self.summary["p_best"]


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
    reason = "as asked"
    if model is None:
        name, reason = choose_model(log)
        model = getattr(models, name)
    name = getattr(model, "__name__", repr(model))
    built_in = model is getattr(models, name, None)
    takes_context = "context" in inspect.signature(model).parameters
    if takes_context != (log.context is not None):
        remedy = "needs --context columns" if takes_context else "takes no --context columns"
        raise ValueError(f"The model {name} {remedy}.")
    if at and log.context is None:
        raise ValueError("--at sets a context column, and there is none. Give --context too.")

    given = dict(prior or {})
    pooled = weak_prior(name, log, given) if built_in else {}
    features, encoded, context = [], None, None
    if log.context is not None:
        features = features_of(log.context, standardise=built_in)
        encoded = encode(log.context, features)
        context = reference_context(log.context, features, log.trials, at or {})

    settings, arms = pooled | given, list(log.arm.categories)
    names = [feature.name for feature in features] or None
    bandit = Bandit(arms, model, prior=settings, n_features=names, seed=seed)
    observations = Observations(arm=log.arm, reward=log.reward, context=encoded, trials=log.trials)
    try:
        bandit.update(**observations)
    except ValueError as error:
        raise ValueError(_ROW.sub(_one_based_row, str(error))) from error
    centred = [key for key in pooled if key not in given]
    return Analysis(
        log,
        bandit,
        name,
        reason,
        settings,
        centred,
        features,
        dict(at or {}),
        context,
        observations,
    )


def _one_based_row(match: re.Match[str]) -> str:
    """A bandit counts rows from 0, and the reader from 1."""
    return f"{'Data' if match[1] == 'R' else 'data'} row {int(match[2]) + 1}"
