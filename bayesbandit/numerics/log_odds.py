"""Tails and quantiles of the log odds of a Beta variable, in JAX.

For X ~ Beta(a, b), y = logit X - log(a / b) has a log-concave density with its mode at 0. Nothing
large cancels on that scale, so float32 serves shapes in the millions. The Gamma and Student-t
distributions are transformations of it.
"""

import math

import jax.numpy as jnp
from jax.scipy.special import erf, ndtri

from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.iteration import converge

FRACTION_TERMS = 5
"""Enough for 1e-4 wherever the continued fraction is used."""
SADDLEPOINT_CURVATURE, SADDLEPOINT_WIDTH = 6.0, 2.5
"""Above this ab / (a + b) and within this many sd, the normal expansion beats the fraction."""
NEAR_MODE = 0.1
"""Within this |y| the normal expansion's correction cancels, and its Taylor series is used."""
MAX_EXPONENT = 60.0
"""Its exponential fits float32, and is far beyond any ratio of the shapes."""
TOLERANCE = 0.1
"""Convergence is cubic, so a step from this error in the log tail leaves less than 1e-3."""
MAX_STEPS = 30
"""A guard only: a few steps are usual."""
MIN_BEND, NEGLIGIBLE_BEND = -0.9, 1e-3
"""A fitted exponential never reaches the target if `bend` < -1, and near 0 its formula cancels."""
MIN_GUESSED_SHAPE, MIN_ROOT = 0.3, 1e-6
"""Below these the first guess breaks down, and the enclosing bounds take over."""


class LogOdds:
    """The distribution of y, elementwise for arrays `a` and `b`."""

    def __init__(self, a: Array, b: Array) -> None:
        self.a, self.b = a, b
        self.p, self.q = a / (a + b), b / (a + b)
        self.curvature = a * self.q
        stirling = _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b)
        self.log_peak = jnp.log(self.curvature / (2 * math.pi)) / 2 + stirling

    def at(self, y: Array) -> tuple[Array, Array, Array]:
        """Return the chances of less and of more than `y`, and the density there."""
        is_lower, log_tail, log_density, _ = self._tail(y)
        tail = jnp.exp(log_tail)
        lower, upper = jnp.where(is_lower, tail, 1 - tail), jnp.where(is_lower, 1 - tail, tail)
        return lower, upper, jnp.exp(log_density)

    def quantile(self, level: Array) -> Array:
        """Solve for the logarithm of the smaller tail, which is concave in y."""
        wants_lower = level < 0.5
        sign = jnp.where(wants_lower, 1, -1)
        tail = jnp.maximum(jnp.minimum(level, 1 - level), jnp.finfo(level.dtype).tiny)
        target = jnp.log(tail)
        # Both tails lie under exponentials, whose quantiles therefore enclose this one.
        a, b = self.a, self.b
        log_scale = self.log_peak + a * jnp.log1p(b / a) + b * jnp.log1p(a / b)
        centre = jnp.log(self.a / self.b)
        lower_bound = (jnp.log(level * self.a) - log_scale) / self.a - centre
        upper_bound = (log_scale - jnp.log((1 - level) * self.b)) / self.b - centre
        guess = self._guess(sign * ndtri(tail))

        def step(y: Array) -> tuple[Array, Array]:
            is_lower, log_tail, log_density, slope = self._tail(y)
            log_tail = jnp.where(is_lower == wants_lower, log_tail, jnp.log(1 - jnp.exp(log_tail)))
            hazard, residual = sign * jnp.exp(log_density - log_tail), target - log_tail
            # Fit an exponential to two derivatives: exact for both kinds of far tail.
            bend = jnp.maximum((slope - hazard) * residual / hazard, MIN_BEND)
            damping = jnp.where(jnp.abs(bend) < NEGLIGIBLE_BEND, 1, jnp.log(1 + bend) / bend)
            return y + damping * residual / hazard, ~(jnp.abs(residual) > TOLERANCE)

        start: Array = jnp.clip(guess, lower_bound, upper_bound)
        y = converge(step, start, MAX_STEPS)
        return jnp.where(level <= 0, -jnp.inf, jnp.where(level >= 1, jnp.inf, y))

    def _guess(self, z: Array) -> Array:
        """Approximate the quantile at the normal score `z`, by the cube roots of two Gammas."""
        u, v = (1 / (9 * jnp.maximum(shape, MIN_GUESSED_SHAPE)) for shape in (self.a, self.b))
        # The score is shared between the two in proportion to their spreads.
        share = z / jnp.sqrt(u + v)
        top, bottom = 1 - u + u * share, 1 - v - v * share
        return 3 * jnp.log(jnp.maximum(top, MIN_ROOT) / jnp.maximum(bottom, MIN_ROOT))

    def _tail(self, y: Array) -> tuple[Array, Array, Array, Array]:
        """Return whether the tail is the lower, its log, the log density and that one's slope."""
        a, b, h = self.a, self.b, self.curvature
        # Mirror so that the smaller shape is first; only then is the exponent well conditioned.
        flip = jnp.where(a <= b, 1, -1)
        small, p = jnp.minimum(a, b), jnp.minimum(self.p, self.q)
        capped = jnp.minimum(flip * y, MAX_EXPONENT)
        expm1 = jnp.expm1(capped)
        half_deviance = (a + b) * jnp.log1p(p * expm1) - small * capped
        half_deviance = jnp.maximum(half_deviance, 0) + jnp.maximum(a, b) * jnp.maximum(
            flip * y - capped, 0
        )
        shrink = 1 / (1 + p * expm1)
        slope = -flip * h * expm1 * shrink
        first, second = p * jnp.exp(capped) * shrink, (1 - p) * shrink
        x, rest = jnp.where(a <= b, first, second), jnp.where(a <= b, second, first)

        is_lower = slope > x - rest
        side = jnp.where(is_lower, 1, -1)
        mirrored = (jnp.where(is_lower, u, v) for u, v in [(a, b), (b, a), (x, rest), (rest, x)])
        fraction = _fraction(side * slope, *mirrored)

        # Lugannani and Rice's expansion about the normal distribution.
        w, skew = jnp.sign(y) * jnp.sqrt(2 * half_deviance), self.q - self.p
        series = skew / 3 + y * ((1 - 6 * self.p * self.q) / 8 - 5 / 24 * skew**2)
        root = jnp.sqrt(h)
        correction = jnp.where(jnp.abs(y) < NEAR_MODE, series / root, 1 / w + root / slope)
        saddlepoint = (
            erf(w / math.sqrt(2)) / 2
            + jnp.exp(-half_deviance) / math.sqrt(2 * math.pi) * correction
        )

        near_normal = (h > SADDLEPOINT_CURVATURE) & (jnp.abs(w) < SADDLEPOINT_WIDTH)
        log_density = self.log_peak - half_deviance
        log_tail = jnp.log(jnp.where(near_normal, 0.5 + side * saddlepoint, 1 / fraction))
        return is_lower, log_tail + jnp.where(near_normal, 0, log_density), log_density, slope


def _fraction(slope: Array, a: Array, b: Array, x: Array, rest: Array) -> Array:
    """Return the density over the lower tail, by DiDonato and Morris's continued fraction.

    `rest` is 1 - x and `slope` is a - (a + b) x, each computed without cancellation.
    """
    value: Numeric = 0.0
    for n in range(FRACTION_TERMS, 0, -1):
        scaled = x / (a + (2 * n - 1))
        shared = n * (b - n) * scaled
        bottom = n + shared + (a + n) / (a + (2 * n + 1)) * (slope + 1 + n * (1 + rest))
        value = (a + (n - 1)) * scaled * ((a + b + (n - 1)) * shared) / (bottom + value)
    return a / (a + 1) * (slope + 1) + value


def _stirling_error(x: Array) -> Array:
    """Return log Γ(x) less Stirling's formula, by two recurrences and Stieltjes's fraction."""
    z = x + 2
    shift = (x + 0.5) * jnp.log1p(1 / x) + (x + 1.5) * jnp.log1p(1 / (x + 1)) - 2
    return shift + (1 / 12) / (z + (1 / 30) / (z + (53 / 210) / (z + (195 / 371) / z)))
