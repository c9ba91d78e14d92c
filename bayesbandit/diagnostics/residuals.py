"""The rewards beside what the model makes of them: replicates of a sample, residuals of every row.

Both are taken at one draw of the latents. If the model is right, the rewards are then one more
replicate, however many latents were fitted to them (Johnson, 2007). Each reward here is a row's
total, also where the row gave a mean.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesbandit.diagnostics import predictive
from bayesbandit.diagnostics.observations import Observations, by_arm, ratio
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.records import cached

REPLICATES = 300
# A score must exceed that of every replicate by this factor. For scores with an exponential tail,
# such as squares of a Normal, chance does so once in 1,400 checks.
MARGIN = 1.3
MEAN_DRAWS = 100  # an arm's posterior mean to within a tenth of its sd
MIN_LEVERAGE = 1.0  # rows whose log trials have a lower sum of squares are of about one size
MAX_REWARD = 1e100  # keeps squares and cubes finite


def bounded(x: Array) -> np.ndarray:
    return np.nan_to_num(np.clip(x, -MAX_REWARD, MAX_REWARD), copy=False)


@dataclass(frozen=True, eq=False)
class Replicates:
    """Some `rows`, and their `rewards` (1 + replicates, rows) with the observed ones first."""

    rows: Rows
    rewards: np.ndarray

    @classmethod
    def of(
        cls, model: Model, latents: Latents, rows: Rows, generator: np.random.Generator
    ) -> Self | None:
        """Replicate rows at one draw, unless the likelihood has no sampler."""
        same = {name: np.repeat(x, REPLICATES, -1) for name, x in latents.items()}
        if (drawn := predictive.replicate(model, same, rows, generator)) is None:
            return None
        return cls(rows, bounded(predictive.totals(model, rows, np.vstack([rows.reward, drawn]))))

    def __getitem__(self, index: Array) -> Self:
        return type(self)(self.rows[index], self.rewards[:, index])

    @cached
    def deciles(self) -> np.ndarray:
        """Of each row's rewards, (9, rows)."""
        return np.sort(self.rewards.T).T[np.arange(1, 10) * REPLICATES // 10]


@dataclass(frozen=True, eq=False)
class Residuals:
    """Each row's reward less what was expected of it. Arrays by arm have an entry for every label.

    Attributes
    ----------
    rows, start
        The rows, and the position from which their order is time.
    rewards, values
        Each row's total, and its residual.
    growth
        The power of a row's trials with which its variance grows.
    noise, doubt
        The variance of an arm's sum of residuals that comes from the likelihood, and from the
        posterior.
    """

    rows: Rows
    start: int
    rewards: np.ndarray
    values: np.ndarray
    growth: float
    noise: np.ndarray
    doubt: np.ndarray

    @classmethod
    def about_means(cls, snapshot: Snapshot, observations: Observations) -> Self:
        """Expect each arm's own mean reward, which needs no model."""
        rows, none = observations.rows, np.zeros(len(snapshot.arms.labels))
        rewards = bounded(predictive.totals(snapshot.model, rows, rows.reward))
        raw = cls(rows, observations.start, rewards, rewards, 1.0, none, none)
        return replace(raw, values=raw.centred)

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        observations: Observations,
        latents: Latents,
        replicates: Replicates | None,
        generator: np.random.Generator,
    ) -> Self | None:
        """Expect the model's mean, or return None if it has neither a mean nor a sampler.

        An arm's residuals follow the draw `latents` from row to row, about the posterior's level.
        """
        model, n_arms = snapshot.require_model(), len(snapshot.arms.labels)
        rows, sample, index = observations.rows, observations.sample, observations.index
        counts = np.bincount(rows.arm, rows.count, n_arms)
        sampled = np.bincount(sample.arm, sample.trials, n_arms)
        variances = np.zeros(len(index)) if replicates is None else replicates.rewards[1:].var(0)
        noise, growth = np.bincount(sample.arm, variances, n_arms), _growth(sample, variances)
        draws = predictive.draw(snapshot.posterior, MEAN_DRAWS, generator)
        means = predictive.expected(model, draws, sample)
        if means is None or (expected := predictive.expected(model, latents, rows)) is None:
            if replicates is None:
                return None
            start, (rewards, *drawn) = index.searchsorted(observations.start), replicates.rewards
            values = rewards - np.mean(drawn, axis=0)
            return cls(sample, int(start), rewards, values, growth, noise, 0 * noise)
        gaps = bounded(predictive.totals(model, sample, means - expected[0, index]))
        levels = ratio(by_arm(sample.arm, gaps, n_arms), sampled)
        rewards, fitted = (
            bounded(predictive.totals(model, rows, x)) for x in (rows.reward, *expected)
        )
        values = rewards - fitted - levels.mean(0)[rows.arm] * rows.trials
        noise, doubt = ratio(noise, sampled) * counts, levels.var(0) * counts**2
        return cls(rows, observations.start, rewards, values, growth, noise, doubt)

    def sums(self, x: Array | float) -> np.ndarray:
        """Add up something of each row, with the row's weight, for each arm."""
        return np.bincount(self.rows.arm, x * self.rows.weight, len(self.noise))

    @cached
    def counts(self) -> np.ndarray:
        return self.sums(self.rows.trials)  # type: ignore[arg-type]

    @cached
    def gaps(self) -> np.ndarray:
        """How far each arm's mean reward is above the expected one."""
        return ratio(self.sums(self.values), self.counts)

    @cached
    def centred(self) -> np.ndarray:
        """The residuals less their arms' gaps."""
        return self.values - self.gaps[self.rows.arm] * self.rows.trials

    @cached
    def squares(self) -> np.ndarray:
        return self.sums(self.centred**2)

    @cached
    def errors(self) -> np.ndarray:
        """The standard error of each arm's mean reward: the model's, or the rows' if larger."""
        return ratio(np.sqrt(np.maximum(self.noise, self.squares)), self.counts)


def _growth(rows: Rows, variances: Array) -> float:
    """Regress the logarithm of the rows' variances on that of their trials, within arms."""
    arm, varies = rows.arm[variances > 0], variances > 0
    x = np.log(np.asarray(rows.trials)[varies])
    x -= ratio(np.bincount(arm, x), np.bincount(arm))[arm]
    if x @ x < MIN_LEVERAGE:
        return 1.0
    # It is 1 for independent trials, and 2 if a row's trials move as one.
    return float(np.clip(x @ np.log(variances[varies]) / (x @ x), 1, 2))
