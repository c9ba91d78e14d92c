"""Can a fault of the model change which arm is best, or how sure that is?

A fault bears on the ranking if it is large beside the posterior's sd, and if allowing for it moves
some arm's chance of being best. Arrays by arm have an entry for every label.
"""

from dataclasses import dataclass

import numpy as np

from bayesbandit.diagnostics import summary
from bayesbandit.diagnostics.averaging import values_over
from bayesbandit.diagnostics.observations import MIN_OBSERVATIONS, ratio
from bayesbandit.diagnostics.population import Population
from bayesbandit.diagnostics.residuals import Residuals, bounded
from bayesbandit.errors import FitError
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.random import NumpyRandom
from bayesbandit.numerics.records import cached

MIN_CHANGE = 0.05  # in an arm's chance of being best
MIN_SHIFT = 0.5  # posterior sds: a 95% interval that is moved by less still covers 92%
# A mean whose own skewness is higher rests on about ten rewards or fewer, and is far from Normal.
MAX_SKEWNESS, FEW = 0.3, 10
SEVERE_SKEWNESS = 0.7  # that of a mean which rests on two
CLEAR_LEAD = 0.9  # a chance of being best that people act on
WIN = 0.95  # and one that they take for proof


@dataclass(eq=False)
class Ranking:
    """The comparison of the arms that a bandit reports."""

    snapshot: Snapshot
    population: Population | None
    generator: np.random.Generator

    @property
    def by_mean(self) -> bool:
        """Whether the values are the arms' mean rewards, so that a fault's effect is known."""
        model = self.snapshot.model
        return model is not None and model.structure.value_site is None

    @cached
    def draws(self) -> np.ndarray:
        """Of the values of the arms on offer, (draws, arms)."""
        return self._draws(self.snapshot.posterior)

    def _draws(self, posterior: LivePosterior) -> np.ndarray:
        rng = NumpyRandom(self.generator, sample_size=summary.MIN_DRAWS)
        values = values_over(self.snapshot, posterior, self.population, rng)
        return bounded(np.vstack(list(summary.batches(self.snapshot, values, rng.sample_size))))

    def moved_by(self, shift: Array, scale: Numeric = 1.0) -> bool:
        """Say whether the ranking changes if the mean rewards are shifted and their sds scaled."""
        if not self.by_mean:
            return True
        return bool(abs(self._p_best(shift, scale) - self._p_best()).max() > MIN_CHANGE)

    def _p_best(self, shift: Numeric = 0.0, scale: Numeric = 1.0) -> np.ndarray:
        arms, centre = self.snapshot.arms, np.median(self.draws, axis=0)
        shift, scale = (np.broadcast_to(x, len(arms.labels))[arms.offered] for x in (shift, scale))
        best = (centre + shift + (self.draws - centre) * scale).argmax(1)
        return np.bincount(best, minlength=len(centre)) / len(best)

    def pulled_by_prior(self, residuals: Residuals | None) -> bool:
        """Say whether the prior holds a value away from where the rewards alone would put it."""
        if residuals is None or (abs(residuals.gaps) > MIN_SHIFT * residuals.errors).any():
            return True
        try:  # with half the evidence the prior pulls twice as far
            halved = self._draws(self.snapshot.posterior.decay(0.5, NumpyRandom(self.generator)))
        except FitError:
            return True
        pull = np.median(halved, axis=0) - np.median(self.draws, axis=0)
        return bool((abs(pull) > MIN_SHIFT * self.draws.std(0)).any())

    def rests_on_shape(self, residuals: Residuals, complete: bool) -> bool:
        """Say whether the ranking needs the likelihood's shape to be right.

        It does not while each value is the arm's mean reward, and that is a mean of many.
        """
        if not self.by_mean:
            return True
        # The mean of some of the rows differs from the posterior's by chance.
        biased = complete & (abs(residuals.gaps) > residuals.errors)
        biased &= residuals.counts >= MIN_OBSERVATIONS
        if biased.any() and self.moved_by(biased * residuals.gaps):
            return True
        learned, r = self.snapshot.posterior.count[:, 0], residuals.centred
        squares = ratio(residuals.squares, residuals.counts) * learned
        n = min(FEW * int(np.count_nonzero(residuals.counts)), len(r) // 4) + 1
        extreme = np.argpartition(-abs(r), n - 1)[:n]
        extreme = extreme[np.argsort(-abs(r[extreme]))]
        last = np.cumsum(np.asarray(residuals.rows.weight)[extreme]).searchsorted(n)
        cap = abs(large := r[extreme[min(int(last), n - 1)]])
        # An arm that has yet to see one such reward, such as a sale, only seems to be known well.
        if self._upset_by(ratio((squares < cap**2) * large, learned)):
            return True
        if (skewness := ratio(abs(residuals.sums(r * r * r)), squares**1.5).max()) <= MAX_SKEWNESS:
            return False
        # The comparison should survive a cap on the few most extreme rewards.
        capped = r.clip(-cap, cap)
        lost = ratio(residuals.sums(r**2 - capped**2), squares).clip(0, 1)
        now = self._p_best()
        change = self._p_best(ratio(residuals.sums(capped - r), learned), np.sqrt(1 - lost)) - now
        # A long tail moves an open comparison to and fro by chance, which its errors allow for.
        at_stake = abs(change) if skewness > SEVERE_SKEWNESS else -change * (now > CLEAR_LEAD)
        return bool(at_stake.max() > MIN_CHANGE)

    def _upset_by(self, step: np.ndarray) -> bool:
        """Say whether a win fails if one more reward moves each mean by a `step`, give or take."""
        if not step.any():
            return False
        sd, now = np.zeros(len(step)), self._p_best()
        sd[self.snapshot.arms.offered] = self.draws.std(0)
        fall = now - self._p_best(step, np.hypot(1, ratio(step, sd)))
        return bool((fall * (now >= WIN)).max() > MIN_CHANGE)

    def rests_on(self, arm: Array, excess: Array) -> bool:
        """Say whether the ranking changes without some rewards' `excess` over the expected ones."""
        if not self.by_mean:
            return True
        learned = self.snapshot.posterior.count[:, 0]
        shift = -ratio(np.bincount(arm, excess, len(learned)), learned)
        large = abs(shift[self.snapshot.arms.offered]) > MIN_SHIFT * self.draws.std(0)
        return bool(large.any()) and self.moved_by(shift)
