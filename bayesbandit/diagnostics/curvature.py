"""Do the rewards depend on the context in a way that the model does not follow?

Each arm's residuals are correlated with some terms: each feature, its distance from its median, and
its products with the others.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayesbandit.diagnostics import text
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.observations import MIN_OBSERVATIONS, ratio
from bayesbandit.diagnostics.ranking import Ranking
from bayesbandit.diagnostics.residuals import MARGIN, Replicates
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.numerics.arrays import Array

MAX_PAIRED = 20  # features, those that the rewards follow most, whose products are tried
BY_CHANCE = 3.0  # standard errors by which an arm's contexts may differ from all arms'

# What the model misses, and the remedy.
WORDS = {
    "slope": (
        "a slope",
        "Give the feature a weight for each arm. If it has one, the prior is too narrow for its "
        "units: standardise it with features=, or widen that prior, as weight_scale does.",
    ),
    "curvature": ("a curve", "Add the feature's square to the context, or cut it into categories."),
    "interaction": ("an interaction", "Add the product of the two features to the context."),
}


class Term(NamedTuple):
    check: str
    features: tuple[int, ...]

    def at(self, context: Array) -> Array:
        """Compute it on a context (features, rows) that is centred on its medians."""
        x = context[list(self.features)]
        return abs(x[0]) if self.check == "curvature" else x.prod(0)


def check(snapshot: Snapshot, sample: Replicates, ranking: Ranking) -> Iterator[Finding]:
    """Name the term that the residuals follow most, if it stands out from every replicate's."""
    rows = sample.rows
    assert rows.context is not None
    context = rows.context - np.median(rows.context, axis=1, keepdims=True)
    context = ratio(context, context.std(1, keepdims=True))
    terms = _terms(context, sample.rewards[1:].mean(0) / rows.trials)
    arms = np.flatnonzero(np.bincount(rows.arm, rows.trials) >= MIN_OBSERVATIONS)
    if not (terms and len(arms)):
        return
    table = np.array([term.at(context) for term in terms])
    residual = sample.rewards - sample.rewards.mean(0)
    own = [np.flatnonzero(rows.arm == arm) for arm in arms]
    trials, scores, limit = np.asarray(rows.trials), np.empty((len(arms), len(terms))), 0.0
    for i, index in enumerate(own):
        scores[i], *others = _scores(residual[:, index], table[:, index], trials[index])
        limit = max(limit, MARGIN * np.max(others))
    highest = scores.max(1)
    if not (worst := [i for i in np.argsort(-highest) if highest[i] > limit]):
        return
    best = scores.argmax(1)
    term, labels = terms[best[worst[0]]], tuple(snapshot.arms.labels[arm] for arm in arms[worst])
    names = snapshot.features.names
    named = " and ".join(repr(names[i] if names else i) for i in term.features)
    what, remedy = WORDS[term.check]
    message = (
        f"The model misses {what}: for {text.listed(labels)} its errors depend on the context, "
        f"most of all on feature{'s' * (len(term.features) > 1)} {named}."
    )
    shift = np.zeros(len(snapshot.arms.labels))
    for i in worst:
        design = context if terms[best[i]].check != "slope" else context[:0]
        shift[arms[i]] = _bias(residual[0], table[best[i]], design, trials, own[i])
    bears = not ranking.by_mean or bool(shift.any() and ranking.moved_by(shift))
    yield Finding(term.check, message, remedy, labels, bears_on_ranking=bears)


def _terms(context: Array, expected: Array) -> list[Term]:
    varying = np.flatnonzero(np.ptp(context, axis=1)).tolist()
    low, high = context.min(1, keepdims=True), context.max(1, keepdims=True)
    # A feature with two values has no curve.
    numeric = np.flatnonzero(((low < context) & (context < high)).any(1)).tolist()
    influence = abs(context @ (expected - expected.mean()))
    paired = sorted(sorted(varying, key=lambda i: -influence[i])[:MAX_PAIRED])
    return [
        *(Term("slope", (i,)) for i in varying),
        *(Term("curvature", (i,)) for i in numeric),
        # Indicators of one category are never 1 together.
        *(
            Term("interaction", (i, j))
            for i, j in combinations(paired, 2)
            if (context[i] * context[j]).any()
        ),
    ]


def _scores(residual: Array, terms: Array, trials: Array) -> np.ndarray:
    """Return squared z-scores of residuals (sets, rows) against terms (terms, rows)."""
    terms = terms - terms @ trials[:, None] / trials.sum()
    terms = terms * (np.ptp(terms, axis=1, keepdims=True) > 0)
    residual = residual - residual.sum(1, keepdims=True) / trials.sum() * trials
    # The residuals' own size counts if it is larger, or a wrong spread would pass for a curve.
    variance = residual**2 @ terms.T**2
    return ratio((residual @ terms.T) ** 2, np.maximum(variance, variance.mean(0)))


def _bias(residual: Array, term: Array, context: Array, trials: Array, own: Array) -> float:
    """Return what a missed term adds to an arm's value, over the contexts of all rows.

    That is nothing if the arm's `own` rows are a fair sample of them.
    """
    design, root = np.vstack([np.ones(len(term)), context]).T, np.sqrt(trials[own])
    fitted = np.linalg.lstsq(design[own] * root[:, None], term[own] * root)[0]
    new = term - design @ fitted  # the part that the model's own weights do not take up
    gap, squares = new @ trials / trials.sum(), new[own] ** 2 @ trials[own]
    if not squares or abs(gap) <= BY_CHANCE * np.sqrt(squares) / trials[own].sum():
        return 0.0
    return float(gap * (residual[own] @ new[own]) / squares)
