"""Each general route against quadrature, long NUTS runs, published posteriors and closed forms."""

import known_posteriors as known
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayesbandit as bb

slow = pytest.mark.slow
ROUTES = ["smc", "nuts", "svi"]


def assert_accurate(case, inference="auto"):
    for one_by_one in (False, True):
        bandit = case.bandit(inference, one_by_one)
        assert bandit.route != "conjugate"
        mean_error, sd_error = case.errors(bandit)
        assert mean_error < 0.15
        assert sd_error < 0.15


def mostly_slow(names, *quick):
    return [name if name in quick else pytest.param(name, marks=slow) for name in names]


@pytest.mark.parametrize("name", mostly_slow(known.NEAR_MISSES, "subclassed prior"))
def test_near_misses_match_quadrature(name):
    assert_accurate(known.near_miss(name))


@slow
@pytest.mark.parametrize("name", known.gallery.NAMES)
def test_the_gallery_matches_a_long_nuts_run(name):
    assert_accurate(known.from_gallery(name))


@pytest.mark.parametrize("name", mostly_slow(known.REFERENCES, "correlated_regression"))
def test_reference_posteriors(name, shared_data):
    assert_accurate(known.REFERENCES[name](shared_data))


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_forced_on_a_conjugate_model_matches_the_closed_form(route):
    reward = (np.random.default_rng(0).random(200) < 0.2) * 1.0
    exact = stats.beta(1 + reward.sum(), 201 - reward.sum())
    rows = {"arm": np.zeros(200, int), "reward": reward}
    case = known.Known(
        bb.models.beta_bernoulli, 3, rows, lambda: {"value": (exact.mean(), exact.std())}
    )
    assert_accurate(case, route)


@pytest.mark.parametrize(
    ("route", "runs"),
    [("smc", 1000), pytest.param("nuts", 300, marks=slow), pytest.param("svi", 300, marks=slow)],
)
def test_simulated_regret_matches_the_closed_form(route, runs):
    bandits = {
        name: bb.Bandit(3, bb.models.beta_bernoulli, inference=name, seed=0)
        for name in (route, "conjugate")
    }
    means = np.random.default_rng(0).random((runs, 3))
    result = bb.simulate(bb.envs.Bernoulli(means), bandits, steps=400, runs=runs, seed=0)
    regret = result.data["total_regret"]
    gap = (regret.sel(bandit=route) - regret.sel(bandit="conjugate")).to_numpy()
    assert abs(gap.mean()) < 4 * gap.std() / np.sqrt(runs)


def robust(reward=None):
    mu = numpyro.sample("mu", dist.Normal(0.0, 3.0))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1.0))
    numpyro.sample("reward", dist.StudentT(4.0, mu, sigma), obs=reward)


@slow
@pytest.mark.parametrize("route", ["smc", "nuts"])
def test_simulation_based_calibration(route):
    """If the truth comes from the prior, its rank in the posterior is uniform."""
    rng, ranks = np.random.default_rng(0), []
    for seed in range(20):
        bandit = bb.Bandit(10, robust, inference=route, seed=seed)
        mu, sigma = rng.normal(0, 3, 10), abs(rng.normal(size=10))
        for rows in (4, 1, 1, 6):  # a first fit, reweighting, and a fit from the last
            arm = np.repeat(np.arange(10), rows)
            bandit.update(arm, mu[arm] + sigma[arm] * rng.standard_t(4, len(arm)))
        draws = bandit.state.posterior.latents(known.NumpyRandom(rng), 1000)
        ranks.append([(x > draws[k].T).mean(0) for k, x in (("mu", mu), ("sigma", sigma))])
    for rank in np.hstack(ranks):
        # The second statistic sees a posterior that is too wide or too narrow. False alarms: 0.4%.
        assert stats.kstest(rank, "uniform").pvalue > 0.001
        assert stats.kstest(abs(2 * rank - 1), "uniform").pvalue > 0.001


@slow
def test_a_million_rows_without_sufficient_statistics():
    reward = 2 + 0.5 * np.random.default_rng(0).standard_t(4, 10**6)
    bandit = bb.Bandit(1, robust, inference=bb.SMC(256), seed=0)
    bandit.update(np.zeros(10**6, int), np.sort(reward))
    _, loc, scale = stats.t.fit(reward, fdf=4, loc=2, scale=0.5)
    sd = scale / np.sqrt(10**6 * 5 / 7)  # from the Fisher information, (df + 1) / (df + 3)
    draws = bandit.draws(4000)
    assert abs(draws.mean() - loc) < 0.35 * sd  # four standard errors of 128 effective particles
    assert draws.std() == pytest.approx(sd, rel=0.25)


def centred(kind):
    """A hierarchical model of 20 arms, with SciPy's marginal likelihood and conditional moments."""

    def model(arm, n_arms, reward=None):
        h = numpyro.sample("h", dist.LogNormal(0.0, 1.0))
        numpyro.factor("pull", -h / 2)
        prior = {"beta": dist.Beta, "gamma": dist.Gamma, "normal": dist.Normal}[kind](2.0, h)
        own = numpyro.sample("own", prior.expand([n_arms]))[arm]
        likelihoods = dist.Binomial(6, own), dist.Poisson(own), dist.Normal(own, 1.0)
        numpyro.sample("reward", likelihoods[["beta", "gamma", "normal"].index(kind)], obs=reward)

    y, h = np.random.default_rng(0).integers(7, size=20), np.geomspace(0.01, 30, 2000)[:, None]
    marginal, first = {
        "beta": (stats.betabinom.logpmf(y, 6, 2, h), stats.beta(2 + y, h + 6 - y, scale=6)),
        "gamma": (stats.nbinom.logpmf(y, 2, h / (1 + h)), stats.gamma(2 + y, scale=1 / (h + 1))),
        "normal": (
            stats.norm.logpdf(y, 2, np.hypot(h, 1)),
            stats.norm((2 + y * h**2) / (1 + h**2), h / np.hypot(h, 1)),
        ),
    }[kind]
    weights = np.exp(marginal.sum(1) + (stats.norm.logpdf(np.log(h)) - h / 2)[:, 0])

    def moments(mean, variance):
        overall = np.average(mean, 0, weights)
        return overall, np.sqrt(np.average(variance + (mean - overall) ** 2, 0, weights))

    truth = {"h": moments(h, 0), "value": moments(first.mean(), first.var())}
    return known.Known(model, 20, {"arm": np.arange(20), "reward": y}, lambda: truth)


@pytest.mark.parametrize("kind", mostly_slow(["beta", "gamma", "normal"], "normal"))
def test_conjugate_arms_of_a_hierarchy_are_integrated_out(kind):
    case = centred(kind)
    assert "besides 'own'" in case.bandit("auto", False).explain()
    assert_accurate(case)
