"""NumPy's samplers for the common likelihoods, by the names of NumPyro's parameters.

JAX's take seconds to compile, are slow at rejection sampling, and round large rates.
"""

from collections.abc import Callable

import numpy as np
import numpyro.distributions as dist
from numpy.random import Generator
from scipy.special import expit

from bayesbandit.model.trace import BERNOULLI, BINOMIAL
from bayesbandit.numerics.arrays import Array, Numeric

LEAST, MOST = 1e-300, 1e18  # NumPy refuses a shape of 0, and a higher Poisson rate


def _positive(x: Array) -> Array:
    return np.fmax(np.fmin(x, MOST), LEAST)


def _normal(generator: Generator, loc: Array, scale: Array) -> Array:
    return loc + scale * generator.standard_normal(loc.shape)


def _poisson(generator: Generator, rate: Array) -> Array:
    return generator.poisson(_positive(rate))


def _gamma_poisson(generator: Generator, concentration: Array, rate: Array) -> Array:
    return _poisson(generator, generator.gamma(_positive(concentration)) / rate)


def _binomial(
    generator: Generator, probs: Array | None = None, logits: Numeric = 0, total_count: Numeric = 1
) -> Array:
    chance = np.fmax(np.fmin(expit(logits) if probs is None else probs, 1), 0)
    return generator.binomial(np.asarray(total_count).astype(np.int64), chance)


def _beta_binomial(
    generator: Generator, concentration1: Array, concentration0: Array, total_count: Array
) -> Array:
    probs = generator.beta(_positive(concentration1), _positive(concentration0))
    return _binomial(generator, probs, total_count=total_count)


SAMPLERS: dict[type, Callable[..., Array]] = {
    dist.Normal: _normal,
    dist.Poisson: _poisson,
    dist.GammaPoisson: _gamma_poisson,
    dist.NegativeBinomial2: _gamma_poisson,
    dist.BetaBinomial: _beta_binomial,
    **dict.fromkeys((*BERNOULLI, *BINOMIAL), _binomial),
}
