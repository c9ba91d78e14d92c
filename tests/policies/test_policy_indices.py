"""The information-state policies against published values and plain recursions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, optimize, stats

import bayesbandit as bb
from bayesbandit.inference import values as kinds
from bayesbandit.numerics.arrays import to_jax
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.numerics.random import NumpyRandom
from bayesbandit.policies.horizon import break_even

A, B = [1, 2, 3, 1, 2, 1], [1, 1, 1, 2, 2, 3]
BERNOULLI = {
    0.9: [0.7029, 0.8001, 0.8452, 0.5001, 0.6346, 0.3796],
    0.99: [0.8699, 0.9102, 0.9285, 0.7005, 0.7844, 0.5671],
}
COUNTS = np.array([1, 2, 5, 10])
GAUSSIAN = {0.9: [0.7466, 0.4662, 0.2332, 0.1313], 0.99: [1.5758, 1.0415, 0.5747, 0.3529]}


def scores(bandit):
    return bandit.state.scores(NumpyRandom(np.random.default_rng(0)))[:, 0]


def bernoulli(policy, a, b):
    arms = {i: {"a": float(x), "b": float(y)} for i, (x, y) in enumerate(zip(a, b, strict=True))}
    return bb.Bandit(arms, bb.models.beta_bernoulli, policy=policy)


def calibrated(a, b, discount, steps):
    """Find the sure reward at which trying the arm is worth nothing, over the whole tree."""

    def advantage(sure):
        worth = np.zeros(steps + 1)
        for depth in reversed(range(steps)):
            p, worth = (a + np.arange(depth + 1)) / (a + b + depth), np.maximum(worth, 0)
            worth = p - sure + discount * (p * worth[1:] + (1 - p) * worth[:-1])
        return worth[0]

    return optimize.brentq(advantage, 0, 1, xtol=1e-14)


@pytest.mark.parametrize("discount", [0.9, 0.99])
def test_gittins_indices_match_the_tables(discount):
    assert bb.gittins_index(discount, A, B) == pytest.approx(BERNOULLI[discount], abs=1e-4)
    assert scores(bernoulli(bb.Gittins(discount), A, B)) == pytest.approx(
        BERNOULLI[discount], abs=1e-4
    )
    assert bb.gittins_index(discount, sd=COUNTS**-0.5) == pytest.approx(
        GAUSSIAN[discount], abs=1e-3
    )


def test_gaussian_gittins_indices_follow_each_arms_mean_and_noise():
    sigma = np.array([1.0, 30.0, 0.1, 2.0])
    arms = {
        i: {"sigma": s, "sd": s / n**0.5}
        for i, (s, n) in enumerate(zip(sigma, COUNTS, strict=True))
    }
    model = bb.models.gaussian_known_sigma
    bandit = bb.Bandit(arms, model, prior={"mean": 7.0}, policy=bb.Gittins(0.9))
    assert (scores(bandit) - 7) / sigma == pytest.approx(GAUSSIAN[0.9], abs=1e-3)
    assert bb.gittins_index(0.9, mean=7, sd=30, sigma=30) == pytest.approx(
        7 + 30 * 0.7466, abs=0.03
    )


@pytest.mark.parametrize(
    ("policy", "discount", "steps"),
    [(bb.Gittins(0.95), 0.95, 200), (bb.HorizonIndex(50, exact=True), 1, 50)],
    ids=["discounted", "finite"],
)
def test_tabulated_indices_hold_between_the_nodes(policy, discount, steps):
    a, b = np.exp(np.random.default_rng(0).uniform(np.log(0.05), np.log(1e4), (2, 40)))
    mean = a / (a + b)
    exact = np.array([calibrated(x, y, discount, steps) for x, y in zip(a, b, strict=True)])
    np.testing.assert_allclose(scores(bernoulli(policy, a, b)) - mean, exact - mean, rtol=0.02)
    if discount < 1:
        np.testing.assert_allclose(bb.gittins_index(discount, a, b) - mean, exact - mean, rtol=2e-3)


def test_with_two_steps_left_the_exact_gaussian_index_has_a_closed_form():
    prior, policy = {"mean": 0, "sd": 1, "sigma": 1}, bb.HorizonIndex(2, exact=True)
    bandit = bb.Bandit(1, bb.models.gaussian_known_sigma, prior=prior, policy=policy)
    move = stats.norm(0, 0.5**0.5)
    exact = optimize.brentq(lambda x: x - (0.5 * move.pdf(x) - x * move.sf(x)), 0, 1)
    assert scores(bandit)[0] == pytest.approx(exact, abs=5e-4)


@pytest.mark.parametrize(
    "arguments", [{}, {"a": 1}, {"a": 1, "b": 1, "sd": 1}, {"a": [1, 0], "b": 1}, {"sd": np.nan}]
)
def test_gittins_index_refuses_what_is_not_one_kind_of_arm(arguments):
    with pytest.raises(ValueError, match=r"Give a and b|must be"):
        bb.gittins_index(0.9, **arguments)


def two_tries(reward=None):
    rate = numpyro.deterministic("value", numpyro.sample("rate", dist.Beta(1, 1)))
    numpyro.sample("reward", dist.Binomial(2, rate), obs=reward)


@pytest.mark.parametrize("policy", [bb.Gittins(0.9), bb.BayesOptimal(5)], ids=str)
@pytest.mark.parametrize(
    ("model", "prior"), [(bb.models.gaussian, {"mean": 0, "scale": 1}), (two_tries, None)]
)
def test_other_conjugate_families_are_refused(policy, model, prior):
    with pytest.raises(ValueError, match="HorizonIndex suits any posterior"):
        bb.Bandit(2, model, prior=prior, policy=policy)


@pytest.mark.parametrize(
    ("steps", "successes"), [(10, 6.021786), (60, 38.562343), (100, 64.918421)]
)
def test_bayes_optimal_values(steps, successes):
    bandit = bb.Bandit(2, bb.models.beta_bernoulli, policy=bb.BayesOptimal(steps))
    assert scores(bandit) == pytest.approx(successes, abs=1e-6)


def test_bayes_optimal_matches_a_recursion_on_three_unlike_arms():
    @functools.cache
    def worth(shapes, left):
        def after(i):
            following = (*shapes[:i], shapes[i] + 1, *shapes[i + 1 :])
            return max(worth(following, left - 1)) if left > 1 else 0

        means = {i: shapes[i] / (shapes[i] + shapes[i + 1]) for i in (0, 2, 4)}
        return [p * (1 + after(i)) + (1 - p) * after(i + 1) for i, p in means.items()]

    bandit = bernoulli(bb.BayesOptimal(9), [0.5, 2, 3], [0.5, 1, 4])
    assert scores(bandit) == pytest.approx(worth((0.5, 0.5, 2, 1, 3, 4), 9))
    bandit.update([0, 1, 2], [1, 0, 1])
    assert scores(bandit) == pytest.approx(worth((1.5, 0.5, 2, 2, 4, 4), 6))


@pytest.mark.slow
def test_compiled_bayes_optimal_earns_its_value():
    runs, bandit = 40_000, bb.Bandit(2, bb.models.beta_bernoulli, policy=bb.BayesOptimal(10))
    means = np.random.default_rng(0).random((runs, 2))
    row = bb.simulate(bb.envs.Bernoulli(means), {"": bandit}, steps=10, runs=runs, seed=0).summary()
    assert row.regret.item() == pytest.approx(10 * 2 / 3 - 6.021786, abs=4 * row.regret_se.item())


@pytest.mark.parametrize(("arms", "horizon"), [(2, 136), (10, 1000), (500, 10**12)])
def test_bayes_optimal_refuses_too_many_states(arms, horizon):
    with pytest.raises(ValueError, match="cannot hold the states"):
        bb.Bandit(arms, bb.models.beta_bernoulli, policy=bb.BayesOptimal(horizon))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("kind", "parameters", "oracle"),
    [
        (kinds.BetaValues, (90, 0.5), stats.beta(90, 0.5)),
        (kinds.BetaValues, (3, 2000), stats.beta(3, 2000)),
        (kinds.GammaValues, (0.3, 2), stats.gamma(0.3, scale=0.5)),
        (kinds.InverseGammaValues, (1.8, 6), stats.invgamma(1.8, scale=6)),
        (kinds.NormalValues, (-2, 3), stats.norm(-2, 3)),
        (kinds.StudentValues, (4, 1, 2), stats.t(4, 1, 2)),
    ],
)
def test_the_horizon_index_solves_its_equation(kind, parameters, oracle, compiled):
    later, arrays = (
        np.array([0.0, 1, 30, 1e3, 1e6]),
        [np.full((1, 1), float(p)) for p in parameters],
    )
    if compiled:
        rng = JaxRandom(jnp.zeros((5, 2), jnp.uint32))
        found = jax.jit(lambda x, m: break_even(kind(rng, *x), m))(to_jax(arrays), to_jax(later))
    else:
        found = break_even(kind(NumpyRandom(None), *arrays), later)
    mean, found = oracle.mean(), np.asarray(found[0], float)
    assert found[0] == pytest.approx(mean)
    for index, steps in zip(found[1:], later[1:], strict=True):
        # The root lies within 0.2% of the bonus if the equation changes sign there.
        for sign in (-1, 1):
            x = index + sign * 0.002 * (index - mean)
            tail = oracle.sf(x)
            share = integrate.quad(lambda u, p=tail, x=x: oracle.isf(p * u) - x, 0, 1, epsrel=1e-5)
            assert np.sign(x - mean - steps * tail * share[0]) == sign


def test_the_horizon_index_from_draws_matches_the_closed_form():
    class Drawn(kinds.Values):
        def draw(self, *shape):
            return 3 * self.rng.normal(*shape, 1)

    rng, later = NumpyRandom(np.random.default_rng(0), lanes=200), np.array([50.0])
    exact = break_even(kinds.NormalValues(rng, np.zeros((1, 1)), np.full((1, 1), 3.0)), later)
    found = break_even(Drawn(rng), later)
    assert found.mean() == pytest.approx(exact.item(), rel=0.01)


@pytest.mark.parametrize("exact", [False, True])
def test_the_horizon_index_is_greedy_at_the_end_and_explores_again_after(exact):
    bandit = bb.Bandit(2, bb.models.beta_bernoulli, policy=bb.HorizonIndex(51, exact))
    bandit.update(0, 30, trials=50)
    assert scores(bandit) == pytest.approx([31 / 52, 1 / 2])
    bandit.update(0, 30, trials=50)
    assert bandit.choose() == 1
