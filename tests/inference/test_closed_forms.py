"""Each closed form against quadrature or dense linear algebra that shares no code with it."""

import jax.numpy as jnp
import numpy as np
import pytest
from near_misses import grid
from numpyro import deterministic, plate, sample
from numpyro import distributions as dist
from scipy import stats

import bayesbandit as bb
from bayesbandit.numerics.random import NumpyRandom

RNG = np.random.default_rng(1)
N = 14
ARM, WEIGHT = np.arange(N) % 2, RNG.choice([0.5, 1, 2], N)
TRIALS = RNG.integers(1, 6, N)
AMOUNTS, CONTEXT = RNG.gamma(3, size=N), RNG.normal(size=(N, 2))
COLUMNS = ["mean", "sd", "lower", "median", "upper"]
LEVELS = [0.025, 0.5, 0.975]


def fed(bandit, by_row, **columns):
    if not by_row:
        bandit.update(**columns)
    for i in range(len(columns["arm"]) if by_row else 0):
        bandit.update(**{name: column[i] for name, column in columns.items()})
    assert bandit.route == "conjugate"
    return bandit


def described(value, log_density):
    order = np.argsort(value)
    value, weights = value[order], np.exp(log_density - log_density.max())[order]
    weights /= weights.sum()
    mean = weights @ value
    quantiles = np.interp(LEVELS, weights.cumsum() - weights / 2, value)
    return [mean, np.sqrt(weights @ (value - mean) ** 2), *quantiles]


def binomial(reward, trials):
    sample("y", dist.Binomial(trials, sample("p", dist.Beta(2.0, 3.0))), obs=reward)


def out_of_five(reward):
    sample("y", dist.Binomial(5, sample("p", dist.Beta(2.0, 3.0))), obs=reward)


def valued_rate(value):
    def model(reward):
        rate = sample("p", dist.Beta(2.0, 3.0))
        deterministic("value", value(rate))
        sample("y", dist.Bernoulli(rate), obs=reward)

    return model


RATE, POSITIVE, LINE = (grid(*ends, 40_000) for ends in [(0, 1), (0, 8), (-8, 12)])
BETA, GAMMA = stats.beta.logpdf(RATE, 2, 3), stats.gamma.logpdf(POSITIVE, 4, scale=0.5)
SUCCESSES = RNG.binomial(TRIALS, 0.6)
BINOMIAL = BETA, stats.binom.logpmf(SUCCESSES, TRIALS, RATE[:, None]), SUCCESSES, TRIALS
M = bb.models
# The model, its settings, the value, the log prior, each row's log likelihood, rewards and trials.
ONE_LATENT = {
    "bernoulli": (M.beta_bernoulli, {"a": 2, "b": 3}, RATE, *BINOMIAL),
    "binomial": (binomial, {}, RATE, *BINOMIAL),
    "profit": (valued_rate(lambda p: 30 * p - 4), {}, 30 * RATE - 4, *BINOMIAL),
    "loss": (valued_rate(lambda p: 1 - p), {}, 1 - RATE, *BINOMIAL),
    "fixed count": (
        *(out_of_five, {}, 5 * RATE, BETA),
        *(stats.binom.logpmf(SUCCESSES, 5, RATE[:, None]), SUCCESSES, None),
    ),
    "poisson": (
        *(M.gamma_poisson, {"shape": 4, "rate": 2}, POSITIVE, GAMMA),
        *(stats.poisson.logpmf(SUCCESSES, POSITIVE[:, None] * TRIALS / 2), SUCCESSES, TRIALS / 2),
    ),
    "exponential": (
        *(M.gamma_exponential, {"shape": 4, "rate": 2}, 1 / POSITIVE, GAMMA),
        *(stats.expon.logpdf(AMOUNTS, scale=1 / POSITIVE[:, None]), AMOUNTS, None),
    ),
    "known sigma": (
        *(M.gaussian_known_sigma, {"mean": 1, "sd": 2, "sigma": 3}, LINE),
        *(stats.norm.logpdf(LINE, 1, 2), stats.norm.logpdf(AMOUNTS, LINE[:, None], 3)),
        *(AMOUNTS, None),
    ),
}
both_ways = pytest.mark.parametrize("by_row", [False, True], ids=["batch", "rows"])


@both_ways
@pytest.mark.parametrize("name", ONE_LATENT)
def test_one_latent_against_quadrature(name, by_row):
    model, prior, value, log_prior, log_likelihood, reward, trials = ONE_LATENT[name]
    columns = {"arm": ARM, "reward": reward, "weight": WEIGHT}
    columns |= {} if trials is None else {"trials": trials}
    bandit = fed(bb.Bandit(2, model, prior=prior, seed=0), by_row, **columns)
    exact = [described(value, log_prior + log_likelihood @ (WEIGHT * (k == ARM))) for k in (0, 1)]
    np.testing.assert_allclose(bandit.summary()[COLUMNS], exact, rtol=1e-5)
    assert_draws_match(bandit.draws(20_000), exact)


def assert_draws_match(draws, exact):
    """Within four standard errors of the mean, and of the share below each quantile."""
    mean, sd, *quantiles = np.transpose(exact)
    assert (abs(draws.mean(0) - mean) < 4 * sd / len(draws) ** 0.5).all()
    for level, quantile in zip(LEVELS, quantiles, strict=True):
        error = (level * (1 - level) / len(draws)) ** 0.5
        assert (abs((draws < quantile).mean(0) - level) < 4 * error).all()


@both_ways
def test_unknown_sigma_against_quadrature(by_row):
    bandit = bb.Bandit(2, M.gaussian, prior={"mean": 1, "scale": 2}, seed=0)
    fed(bandit, by_row, arm=ARM, reward=AMOUNTS, weight=WEIGHT)
    mu, variance = grid(-12, 18, 3000), np.exp(grid(-3, 7, 200))[:, None]
    log_prior = stats.invgamma.logpdf(variance, 2, scale=4) + np.log(variance)
    log_prior = log_prior + stats.norm.logpdf(mu, 1, np.sqrt(10 * variance))
    rows = stats.norm.logpdf(AMOUNTS, mu[:, None], np.sqrt(variance)[..., None])
    joint = [np.exp(log_prior + rows @ (WEIGHT * (k == ARM))) for k in (0, 1)]
    exact = [described(mu, np.log(density.sum(0))) for density in joint]
    np.testing.assert_allclose(bandit.summary()[COLUMNS], exact, rtol=1e-4)
    assert_draws_match(bandit.draws(20_000), exact)
    posterior = bandit.to_arviz()["posterior"]
    assert_draws_match(posterior["mu"].values.reshape(-1, 2), exact)
    variances = [described(variance[:, 0], np.log(density.sum(1))) for density in joint]
    assert_draws_match(posterior["variance"].values.reshape(-1, 2), variances)


@both_ways
def test_dirichlet_against_scipy(by_row):
    prior, reward = {"concentration": [1, 2, 0.5], "scores": [1, 2, 10]}, SUCCESSES % 3
    bandit = bb.Bandit(2, M.dirichlet_categorical, prior=prior, seed=0)
    table = fed(bandit, by_row, arm=ARM, reward=reward, weight=WEIGHT).summary()
    exact = []
    for k in (0, 1):
        counts = np.bincount(reward, WEIGHT * (k == ARM), 3)
        posterior, scores = stats.dirichlet(prior["concentration"] + counts), prior["scores"]
        quantiles = np.quantile(posterior.rvs(10**6, 0) @ scores, LEVELS)
        exact.append(
            [posterior.mean() @ scores, (posterior.cov() @ scores @ scores) ** 0.5, *quantiles]
        )
    np.testing.assert_allclose(table[["mean", "sd"]], np.array(exact)[:, :2])
    assert (abs(table[COLUMNS] - np.array(exact)).div(table["sd"], axis=0) < 0.1).all(axis=None)
    assert_draws_match(bandit.draws(20_000), exact)


@both_ways
def test_a_curved_value_comes_from_exact_draws(by_row):
    bandit = bb.Bandit(2, valued_rate(lambda p: p / (1 - p)), seed=0)
    fed(bandit, by_row, arm=ARM, reward=SUCCESSES, trials=TRIALS)
    exact = [described(RATE / (1 - RATE), BETA + BINOMIAL[1] @ (k == ARM)) for k in (0, 1)]
    assert_draws_match(bandit.draws(20_000), exact)
    assert (
        abs(bandit.summary()["mean"] - np.array(exact)[:, 0]) < 0.03 * np.array(exact)[:, 1]
    ).all()


def predictive(features, at, prior_mean, prior_sd, noise, gamma=None, rows=slice(None)):
    """Condition the joint Gaussian of rewards and values, which never forms weights."""
    x, y, noise = features[rows], AMOUNTS[rows], (noise**2 / WEIGHT)[rows]
    covariance = (x * prior_sd**2) @ x.T + np.diag(noise)
    cross, error = (at * prior_sd**2) @ x.T, y - x @ prior_mean
    loc = at @ prior_mean + cross @ np.linalg.solve(covariance, error)
    spread = (at * prior_sd**2) @ at.T - cross @ np.linalg.solve(covariance, cross.T)
    scale = np.sqrt(np.diag(spread))
    if gamma is None:
        value = stats.norm(loc, scale)
    else:
        df = 2 * gamma[0] + WEIGHT[rows].sum()
        squares = 2 * gamma[1] + error @ np.linalg.solve(covariance, error)
        value = stats.t(df, loc, scale * np.sqrt(squares / df))
    return np.array([value.mean(), value.std(), *map(value.ppf, LEVELS)]).T, spread


POINT = np.array([0.4, -1.2])


@both_ways
def test_regression_for_each_arm(by_row):
    arms = {0: {"weight_scale": 0.5}, 1: {"weight_scale": 3}}
    bandit = bb.Bandit(arms, M.linear, prior={"mean": 1, "scale": 2}, n_features=2, seed=0)
    fed(bandit, by_row, arm=ARM, reward=AMOUNTS, context=CONTEXT, weight=WEIGHT)
    features, at = np.column_stack([np.ones(N), CONTEXT]), np.array([[1, *POINT]])
    exact = [
        predictive(features, at, [1, 0, 0], np.array([10**0.5, sd, sd]), 1, (2, 4), k == ARM)[0][0]
        for k, sd in enumerate([0.5, 3])
    ]
    np.testing.assert_allclose(bandit.summary(POINT)[COLUMNS], exact, rtol=1e-9)
    assert_draws_match(bandit.draws(20_000, POINT), exact)


@both_ways
@pytest.mark.parametrize("known", [True, False], ids=["known", "unknown"])
@pytest.mark.parametrize("curved", [False, True], ids=["plain", "curved"])
def test_regression_with_shared_weights(by_row, known, curved):
    def model(reward, context, trials, arm, n_arms, noise):
        sigma = 1.0 if known else sample("tau", dist.Gamma(3.0, 2.0)) ** -0.5
        weights = sample("weights", dist.Normal(0.5, 2 * sigma).expand([2]).to_event(1))
        with plate("arms", n_arms):
            offset = sample("offset", dist.Normal(0.0, sigma))
        x, scale = (jnp.cos(context), trials**-0.5) if curved else (context, 1)
        sample("y", dist.Normal(x @ weights + offset[arm], sigma * noise[arm] * scale), obs=reward)

    bandit = bb.Bandit({0: {"noise": 1}, 1: {"noise": 2}}, model, n_features=2, seed=0)
    fed(bandit, by_row, arm=ARM, reward=AMOUNTS, context=CONTEXT, weight=WEIGHT, trials=TRIALS)
    bend, noise = (np.cos, (1 + ARM) / TRIALS**0.5) if curved else (np.array, 1 + ARM)
    features = np.hstack([bend(CONTEXT), np.eye(2)[ARM]])
    at = np.hstack([bend([POINT, POINT]), np.eye(2)])
    prior = [0.5, 0.5, 0, 0], np.array([2, 2, 1, 1])
    exact, spread = predictive(features, at, *prior, noise, None if known else (3, 2))
    np.testing.assert_allclose(bandit.summary(POINT)[COLUMNS], exact, rtol=1e-9)
    draws = bandit.draws(20_000, POINT)
    assert_draws_match(draws, exact)
    correlation = spread[0, 1] / np.sqrt(spread[0, 0] * spread[1, 1])
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(correlation, abs=0.03)


@pytest.mark.parametrize("slope", [30, -30])
def test_the_excess_of_a_rescaled_value_against_quadrature(slope):
    posterior = bb.Bandit(1, valued_rate(lambda p: slope * p + 4)).state.posterior
    values, x = posterior.values(None, NumpyRandom(np.random.default_rng(0))), slope * 0.6 + 4
    over, density = slope * RATE + 4 - x, np.exp(BETA)
    exact = [np.average(f, weights=density) for f in (np.maximum(over, 0), over > 0)]
    np.testing.assert_allclose(np.ravel(values.excess(np.array([[x]]))), exact, rtol=1e-5)


def test_p_best_and_expected_loss_against_quadrature():
    bandit = bb.Bandit({"a": {"a": 2}, "b": {}}, M.beta_bernoulli, seed=0)
    table = bandit.summary()
    # The larger of Beta(2, 1) and Beta(1, 1) is Beta(3, 1), with mean 3/4.
    np.testing.assert_allclose(table["p_best"], [2 / 3, 1 / 3], atol=0.014)
    np.testing.assert_allclose(table["expected_loss"], [3 / 4 - 2 / 3, 3 / 4 - 1 / 2], atol=0.008)
