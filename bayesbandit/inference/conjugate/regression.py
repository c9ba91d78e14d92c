"""The posterior of a Bayesian linear regression, per arm or with weights shared across arms."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax
import numpy as np

from bayesbandit.inference.conjugate.design import Design, dot, transform
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.conjugate.sites import Site
from bayesbandit.inference.conjugate.weights import Weights
from bayesbandit.inference.evidence import by_lane, in_one_lane
from bayesbandit.inference.values import NormalValues, StudentValues, Values
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, one_hot, static, widen
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.reductions import stored

# A row that narrows the prior by this factor leaves three of float32's seven digits.
WIDEST_IN_FLOAT32 = 1e4
SORTED_ROWS = 2500  # for each arm at a time, so that sorting them by arm stays in cache


class Regression(Conjugate):
    """Normal rewards whose mean is affine in Normal weights.

    A per-arm model has a block of weights for each arm, and a joint model has one block. If the
    noise is unknown, each block has a g ~ Gamma(`a` + `rows` / 2, `weights.squares` / 2) that
    divides every variance.

    Attributes
    ----------
    observations, rows
        The counts for each arm, and the weights of the rows for each block.
    design, readout
        The terms of the likelihood's mean and of the value.
    """

    weights: Weights
    observations: Array
    rows: Array
    prior: Weights
    a: Array
    design: Design
    readout: Design
    joint: bool = static()
    n_features: int | None = static()
    sites: tuple[Site, ...] = static()
    noise: Site | None = static()

    def describe(self) -> str:
        sharing = "weights shared across arms" if self.joint else "its own weights for each arm"
        return f"a linear regression with {sharing} and {'an un' if self.noise else 'a '}known σ"

    @property
    def count(self) -> Array:
        return self.observations

    @property
    def needs_float64(self) -> bool:  # type: ignore[override]
        arm = np.arange(len(self.count))
        context = None if self.n_features is None else np.ones((self.n_features, len(arm)))
        features = self.design.equations(Rows(arm, np.zeros(len(arm)), context))[:-1]
        return not abs(features).max() * abs(self.weights.root).max() <= WIDEST_IN_FLOAT32

    @property
    def shape(self) -> Array:
        """The shape of the Gamma posterior of g."""
        return self.a + self.rows / 2

    def values(self, context: Array | None, rng: Random) -> Values:
        terms = self.readout.every_arm(context)
        if self.joint:
            terms = rng.xp.broadcast_to(terms, (len(self.count), *terms.shape[1:]))
            return SharedValues(rng, self, terms)
        return self.marginals(terms, rng)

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

    def latents(self, rng: Random, *shape: int) -> dict[str, Array]:
        weights, g = self.draw(rng, *shape)
        latents = self.noise.filled(g, shape) if self.noise else {}
        for site, columns in zip(self.sites, self._columns(), strict=True):
            latents |= site.filled(weights[..., columns[0] : columns[-1] + 1, :], shape)
        return latents

    def log_density(self, latents: Mapping[str, Array]) -> float:
        weights = self.weights
        point = np.hstack([site.read(latents).reshape(len(self.rows), -1) for site in self.sites])
        z = np.linalg.solve(weights.root[..., 0], point[..., None] - weights.mean)
        if self.noise is None:
            return -(z**2).sum() / 2
        rate = (weights.squares + (z**2).sum(1)) / 2
        return self.noise.gamma_density(latents, self.shape + point.shape[1] / 2, rate)

    def observe(self, rows: Rows, rng: Random) -> Self:
        block = rng.xp.zeros_like(rows.arm) if self.joint else rows.arm
        chosen = one_hot(block, len(self.rows))

        def only(new: Array, others: Array) -> Array:
            return rng.xp.where(
                chosen.reshape(len(chosen), *(1,) * (new.ndim - 2), -1), new, others
            )

        own = stored(jax.tree.map(lambda x: only(x, 0).sum(0, keepdims=True), self.weights))
        own = stored(own.with_one(self.design.equations(rows)[None]))
        return self.replace(
            weights=jax.tree.map(only, own, self.weights),
            observations=self.observations + by_lane(rows.arm, len(self.count))(rows.count),
            rows=self.rows + rng.xp.where(chosen, rows.weight, 0),
        )

    def learn(self, rows: Rows, rng: Random) -> Self:
        block = np.zeros_like(rows.arm) if self.joint else rows.arm
        if len(block) == 1:
            equations = {block.item(): self.design.equations(rows)}
        else:
            parts, step = defaultdict(list), SORTED_ROWS * len(self.count)
            for start in range(0, len(block), step):
                for group in rows[start : start + step].by_arm():
                    parts[0 if self.joint else group.arm[0]].append(self.design.condensed(group))
            equations = {k: np.hstack(part) for k, part in parts.items()}
        return self.replace(
            weights=self.weights.with_blocks(equations),
            observations=self.observations + in_one_lane(rows.arm, len(self.count))(rows.count),
            rows=self.rows + in_one_lane(block, len(self.rows))(rows.weight),
        )

    def decay(self, factor: Array, rng: Random) -> Self:
        return self.replace(
            weights=self.weights.towards(self.prior, factor),
            observations=self.observations * factor,
            rows=self.rows * factor,
        )

    def merge(self, other: Self, base: Self, rng: Random) -> Self:
        return self.replace(
            weights=_plus_difference(self.weights, other.weights, base.weights, slice(None)),
            observations=self.observations + other.observations - base.observations,
            rows=self.rows + other.rows - base.rows,
        )

    def inherit(self, old: Self, rng: Random) -> Self:
        def extend(fresh: Array, learned: Array) -> Array:
            return np.concatenate([learned, fresh[len(learned) :]])

        grown = self.replace(
            observations=extend(self.count, old.count), rows=extend(self.rows, old.rows)
        )
        columns = self._columns_of(old)
        self._check_same_features(old, columns)
        first = jax.tree.map(lambda x: x[: len(old.rows)], self.weights)
        first = _plus_difference(first, old.weights, old.prior, np.append(columns, -1))
        return grown.replace(weights=jax.tree.map(extend, self.weights, first))

    def widen(self, lanes: int, steps: int) -> Self:
        weights, observations, rows = widen((self.weights, self.observations, self.rows), lanes)
        return self.replace(weights=weights, observations=observations, rows=rows)

    def _columns(self) -> list[Array]:
        """Return the positions of each site's elements in a block."""
        sizes = [math.prod(site.shape) // len(self.rows) for site in self.sites]
        return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])

    def _columns_of(self, old: Self) -> Array:
        """Return where the weights of a model with fewer arms are now."""
        found, skip = [], 0 if self.joint else 1
        for site, before, columns in zip(self.sites, old.sites, self._columns(), strict=True):
            corner = tuple(slice(size) for size in before.shape[skip:])
            found.append(columns.reshape(site.shape[skip:])[corner].ravel())
        return np.concatenate(found)

    def _check_same_features(self, old: Self, columns: Array) -> None:
        arm = np.arange(len(old.count))
        shape = (self.n_features or 0, len(arm))
        context = np.random.default_rng(0).uniform(0.5, 1.5, shape) if self.n_features else None
        rows = Rows(arm, np.zeros(len(arm)), context)
        now = self.design.equations(rows)
        before = np.zeros_like(now)
        before[np.append(columns, -1)] = old.design.equations(rows)
        if old.count.any() and not np.allclose(now, before, rtol=1e-9, atol=0):
            raise ValueError(
                "With one more arm, the model gives the other arms new features, so what they have "
                "taught no longer holds. Make each arm's features independent of the other arms."
            )


def _plus_difference(weights: Weights, more: Weights, less: Weights, columns: Array) -> Weights:
    """Add the evidence in `more` that is not in `less`; their weights are at `columns`."""

    def placed(source: Weights) -> Array:
        equations = np.zeros((len(source.mean), weights.mean.shape[1] + 1, *source.mean.shape[1:]))
        equations[:, columns] = source.equations()
        return equations

    result = weights.with_many(placed(more)).without(placed(less))
    return result.replace(squares=result.squares + more.squares - less.squares)


@dataclass(eq=False)
class SharedValues(Values):
    """Values that all follow from one draw of shared weights."""

    regression: Regression
    terms: Array

    @cached_property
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

    def quantile(self, q: Array) -> Array:
        return self.marginals.quantile(q)

    def cdf(self, x: Array) -> Array:
        return self.marginals.cdf(x)

    def excess(self, x: Array) -> tuple[Array, Array]:
        return self.marginals.excess(x)
