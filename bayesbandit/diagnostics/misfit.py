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
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.observations import by_arm
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

TAIL = 0.001  # the share of predictions beyond each tail's start
OUTLIER = 1.5  # times the farthest of all predicted rewards
MIN_EXPECTED = 0.5  # keeps a score finite where the model expects none
MAX_REWARD = 1e100  # keeps squares finite

ZEROS = (
    "Give zeros their own chance: dist.HurdleLogNormal for amounts such as revenue, or "
    "dist.ZeroInflatedPoisson for counts."
)
SPREAD = (
    "Let the model learn the spread: dist.NegativeBinomial2 for counts, dist.BetaBinomial for "
    "successes in trials, or a prior on σ."
)
TAILS = (
    "Look for errors among the extreme rewards. If they are real, use a likelihood with heavier "
    "tails, such as dist.StudentT, dist.LogNormal or dist.NegativeBinomial2."
)


class EffectSizes(NamedTuple):
    """The least gaps that matter: in the share of zeros, and as ratios of variances or of tails."""

    zeros: float
    wider: float
    narrower: float
    heavier: float


STRICT = EffectSizes(
    0.05, 1.5, 0.25, 3.0
)  # intervals that are a fifth too narrow, or twice too wide
# With a few rewards each, many arms lean alike towards a prior that is merely rough.
LENIENT = EffectSizes(0.3, 2.5, 0.0, 6.0)


@dataclass(frozen=True)
class Totals:
    """A quantity summed for each arm and, last, for all: (1 + replicates, arms + 1).

    The observed rewards come first.
    """

    snapshot: Snapshot
    arms: Array
    sums: np.ndarray

    @property
    def expected(self) -> np.ndarray:
        return self.sums.mean(0)

    def outlying(self, large_enough: Array) -> tuple[tuple[str | int, ...], str, int] | None:
        """Return the arms that stand out, words for where that is, and the column to quote."""
        scores = large_enough * kl_div(self.sums, np.maximum(self.expected, MIN_EXPECTED))
        found = scores[0] > scores[1:].max()
        if not found.any():
            return None
        worst = [i for i in np.argsort(-scores[0, :-1]) if found[i]]
        labels = tuple(self.snapshot.arms.labels[arm] for arm in self.arms[worst])
        if found[-1] and len(worst) != 1:
            return labels, "", -1
        others = f" The same holds for {text.listed(labels[1:])}." if labels[1:] else ""
        return labels, f" That is for arm {labels[0]!r}.{others}", worst[0]


def informative(snapshot: Snapshot, rows: Rows) -> Array:
    """Say which rows can show a misfit. A single row, or one of 0 or 1, shows only a level."""
    several = np.bincount(rows.arm)[rows.arm] > 1
    binary = snapshot.support is not None and snapshot.support.name == "Bernoulli"
    return several & (rows.trials > 1) if binary else several


def check(
    snapshot: Snapshot, rows: Rows, replicates: Array, min_effect: EffectSizes
) -> Iterator[Finding]:
    """Compare rows of weight 1 with their `replicates` (draws, rows) from the posterior."""
    rewards = np.nan_to_num(np.vstack([rows.reward, replicates])).clip(-MAX_REWARD, MAX_REWARD)
    arms, arm, counts = np.unique(rows.arm, return_inverse=True, return_counts=True)
    sizes = np.append(counts, counts.sum())

    def totals(x: Array) -> Totals:
        sums = by_arm(arm, x, len(arms))
        return Totals(snapshot, arms, np.column_stack([sums, sums.sum(1)]))

    zeros = totals(rewards == 0)
    if found := zeros.outlying(abs(zeros.sums - zeros.expected) > min_effect.zeros * sizes):
        labels, where, i = found
        seen, expected = zeros.sums[0, i] / sizes[i], zeros.sums[1:, i].mean() / sizes[i]
        message = f"{seen:.0%} of the rewards are zeros, where the model expects {expected:.0%}."
        yield Finding("zeros", message + where, ZEROS, labels)

    # Centring within arms leaves their levels to the checks for drift and for the prior.
    residual = rewards - np.median(rewards, axis=0)
    residual -= (by_arm(arm, residual, len(arms)) / counts)[:, arm]
    variance = np.bincount(arm, (residual**2).mean(0)) / counts
    z = residual / np.sqrt(np.where(variance > 0, variance, 1))[arm]
    yield from _spread(totals(z**2 / 2), min_effect)  # halved, its variance equals its mean

    low, high = np.quantile(z, [TAIL, 1 - TAIL])
    tails = totals((z < low) | (z > high))
    if found := tails.outlying(tails.sums > min_effect.heavier * tails.expected):
        labels, where, i = found
        message = (
            f"The tails are heavier than the model allows: {tails.sums[0, i]:.0f} of "
            f"{sizes[i]:,} rewards are extreme, where it expects {tails.sums[1:, i].mean():.1f}."
        )
        yield Finding("tails", message + where, TAILS, labels)
    elif abs(z[0]).max() > OUTLIER * abs(z[1:]).max():
        row = abs(z[0]).argmax()
        label = snapshot.arms.labels[rows.arm[row]]
        message = (
            f"Arm {label!r} has a reward of {rows.reward[row]:.6g}, an outlier far beyond the "
            "tails of what the model predicts."
        )
        yield Finding("tails", message, TAILS, (label,), bears_on_ranking=True)


def _spread(squares: Totals, min_effect: EffectSizes) -> Iterator[Finding]:
    sums, expected = squares.sums, squares.expected
    predicted = np.maximum(sums[1:].mean(0), 1 / MAX_REWARD)
    for name, large_enough, effect in (
        (
            "overdispersion",
            sums > min_effect.wider * expected,
            "overdispersed, so the posterior is too sure",
        ),
        (
            "underdispersion",
            sums < min_effect.narrower * expected,
            "underdispersed, so learning is slow",
        ),
    ):
        if found := squares.outlying(large_enough):
            labels, where, i = found
            (ratio,) = text.numbers(sums[0, i] / predicted[i])
            message = f"The rewards are {effect}: their variance is {ratio} times the model's."
            too_sure = name == "overdispersion"
            yield Finding(name, message + where, SPREAD, labels, bears_on_ranking=too_sure)
