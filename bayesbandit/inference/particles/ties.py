"""Equal rewards that leave no posterior, and the spread that is assumed among them.

With k equal rewards and m others, the likelihood grows as σ^-(k - 1 - ν m) while σ falls to 0,
where ν is the degrees of freedom of its tails. Ties matter only if that exponent is positive.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist

from bayesbandit.model.model import Latents, Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.source import ARM
from bayesbandit.model.structure import ModelStructure, latents_of
from bayesbandit.numerics.arrays import Array, namespace

SCALE, DEGREES = ("likelihood", "scale"), ("likelihood", "df")
# A resolution is this share of a noise scale that the prior thinks this unlikely to be undercut.
FINE, UNLIKELY = 0.03, 0.01
# That scale is 0.02 of the median if the prior's density is positive at 0, as a HalfNormal's is.
REACHES_ZERO = 0.05


def noise_of(model: Model, prior_draws: Latents) -> np.ndarray:
    """Return (arms, 2): the deviation that equal rewards are given among them, and 1 / ν.

    If the prior of σ reaches 0, a typical σ keeps the arm in play. Otherwise the deviation is too
    small to matter. It is 0 for a likelihood that learns no scale.
    """
    structure, found = model.structure, np.zeros((model.n_arms, 2))
    if SCALE not in structure.graph.outputs or not latents_of(structure.forms()[SCALE]):
        return found

    def quantiles(output: tuple[str, str]) -> tuple[np.ndarray, ...]:
        (x,) = model.evaluate((output,), prior_draws)
        ordered, known = np.sort(x, -1), np.count_nonzero(x == x, -1, keepdims=True)
        return tuple(
            np.take_along_axis(ordered, (q * known).astype(int), -1)[:, 0] for q in (UNLIKELY, 0.5)
        )

    low, typical = quantiles(SCALE)
    deviation = np.where(low < REACHES_ZERO * typical, typical, FINE * low)
    found[:, 0] = np.where(np.isfinite(deviation), deviation, 0)
    if structure.likelihood.kind is dist.StudentT:
        found[:, 1] = 1 / np.maximum(quantiles(DEGREES)[0], 1)
    elif structure.likelihood.kind is dist.Cauchy:
        found[:, 1] = 1
    return found


@dataclass
class Ties:
    """Treats the ties of the arms in one fit. `noise` gives their `noise_of`."""

    structure: ModelStructure
    noise: Callable[[], Array]

    @property
    def _share_a_scale(self) -> bool:
        form = self.structure.forms().get(SCALE)
        if form is None or ARM in form.uses:
            return False
        return not any(self.structure.sites[name].own for name in latents_of(form))

    def deviations(self, equal: Array, others: Array) -> Array:
        """Return the deviation (arms, 1) that each arm's `equal` rewards get, given its others."""
        xp, repeats = namespace(equal), namespace(equal).maximum(equal - 1, 0)
        if xp is np and not repeats.any():
            return repeats
        tied, noise = 1.0 * (repeats > 0), self.noise()
        if self._share_a_scale:
            repeats, others = repeats.sum(), others.sum()
            tied = tied / xp.maximum(tied.sum(), 1)
        improper = (others == 0) | (repeats * noise[:, 1:] > others)
        return xp.where(improper, noise[:, :1] * tied**0.5, 0)

    def spread(self, rows: Rows, table: Array, real: Array) -> Rows:
        """Put half of each row that needs it a little to either side."""
        if SCALE not in self.structure.graph.outputs or not len(rows.arm):
            return rows
        arm, reward = table[real].searchsorted(rows.arm), np.asarray(rows.reward)
        # As complex numbers, pairs of an arm and a reward sort fast.
        pairs, group = np.unique_inverse(arm + 1j * reward)
        weight, arms = np.bincount(group, rows.weight), pairs.real.astype(int)
        commonest, order = np.zeros(len(table), int), np.argsort(weight, kind="stable")
        commonest[arms[order]] = order
        tied = group == commonest[arm]
        equal, others = (
            np.bincount(arm, rows.weight * x, len(table))[:, None] for x in (tied, ~tied)
        )
        deviation = self.deviations(equal, others)[arm, 0]
        if not (tied := tied & (deviation > 0)).any():
            return rows
        # The rewards' own range says more of their scale than a vague prior does.
        step = np.minimum(deviation, np.ptp(reward) or np.inf)[tied] / equal[arm[tied], 0] ** 0.5
        half = rows[tied].replace(weight=rows[tied].weight / 2)
        sides = (half.replace(reward=half.reward + sign * step) for sign in (-1, 1))
        return Rows.joined([rows[~tied], *sides])
