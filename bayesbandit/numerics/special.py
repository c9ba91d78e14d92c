"""Distribution functions and quantiles for NumPy or JAX arrays.

NumPy arguments go to SciPy. If any argument is a JAX array, the result is good to about 1e-3 sd or
1% of the tail, for shapes from 0.05 to 1e9 (1e6 in float32).
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from bayesbandit.numerics.arrays import Array, Numeric, namespace
from bayesbandit.numerics.log_odds import LogOdds

Tails = tuple[Array, Array, Array]
R = TypeVar("R")

GAMMA_LIMIT = 1e8
"""Gamma(a) is the limit of b times the odds of Beta(a, b); b is this many times 1 + a."""
MAX_LOG_ODDS = 1e12
"""Log odds that stand in for the ends of the support: no shape has any mass beyond them."""


def _on_numpy(exact: Callable[..., Any]) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Send calls without any JAX array to `exact`, and the rest to the decorated function."""

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        compiled = jax.jit(function)

        @functools.wraps(function)
        def dispatch(*arguments: Numeric) -> R:
            arrays = [x for x in arguments if namespace(x) is not np]
            if not arrays:
                return exact(*arguments)
            dtype = jnp.result_type(float, *arrays)
            return compiled(*(jnp.asarray(x, dtype) for x in arguments))

        return dispatch

    return decorate


def _gamma(a: Array) -> LogOdds:
    return LogOdds(a, GAMMA_LIMIT * (1 + a))


def _finite(y: Array) -> Array:
    return jnp.clip(y, -MAX_LOG_ODDS, MAX_LOG_ODDS)


def _scipy_beta_tails(a: Array, b: Array, x: Array) -> Tails:
    log_density = special.xlogy(a, x) + special.xlog1py(b, -x) - special.betaln(a, b)
    upper = special.betainc(b, a, 1 - x)
    return 1 - upper, upper, np.exp(log_density)


def _scipy_gamma_tails(a: Array, x: Array) -> Tails:
    x = np.minimum(x, np.finfo(float).max)
    log_density = special.xlogy(a, x) - x - special.gammaln(a)
    return special.gammainc(a, x), special.gammaincc(a, x), np.exp(log_density)


def _scipy_student_tails(df: Array, x: Array) -> Tails:
    log_density = -df / 2 * np.log1p(x * x / df) - special.betaln(df / 2, 0.5)
    upper = special.stdtr(df, -x)
    return 1 - upper, upper, np.exp(log_density) / 2


@_on_numpy(_scipy_beta_tails)
def beta_tails(a: Array, b: Array, x: Array) -> Tails:
    """Return the chances of less and of more than `x`, and the density of logit x."""
    return LogOdds(a, b).at(_finite(jnp.log(x / (1 - x) * (b / a))))


@_on_numpy(_scipy_gamma_tails)
def gamma_tails(a: Array, x: Array) -> Tails:
    """Return the chances of less and of more than `x`, and the density of log x."""
    return _gamma(a).at(_finite(jnp.log(x / a)))


@_on_numpy(_scipy_student_tails)
def student_tails(df: Array, x: Array) -> Tails:
    """Return the chances of less and of more than `x`, and the density of 2 asinh(x / √df)."""
    return LogOdds(df / 2, df / 2).at(_finite(2 * jnp.arcsinh(x / jnp.sqrt(df))))


@_on_numpy(special.gammaln)
def log_gamma(x: Array) -> Array:
    return jax.scipy.special.gammaln(x)


@_on_numpy(special.betaln)
def log_beta(a: Array, b: Array) -> Array:
    return jax.scipy.special.betaln(a, b)


@_on_numpy(special.ndtr)
def normal_cdf(x: Array) -> Array:
    return jax.scipy.special.erfc(-x * 0.5**0.5) / 2


@_on_numpy(special.ndtri)
def normal_quantile(q: Array) -> Array:
    return jax.scipy.special.ndtri(q)


@_on_numpy(special.betainc)
def beta_cdf(a: Array, b: Array, x: Array) -> Array:
    return beta_tails(a, b, x)[0]


@_on_numpy(special.betaincinv)
def beta_quantile(a: Array, b: Array, q: Array) -> Array:
    odds_against = b / a * jnp.exp(-LogOdds(a, b).quantile(q))
    return jnp.where(odds_against < 1, 1 - 1 / (1 + 1 / odds_against), 1 / (1 + odds_against))


@_on_numpy(special.gammainc)
def gamma_cdf(a: Array, x: Array) -> Array:
    return gamma_tails(a, x)[0]


@_on_numpy(special.gammaincinv)
def gamma_quantile(a: Array, q: Array) -> Array:
    return a * jnp.exp(_gamma(a).quantile(q))


@_on_numpy(special.stdtr)
def student_cdf(df: Array, x: Array) -> Array:
    return student_tails(df, x)[0]


@_on_numpy(special.stdtrit)
def student_quantile(df: Array, q: Array) -> Array:
    return jnp.sqrt(df) * jnp.sinh(LogOdds(df / 2, df / 2).quantile(q) / 2)
