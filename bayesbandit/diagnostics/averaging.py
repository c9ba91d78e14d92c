"""Each arm's value averaged over a population of contexts, draw by draw.

The value at the mean context is another thing, unless the value is affine in the context.
"""

import copy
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
from bayesbandit.numerics.random import TINY, Random

# Values in all arms, rows and draws of one report: a fraction of a second. Draws are cut first, to
# a standard error of 0.008 in a chance, and then rows.
BUDGET, MIN_DRAWS, MIN_ROWS = 20_000_000, 4000, 64
# Draws that are averaged over every row, so that a sample of the rows can be made to match them.
MIN_PILOTS, MAX_PILOTS, PILOT_BUDGET = 24, 96, 64_000_000
# The sample's error in a draw, in posterior sds: this much widens an interval by 4%.
MAX_ERROR = 0.3
ENOUGH_ROWS = 50_000  # at which a sample stops growing: each arm then takes seconds
ROUNDING = 1e-10  # values that differ by less, relative to their size, are taken for one
CELLS, LATENTS = 2**16, 2**22  # values and latents that are held at a time


def values_over(
    snapshot: Snapshot, posterior: LivePosterior, population: Population | None, rng: Random
) -> Values:
    """Return the values of the arms on offer, under this or another posterior of the bandit."""
    model, arms = snapshot.model, snapshot.arms.offered
    if model is None or population is None or mean_suffices(model, population):
        return posterior.values(
            population.mean if population else None, rng, snapshot.arms.candidates
        )
    model, rows = model.select(arms), population.distinct
    draws = min(rng.sample_size, max(BUDGET // (rows.size * len(arms)), MIN_DRAWS))
    pilots = posterior.latents(rng, _pilots(model, rows), arms)
    rule = _rule(model, rows, pilots, draws)
    fewer = copy.copy(rng)  # it draws from the same stream
    fewer.sample_size = draws
    return AveragedValues(fewer, posterior, model, arms, rule)


def values_at(model: Model, latents: Latents, population: Population | None) -> Array:
    """Return the values (arms, draws) at some draws of the latents."""
    if population is None or mean_suffices(model, population):
        return model.values(latents, population.mean if population else None)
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
            for arm, (one, own) in enumerate(_each_arm(model, latents)):
                for rows, values in _tables(one, own, self.context):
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
    thousand of its rows could. The sample grows until it also suits pilots that it has not seen.
    """
    size = max(BUDGET // (draws * model.n_arms), MIN_ROWS)
    if size < rows.size:
        exact, importance = _survey(model, rows, pilots)
        split = _count(pilots) * 3 // 4
        fitted, held_out = _some(pilots, slice(split)), _some(pilots, slice(split, None))
    while size < rows.size:
        taken, weights = _systematic_sample(rows.share, importance, size)
        with np.errstate(all="ignore"):
            rule = _calibrated(model, rows.context[:, taken], weights, fitted, exact[:, :split])
            error = ((rule.apply(model, held_out) - exact[:, split:]) ** 2).mean(1) ** 0.5
            too_far = error > MAX_ERROR * exact.std(1) + ROUNDING * np.abs(exact).max(1)
        if size >= ENOUGH_ROWS or not too_far.any():
            return rule
        size *= 2
    return Quadrature(rows.context, np.broadcast_to(rows.share, (model.n_arms, rows.size)))


def _survey(model: Model, rows: Population, pilots: Latents) -> tuple[Array, Array]:
    """Return the exact averages (arms, pilots), and how much each row matters to them.

    A row matters where its value is far from the average or in doubt, and above all if undefined.
    """
    exact, importance = np.zeros((model.n_arms, _count(pilots))), np.ones(rows.size)
    level, doubt = np.empty((2, rows.size))
    with np.errstate(all="ignore"):
        for arm, (one, latents) in enumerate(_each_arm(model, pilots)):
            for some, values in _tables(one, latents, rows.context):
                exact[arm] += rows.share[some] @ values
                level[some], doubt[some] = values.mean(1), values.std(1)
            for part in (abs(level - exact[arm].mean()), doubt, ~np.isfinite(level)):
                importance += np.nan_to_num(part / (rows.share @ part)) / model.n_arms
    return exact, importance


def _systematic_sample(share: Array, importance: Array, size: int) -> tuple[Array, Array]:
    """Take sorted rows at even steps of their share times their importance, and weigh them."""
    chance = share * importance * (size / (share @ importance))
    certain = chance >= 1
    ends = np.floor(np.cumsum(np.where(certain, 0, chance)) + 0.5)
    taken = np.flatnonzero(certain | (np.diff(ends, prepend=0) > 0))
    weights = share[taken] / np.minimum(chance[taken], 1)
    return taken, weights / weights.sum()


def _calibrated(
    model: Model, context: Array, weights: Array, pilots: Latents, exact: Array
) -> Quadrature:
    """Change each arm's weights as little as possible so that they give its `exact` averages.

    That is done along as many principal directions as leave every weight positive, so that an
    average always lies among its values.
    """
    found, root = np.tile(weights, (model.n_arms, 1)), np.sqrt(weights)[:, None]
    for arm, (one, latents) in enumerate(_each_arm(model, pilots)):
        table = np.vstack([values for _, values in _tables(one, latents, context)])
        if np.isfinite(table).all() and np.isfinite(exact[arm]).all():
            scale, estimate = abs(table).max(0) + TINY, weights @ table
            # Centred columns leave the sum of the weights at 1.
            left, sizes, right = np.linalg.svd(root * (table - estimate) / scale, False)
            pulls = right @ ((exact[arm] - estimate) / scale) / sizes
            steps = root * left * np.where(sizes > ROUNDING, pulls, 0)
            choices = np.column_stack([weights, steps]).cumsum(1)
            found[arm] = choices[:, np.flatnonzero((choices > 0).all(0))[-1]]
    return Quadrature(context, found)


def _each_arm(model: Model, latents: Latents) -> Iterator[tuple[Model, Latents]]:
    arms = (slice(arm, arm + 1) for arm in range(model.n_arms))
    return ((model.select(arm), model.take(latents, arm)) for arm in arms)


def _tables(one: Model, latents: Latents, context: Array) -> Iterator[tuple[slice, Array]]:
    """Give some of the rows at a time, and one arm's values (those rows, draws)."""
    step = max(CELLS // _count(latents), 1)
    for start in range(0, context.shape[1], step):
        rows = slice(start, start + step)
        yield rows, one.values_of_pairs(latents, context[:, rows])[0]


def _count(latents: Latents) -> int:
    return next(iter(latents.values())).shape[-1]


def _some(latents: Latents, draws: slice) -> Latents:
    return {name: x[..., draws] for name, x in latents.items()}
