"""From random bits to uniform, normal and gamma draws, with no loop and no branch.

`benchmarks/fit_transforms.py` fits the polynomials. The draws are within 1e-4 of the exact
distribution function, and within 2% of tail probabilities down to 1e-5.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from bayesbandit.numerics.arrays import Array, Numeric

# Changes of variable that were chosen to let polynomials of low degree fit.
NORMAL_SHIFT = 4.0
SQUASH_CENTRE = -3.0
SQUASH_WIDTH = 5.0

NORMAL = (
    1.25338002,
    1.31142883,
    0.587289233,
    -0.0219688634,
    -0.403072609,
    0.287590443,
    -0.0818972897,
    0.00862877127,
)
LOG_GAMMA = (
    (
        -0.278136768,
        0.195366818,
        0.0793512719,
        -0.0791443553,
        0.0397236261,
        -0.120766497,
        0.128026606,
    ),
    (-1.06795544, 1.38260031, 0.622987299, 0.427175683, -5.53054313, 6.25810527, -2.04320681),
    (-0.080791482, 0.0647581274, -0.121051042, 0.570745823, -0.491613345),
    (0.0451159335, -0.135535841, 0.104466757),
)

NORMAL_REACH = 6.4
"""No normal draw lies further from 0: the tail beyond holds less than one word in 2^32."""

MIN_SHAPE = 1e-30
"""Below this shape, the logarithm of a gamma draw would overflow float32."""


def polynomial(coefficients: Sequence[Numeric], x: Array) -> Array:
    """Evaluate c[0] + c[1] x + c[2] x² + ..., for two coefficients or more."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total  # type: ignore[return-value]


def uniform(high: Array, low: Array, dtype: DTypeLike) -> Array:
    """Turn two words into a number in (0, 1). float32 has no use for the `low` one."""
    # The conversion from a signed integer is one instruction on every processor.
    u = (high >> 1).astype(jnp.int32).astype(dtype)
    u += 0.5 if dtype == jnp.float32 else (low.astype(dtype) + 0.5) * 2.0**-32
    return jnp.minimum(u * 2.0**-31, 1 - jnp.finfo(dtype).epsneg)


def normal(word: Array, dtype: DTypeLike) -> Array:
    """Turn a word into N(0, 1) by the inverse distribution function, out to 6.3 either way."""
    # Both tails come from numbers near 0, where floating point is finest.
    signed = (lax.bitcast_convert_type(word, jnp.int32).astype(dtype) + 0.5) * 2.0**-31
    tails = abs(signed)
    t = jnp.sqrt(NORMAL_SHIFT - jnp.log(tails * (2 - tails))) - NORMAL_SHIFT**0.5
    return jnp.where(signed < 0, tails - 1, 1 - tails) * polynomial(NORMAL, t)


def log_gamma_ratio(a: Array, z: Array, u: Array) -> tuple[Array, Array]:
    """Turn a normal `z` and a uniform `u` into a Gamma(a, 1) draw G, as (m, ln(G / m)).

    The two parts keep the draw's spread when `a` is so large that ln G would round it away.
    """
    # The fit holds from a shape of 1. Below that, Gamma(a) is Gamma(a + 1) U^(1/a).
    small = a < 1
    m = jnp.where(small, a + 1, a)
    s = lax.rsqrt(m)
    w = z * s
    t = (w - SQUASH_CENTRE) * lax.rsqrt((w - SQUASH_CENTRE) ** 2 + SQUASH_WIDTH**2)
    first, *rest = (polynomial(row, t) for row in LOG_GAMMA)
    ratio = polynomial([w + w * w * first, *rest], s * s)
    return m, ratio + jnp.where(small, jnp.log(u) / jnp.maximum(a, MIN_SHAPE), 0)
