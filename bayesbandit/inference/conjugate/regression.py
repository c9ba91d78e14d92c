"""The posterior of a Bayesian linear regression, per arm or with weights shared across arms."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypeVar

import jax
import numpy as np

from bayesbandit.inference.conjugate.design import Design, dot, transform
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.conjugate.reading import Parameter
from bayesbandit.inference.conjugate.weights import Weights
from bayesbandit.inference.statistics import Saved, by_lane, in_one_lane, without_lane
from bayesbandit.inference.values import NormalValues, StudentValues, Values
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric, broadcast_runs, one_hot, put
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import cached, static
from bayesbandit.numerics.reductions import stored

# A row that narrows the prior by this factor leaves three of float32's seven digits.
WIDEST_IN_FLOAT32 = 1e4
SORTED_ROWS = 2500  # for each arm at a time, so that sorting them by arm stays in cache

Arms = TypeVar("Arms", int, Array)


class Regression(Conjugate):
    """Normal rewards whose mean is affine in Normal weights. `LinearRegression` reads the model.

    Independent arms have a block of weights each, and other arms share one block. If the noise is
    unknown, each block has a g ~ Gamma(`a` + `rows` / 2, `weights.squares` / 2) that divides every
    variance.

    Attributes
    ----------
    observations, rows
        The counts for each arm, and the weights of the rows for each block.
    design, value_design
        The terms of the likelihood's mean and of the value.
    """

    weights: Weights
    observations: Array
    rows: Array
    prior_weights: Weights
    a: Array
    design: Design
    value_design: Design
    shared: bool = static()
    n_features: int | None = static()
    sites: tuple[Parameter, ...] = static()
    noise: Parameter | None = static()

    @property
    def pairing(self) -> str:
        sharing = "weights shared across arms" if self.shared else "its own weights for each arm"
        return f"a linear regression with {sharing} and {'an un' if self.noise else 'a '}known σ"

    @property
    def count(self) -> Array:
        return self.observations

    @property
    def needs_float64(self) -> bool:
        arm = np.arange(len(self.count))
        context = None if self.n_features is None else np.ones((self.n_features, len(arm)))
        features = self.design.equations(Rows(arm, np.zeros(len(arm)), context))[:-1]
        return not np.abs(features).max() * np.abs(self.weights.root).max() <= WIDEST_IN_FLOAT32

    @property
    def shape(self) -> Array:
        """The shape of the Gamma posterior of g."""
        return self.a + self.rows / 2

    def values(self, context: Array | None, rng: Random, candidates: Array | None = None) -> Values:
        if self.transform is not None:
            return self.transform.values(self, context, rng, candidates)
        terms = self.value_design.of_arms(context, candidates)
        if not self.shared:
            return self._blocks(candidates).marginals(terms, rng)
        n_arms = len(self.count if candidates is None else candidates)
        return SharedValues(rng, self, rng.xp.broadcast_to(terms, (n_arms, *terms.shape[1:])))

    def _blocks(self, arms: Array | None) -> Self:
        """Keep what the draws of some arms need."""
        if arms is None or self.shared:
            return self
        return self.replace(weights=self.weights.take(arms), rows=self.rows[arms], a=self.a[arms])

    def _block_of(self, arm: Arms) -> Arms:
        return 0 * arm if self.shared else arm

    def marginals(self, terms: Array, rng: Random) -> Values:
        """Return each arm's own distribution of the quantity with these terms."""
        xp, features, weights = rng.xp, terms[:, :-1], self.weights
        loc = dot(features, weights.mean) + terms[:, -1]
        spread = transform(weights.root.swapaxes(1, 2), features)
        # A context of zeros may leave no doubt at all, and a CDF divides by the scale.
        scale = xp.sqrt(dot(spread, spread) + np.finfo(rng.dtype).tiny)
        if self.noise is None:
            return NormalValues(rng, loc, scale)
        df = 2 * self.shape
        return StudentValues(rng, df, loc, scale * xp.sqrt(weights.squares / df))

    def draw(self, rng: Random, *shape: int) -> tuple[Array, Array | None]:
        """Draw the weights (*shape, blocks, weights, lanes), and g where there is one."""
        weights = self.weights
        deviation = transform(weights.root, rng.normal(*shape, *weights.mean.shape[:2]))
        if self.noise is None:
            return weights.mean + deviation, None
        gamma = rng.gamma(self.shape, *shape)
        sd = rng.xp.sqrt(weights.squares / 2) / rng.xp.sqrt(gamma)
        return weights.mean + sd[..., None, :] * deviation, gamma / (weights.squares / 2)

    def latents(self, rng: Random, draws: int = 1, arms: Array | None = None) -> dict[str, Array]:
        weights, g = self._blocks(arms).draw(rng, draws)
        latents = self.noise.filled(g) if self.noise and g is not None else {}
        for site, columns in zip(self.sites, self.columns(), strict=True):
            (x,) = site.filled(weights[..., columns[0] : columns[-1] + 1, :]).values()
            latents[site.name] = x[arms] if site.own and self.shared and arms is not None else x
        return latents

    def log_density(self, latents: Mapping[str, np.ndarray]) -> float:
        weights = self.weights
        point = np.hstack([site.read(latents).reshape(len(self.rows), -1) for site in self.sites])
        z = np.linalg.solve(weights.root[..., 0], point[..., None] - weights.mean)
        if self.noise is None:
            return -(z**2).sum() / 2
        rate = (weights.squares + (z**2).sum(1)) / 2
        return self.noise.gamma_density(latents, self.shape + point.shape[1] / 2, rate)

    def update_lanes(self, rows: Rows, rng: Random) -> Self:
        chosen = one_hot(self._block_of(rows.arm), len(self.rows))

        def only(new: Array, others: Numeric) -> Array:
            mask = chosen.reshape(len(chosen), *(1,) * (new.ndim - 2), -1)
            return rng.xp.where(mask, new, others)

        own = stored(jax.tree.map(lambda x: only(x, 0).sum(0, keepdims=True), self.weights))
        own = stored(own.with_one(self.design.equations(rows)[None]))
        return self.replace(
            weights=jax.tree.map(only, own, self.weights),
            observations=self.observations + by_lane(rows.arm, len(self.count))(rows.count),
            rows=self.rows + rng.xp.where(chosen, rows.weight, 0),
        )

    def update_one(self, row: Rows, rng: Random) -> Self:
        arm: int = row.arm  # type: ignore[assignment]
        block = self._block_of(arm)
        as_arrays = row.replace(arm=np.array([arm]), reward=np.array([row.reward]))
        return self.replace(
            weights=self.weights.with_blocks({block: self.design.equations(as_arrays)}),
            observations=put(self.observations, arm, self.observations.item(arm) + row.count),
            rows=put(self.rows, block, self.rows.item(block) + row.weight),
        )

    def update_batch(self, rows: Rows, rng: Random) -> Self:
        block = self._block_of(rows.arm)
        parts, step = defaultdict(list), SORTED_ROWS * len(self.count)
        for start in range(0, len(block), step):
            for group in rows[start : start + step].by_arm():
                reduce = self.design.equations if len(group.arm) == 1 else self.design.condensed
                parts[self._block_of(group.arm.item(0))].append(reduce(group))
        equations = {k: np.hstack(part) for k, part in parts.items()}
        return self.replace(
            weights=self.weights.with_blocks(equations),
            observations=self.observations + in_one_lane(rows.arm, len(self.count))(rows.count),
            rows=self.rows + in_one_lane(block, len(self.rows))(rows.weight),
        )

    def decay(self, factor: Numeric, rng: Random) -> Self:
        return self.replace(
            weights=self.weights.towards(self.prior_weights, factor),
            observations=self.observations * factor,
            rows=self.rows * factor,
        )

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        return self.replace(
            weights=self.weights.plus_difference(other.weights, base.weights, slice(None)),
            observations=self.observations + other.observations - base.observations,
            rows=self.rows + other.rows - base.rows,
        )

    def prior(self) -> Self:
        return self.replace(
            weights=self.prior_weights, observations=0 * self.observations, rows=0 * self.rows
        )

    def broadcast_runs(self, lanes: int, steps: int) -> Self:
        learned = self.weights, self.observations, self.rows
        weights, observations, rows = broadcast_runs(learned, lanes)
        return self.replace(weights=weights, observations=observations, rows=rows)

    def saved(self) -> Saved:
        weights = self.weights
        learned = without_lane(mean=weights.mean, root=weights.root, squares=weights.squares)
        return learned | without_lane(count=self.count, rows=self.rows)

    def restored(self, arrays: Saved) -> Self:
        names = "mean", "root", "squares", "count", "rows"
        mean, root, squares, count, rows = (arrays[name][..., None] for name in names)
        return self.replace(weights=Weights(mean, root, squares), observations=count, rows=rows)

    def columns(self) -> list[np.ndarray]:
        """Return the positions of each site's elements in a block."""
        arms = len(self.count) if self.shared else 1
        sizes = [math.prod(site.shape) * (arms if site.own else 1) for site in self.sites]
        return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


@dataclass(eq=False)
class SharedValues(Values):
    """Values that all follow from one draw of shared weights."""

    regression: Regression
    terms: Array

    @cached
    def marginals(self) -> Values:
        return self.regression.marginals(self.terms, self.rng)

    def draw(self, *shape: int) -> Array:
        # Not a matrix product, whose rounding could part two arms with the same features.
        weights, _ = self.regression.draw(self.rng, *shape)
        return (self.terms[:, :-1] * weights).sum(-2) + self.terms[:, -1]

    @property
    def mean(self) -> Array:
        return self.marginals.mean

    @property
    def sd(self) -> Array:
        return self.marginals.sd

    def quantile(self, q: Numeric) -> Array:
        return self.marginals.quantile(q)

    def cdf(self, x: Array) -> Array:
        return self.marginals.cdf(x)

    def excess(self, x: Array) -> tuple[Array, Array]:
        return self.marginals.excess(x)
