"""A problem bears on the ranking if it can change which arm is best, or how sure that is."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from planted import bearing, problems, taught


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def revenue(rng, n, buyers, sigma=1.0):
    arm = rng.integers(2, size=n)
    bought = rng.random(n) < np.take(buyers, arm)
    return {"arm": arm, "reward": bought * rng.lognormal(2, sigma, n)}


@pytest.mark.parametrize(("buyers", "sigma"), [((0.03, 0.03), 0.7), ((0.03, 0.045), 1.3)])
def test_skew_and_zeros_in_many_revenues_do_not(rng, buyers, sigma):
    for _ in range(3):
        found = bearing("gaussian", **revenue(rng, 50_000, buyers, sigma))
        assert found == {"zeros": False, "tails": False}


def test_nor_do_they_in_the_last_rows_of_many(rng):
    found = problems(taught("gaussian", arms=2, **revenue(rng, 50_000, (0.1, 0.12), 0.7)))
    assert "zeros" in found
    assert not any(problem.bears_on_ranking for problem in found.values())


def test_zeros_do_where_a_few_orders_make_the_means():
    reward = np.zeros(400)
    reward[[50, 111, 171, 251, 333]] = 30, 41, 52, 36, 45
    assert bearing("gaussian", arm=np.arange(400) % 2, reward=reward)["zeros"]


@pytest.mark.parametrize(("visitors", "bears"), [(60, True), (1000, False)])
def test_zeros_do_where_an_arm_may_have_had_no_sale_by_chance(rng, visitors, bears):
    """At the other arm's rate, 60 visitors buy nothing 30% of the time."""
    arm = rng.permutation(np.repeat([0, 1], [3000, visitors]))
    reward = (arm == 0) * (rng.random(len(arm)) < 0.02) * rng.lognormal(3, 0.5, len(arm))
    assert bearing("gaussian", arm=arm, reward=reward)["zeros"] == bears


def test_a_long_tail_does_where_a_clear_lead_rests_on_it(rng):
    reward = np.repeat(rng.lognormal(0, 0.8, 2000), 2)
    reward[1:14:2] = np.linspace(50, 62, 7)
    assert bearing("gaussian", arm=np.arange(4000) % 2, reward=reward)["tails"]
    reward[0:8:2] = np.linspace(50, 62, 4)  # the lead is no longer clear
    assert not bearing("gaussian", arm=np.arange(4000) % 2, reward=reward)["tails"]


def test_any_shape_does_if_the_value_is_not_the_mean(rng):
    def above_zero(reward=None):
        mu = numpyro.sample("mu", dist.Normal(0, 1))
        numpyro.deterministic("value", 1 - dist.Normal(mu, 1).cdf(0.0))
        numpyro.sample("reward", dist.Normal(mu, 1), obs=reward)

    log = {
        "arm": np.arange(2000) % 2,
        "reward": rng.choice([-1, 1], 2000) * rng.normal(1, 0.1, 2000),
    }
    assert bearing("known", **log) == {"shape": False}
    assert bearing(above_zero, **log) == {"shape": True}


def test_overdispersion_does_and_underdispersion_does_not(rng):
    arm = np.arange(60) % 2
    clicks = rng.binomial(10_000, rng.beta(20, 380, 60))
    assert bearing("clicks", arm=arm, reward=clicks, trials=10_000)["overdispersion"]
    assert bearing("known", arm=arm, reward=rng.normal(0, 0.2, 60)) == {"underdispersion": False}


@pytest.mark.parametrize(
    ("lead", "outliers", "bears"),
    [(0, [300], True), (0, [200] * 4, True), (0, [12], False), (0.3, [300], False)],
    ids=["moves a mean", "several", "moves none", "far behind"],
)
def test_an_outlier_does_if_it_moves_a_mean_that_matters(rng, lead, outliers, bears):
    arm = np.arange(30_000) % 2
    reward = np.repeat(rng.normal(size=15_000), 2) + lead * arm
    reward[np.arange(len(outliers)) * 6000 + 1000] = outliers
    assert bearing("gaussian", arm=arm, reward=reward)["tails"] == bears


@pytest.mark.parametrize(
    ("shares", "early", "late", "bears"),
    [
        ((0.5, 0.5), (0.10, 0.11), (0.15, 0.165), False),
        ((0.2, 0.2), (0.10, 0.10), (0.15, 0.15), False),
        ((0.2, 0.8), (0.11, 0.10), (0.16, 0.15), True),
        ((0.3, 0.7), (0.10, 0.20), (0.15, 0.25), False),
        ((0.5, 0.5), (0.10, 0.16), (0.10, 0.08), True),
    ],
    ids=["all alike", "an uneven split", "Simpson", "a lead in both periods", "a lead that ends"],
)
def test_drift_does_if_it_confounds_the_arms(rng, shares, early, late, bears):
    period = np.arange(60_000) // 30_000
    arm = (rng.random(60_000) < np.take(shares, period)).astype(int)
    reward = rng.random(60_000) < np.array([early, late])[period, arm]
    assert bearing("clicks", arm=arm, reward=reward) == {"drift": bears}


def test_drift_confounds_means_of_trials_too(rng):
    def means(trials, reward=None):
        mu = numpyro.sample("mu", dist.Normal(0, 1))
        numpyro.sample("reward", dist.Normal(mu, 3 / trials**0.5), obs=reward)

    arm, trials = np.arange(200) // 100, np.arange(200) * 10 + 500
    noise = rng.normal(0, 3 / trials**0.5)
    assert not bearing(means, arm=arm, reward=0.5 + noise, trials=trials)
    assert bearing(means, arm=arm, reward=np.linspace(0, 0.4, 200) + noise, trials=trials)["drift"]


def test_drift_that_does_not_hides_no_fault_that_does(rng):
    def alike(arm, reward=None):
        numpyro.sample("reward", dist.Normal(numpyro.sample("mu", dist.Normal()), 1), obs=reward)

    arm = np.arange(4000) % 2
    reward = rng.normal(np.linspace(0, 0.6, 4000) + 0.4 * arm)
    assert bearing(alike, arm=arm, reward=reward)["level"]


def test_a_trend_does_where_one_arm_followed_the_other(rng):
    reward = rng.normal(np.linspace(0, 1, 4000))
    assert bearing("gaussian", arm=np.arange(4000) // 2000, reward=reward) == {"drift": True}
    assert bearing("gaussian", arm=np.arange(4000) % 2, reward=reward) == {"drift": False}


def test_a_prior_conflict_does_until_the_rewards_outweigh_it(rng):
    for n, bears in (40, True), (40_000, False):
        log = {"arm": np.arange(n) % 2, "reward": rng.normal(12, 1, n)}
        assert bearing("known", **log) == {"prior conflict": bears}


def test_a_missed_curve_does_if_the_arms_saw_other_contexts(rng):
    x = rng.normal(size=(4000, 1))
    reward = rng.normal(0.5 * x[:, 0] ** 2)
    for chance, bears in (0.5, False), (np.where(abs(x[:, 0]) > 1, 0.8, 0.3), True):
        arm = (rng.random(4000) < chance).astype(int)
        assert bearing("linear", arm=arm, reward=reward, context=x)["curvature"] == bears
