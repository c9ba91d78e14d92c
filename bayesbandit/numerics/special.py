"""Distribution functions and quantiles for NumPy or JAX arrays."""

from scipy import special

from bayesbandit.numerics.arrays import Array


def normal_cdf(x: Array) -> Array:
    return special.ndtr(x)


def normal_quantile(q: Array) -> Array:
    return special.ndtri(q)


def beta_cdf(a: Array, b: Array, x: Array) -> Array:
    return special.betainc(a, b, x)


def beta_quantile(a: Array, b: Array, q: Array) -> Array:
    return special.betaincinv(a, b, q)


def gamma_cdf(a: Array, x: Array) -> Array:
    return special.gammainc(a, x)


def gamma_quantile(a: Array, q: Array) -> Array:
    return special.gammaincinv(a, q)


def student_cdf(df: Array, x: Array) -> Array:
    return special.stdtr(df, x)


def student_quantile(df: Array, q: Array) -> Array:
    return special.stdtrit(df, q)
