"""The source of random draws that posteriors, policies and environments are written against."""

from abc import ABC, abstractmethod
from types import ModuleType

import numpy as np
from jax.typing import DTypeLike

from bayesbandit.numerics.arrays import Array

TINY = float(np.finfo(float).tiny)
MANY_LANES = 256  # draws from which a call for each arm beats one call that broadcasts


class Random(ABC):
    """Independent draws for each lane. Every call gives new ones.

    A result has the shape (*shape, lanes). Where there are parameters (..., lanes or 1), it has
    the shape (*shape, ..., lanes).

    Attributes
    ----------
    xp
        `numpy` or `jax.numpy`, whichever the draws belong to.
    lanes
        The length of the last axis.
    dtype
        The floating-point type of the draws.
    sample_size
        How many draws stand in for a mean or a quantile that has no closed form.
    """

    xp: ModuleType
    lanes: int
    dtype: DTypeLike
    sample_size: int

    @abstractmethod
    def uniform(self, *shape: int) -> Array:
        """Draw from the open interval (0, 1).

        Parameters
        ----------
        *shape
            The leading axes of the result, which is (*shape, lanes).
        """

    @abstractmethod
    def normal(self, *shape: int) -> Array:
        """Draw from N(0, 1).

        Parameters
        ----------
        *shape
            The leading axes of the result, which is (*shape, lanes).
        """

    @abstractmethod
    def log_gamma(self, a: Array, *shape: int) -> Array:
        """Draw the logarithm of Gamma(a, 1), which stays finite for the smallest `a`.

        Parameters
        ----------
        a
            The shape parameter, above 0: (..., lanes or 1).
        *shape
            The leading axes of the result, which is (*shape, ..., lanes).
        """

    @abstractmethod
    def beta(self, a: Array, b: Array, *shape: int) -> Array:
        """Draw from Beta(a, b).

        Parameters
        ----------
        a, b
            The shape parameters, above 0. Both have the same shape, (..., lanes or 1).
        *shape
            The leading axes of the result, which is (*shape, ..., lanes).
        """

    @abstractmethod
    def argmax(self, scores: Array) -> Array:
        """Return the arm with the highest score in each lane, (lanes,), breaking ties at random.

        Parameters
        ----------
        scores
            (arms, lanes or 1).
        """

    @abstractmethod
    def key_data(self) -> Array:
        """Draw uint32 (lanes, 2), which `jax_random.as_key` makes into JAX's keys."""

    @abstractmethod
    def gamma(self, a: Array, *shape: int) -> Array:
        """Draw from Gamma(a, 1). The result is never 0, so it can be divided by.

        Parameters
        ----------
        a
            The shape parameter, above 0: (..., lanes or 1).
        *shape
            The leading axes of the result, which is (*shape, ..., lanes).
        """


class NumpyRandom(Random):
    """Exact float64 draws from a NumPy generator, for the live path.

    Parameters
    ----------
    generator
        The source of the draws, which each call advances.
    lanes, sample_size
        As in `Random`.
    """

    xp = np
    dtype = np.float64
    SAMPLE_SIZE = 1024  # puts an estimated mean within 0.03 sd

    def __init__(
        self, generator: np.random.Generator, lanes: int = 1, sample_size: int = SAMPLE_SIZE
    ) -> None:
        self.generator = generator
        self.lanes = lanes
        self.sample_size = sample_size

    def uniform(self, *shape: int) -> Array:
        return self.generator.random((*shape, self.lanes)) + TINY

    def normal(self, *shape: int) -> Array:
        return self.generator.standard_normal((*shape, self.lanes))

    def log_gamma(self, a: Array, *shape: int) -> Array:
        # Gamma(a) is Gamma(a + 1) U^(1/a), and only the second factor can underflow.
        size = (*shape, *a.shape[:-1], self.lanes)
        raised = self.generator.standard_gamma(a + 1, size)
        return np.log(raised) - self.generator.standard_exponential(size) / a

    def gamma(self, a: Array, *shape: int) -> Array:
        return self.generator.standard_gamma(a, (*shape, *a.shape[:-1], self.lanes)) + TINY

    def beta(self, a: Array, b: Array, *shape: int) -> Array:
        if a.shape[1:] == (1,) and self.lanes >= MANY_LANES:
            pairs = zip(a.flat, b.flat, strict=True)  # type: ignore[union-attr]
            return np.stack([self.generator.beta(*p, (*shape, self.lanes)) for p in pairs], -2)
        return self.generator.beta(a, b, (*shape, *a.shape[:-1], self.lanes))

    def argmax(self, scores: Array) -> Array:
        if self.lanes == 1:  # the usual live decision, in three calls
            best = scores.argmax(0)
            if np.count_nonzero(scores == scores.item(best.item())) == 1:
                return best
        tied = scores == defined(scores.max(0))
        if scores.shape[1] == self.lanes == np.count_nonzero(tied):
            return tied.argmax(0)
        position = self.generator.integers(tied.sum(0), size=self.lanes)
        return (tied.cumsum(0) > position).argmax(0)

    def key_data(self) -> Array:
        return self.generator.integers(2**32, size=(self.lanes, 2), dtype=np.uint32)


class ScalarRandom(NumpyRandom):
    """For parameters that are Python floats: a draw is a float, or an array with no lanes."""

    def normal(self, *shape: int) -> Array:
        return self.generator.standard_normal(shape or None)

    def gamma(self, a: Array, *shape: int) -> Array:
        return self.generator.standard_gamma(a, shape or None) + TINY

    def beta(self, a: Array, b: Array, *shape: int) -> Array:
        return self.generator.beta(a, b, shape or None)


def defined(scores: Array) -> Array:
    """Return live scores, or raise if any is not a number."""
    if np.isnan(scores).any():
        raise ValueError(
            "An arm's value or score is not a number. Check the context and the model."
        )
    return scores
