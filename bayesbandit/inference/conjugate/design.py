"""The features of a row: how a linear model's mean or value depends on its weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import lapack

from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.source import ARM, CONTEXT, TRIALS, ModelKey, model_keys
from bayesbandit.model.structure import Layout, ModelStructure
from bayesbandit.numerics.arrays import Array, namespace, one_hot
from bayesbandit.numerics.records import Record, static
from bayesbandit.numerics.reductions import stored
from bayesbandit.tracing.graph import Key
from bayesbandit.tracing.running import call

MEAN, SIGMA = ("likelihood", "loc"), ("likelihood", "scale")
MAX_TABLE = 2**25  # elements: 256 MB in float64
MAX_GROWING_TABLE = 2**16  # elements, in a table that each new arm makes anew
LONG_STEP = 2.0**20  # in a feature, so that a large offset does not round its slope away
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


@dataclass(frozen=True)
class Terms:
    """Derives the factors of `weights` in an affine `output`, then its offset; and the noise's sd.

    Any other latent is at 1.
    """

    weights: tuple[str, ...]
    output: ModelKey

    def __call__(
        self, structure: ModelStructure, inputs: dict[Key, jax.Array]
    ) -> dict[Key, jax.Array]:
        inputs = inputs | {
            k: jnp.ones_like(inputs[k]) for k in model_keys(inputs) if k[0] == "latent"
        }
        weights: list[Key] = [("latent", name) for name in self.weights]
        zeros = {key: jnp.zeros_like(inputs[key]) for key in weights}

        def quantity(weights: dict[Key, jax.Array]) -> jax.Array:
            return call(structure.graph, (self.output,), inputs | weights)[0]

        # Reverse mode is far cheaper, but lets in a NaN from the side of a `where` not taken.
        steps = structure.graph.plan((self.output,)).ops
        guarded = any(op.name == "select_n" and op.outputs[0].dtype.kind == "f" for op in steps)
        factors = (jax.jacfwd if guarded else jax.grad)(quantity)(zeros)
        terms = jnp.concatenate([*(factors[key].ravel() for key in zeros), quantity(zeros)[None]])
        return {"terms": terms, "sigma": call(structure.graph, (SIGMA,), inputs | zeros)[0]}

    def uses(self, structure: ModelStructure) -> frozenset[Key]:
        forms = structure.forms()
        return forms[self.output].uses | (forms[SIGMA].uses if self.output == MEAN else frozenset())

    def is_affine_in_context(self, structure: ModelStructure) -> bool:
        """Say whether a `TabulatedDesign` would hold all that there is to know."""
        forms = structure.forms([CONTEXT])
        # Values are taken at one trial and have no noise, so only the mean has these to fear.
        uneven = TRIALS in self.uses(structure) or CONTEXT in forms[SIGMA].uses
        return forms[self.output].affine and not (uneven and self.output == MEAN)


class Design(Record, ABC):
    """A quantity that is affine in the weights: its *terms* are their factors, then its offset."""

    @abstractmethod
    def of_arms(self, context: Array | None, candidates: Array | None) -> Array:
        """Return the terms at one trial: (arms or 1, weights + 1, lanes or 1)."""

    @abstractmethod
    def equations(self, rows: Rows) -> Array:
        """Return each row's features and then its target, for unit noise: (weights + 1, rows)."""

    @abstractmethod
    def condensed(self, rows: Rows) -> Array:
        """Return a few equations with the same least squares as many live rows of one arm."""


class TabulatedDesign(Design):
    """Terms that are affine in the context: `table` (arms or 1, weights + 1, features + 1)."""

    table: Array
    sigma: Array

    def of_arms(self, context: Array | None, candidates: Array | None) -> Array:
        whole = candidates is None or len(self.table) == 1
        table = (self.table if whole else self.table[candidates])[..., None]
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
        sigma = self.sigma if len(self.sigma) == 1 else self.sigma[arm]
        return _with_target(terms, data[-1]) / sigma


class ComputedDesign(Design):
    """Terms that the model itself computes, from any function of the context."""

    model: Model
    terms: Terms = static()

    def of_arms(self, context: Array | None, candidates: Array | None) -> Array:
        model = self.model if candidates is None else self.model.select(candidates)
        terms, _ = model.evaluate(self.terms, context=None if context is None else context[:, None])
        return self._in_block(terms, model.index).swapaxes(0, 1)

    def equations(self, rows: Rows) -> Array:
        terms, sigma = self.model.at_rows(self.terms, {}, rows)
        terms = self._in_block(terms, rows.arm)[..., 0]
        terms = namespace(terms).broadcast_to(terms, (len(terms), len(rows.arm)))
        return _with_target(terms, rows.reward) * (rows.weight**0.5 / sigma[:, 0])

    def condensed(self, rows: Rows) -> Array:
        return _triangle_of(self.equations, rows, self.width + 1)

    @property
    def width(self) -> int:
        """How many weights a block has."""
        weights = sum(math.prod(self.model.shape_of(name)) for name in self.terms.weights)
        return weights // self.model.n_blocks

    def tabulated(self) -> TabulatedDesign:
        """Return the table of a design that is proved affine in the context."""
        width = self.model.n_features or 0
        terms = self.of_arms(np.eye(width, width + 1) * LONG_STEP if width else None, None)
        terms = np.broadcast_to(terms, (*terms.shape[:2], width + 1))
        offset = terms[..., -1:]
        table = np.concatenate([(terms[..., :-1] - offset) / LONG_STEP, offset], -1)
        return TabulatedDesign(table, self.model.evaluate(self.terms)[1][:, 0])

    def cheapest(self) -> Design:
        """Return this design, or its table where that is proved right and is small enough."""
        model, uses = self.model, self.terms.uses(self.model.structure)
        own_settings = any(("setting", name) in uses for name in model.arm_settings)
        by_arm = ARM in uses or self._has_own_columns or own_settings
        size = self.width * ((model.n_features or 0) + 1) * (model.n_arms if by_arm else 1)
        grows = by_arm and model.structure.resizable and not self._has_own_columns
        fits = size <= (MAX_GROWING_TABLE if grows else MAX_TABLE)
        if fits and self.terms.is_affine_in_context(model.structure):
            return self.tabulated()
        return self

    @property
    def _has_own_columns(self) -> bool:
        return self.model.structure.layout is Layout.HIERARCHICAL

    def _in_block(self, terms: Array, arm: Array) -> Array:
        """Move the terms of each arm's own weights to their columns in the block of all arms."""
        if not self._has_own_columns:
            return terms
        xp, parts, start = namespace(terms), [], 0
        terms = xp.broadcast_to(terms, (len(terms), len(arm), terms.shape[-1]))
        chosen = one_hot(arm, self.model.n_arms)[:, None, :, None]
        for name in self.terms.weights:
            site = self.model.structure.sites[name]
            part = terms[start : (start := start + math.prod(site.shape))]
            if site.own:
                part = xp.where(chosen, part, 0).reshape(-1, *part.shape[1:])
            parts.append(part)
        return xp.concatenate([*parts, terms[-1:]])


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
