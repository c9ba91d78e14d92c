"""The features of a row: how a linear model's mean or value depends on its weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import lapack

from bayesbandit.model.model import Model
from bayesbandit.model.outline import Outline
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Record, namespace, static
from bayesbandit.numerics.host import compiled, over_lanes
from bayesbandit.numerics.reductions import stored

LARGEST_TABLE = 2**25  # elements: 256 MB in float64
CACHED = 2**15  # elements that fit in a core's cache


def transform(matrix: Array, vector: Array) -> Array:
    """Multiply (..., i, j, lanes or 1) by (..., j, lanes or 1) in each lane."""
    if type(matrix) is type(vector) is np.ndarray and matrix.shape[-1] == 1:
        return matrix[..., 0] @ vector
    return stored((matrix * vector[..., None, :, :]).sum(-2))


def dot(first: Array, second: Array) -> Array:
    """Multiply two arrays (blocks, n, lanes) along their middle axis."""
    if type(first) is type(second) is np.ndarray and first.shape[2] == second.shape[2] == 1:
        return np.vecdot(first, second, axis=1)  # type: ignore[call-overload]
    return (first * second).sum(1)


class Design(Record, ABC):
    """A quantity that is affine in the weights: its *terms* are their factors, then its offset."""

    @abstractmethod
    def every_arm(self, context: Array | None) -> Array:
        """Return the terms at one trial: (arms or 1, weights + 1, lanes or 1)."""

    @abstractmethod
    def equations(self, rows: Rows) -> Array:
        """Return each row's features and then its target, for unit noise: (weights + 1, rows)."""

    @abstractmethod
    def condensed(self, rows: Rows) -> Array:
        """Return a few equations with the same least squares as many live rows of one arm."""


class Table(Design):
    """Terms that are affine in the context: `table` (arms or 1, weights + 1, features + 1)."""

    table: Array
    sigma: Array

    def every_arm(self, context: Array | None) -> Array:
        table = self.table[..., None]
        if context is None:
            return table[:, :, -1]
        return transform(table[:, :, :-1], context) + table[:, :, -1]

    def equations(self, rows: Rows) -> Array:
        return self._mapped(rows.arm, _weighted(rows))

    def condensed(self, rows: Rows) -> Array:
        width = self.table.shape[2] + 1
        return self._mapped(rows.arm[:1], _triangle_of(_weighted, rows, width))

    def _mapped(self, arm: Array, data: Array) -> Array:
        table = self.table if len(self.table) == 1 else self.table[arm]
        terms = transform(table.transpose(1, 2, 0), data[:-1])
        return _with_target(terms, data[-1]) / self.sigma[arm]


class Traced(Design):
    """Terms that the model itself computes, from any function of the context."""

    model: Model
    weights: tuple[str, ...] = static()
    of_value: bool = static()

    def every_arm(self, context: Array | None) -> Array:
        xp, n_arms = namespace(context), self.model.n_arms
        lanes = 1 if context is None else context.shape[1]
        arm = xp.repeat(xp.arange(n_arms), lanes)
        context = None if context is None else xp.tile(context, n_arms)
        terms, _ = over_lanes(_terms_of_rows, self, (arm, context, xp.ones(len(arm))))
        return terms.reshape(-1, n_arms, lanes).swapaxes(0, 1)

    def equations(self, rows: Rows) -> Array:
        xp = namespace(rows.arm)
        trials = xp.broadcast_to(rows.trials, rows.arm.shape)
        terms, sigma = over_lanes(_terms_of_rows, self, (rows.arm, rows.context, trials))
        return _with_target(terms, rows.reward) * (rows.weight**0.5 / sigma)

    def condensed(self, rows: Rows) -> Array:
        size = sum(math.prod(self.model.program.shapes[name]) for name in self.weights)
        return _triangle_of(self.equations, rows, size + 1)

    def terms(self, arm: Array, context: Array | None, trials: Array) -> tuple[Array, Array]:
        """Return the terms and the noise's sd on one row, with any other latent at 1."""
        shapes = self.model.program.shapes

        def quantity(weights: list[Array]) -> tuple[Array, Array]:
            latents = {name: jnp.ones(shape, trials.dtype) for name, shape in shapes.items()}
            latents |= zip(self.weights, weights, strict=True)
            trace = self.model.trace(latents, arm, context, trials)
            result = trace.value if self.of_value else trace.likelihood.loc
            return result.reshape(()).astype(trials.dtype), trace.likelihood.scale

        zeros = [jnp.zeros(shapes[name], trials.dtype) for name in self.weights]
        # Forwards, since going backwards through `where` lets in the NaN of the side not taken.
        (offset, sigma), (factors, _) = quantity(zeros), jax.jacfwd(quantity, has_aux=True)(zeros)
        terms = jnp.concatenate([*(factor.ravel() for factor in factors), offset[None]])
        return terms, jnp.asarray(sigma, trials.dtype).reshape(())


@jax.jit
def _terms_of_rows(design: Traced, rows: Any) -> tuple[Array, Array]:
    return jax.vmap(design.terms, -1, -1)(*rows)


def design_of(outline: Outline, weights: tuple[str, ...], *, of_value: bool) -> Design:
    """Return the design of the likelihood's mean or of the value, which must be affine."""
    model, traced = outline.model, Traced(outline.model, weights, of_value)
    parts, n_features = outline.forms_in({"context"}), model.program.n_features or 0
    form = parts.value if of_value else parts.likelihood["loc"]
    # Values are taken at one trial and have no noise, so only the mean has these to fear.
    uneven = "trials" in form.uses or parts.likelihood["scale"].uses & {"context", "trials"}
    arms = model.n_arms if "arm" in form.uses else 1
    size = sum(math.prod(outline.shapes[name]) for name in weights)
    if not form.affine or (uneven and not of_value) or arms * size * n_features > LARGEST_TABLE:
        return traced

    def tabulate(settings: Any, arm: Array) -> Array:
        design = traced.replace(model=model.replace(settings=settings))

        def of_arm(arm: Array) -> Array:
            terms = partial(design.terms, arm, trials=jnp.ones(()))
            origin = jnp.zeros(n_features)
            return jnp.column_stack([jax.jacfwd(terms)(origin)[0], terms(origin)[0]])

        return jax.vmap(of_arm)(arm)

    arguments = model.settings, np.arange(arms)
    sigma = outline.at().likelihood["scale"].ravel().astype(float)
    return Table(compiled(tabulate, *arguments)(*arguments), sigma)


def _weighted(rows: Rows) -> Array:
    """Stack the context, ones and the rewards, with each row scaled by the root of its weight."""
    xp = namespace(rows.reward)
    parts = [xp.ones((1, len(rows.reward)), rows.reward.dtype), rows.reward[None]]
    data = xp.concatenate(parts if rows.context is None else [rows.context, *parts])
    return data if type(rows.weight) is float and rows.weight == 1 else data * rows.weight**0.5


def _with_target(terms: Array, reward: Array) -> Array:
    return namespace(terms).concatenate([terms[:-1], reward - terms[-1:]])


def _triangle_of(columns: Callable[[Rows], Array], rows: Rows, width: int) -> Array:
    """Return at most a square with the same sums of products as `columns(rows)` (width, rows).

    It is a QR factorisation, a block at a time so that the work stays in cache.
    """
    step, triangle = max(CACHED // width, 4 * width), np.zeros((width, 0))
    for start in range(0, len(rows.arm), step):
        block = np.hstack([triangle, columns(rows[start : start + step])])
        triangle = np.triu(lapack.dgeqrf(block.T, overwrite_a=True)[0][:width]).T
    return triangle
