"""Do the rewards look like those that the posterior predicts?

Each check scores every arm, and all arms together. The highest score must exceed the highest of
every replicate, which corrects for the number of arms, and the gap must be large enough to matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from bayesbandit.diagnostics import text
from bayesbandit.diagnostics.observations import ratio
from bayesbandit.diagnostics.residuals import MARGIN, MAX_REWARD, Replicates, Residuals
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.records import cached

TAIL = 0.001  # the share of predictions beyond each tail's start
MIN_EXPECTED = 0.5  # keeps a score finite where the model expects none
# Few replicates may have a gap large enough to be scored at all, so a score must also pass this.
MIN_SCORE = 5.0


class Symptom(NamedTuple):
    """The start of a `Finding`, whose remedy depends on the other symptoms."""

    check: str
    message: str
    arms: tuple[str | int, ...]


class EffectSizes(NamedTuple):
    """The least gaps that matter: in shares of the rewards, and as ratios of variances or tails."""

    share: float
    wider: float
    narrower: float
    heavier: float


# Intervals that are a fifth too narrow, or twice too wide.
STRICT = EffectSizes(0.05, 1.5, 0.25, 3.0)
# With a few rewards each, many arms lean alike towards a prior that is merely rough.
LENIENT = EffectSizes(0.3, 2.5, 0.0, 6.0)


def informative(snapshot: Snapshot, rows: Rows) -> Array:
    """Say which rows can show a misfit. A single row, or one of 0 or 1, shows only a level."""
    several = (np.bincount(rows.arm)[rows.arm] > 1) | rows.is_summary
    binary = snapshot.support is not None and snapshot.support.name == "Bernoulli"
    return several & (rows.trials > 1) if binary else several


@dataclass(eq=False)
class Comparison:
    """A `sample` in the order of its arms, against its replicates.

    Totals are sums for each arm and, last, for all: (1 + replicates, arms + 1).
    """

    snapshot: Snapshot
    sample: Replicates
    min_effect: EffectSizes

    def __post_init__(self) -> None:
        self.arms, self.starts, self.arm, counts = np.unique(
            self.sample.rows.arm, return_index=True, return_inverse=True, return_counts=True
        )
        self.sizes = np.append(counts, counts.sum())

    def zeros(self) -> Iterator[Symptom]:
        totals = self._totals(self.sample.rewards == 0)
        gap = abs(totals - totals.mean(0))
        if found := self._outlying(_deviance(totals) * (gap > self.min_effect.share * self.sizes)):
            labels, where, i = found
            seen, expected = totals[0, i] / self.sizes[i], totals[1:, i].mean() / self.sizes[i]
            message = (
                f"{seen:.0%} of the rewards are zeros, where the model expects {expected:.0%}."
            )
            yield Symptom("zeros", message + where, labels)

    def spread(self, residuals: Residuals) -> Iterator[Symptom]:
        """Compare variances. A sample may hold too many of the rare large rewards, or too few."""
        z, variance = self._standardised
        totals = self._totals(z**2 / 2)  # halved, its variance equals its mean
        of_all = ratio(residuals.squares, residuals.sums(1.0))[self.arms]
        of_all = ratio(of_all, variance) * self.sizes[:-1] / 2
        # What counts is the milder of the sample's figure and that of every row.
        figures = [totals[0], np.append(of_all, of_all.sum()), totals[1:].mean(0)]
        totals[0] = np.median(figures, axis=0)
        return self._dispersion(totals, "their variance")

    def spread_within(self, noise: Array, generator: np.random.Generator) -> Iterator[Symptom]:
        """Compare the sds of summaries with the model's `noise`, (rows,)."""
        rows = self.sample.rows
        assert rows.sd is not None
        each = rows.totals(1.0) - 1
        seen, freedom = self._totals(np.stack([np.nan_to_num(rows.sd / noise) ** 2 * each, each]))
        drawn = generator.gamma(freedom / 2, size=(len(self.sample.rewards) - 1, len(freedom)))
        return self._dispersion(np.vstack([seen / 2, drawn]), "the variance within rows")

    def tails(self) -> Iterator[Symptom]:
        z, _ = self._standardised
        low, high = np.quantile(z, [TAIL, 1 - TAIL])
        totals = self._totals((z < low) | (z > high))
        heavy = totals > self.min_effect.heavier * totals.mean(0)
        if found := self._outlying(_deviance(totals) * heavy):
            labels, where, i = found
            message = (
                f"The tails are heavier than the model allows: {totals[0, i]:.0f} of "
                f"{self.sizes[i]:,} rewards are extreme, where it expects "
                f"{totals[1:, i].mean():.1f}."
            )
            yield Symptom("tails", message + where, labels)

    def shape(self) -> Iterator[Symptom]:
        """Check calibration: the share of rewards up to each decile of their own predictions.

        The replicates say what that share should be, so ties need no special care.
        """
        totals = np.array([self._totals(self.sample.rewards <= x) for x in self.sample.deciles])
        expected = totals.mean(1, keepdims=True)
        scores = _deviance(totals, expected)
        scores += _deviance(self.sizes - totals, self.sizes - expected)
        scores *= abs(totals - expected) > self.min_effect.share * self.sizes
        if found := self._outlying(scores.max(0)):
            labels, where, i = found
            shares = totals[scores[:, 0, i].argmax(), :, i] / self.sizes[i]
            message = (
                f"The rewards have another shape than the model's: {shares[0]:.0%} of them are at "
                f"or below the point where it expects {shares[1:].mean():.0%}."
            )
            yield Symptom("shape", message + where, labels)

    @cached
    def _standardised(self) -> tuple[np.ndarray, np.ndarray]:
        """The residuals in units of their arms' sds, and those arms' variances."""
        rewards, trials = self.sample.rewards, self.sample.rows.trials
        residual = rewards - rewards.mean(0)
        # Centring within arms leaves their levels to other checks.
        levels = self._totals(residual) / self._totals(np.atleast_2d(trials))
        residual -= levels[:, self.arm] * trials
        variance = self._totals(residual**2).mean(0)[:-1] / self.sizes[:-1]
        return ratio(residual, np.sqrt(variance)[self.arm]), variance

    def _dispersion(self, totals: np.ndarray, what: str) -> Iterator[Symptom]:
        expected = np.maximum(totals[1:].mean(0), 1 / MAX_REWARD)
        for name, large_enough, effect in (
            (
                "overdispersion",
                totals > self.min_effect.wider * totals.mean(0),
                "overdispersed, so the posterior is too sure",
            ),
            (
                "underdispersion",
                totals < self.min_effect.narrower * totals.mean(0),
                "underdispersed, so learning is slow",
            ),
        ):
            if found := self._outlying(_deviance(totals) * large_enough):
                labels, where, i = found
                (times,) = text.numbers(totals[0, i] / expected[i])
                message = f"The rewards are {effect}: {what} is {times} times the model's."
                yield Symptom(name, message + where, labels)

    def _totals(self, x: Array) -> np.ndarray:
        sums = np.add.reduceat(x, self.starts, axis=1, dtype=float)
        return np.column_stack([sums, sums.sum(1)])

    def _outlying(self, scores: Array) -> tuple[tuple[str | int, ...], str, int] | None:
        """Return the arms that stand out, words for where that is, and the column to quote."""
        found = scores[0] > max(MARGIN * scores[1:].max(), MIN_SCORE)
        if not found.any():
            return None
        worst = [i for i in np.argsort(-scores[0, :-1]) if found[i]]
        labels = tuple(self.snapshot.arms.labels[arm] for arm in self.arms[worst])
        if found[-1] and len(worst) != 1:
            return labels, "", -1
        others = f" The same holds for {text.listed(labels[1:])}." if labels[1:] else ""
        return labels, f" That is for arm {labels[0]!r}.{others}", worst[0]


def _deviance(totals: Array, expected: Array | None = None) -> np.ndarray:
    """Score totals as Poisson counts: about half a squared z-score."""
    return kl_div(
        totals, np.maximum(totals.mean(0) if expected is None else expected, MIN_EXPECTED)
    )
