"""The compiled source of draws, against published answers and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from bayesbandit.numerics import transforms
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.numerics.threefry import threefry

CDF_ERROR, TAIL_ERROR, SMALLEST_TAIL = 1e-4, 0.02, 1e-5
FALSE_ALARM = 1e-4
SHAPES = [0.05, 0.3, 0.999, *np.linspace(1, 3, 21), *np.geomspace(3.3, 1e9, 30)]


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def keys(lanes):
    return np.random.default_rng(0).integers(2**32, size=(lanes, 2), dtype=np.uint32)


def assert_accurate(below, above, true_below, true_above):
    assert abs(below - true_below).max() < CDF_ERROR
    for tail, true in ((below, true_below), (above, true_above)):
        counted = true >= SMALLEST_TAIL
        assert true[counted].min() < 10 * SMALLEST_TAIL
        assert abs(tail[counted] / true[counted] - 1).max() < TAIL_ERROR


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [  # Random123's known answers for 13 rounds
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((2**32 - 1,) * 2, (2**32 - 1,) * 2, (0xFD36D048, 0x2D17272C)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ],
)
def test_threefry_gives_the_published_answers(counter, key, answer):
    key, counter = (tuple(jnp.array(np.uint32(words))) for words in (key, counter))
    assert tuple(map(int, threefry(key, counter))) == answer


def test_twenty_rounds_are_jax_s_own_threefry():
    key, counter = tuple(keys(1)[0]), keys(50).T
    ours = threefry(key, tuple(counter), rounds=20)
    np.testing.assert_array_equal(ours, threefry_2x32(key, counter))


def test_uniforms_stay_inside_the_open_interval(dtype):
    words = jnp.array([0, 2**31, 2**32 - 1], jnp.uint32)
    low, middle, high = np.asarray(transforms.uniform(words, words, dtype))
    assert 0 < low < 1e-9
    assert middle == pytest.approx(0.5)
    assert 1 - 1e-7 < high < 1


def test_the_normal_transform_is_accurate(dtype):
    words = np.unique(np.r_[0, np.geomspace(1, 2**31 - 1, 4000)].astype(np.uint32))
    words = np.r_[words, ~words]
    z = np.asarray(jax.jit(transforms.normal, static_argnums=1)(words, dtype), float)
    signed = words.view(np.int32) + 0.5
    above = np.where(signed > 0, signed, 2**32 + signed) / 2**32
    assert_accurate(stats.norm.cdf(z), stats.norm.sf(z), 1 - above, above)
    np.testing.assert_allclose(z, stats.norm.isf(above), rtol=0.01, atol=1e-6)  # far tails too
    assert abs(z).max() < transforms.NORMAL_REACH


def log_gamma_law(a, dtype):
    """Return ln(G / a) at fine steps of the normal score, where the uniform has no effect."""
    z = np.linspace(-6.3, 6.3, 5001)
    m, ratio = jax.jit(transforms.log_gamma_ratio)(dtype(a), z.astype(dtype), dtype(1))
    return z, np.log(float(m) / float(dtype(a))) + np.asarray(ratio, float)


def log_gamma_tails(a, dtype, y):
    """Return the chance that the transform gives ln(G / a) below and above each `y`."""
    z, log_ratio = log_gamma_law(a, dtype)
    if a >= 1:
        score = np.interp(y, log_ratio, z, left=-np.inf, right=np.inf)
        return special.ndtr(score), special.ndtr(-score)
    # The rest is ln(U) / a, whose law is known.
    weights = stats.norm.pdf(z[::2]) / stats.norm.pdf(z[::2]).sum()
    above = -np.expm1(np.minimum(a * (y[:, None] - log_ratio[::2]), 0)) @ weights
    return 1 - above, above


def test_the_gamma_transform_is_accurate_for_every_shape(dtype):
    tails = np.r_[np.geomspace(1.01 * SMALLEST_TAIL, 0.05, 30), np.linspace(0.06, 0.5, 45)]
    for a in SHAPES:
        assert (np.diff(log_gamma_law(a, dtype)[1]) > 0).all()
        gamma = np.r_[special.gammaincinv(a, tails), special.gammainccinv(a, tails)]
        exact = np.r_[tails, 1 - tails]
        if a > 1e6:  # SciPy's lower tail fails here, and Cornish and Fisher's series is exact
            z = special.ndtri(exact)
            gamma = a + z * a**0.5 + (z * z - 1) / 3
        assert_accurate(*log_gamma_tails(a, dtype, np.log(gamma / a)), exact, 1 - exact)


def test_small_shapes_add_the_logarithm_of_the_uniform(dtype):
    a, u = np.array([[0.05], [0.9], [1]], dtype), np.array([1, 0.5, 1e-9], dtype)
    ratio = np.asarray(transforms.log_gamma_ratio(a, dtype(0.3), u)[1])
    np.testing.assert_allclose(ratio - ratio[:, :1], np.log(u) / a * (a < 1), rtol=1e-5)


@pytest.mark.parametrize(
    ("a", "b"), [(0.05, 1), (0.5, 1), (1, 1), (1.3, 2), (2, 50), (0.05, 1e9), (1e5, 1e7)]
)
def test_the_beta_s_logit_is_accurate(a, b):
    tails = np.r_[np.geomspace(1.01 * SMALLEST_TAIL, 0.05, 6), np.linspace(0.1, 0.5, 5)]
    x = np.r_[special.betaincinv(a, b, tails), special.betainccinv(a, b, tails)]
    rest = np.r_[special.betainccinv(b, a, tails), special.betaincinv(b, a, tails)]
    z, of_b = (x[::25] for x in log_gamma_law(b, np.float32))
    y = np.log(x / rest * b / a)[:, None] + of_b
    weights = stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    found = [p.reshape(y.shape) @ weights for p in log_gamma_tails(a, np.float32, y.ravel())]
    assert_accurate(*found, np.r_[tails, 1 - tails], np.r_[1 - tails, tails])


def test_draws_have_their_laws_and_are_independent(dtype):
    a, b = np.array([[0.4], [1], [7], [1e4]], dtype), np.array([[2], [0.7], [3], [1e6]], dtype)

    @jax.jit
    def draw(key_data):
        rng = JaxRandom(key_data, dtype)
        others = rng.at(1).uniform(), rng.at(0, stream=1).uniform()
        draws = *rng.uniform(2), *others, *rng.normal(2), *rng.gamma(a), *rng.beta(a, b)
        return jnp.stack([*draws, *rng.log_gamma(a / 10)])

    laws = [stats.uniform()] * 4 + [stats.norm()] * 2 + [stats.gamma(x) for x in a[:, 0]]
    laws += [*map(stats.beta, a[:, 0], b[:, 0]), *map(stats.loggamma, a[:, 0] / 10)]
    # Keys that differ in a few low bits are the hardest case.
    draws = np.asarray(draw(np.arange(80_000, dtype=np.uint32).reshape(-1, 2)))
    assert draws.dtype == dtype
    levels = np.array([law.cdf(x.astype(float)) for law, x in zip(laws, draws, strict=True)])
    assert stats.kstest(levels, "uniform", axis=1).pvalue.min() > FALSE_ALARM
    correlation = np.corrcoef(np.vstack([levels[:, 1:], levels[:, :-1]]))
    assert abs(correlation - np.eye(len(correlation))).max() < 5 / draws.shape[1] ** 0.5


def test_extreme_shapes_give_usable_draws(dtype):
    a = np.array([[1e-35], [1e-3], [1e9]], dtype)

    @jax.jit
    def draw(key_data):
        rng = JaxRandom(key_data, dtype)
        return rng.log_gamma(a), rng.gamma(a), rng.beta(a, a)

    log_gamma, gamma, beta = map(np.asarray, draw(keys(2000)))
    assert np.isfinite(log_gamma).all()
    assert (gamma > 0).all()
    np.testing.assert_allclose(beta.mean(1), 0.5, atol=0.05)


@pytest.mark.parametrize("arms", [5, 16, 17, 300])
def test_argmax_breaks_ties_evenly(arms):
    lanes, tied = 20_000, [0, 2, arms - 1]
    choose = jax.jit(lambda scores: JaxRandom(keys(lanes)).argmax(scores))
    for top, rest in ((1.0, 0.0), (np.inf, 1e38), (-3e38, -np.inf)):
        scores = np.full((arms, 1), rest, np.float32)
        scores[tied] = top
        counts = np.bincount(choose(scores), minlength=arms)
        assert counts[tied].sum() == lanes
        assert stats.chisquare(counts[tied]).pvalue > FALSE_ALARM
    counts = np.bincount(choose(np.full((arms, 1), -np.inf, np.float32)), minlength=arms)
    assert len(counts) == arms
    assert stats.chisquare(counts).pvalue > FALSE_ALARM
    scores[1] = np.nan
    assert (choose(scores) == arms).all()


@pytest.mark.parametrize("arms", [1, 7, 100])
def test_argmax_finds_the_highest(arms):
    scores = np.random.default_rng(1).normal(size=(arms, 500)).astype(np.float32)
    found = jax.jit(lambda x: JaxRandom(keys(500)).argmax(x))(scores)
    np.testing.assert_array_equal(found, scores.argmax(0))


def test_the_code_of_argmax_does_not_grow_with_the_arms():
    def length(arms):
        return len(jax.make_jaxpr(JaxRandom(keys(2)).argmax)(np.zeros((arms, 2))).eqns)

    assert length(20) == length(10_000)


def test_a_lane_s_draws_do_not_depend_on_the_others():
    def draw(key_data):
        rng = JaxRandom(key_data, step=7)
        return rng.uniform(3), rng.argmax(jnp.zeros((4, 1))), rng.key_data().T

    together, alone = jax.jit(draw)(keys(20)), jax.jit(jax.vmap(draw))(keys(20)[:, None])
    for all_lanes, each in zip(together, alone, strict=True):
        np.testing.assert_array_equal(all_lanes, np.moveaxis(each[..., 0], 0, -1))
