"""How the chance of being best and the allocation moved as the rows came in."""

from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from bayesbandit.diagnostics import summary
from bayesbandit.diagnostics.averaging import values_over
from bayesbandit.diagnostics.observations import is_complete
from bayesbandit.diagnostics.population import Population
from bayesbandit.inference.by_arm import ArmPosterior
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.live.snapshot import Snapshot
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
    snapshot: Snapshot, rows: Rows, population: Population | None, generator: np.random.Generator
) -> History:
    """Learn the rows again, a stage at a time."""
    decay, n_arms = snapshot.state.decay, len(snapshot.arms.labels)
    rng = NumpyRandom(generator, 1, int(np.clip(BUDGET // n_arms, MIN_DRAWS, MAX_DRAWS)))
    start = _before(snapshot, rows, rng)
    posterior = snapshot.posterior.prior() if start is None else start
    max_stages = FITTED_STAGES if posterior.inference.refits else STAGES
    count = rows.count
    stages = int(np.clip(count.sum() // MIN_ROWS, 1, max_stages))
    edges = np.linspace(0, len(count), stages + 1).astype(int)

    def chances() -> Array:
        values = values_over(snapshot, posterior, population, rng)
        return summary.compare(snapshot, values)[0]

    p_best, counts = [chances()], []
    for first, end in pairwise(np.unique(edges)):
        counts.append(np.bincount(rows.arm[first:end], count[first:end], n_arms))
        if decay is not None:
            posterior = posterior.decay(decay ** counts[-1].sum(), rng)
        posterior = posterior.update_batch(rows[first:end], rng)
        p_best.append(chances())
    seen = np.append(0, np.sum(counts, 1).cumsum()) + (0 if start is None else start.count.sum())
    return History(seen, np.array(p_best), np.array(counts), start is not None)


def _before(snapshot: Snapshot, rows: Rows, rng: NumpyRandom) -> LivePosterior | None:
    """Return the posterior before the rows, if it is the prior or they can be subtracted."""
    posterior, recent = snapshot.posterior, snapshot.window.rows()
    prior = posterior.prior()
    if is_complete(snapshot, rows):
        return prior
    learned = recent is not None and jax.tree.all(jax.tree.map(np.array_equal, recent, rows))
    subtracts = isinstance(posterior, ArmPosterior)
    if learned and snapshot.state.decay is None and subtracts:
        return posterior.merge(prior, prior.update_batch(rows, rng), rng)
    return None
