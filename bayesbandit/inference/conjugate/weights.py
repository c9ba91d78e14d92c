"""A Gaussian over regression weights, kept as a square root so that it stays positive definite."""

import math
from collections.abc import Mapping
from typing import Self

import jax
import numpy as np

from bayesbandit.errors import FitError
from bayesbandit.inference.conjugate.design import dot, transform
from bayesbandit.numerics.arrays import Array, Numeric, appended, namespace
from bayesbandit.numerics.records import Record

# Evidence that is scaled by less than this is gone, and its square root still fits in float32.
MIN_FACTOR = 1e-30


class Weights(Record):
    """Blocks of weights w = `mean` + `root` z, with z standard normal when the noise is.

    An equation is a row's features followed by its target, for unit noise. Updates work on z,
    where the prior is the identity, so the features' scales do not matter.

    Attributes
    ----------
    mean, root
        (blocks, weights, lanes) and (blocks, weights, weights, lanes).
    squares
        The least sum of squared residuals, the prior's included: (blocks, lanes).
    """

    mean: Array
    root: Array
    squares: Array

    def with_one(self, equation: Array) -> Self:
        """Add one equation (blocks, weights + 1, lanes) to each block, by Potter's update."""
        features = equation[:, :-1]
        spread = transform(self.root.swapaxes(1, 2), features)
        gain = transform(self.root, spread)
        variance = 1 + dot(spread, spread)
        error = equation[:, -1] - dot(features, self.mean)
        shrink = gain / (variance + namespace(variance).sqrt(variance))[:, None]
        return type(self)(
            self.mean + gain * (error / variance)[:, None],
            self.root - shrink[:, :, None] * spread[:, None],
            self.squares + error * error / variance,
        )

    def with_many(self, equations: Array) -> Self:
        """Add equations (blocks, weights + 1, n, lanes or 1), by a QR factorisation."""
        xp, size = namespace(self.root), self.mean.shape[1]
        system = self._on_z(equations)
        prior = xp.eye(size, size + 1, dtype=system.dtype)
        prior = xp.broadcast_to(prior, (*system.shape[:2], size, size + 1))
        triangle = xp.linalg.qr(xp.concatenate([system, prior], axis=2), mode="r")
        factor, target = triangle[..., :-1, :-1], triangle[..., :-1, -1:]
        return self._moved(factor, target, squares=triangle[..., -1, -1] ** 2)

    def with_blocks(self, equations: Mapping[int, Array]) -> Self:
        """Add equations (weights + 1, n) to some blocks of live weights, and touch no others."""
        mean, root, squares = self.mean.copy(), self.root.copy(), self.squares.copy()
        for k, columns in equations.items():
            one, own = type(self)(mean[k, None], root[k, None], squares[k, None]), columns[None]
            one = one.with_one(own) if columns.shape[1] == 1 else one.with_many(own[..., None])
            if not math.isfinite(one.squares.item()):
                raise FitError("The model's mean or σ is not a finite number. Check the context.")
            mean[k], root[k], squares[k] = one.mean, one.root, one.squares
        return type(self)(mean, root, squares)

    def without(self, equations: Array) -> Self:
        """Take out equations that were added, and that leave much of the evidence in place."""
        system = self._on_z(equations)
        products = system.mT @ system
        lower = np.linalg.cholesky(np.eye(self.mean.shape[1]) - products[..., :-1, :-1])
        target = -np.linalg.solve(lower, products[..., :-1, -1:])
        return self._moved(lower.mT, target, -products[..., -1, -1] - (target**2).sum((-2, -1)))

    def plus_difference(self, more: Self, less: Self, columns: Array | slice) -> Self:
        """Add the evidence in `more` that is not in `less`; their weights are at `columns`."""

        def placed(source: Self) -> np.ndarray:
            equations = np.zeros((len(source.mean), self.mean.shape[1] + 1, *source.mean.shape[1:]))
            equations[:, columns] = source.equations()
            return equations

        result = self.with_many(placed(more)).without(placed(less))
        return result.replace(squares=result.squares + more.squares - less.squares)

    def take(self, blocks: Array | slice) -> Self:
        return type(self)(self.mean[blocks], self.root[blocks], self.squares[blocks])

    def followed_by(self, other: Self) -> Self:
        """Append more live blocks."""
        return jax.tree.map(appended, self, other)

    def equations(self) -> Array:
        """Return equations that hold all that is known of the weights, but not `squares`."""
        xp = namespace(self.root)
        features = xp.moveaxis(xp.linalg.inv(xp.moveaxis(self.root, -1, 1)), 1, -1)
        target = transform(features, self.mean)
        return xp.concatenate([features.swapaxes(1, 2), target[:, None]], axis=1)

    def towards(self, prior: Self, factor: Numeric) -> Self:
        """Keep the share `factor` of the evidence, and fill the rest with `prior`."""
        share = namespace(self.root).maximum(factor, MIN_FACTOR)
        squares = share * self.squares + (1 - share) * prior.squares
        decayed = type(self)(self.mean, self.root / share**0.5, squares)
        return decayed.with_many((1 - share) ** 0.5 * prior.equations())

    def _on_z(self, equations: Array) -> Array:
        """Restate equations in terms of z: (blocks, lanes, n, weights + 1)."""
        xp = namespace(self.root)
        rows = equations.transpose(0, 3, 2, 1)
        features, mean = rows[..., :-1], xp.moveaxis(self.mean, -1, 1)[..., None]
        parts = [features @ xp.moveaxis(self.root, -1, 1), rows[..., -1:] - features @ mean]
        return xp.concatenate(parts, axis=-1)

    def _moved(self, triangle: Array, target: Array, squares: Array) -> Self:
        """Return the weights for which `triangle` z - `target` is standard normal."""
        xp = namespace(self.root)
        root = xp.moveaxis(self.root, -1, 1) @ xp.linalg.inv(triangle)
        shift = xp.moveaxis((root @ target)[..., 0], 1, -1)
        return type(self)(self.mean + shift, xp.moveaxis(root, 1, -1), self.squares + squares)
