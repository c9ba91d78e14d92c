"""The JAX distribution functions, against SciPy and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from bayesbandit.inference import values as kinds
from bayesbandit.numerics import special
from bayesbandit.numerics.arrays import to_jax
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.numerics.random import NumpyRandom

SIZE = 4000
FAMILIES = {"beta": (stats.beta, 2), "gamma": (stats.gamma, 1), "student": (stats.t, 1)}


def cases(family, dtype):
    """Draw shapes and levels, many of them small or extreme, that `dtype` holds exactly."""
    rng = np.random.default_rng(0)
    # SciPy's Gamma series is cut short in the far lower tail of larger shapes; see the next test.
    top = 1e6 if dtype == "float32" or family == "gamma" else 1e9
    highest = np.where(rng.random((FAMILIES[family][1], SIZE)) < 0.6, 30, top)
    shapes = np.exp(rng.uniform(np.log(0.05), np.log(highest))) * (2 if family == "student" else 1)
    tail = np.where(rng.random(SIZE) < 0.5, rng.random(SIZE) / 2, 10 ** rng.uniform(-7, -1, SIZE))
    level = np.where(rng.random(SIZE) < 0.5, tail, 1 - tail)
    return shapes.astype(dtype).astype(float), level.astype(dtype).astype(float)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("family", FAMILIES)
def test_quantiles_and_cdfs_match_scipy(family, dtype):
    shapes, level = cases(family, dtype)
    oracle, eps = FAMILIES[family][0](*shapes), np.finfo(dtype).eps
    exact = oracle.ppf(level)
    held = (abs(exact) > 1e-30) & (abs(exact) < 1e15)
    point = np.where(held, exact, 0.5).astype(dtype)
    with jax.enable_x64(dtype == "float64"):
        quantile = getattr(special, f"{family}_quantile")(*shapes, jnp.asarray(level, dtype))
        cdf = getattr(special, f"{family}_cdf")(*shapes, jnp.asarray(point))
    assert quantile.dtype == cdf.dtype == dtype
    quantile, cdf = np.asarray(quantile, float), np.asarray(cdf, float)

    assert not np.isnan(quantile).any() and held.mean() > 0.9
    close = abs(oracle.cdf(quantile) - level) <= 0.005 * np.minimum(level, 1 - level)
    rounded = abs(quantile - exact) <= 2 * eps * abs(exact)
    assert (close | rounded)[held].all()
    lower = oracle.cdf(point.astype(float))
    allowed = np.minimum(0.005 * np.minimum(lower, 1 - lower), 2e-4) + eps * lower + 1e-12
    assert (abs(cdf - lower) <= allowed).all()


@pytest.mark.parametrize("z", [-4.7, -1.0, 0.0, 0.3, 5.1])
def test_a_gamma_shape_of_a_billion_matches_the_cube_root_limit(z):
    a = 1e9  # where the Wilson-Hilferty form is off by about 1 / a
    x = a * (1 - 1 / (9 * a) + z / (3 * a**0.5)) ** 3
    with jax.enable_x64(True):
        quantile = float(special.gamma_quantile(jnp.asarray(a), stats.norm.cdf(z)))
        lower, upper, _ = map(float, special.gamma_tails(jnp.asarray(a), x))
    assert quantile == pytest.approx(x, abs=1e-3 * a**0.5)
    assert (lower, upper) == pytest.approx((stats.norm.cdf(z), stats.norm.sf(z)), rel=1e-3)


def repeated(*numbers):
    """Fill the one shape that the tests above have compiled for."""
    return np.resize(numbers, SIZE)


def test_the_ends_of_the_support():
    ends, shape = jnp.asarray(repeated(0.0, 1.0)), repeated(0.05, 3.0, 1e6)
    infinite = jnp.where(ends, jnp.inf, -jnp.inf)
    assert (special.beta_cdf(shape, repeated(2.0), ends) == ends).all()
    assert (special.beta_quantile(shape, repeated(2.0), ends) == ends).all()
    assert (special.gamma_cdf(shape, jnp.maximum(infinite, 0)) == ends).all()
    assert (special.student_cdf(shape, infinite) == ends).all()
    assert (special.student_quantile(shape, ends) == infinite).all()


def test_any_argument_may_be_the_jax_one():
    arguments = [repeated(2), repeated(5.0), repeated(0.9)]
    assert type(special.beta_quantile(*arguments)) is np.ndarray
    for position in range(3):
        mixed = [jnp.asarray(x) if i == position else x for i, x in enumerate(arguments)]
        result = special.beta_quantile(*mixed)
        assert isinstance(result, jax.Array)
        np.testing.assert_allclose(result, stats.beta.ppf(0.9, 2, 5), rtol=1e-3)


def test_a_result_does_not_depend_on_its_neighbours():
    easy, hard = (
        special.beta_quantile(jnp.asarray(repeated(30, other)), repeated(7), repeated(0.99))
        for other in (30, 0.05)
    )
    assert easy[0] == hard[0]


def test_the_normal_functions_keep_their_far_tails():
    z = np.linspace(-5.2, 5.2, 27)
    np.testing.assert_allclose(special.normal_cdf(jnp.asarray(z)), stats.norm.cdf(z), rtol=1e-4)
    lower = jnp.asarray(stats.norm.cdf(z[z < 0]))
    np.testing.assert_allclose(special.normal_quantile(lower), z[z < 0], atol=1e-4)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("kind", "parameters", "oracle"),
    [
        (kinds.BetaValues, (40, 1), stats.beta(40, 1)),
        (kinds.BetaValues, (30, 3000), stats.beta(30, 3000)),
        (kinds.GammaValues, (0.5, 3), stats.gamma(0.5, scale=1 / 3)),
        (kinds.InverseGammaValues, (4, 6), stats.invgamma(4, scale=6)),
        (kinds.NormalValues, (-2, 3), stats.norm(-2, 3)),
        (kinds.StudentValues, (3.5, 1, 2), stats.t(3.5, 1, 2)),
    ],
)
def test_expected_excess_matches_quadrature(kind, parameters, oracle, compiled):
    x = oracle.isf([0.9, 0.5, 0.02, 1e-4]).astype("float32").astype(float)
    exact = [integrate.quad(oracle.sf, low, oracle.support()[1], epsabs=0)[0] for low in x]
    arrays, rng = [np.full((1, 1), p, float) for p in parameters], NumpyRandom(None)
    if compiled:
        arrays, x, rng = to_jax(arrays), to_jax(x), JaxRandom(jnp.zeros((1, 2), jnp.uint32))
    excess, above = kind(rng, *arrays).excess(x)
    # Next to the end of a Beta's support, one rounding of x moves the excess by several percent.
    rounding = np.finfo(rng.dtype).epsneg * abs(x) * above[0]
    assert (
        abs(excess[0] - np.array(exact))
        <= (0.01 if compiled else 1e-5) * np.array(exact) + rounding
    ).all()
    np.testing.assert_allclose(above[0], oracle.sf(x), rtol=0.005 if compiled else 1e-6)
