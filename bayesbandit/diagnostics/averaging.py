"""Each arm's value averaged over a population of contexts, draw by draw.

The value at the mean context is another thing, unless the value is affine in the context.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesbandit.diagnostics.population import Population
from bayesbandit.inference.particles.values import ranked
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.inference.values import Values
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.source import CONTEXT
from bayesbandit.model.structure import VALUE
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom

# Values in all arms, rows and draws of one report: a fraction of a second. Draws are cut first, to
# a standard error of 0.008 in a chance, and then rows.
BUDGET, MIN_DRAWS, MIN_ROWS = 20_000_000, 4000, 512
# Draws that are averaged over every row, so that a sample of the rows can be made to match them.
MIN_PILOTS, MAX_PILOTS, PILOT_BUDGET = 8, 64, 64_000_000
RANK_TOLERANCE = 1e-8  # pilot draws that differ by less, relative to their size, are taken for one
CELLS, LATENTS = 2**16, 2**22  # values and latents that are held at a time


def values_over(
    snapshot: Snapshot, posterior: LivePosterior, population: Population | None, rng: NumpyRandom
) -> Values:
    """Return the values of the arms on offer, under this or another posterior of the bandit."""
    model, arms = snapshot.model, snapshot.arms.offered
    if model is None or population is None or mean_suffices(model, population):
        return posterior.values(population and population.mean, rng, snapshot.arms.candidates)
    model, rows = model.select(arms), population.distinct
    draws = min(rng.sample_size, max(BUDGET // (rows.size * len(arms)), MIN_DRAWS))
    pilots = posterior.latents(rng, _pilots(model, rows), arms)
    rule = _rule(model, rows, pilots, draws)
    return AveragedValues(NumpyRandom(rng.generator, 1, draws), posterior, model, arms, rule)


def values_at(model: Model, latents: Latents, population: Population | None) -> Array:
    """Return the values (arms, draws) at some draws of the latents."""
    if population is None or mean_suffices(model, population):
        return model.values(latents, population and population.mean)
    rows, draws = population.distinct, _count(latents)
    pilots = _some(latents, slice(None, None, -(-draws // _pilots(model, rows))))
    return _rule(model, rows, pilots, draws).apply(model, latents)


class Quadrature(NamedTuple):
    """Rows of `context` (features, rows), and the `weights` (arms, rows) that average over them."""

    context: Array
    weights: Array

    def apply(self, model: Model, latents: Latents) -> Array:
        """Return the averaged values (arms, draws)."""
        total = np.zeros((model.n_arms, _count(latents)))
        with np.errstate(invalid="ignore", over="ignore"):
            for arm, rows, values in _tables(model, latents, self.context):
                total[arm] += self.weights[arm, rows] @ values
        return total


@dataclass(eq=False)
class AveragedValues(Values):
    """The values of `arms`, which are those of `model`, in one lane."""

    posterior: LivePosterior
    model: Model
    arms: Array
    rule: Quadrature

    def draw(self, *shape: int) -> Array:
        n, step = math.prod(shape), max(LATENTS // self.model.size, 1)
        sizes = (min(step, n - start) for start in range(0, n, step))
        latents = (self.posterior.latents(self.rng, size, self.arms) for size in sizes)
        values = np.hstack([self.rule.apply(self.model, some) for some in latents])
        return ranked(values).T.reshape(*shape, -1, 1)


def mean_suffices(model: Model, population: Population) -> bool:
    """Say whether the average value is proved to be the value at the mean context."""
    return population.size == 1 or model.structure.forms([CONTEXT])[VALUE].affine


def _pilots(model: Model, rows: Population) -> int:
    return int(np.clip(PILOT_BUDGET // (rows.size * model.n_arms), MIN_PILOTS, MAX_PILOTS))


def _rule(model: Model, rows: Population, pilots: Latents, draws: int) -> Quadrature:
    """Return all the rows, or past the budget a sample that gives the pilots' exact averages.

    A plain sample would not do: a long log pins its average down far more closely than a few
    thousand of its rows could.
    """
    size = max(BUDGET // (draws * model.n_arms), MIN_ROWS)
    if rows.size <= size:
        return Quadrature(rows.context, np.broadcast_to(rows.share, (model.n_arms, rows.size)))
    exact, doubt = _survey(model, rows, pilots)
    taken, weights = _systematic_sample(rows.share, doubt, size)
    context, calibrated = rows.context[:, taken], np.empty((model.n_arms, len(taken)))
    for arm in range(model.n_arms):
        own = slice(arm, arm + 1)
        table = model.select(own).values_of_pairs(model.take(pilots, own), context)[0]
        calibrated[arm] = _calibrated(weights, table, exact[arm])
    return Quadrature(context, calibrated)


def _survey(model: Model, rows: Population, pilots: Latents) -> tuple[Array, Array]:
    """Return the exact averages (arms, pilots), and each row's part in the doubt about them."""
    exact, doubt = np.zeros((model.n_arms, _count(pilots))), np.zeros(rows.size)
    spread = np.empty(rows.size)
    with np.errstate(all="ignore"):
        for arm, some, values in _tables(model, pilots, rows.context):
            exact[arm] += rows.share[some] @ values
            spread[some] = values.std(1)
            if some.stop >= rows.size:
                # A row at which the value is undefined must not be overlooked.
                undefined = ~np.isfinite(spread)
                part = undefined if undefined.any() else spread
                doubt += np.nan_to_num(part / (rows.share @ part))
    return exact, doubt / model.n_arms


def _systematic_sample(share: Array, doubt: Array, size: int) -> tuple[Array, Array]:
    """Take sorted rows at even steps, half by their share and half by their doubt; weigh them."""
    chance = share * (1 + doubt)
    chance *= size / chance.sum()
    certain = chance >= 1
    ends = np.floor(np.cumsum(np.where(certain, 0, chance)) + 0.5)
    taken = np.flatnonzero(certain | (np.diff(ends, prepend=0) > 0))
    weights = share[taken] / np.minimum(chance[taken], 1)
    return taken, weights / weights.sum()


def _calibrated(weights: Array, table: Array, exact: Array) -> Array:
    """Change weights as little as possible so that they average `table` (rows, n) to `exact`."""
    if not (np.isfinite(exact).all() and np.isfinite(table).all()):
        return weights
    scale, root = abs(table).max(0) + np.finfo(float).tiny, np.sqrt(weights)
    estimate = weights @ table
    # Centred columns leave the sum of the weights at 1.
    terms = np.vstack([((table - estimate) / scale).T, np.ones(len(weights))]) * root
    error = np.append((exact - estimate) / scale, 0)
    return weights + root * np.linalg.lstsq(terms, error, RANK_TOLERANCE)[0]


def _tables(model: Model, latents: Latents, context: Array) -> Iterator[tuple[int, slice, Array]]:
    """Give each arm in turn, some of the rows, and its values (those rows, draws)."""
    step = max(CELLS // _count(latents), 1)
    for arm in range(model.n_arms):
        own = slice(arm, arm + 1)
        one, taken = model.select(own), model.take(latents, own)
        for start in range(0, context.shape[1], step):
            rows = slice(start, start + step)
            yield arm, rows, one.values_of_pairs(taken, context[:, rows])[0]


def _count(latents: Latents) -> int:
    return next(iter(latents.values())).shape[-1]


def _some(latents: Latents, draws: slice) -> Latents:
    return {name: x[..., draws] for name, x in latents.items()}
