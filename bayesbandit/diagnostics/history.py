"""How the chance of being best and the allocation moved as the rows came in."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from bayesbandit.diagnostics import summary
from bayesbandit.diagnostics.observations import is_whole
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.inference.conjugate.readout import family_of
from bayesbandit.inference.evidence import ArmPosterior
from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom

STAGES, FITTED_STAGES = 30, 8  # each stage of a general route may cost a fit
MIN_ROWS = 20  # in a stage, so that its shares are more than noise
# Draws behind a chance, for a standard error of 0.008, and the values in all of them.
MAX_DRAWS, MIN_DRAWS, BUDGET = 4000, 200, 1_000_000


class History(NamedTuple):
    """A replay in stages.

    Attributes
    ----------
    seen
        The observations before the first stage and after each, (stages + 1,).
    p_best
        At those moments, (stages + 1, arms on offer).
    counts
        The observations within each stage, (stages, all arms).
    complete
        Whether the chances also rest on any rewards before the rows.
    """

    seen: Array
    p_best: Array
    counts: Array
    complete: bool


def replay(
    subject: Subject, rows: Rows, context: Array | None, generator: np.random.Generator
) -> History:
    """Learn the rows again, a stage at a time."""
    decay, n_arms = subject.state.decay, len(subject.labels)
    rng = NumpyRandom(generator, 1, int(np.clip(BUDGET // n_arms, MIN_DRAWS, MAX_DRAWS)))
    start = _before(subject, rows, rng)
    posterior = subject.prior if start is None else start
    most = STAGES if posterior.route == "conjugate" else FITTED_STAGES
    count = rows.count
    stages = int(np.clip(count.sum() // MIN_ROWS, 1, most))
    edges = np.linspace(0, len(count), stages + 1).astype(int)
    if (rows.weight != 1).any():
        # A count of successes follows its failures, and stays with them.
        inner = edges[1:-1]
        inner += (inner > 0) & (rows.reward[inner] > rows.reward[inner - 1])

    def chances() -> Array:
        now = replace(subject, state=subject.state.replace(posterior=posterior))
        return summary.compare(now, posterior.values(context, rng))[0]

    p_best, counts = [chances()], []
    for first, end in pairwise(np.unique(edges)):
        counts.append(np.bincount(rows.arm[first:end], count[first:end], n_arms))
        if decay is not None:
            posterior = posterior.decay(decay ** counts[-1].sum(), rng)
        posterior = posterior.learn(rows[first:end], rng)
        p_best.append(chances())
    seen = np.append(0, np.sum(counts, 1).cumsum()) + (0 if start is None else start.count.sum())
    return History(seen, np.array(p_best), np.array(counts), start is not None)


def _before(subject: Subject, rows: Rows, rng: NumpyRandom) -> Posterior | None:
    """Return the posterior before the rows, if it is the prior or they can be subtracted."""
    prior, now, recent = subject.prior, subject.state.posterior, subject.recent()
    if is_whole(subject, rows):
        return prior
    learned = recent is not None and jax.tree.all(jax.tree.map(np.array_equal, recent, rows))
    if learned and subject.state.decay is None and isinstance(family_of(now), ArmPosterior):
        return now.merge(prior, prior.learn(rows, rng), rng)
    return None
