"""Posteriors that draws could miss: behind a flat prior, in a lost mode, or among equal rewards."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from generated_models import MAX_ERRORS, SPIKE, two_densities, two_normals
from grid import LEVELS, Marginal
from numpyro import deterministic, sample
from scipy import special, stats

import bayesbandit as bb

slow = pytest.mark.slow
FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def assert_follows(bandit, exact, context=None, arm=0):
    draws = np.asarray(bandit.draws(2**15, context))[:, arm]
    np.testing.assert_array_less(exact.errors(draws), MAX_ERRORS)


def on_line(line, log_density):
    return Marginal.of(line, np.exp(log_density - log_density.max()))


def flat_click(reward=None):
    sample("y", dist.Bernoulli(jax.nn.sigmoid(sample("logit", FLAT))), obs=reward)


@pytest.mark.parametrize(
    ("route", "one_by_one"),
    [
        ("auto", False),
        ("auto", True),
        pytest.param("nuts", True, marks=slow),
        pytest.param("svi", False, marks=slow),
    ],
)
def test_a_flat_prior_on_a_logit(route, one_by_one):
    bandit, clicks = bb.Bandit(2, flat_click, inference=route, seed=0), np.arange(120) % 6 == 5
    for rows in clicks if one_by_one else [clicks]:
        bandit.update(0, rows)
    rate = np.linspace(0.001, 0.6, 3000)
    assert_follows(bandit, on_line(rate, stats.beta.logpdf(rate, 20, 100)))


@slow
def test_a_flat_prior_in_compiled_code():
    bandit = bb.Bandit(2, flat_click, policy=bb.Uniform())
    agent, rate = bandit.agent(), 0.2

    def step(state, inputs):
        key, click = inputs
        return agent.update(state, key, 0, click), None

    clicks, keys = jnp.arange(200) % 5 == 4, jax.random.split(jax.random.key(0), 200)
    state, _ = jax.lax.scan(step, agent.init(keys[0]), (keys, clicks * 1.0))
    assert not state.posterior.failed.any()
    logits = state.posterior.draws.particles.unconstrained[0, 0, 0]
    found = state.posterior.draws.weights[0, 0] @ special.expit(logits)
    assert found == pytest.approx(rate, abs=0.01)


@slow
def test_a_flat_prior_on_a_log_rate():
    def counts(reward=None):
        sample("y", dist.Poisson(jnp.exp(sample("log_rate", FLAT))), obs=reward)

    bandit, rate = bb.Bandit(1, counts, seed=0), np.linspace(1, 6, 2000)
    bandit.update(0, [2, 3, 4] * 10)
    assert_follows(bandit, on_line(rate, stats.gamma.logpdf(rate, 90, scale=1 / 30)))


@slow
@pytest.mark.parametrize(("size", "sd"), [(1e-6, 1e-7), (5e7, 2e6), (1e9, 6.0)])
def test_flat_priors_on_a_mean_and_an_sd_of_any_size(size, sd):
    def amounts(reward=None):
        sigma = sample("sigma", dist.ImproperUniform(dist.constraints.positive, (), ()))
        sample("y", dist.Normal(sample("mu", FLAT), sigma), obs=reward)

    for seed in range(4):
        bandit, y = (
            bb.Bandit(1, amounts, seed=seed),
            np.random.default_rng(seed).normal(size, sd, 10),
        )
        bandit.update(0, y)
        exact = stats.t(8, y.mean(), y.std() / 8**0.5)
        assert_follows(bandit, Marginal(exact.mean(), exact.std(), exact.ppf(LEVELS)))


@slow
def test_flat_ordered_cutpoints():
    def stars(reward=None):
        cuts = sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (3,)))
        sample("y", dist.OrderedLogistic(0.0, cuts), obs=reward)
        deterministic("value", cuts[1])

    counts, bandit = np.array([20, 40, 60, 30]), bb.Bandit(1, stars, seed=0)
    bandit.update(0, np.repeat(np.arange(4), counts))
    # Shares are Dirichlet under a flat prior on them, and the weights make it flat on the cuts.
    below = np.random.default_rng(0).dirichlet(counts + 1, 50_000).cumsum(1)[:, :3]
    assert_follows(
        bandit, Marginal.of(special.logit(below[:, 1]), 1 / (below * (1 - below)).prod(1))
    )


@slow
def test_a_prior_so_wide_that_no_draw_escapes_the_saturated_link():
    def click(reward=None):
        logit = sample("logit", dist.Normal(0.0, 1e7))
        sample("y", dist.Bernoulli(jax.nn.sigmoid(logit)), obs=reward)

    bandit, rate = bb.Bandit(1, click, seed=0), np.linspace(0.001, 0.6, 3000)
    bandit.update(0, 20, trials=120)
    assert_follows(bandit, on_line(rate, stats.beta.logpdf(rate, 20, 100)))


def robust(reward=None):
    sample("y", dist.StudentT(4.0, sample("mu", dist.Normal(0.0, 20.0)), 1.0), obs=reward)


def robust_posterior(rewards, weight):
    line = np.r_[np.linspace(-1.5, 2.5, 800), np.linspace(12.5, 16.5, 800)]
    log_likelihood = weight @ stats.t.logpdf(rewards[:, None] - line, 4)
    return on_line(line, log_likelihood + stats.norm.logpdf(line, 0, 20))


@pytest.mark.parametrize("decay", [1.0, 0.99])
def test_the_posterior_changes_its_mode_as_soon_as_the_rows_do(decay):
    rewards = np.random.default_rng(0).normal(np.repeat([0, 15], [150, 200]))
    bandit = bb.Bandit(1, robust, decay=decay, seed=0)
    for seen, reward in enumerate(rewards, 1):
        bandit.update(0, reward)
        if seen > 150 and seen % 5 == 0:
            exact = robust_posterior(rewards[:seen], decay ** np.arange(seen)[::-1])
            # While one mode takes over from the other, an sd says little: compare their shares.
            assert bandit.summary()["mean"][0] == pytest.approx(exact.mean, abs=15 * 0.1)
    assert_follows(bandit, exact)


@slow
@pytest.mark.parametrize("seed", range(6))
def test_the_first_rows_of_a_large_batch_do_not_choose_the_mode(seed):
    rewards = np.random.default_rng(seed).normal(np.repeat([0, 15], [1950, 2050]))
    bandit = bb.Bandit(1, robust, seed=seed)
    bandit.update(0, rewards)
    assert bandit.summary()["mean"][0] == pytest.approx(
        robust_posterior(rewards, np.ones(4000)).mean, abs=0.01
    )


@slow
def test_rounding_far_out_in_the_prior_is_not_taken_for_a_mode():
    def days(trials, reward=None):
        rate = sample("rate", dist.Beta(1.0, 10.0))
        size = jnp.exp(-3 * sample("log_spread", dist.Normal(-2.0, 1.0)))
        sample("y", dist.BetaBinomial(rate * size, (1 - rate) * size, trials), obs=reward)
        deterministic("value", rate)

    orders, bandit = np.linspace(2000, 8000, 30).round(), bb.Bandit(1, days, seed=0)
    bandit.update(0, orders, trials=100_000)
    rate, spread = np.ix_(np.linspace(0.03, 0.075, 200), np.linspace(-2.3, -1, 60))
    a, b = (x * np.exp(-3 * spread) for x in (rate, 1 - rate))
    log_density = sum(stats.betabinom.logpmf(y, 100_000, a, b) for y in orders)
    log_density += stats.beta.logpdf(rate, 1, 10) + stats.norm.logpdf(spread, -2)
    assert_follows(bandit, on_line(rate, log_density))


def test_a_narrow_spike_is_regained():
    parts = 0.8, (0.0, 0.0), (SPIKE, 1.0)

    def spiked(reward=None):
        sample("y", dist.Normal(sample("m", two_normals(*parts)), 1.0), obs=reward)

    bandit, seen = bb.Bandit(1, spiked, seed=0), []
    line = np.unique(np.r_[np.linspace(-2, 2, 4001), np.linspace(-6, 6, 301) * SPIKE])
    for reward in [0.9] * 50 + [-0.1] * 350:
        bandit.update(0, reward)
        seen.append(reward)
        if len(seen) % 25 == 0:
            log_mass = two_densities(line, *parts) - len(seen) * (line - np.mean(seen)) ** 2 / 2
            mass = np.exp(log_mass - log_mass.max()) * np.gradient(line)
            inside = mass[abs(line) < 5 * SPIKE].sum() / mass.sum()
            found = np.mean(abs(np.asarray(bandit.draws(2**15))) < 5 * SPIKE)
            assert found == pytest.approx(inside, abs=0.06)
    assert inside > 0.9


@pytest.mark.parametrize(
    "prior",
    [
        lambda: dist.Delta(0.0),
        lambda: dist.HurdleLogNormal(0.5, 0.0, 1.0),
        lambda: dist.MixtureGeneral(
            dist.Categorical(jnp.array([0.8, 0.2])),
            [dist.Delta(0.0), dist.Normal(0.0, 1.0)],
            support=dist.constraints.real,
        ),
    ],
)
def test_a_point_mass_is_refused_with_the_spike_as_a_remedy(prior):
    def model(reward=None):
        sample("y", dist.Normal(sample("m", prior()), 1.0), obs=reward)

    with pytest.raises(bb.ModelError, match=r"'m' has a point mass.*narrow spike"):
        bb.Bandit(1, model)


STARS = np.repeat([3.0, 4.0, 5.0], [20, 60, 120])


@pytest.mark.parametrize("df", [None, pytest.param(6.0, marks=slow)])
def test_equal_rewards_that_leave_a_posterior_get_no_noise(df):
    def rated(context, reward=None):
        mu, sigma = sample("mu", dist.Normal(0.0, 10.0)), sample("sigma", dist.HalfCauchy(25.0))
        mu = mu * context[:, 0]
        sample("y", dist.StudentT(df, mu, sigma) if df else dist.Normal(mu, sigma), obs=reward)

    bandit = bb.Bandit(1, rated, n_features=1, seed=0)
    bandit.update(0, STARS, np.ones((len(STARS), 1)))
    mu, sigma = np.ix_(np.linspace(4.2, 4.9, 300), np.linspace(0.3, 1, 100))
    noise, log_density = stats.t(df) if df else stats.norm, stats.halfcauchy.logpdf(sigma, 0, 25)
    for star, count in zip(*np.unique_counts(STARS), strict=True):
        log_density = log_density + count * (noise.logpdf((star - mu) / sigma) - np.log(sigma))
    assert_follows(bandit, on_line(mu, log_density + stats.norm.logpdf(mu, 0, 10)), [1.0])


@slow
def test_one_arms_equal_rewards_do_not_widen_a_shared_scale():
    def rated(arm, n_arms, reward=None):
        mu = sample("mu", dist.Normal(0.0, 10.0).expand([n_arms]))
        sample("y", dist.Normal(mu[arm], sample("sigma", dist.HalfCauchy(25.0))), obs=reward)

    bandit = bb.Bandit(2, rated, seed=0)
    bandit.update(0, STARS)
    bandit.update(1, [5.0, 5.0])
    assert bandit.summary()["sd"][0] == pytest.approx(STARS.std() / len(STARS) ** 0.5, rel=0.1)


@pytest.mark.parametrize(
    "family",
    [
        lambda mean, shape: dist.NegativeBinomial2(40 * mean, shape),
        lambda mean, shape: dist.BetaBinomial(mean * shape, (1 - mean) * shape, 200),
        pytest.param(lambda mean, shape: dist.Gamma(shape, shape / mean), marks=slow),
        pytest.param(lambda mean, shape: dist.Beta(mean * shape, (1 - mean) * shape), marks=slow),
    ],
    ids=["negative binomial", "beta binomial", "gamma", "beta"],
)
def test_rounding_at_a_huge_concentration_is_no_mode(family):
    def model(reward=None):
        mean = sample("mean", dist.Beta(1, 1))
        sample("y", family(mean, sample("shape", dist.LogNormal(1, 2))), obs=reward)

    rewards = np.asarray(family(0.2, 4.0).sample(jax.random.key(0), (500,)), float)
    bandit = bb.Bandit(1, model, seed=0)
    bandit.update(0, rewards)
    found = bandit.summary().iloc[0]
    assert found["mean"] == pytest.approx(rewards.mean(), abs=2 * stats.sem(rewards))
    assert found["sd"] == pytest.approx(stats.sem(rewards), rel=0.25)
