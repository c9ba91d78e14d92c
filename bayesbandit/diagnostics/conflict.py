"""Did the prior think the data nearly impossible?"""

from collections.abc import Iterator

import numpy as np

from bayesbandit.diagnostics import predictive, text
from bayesbandit.diagnostics.averaging import values_over
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.observations import by_arm
from bayesbandit.diagnostics.population import Population
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom

MAX_DRAWS, MIN_DRAWS, BUDGET = 2000, 200, 4_000_000  # of the prior, and numbers in all of them
POSTERIOR_DRAWS = 100  # a median to within an eighth of the posterior's sd
REPLICATES, MAX_ROWS = 500, 1000  # of about so many rows of each arm
MIN_REWARDS = 5  # the mean of fewer says more of the likelihood's tails than of the prior
TAIL, MIN_IN_TAIL = 0.025, 20  # the draws from which a tail is extended
MIN_TAIL_INDEX = 0.15  # the Pareto index that a normal distribution shows there
# Nearer than this many sd is no conflict, so a flat prior has none with a rate near its edge.
MIN_DISTANCE = 4.0
ONE_SD = 0.841  # the normal quantile
# The chances of a false alarm, for all arms together. Values decide, so they get the most.
VALUE_LEVEL, REWARD_LEVEL, LATENT_LEVEL = 0.01, 0.005, 0.001
REMEDY = (
    "Check the units of the rewards and of the prior's settings. Move or widen the prior, see what "
    "it implies with check_prior(), and update a new bandit from the log."
)


def surprise(draws: Array, observed: Array) -> Array:
    """Return two-sided p-values of `observed` (m,) among `draws` (n, m), or 1 if not far out.

    Beyond the draws the tail is taken to be Pareto's, which is heavier than most. With the index
    estimated from j draws as k, a log excess above x has the chance (1 + x / (j k))^-j.
    """
    n, ordered = len(draws), np.sort(draws, axis=0)
    median, j = ordered[n // 2], max(MIN_IN_TAIL, int(TAIL * n))
    with np.errstate(all="ignore"):
        side = np.where(observed > median, ordered - median, median - ordered[::-1])
        distance, start = abs(observed - median), side[-j - 1]
        k = np.maximum(np.log(side[-j:] / start).mean(0), MIN_TAIL_INDEX)
        p = 2 * j / n * (1 + np.log(distance / start) / (j * k)) ** -j
        far = (distance > np.maximum(start, MIN_DISTANCE * side[int(ONE_SD * n)])) & np.isfinite(p)
    return np.where(far, p, 1.0)


def benjamini_hochberg(p: Array, level: float, tests: float) -> Array:
    """Return the positions that Benjamini and Hochberg's rule rejects, lowest first."""
    order = np.argsort(p, kind="stable")
    passed = np.flatnonzero(p[order] <= level * np.arange(1, len(p) + 1) / tests)
    return order[: passed.max(initial=-1) + 1]


def check(
    snapshot: Snapshot,
    rows: Rows,
    population: Population | None,
    missed: list[int],
    generator: np.random.Generator,
) -> Iterator[Finding]:
    """Look for the mean rewards, then the values, then the latents, in the prior's far tails.

    The posterior has `missed` the rewards of some arms, so for those chance is ruled out.
    """
    for level, what, arms, draws, observed in _comparisons(snapshot, rows, population, generator):
        # A policy gives its rows to the highest of all arms, so those without any count too.
        tests = max(len(observed), 1) * len(snapshot.arms.offered) / max(len(np.unique(arms)), 1)
        p = surprise(draws, observed)
        p[(p < 1) & np.isin(arms, missed)] = 0
        found = benjamini_hochberg(p, level, len(observed) if -1 in arms else tests)
        if not len(found):
            continue
        i = found[0]
        at, low, high = text.numbers(observed[i], *np.nanquantile(draws[:, i], [0.025, 0.975]))
        labels = tuple(dict.fromkeys(snapshot.arms.labels[arm] for arm in arms[found] if arm >= 0))
        whose = f" of arm {labels[0]!r}" if labels else ""
        others = f" The same holds for {text.listed(labels[1:])}." if labels[1:] else ""
        message = (
            f"The prior conflicts with the data: {what[i]}{whose} is about {at}, where the prior "
            f"expected {low} to {high} with a chance of 95%.{others}"
        )
        yield Finding("prior conflict", message, REMEDY, labels)
        return


def _comparisons(
    snapshot: Snapshot, rows: Rows, population: Population | None, generator: np.random.Generator
) -> Iterator[tuple[float, list[str], Array, Array, Array]]:
    """Give a level and, for m quantities, their names, arms (or -1), prior draws and estimates."""
    model, posterior = snapshot.model, snapshot.posterior
    assert model is not None and snapshot.support is not None
    n = int(np.clip(BUDGET // model.size, MIN_DRAWS, MAX_DRAWS))
    prior = predictive.draw(snapshot.posterior.prior(), n, generator)

    # A prior too firm for the posterior to leave shows only in the rewards.
    rows = rows[generator.random(len(rows.arm)) * np.bincount(rows.arm)[rows.arm] < MAX_ROWS]
    arms, arm = np.unique(rows.arm, return_inverse=True)
    counts = np.bincount(arm, rows.trials)
    if (enough := counts >= MIN_REWARDS).any():
        some = {name: x[..., :REPLICATES] for name, x in prior.items()}
        if (replicates := predictive.replicate(model, some, rows, generator)) is not None:
            sums = by_arm(arm, predictive.totals(model, rows, replicates), len(arms))
            if snapshot.support.integer:  # ties would pass for the end of the distribution
                jittered = sums + generator.uniform(-0.5, 0.5, sums.shape)
                sums = np.where(sums == sums.min(0), sums, jittered)
            means, observed = (
                (sums / counts)[:, enough],
                (np.bincount(arm, predictive.totals(model, rows, rows.reward)) / counts)[enough],
            )
            yield REWARD_LEVEL, ["the mean reward"] * len(observed), arms[enough], means, observed

    has_rows = posterior.count[snapshot.arms.offered, 0] > 0
    tried, rng = snapshot.arms.offered[has_rows], NumpyRandom(generator)
    before = values_over(snapshot, posterior.prior(), population, rng).draw(n)[:, has_rows, 0]
    after = values_over(snapshot, posterior, population, rng).draw(POSTERIOR_DRAWS)
    after = np.median(after[:, has_rows, 0], axis=0)
    yield VALUE_LEVEL, ["the value"] * len(tried), tried, before, after

    names, owners, columns, medians = [], [], [], []
    for name, x in predictive.draw(posterior, POSTERIOR_DRAWS, generator).items():
        own = model.structure.sites[name].own
        part = tried if own else ...
        medians.append(np.median(x[part], axis=-1).ravel())
        columns.append(prior[name][part].reshape(-1, n))
        names += [f"the latent {name!r}"] * len(medians[-1])
        each = tried if own else [-1]
        owners.append(np.repeat(each, len(medians[-1]) // max(len(each), 1)))
    yield LATENT_LEVEL, names, np.hstack(owners), np.vstack(columns).T, np.hstack(medians)
