"""Rows that the bandit has read otherwise than they were meant."""

from collections.abc import Iterator

import numpy as np
import numpyro.distributions as dist

from bayesbandit.diagnostics import predictive, text
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.observations import MIN_OBSERVATIONS, ratio
from bayesbandit.live.columns import Category
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows

MAX_REPEATS = 2.0  # of a reward on average: an interval is then 30% too narrow
DIGITS = 6  # a reward with more is no price and no reading of an instrument
PRIOR_DRAWS = 16  # that show whether σ is learned
MAX_UNKNOWN = 0.5  # of the rows, which are then no rare or new categories


def repeats(snapshot: Snapshot, rows: Rows, generator: np.random.Generator) -> Iterator[Finding]:
    """Find weights on rewards that cannot have come again, as on means or in a weighted sample."""
    model, n_arms = snapshot.require_model(), len(snapshot.arms)
    if model.support.integer or np.all(rows.weight <= 1):
        return
    power = 10.0 ** (np.floor(np.log10(np.abs(rows.reward).clip(1e-100))) + 1 - DIGITS)
    rounded = np.round(rows.reward / power) * power
    # The tolerance is that of float32, in which a price may have been stored.
    fine = ~np.isclose(rows.reward, rounded, rtol=1e-7, atol=0)
    alone = (np.bincount(rows.arm)[rows.arm] == 1) & (rows.reward != 0)
    weight = rows.weight * ((fine | alone) & ~rows.is_summary)
    every = np.bincount(rows.arm, rows.count, n_arms)
    total, squares = (np.bincount(rows.arm, x, n_arms) for x in (weight, weight**2))
    times = ratio(squares, total)
    found = (times > MAX_REPEATS) & (total >= np.maximum(every / 2, MIN_OBSERVATIONS))
    if not found.any() or _sigma_is_known(snapshot, rows[:1], generator):
        return
    arms = np.flatnonzero(found)[np.argsort(-times[found], kind="stable")]
    labels = tuple(snapshot.arms.labels[arm] for arm in arms)
    message = (
        f"The posterior is too sure of {text.listed(labels)}: weights repeat what looks like a "
        f"mean about {times[arms[0]]:,.0f} times, as if that very reward had come so often."
    )
    remedy = (
        "If a row is a mean, give its count as trials= and its sd as sd=, or else leave out "
        "weight=. If it did come so often, give its count as trials= with sd=0, or each a row."
    )
    yield Finding("repeats", message, remedy, labels, bears_on_ranking=True)


def _sigma_is_known(snapshot: Snapshot, row: Rows, generator: np.random.Generator) -> bool:
    """Say whether the likelihood is a Normal with a given σ, for which a weighted mean is right."""
    model = snapshot.require_model()
    if model.structure.likelihood.kind is not dist.Normal:
        return False
    latents = predictive.draw(snapshot.posterior.prior(), PRIOR_DRAWS, generator)
    return not np.ptp(predictive.noise(model, latents, row))


def unknown_categories(snapshot: Snapshot, rows: Rows) -> Iterator[Finding]:
    """Find columns of categories that mostly match none of the sample's."""
    features = snapshot.features.encoding
    if features is None or rows.context is None or rows.count.sum() < MIN_OBSERVATIONS:
        return
    for column, start, stop in zip(
        features.columns, features._starts, features._starts[1:], strict=False
    ):
        if not isinstance(column, Category):
            continue
        unknown = ~rows.context[start:stop].any(0)
        if (share := np.average(unknown, weights=rows.count)) > MAX_UNKNOWN:
            message = (
                f"In {share:.0%} of the rows {column.name!r} is missing, or is none of the "
                f"sample's categories, such as {column.categories[0]!r}. All count as one."
            )
            remedy = (
                "Spell the categories as the sample does, or make the features from a sample that "
                "has them, and update a new bandit. None is needed if the cells are missing."
            )
            yield Finding("unknown categories", message, remedy, problem=bool(unknown.all()))
