"""Regret against figures from independent float64 code, within four combined standard errors."""

import math

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesbandit as bb

KNOWN = {"mean": 0, "sd": 1, "sigma": 1}


def play(env, bandit, runs, steps=1000):
    return bb.simulate(env, {"": bandit}, steps=steps, runs=runs, seed=0)


def regret(result):
    return result.summary()[["regret", "regret_se"]].iloc[0]


def assert_reproduces(result, expected, error):
    found, own_error = regret(result)
    assert found == pytest.approx(expected, abs=4 * math.hypot(error, own_error))


def ten_bernoulli_arms(policy, runs):
    env = bb.envs.Bernoulli(np.random.default_rng(0).random((runs, 10)))
    return play(env, bb.Bandit(10, bb.models.beta_bernoulli, policy=policy), runs)


@pytest.mark.parametrize(
    ("policy", "average", "mean", "expected", "error", "optimal"),
    [
        (bb.Greedy(), bb.Average(), 0, 516.5, 4.1, 0.361),
        (bb.EpsilonFirst(100), bb.Average(), 0, 178.1, 0.6, 0.857),
        (bb.DecayingEpsilon(20), bb.Average(), 0, 178.8, 0.6, 0.849),
        (bb.Greedy(), bb.Average(step_size=0.1, initial=5), 0, 241.8, 0.3, 0.853),
        (bb.Gradient(0.1), bb.Average(), 4, 187.1, 0.9, 0.847),
        (bb.Gradient(0.1, baseline=False), bb.Average(), 4, 460.8, 4.5, 0.486),
    ],
    ids=["greedy", "epsilon-first", "decaying", "optimistic", "gradient", "no-baseline"],
)
def test_the_ten_armed_testbed(policy, average, mean, expected, error, optimal):
    runs = 4000
    result = play(bb.envs.Testbed(mean=mean), bb.Bandit(10, average, policy=policy), runs)
    assert_reproduces(result, expected, error)
    # A share of runs varies at most as a coin does; the reference has at least 10,000 runs.
    share_error = math.sqrt(optimal * (1 - optimal) * (1 / runs + 1 / 10_000))
    assert result.data.optimal[0, 900:].mean() == pytest.approx(optimal, abs=4 * share_error)


@pytest.mark.parametrize(
    ("policy", "runs", "expected", "error"),
    [
        (bb.BayesUCB(c=2), 4000, 19.3, 0.2),
        (bb.HorizonIndex(1000), 2000, 15.5, 0.1),
    ],
    ids=["two-sd", "horizon"],
)
def test_ten_bernoulli_arms(policy, runs, expected, error):
    assert_reproduces(ten_bernoulli_arms(policy, runs), expected, error)


class Rolling(bb.HorizonIndex):
    """The same index, always with m = t + 100."""

    def scores(self, view):
        return bb.HorizonIndex.scores(self.replace(horizon=2 * view.t + 99), view)


@pytest.mark.slow
def test_ten_bernoulli_arms_with_a_rolling_horizon():
    assert_reproduces(ten_bernoulli_arms(Rolling(1), 10_000), 17.6, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("exact", [False, True])
def test_the_horizon_index_has_at_most_the_promised_regret(exact):
    assert regret(ten_bernoulli_arms(bb.HorizonIndex(1000, exact), 100_000)).iloc[0] <= 15.7


def independent_sigma(reward=None):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    numpyro.sample("reward", dist.Normal(mu, sigma), obs=reward)


@pytest.mark.parametrize(
    ("model", "prior", "runs"),
    [
        (bb.models.gaussian_known_sigma, KNOWN, 500),
        pytest.param(independent_sigma, None, 200, marks=pytest.mark.slow),
    ],
)
def test_the_horizon_index_beats_thompson_on_the_testbed(model, prior, runs):
    (index, index_error), (thompson, thompson_error) = (
        regret(play(bb.envs.Testbed(), bb.Bandit(10, model, prior=prior, policy=policy), runs))
        for policy in (bb.HorizonIndex(1000), bb.Thompson())
    )
    assert index < thompson - 3 * math.hypot(index_error, thompson_error)


def growth(policy, model):
    """Return the regret added from step 200 to 2,000, and from there to 20,000."""
    bandit = bb.Bandit(3, model, policy=policy)
    result = play(bb.envs.Bernoulli([0.2, 0.5, 0.8]), bandit, runs=256, steps=20_000)
    return np.diff(result.data.regret[0, [199, 1999, 19_999]])


def test_a_constant_epsilon_has_linear_regret():
    slope = 0.1 / 3 * (0.6 + 0.3)
    assert growth(bb.EpsilonGreedy(0.1), bb.Average())[1] == pytest.approx(slope * 18_000, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "model"),
    [
        (bb.DecayingEpsilon(50), bb.Average()),
        (bb.UCB(), bb.Average()),
        (bb.Thompson(), bb.models.beta_bernoulli),
    ],
    ids=["decaying", "ucb", "thompson"],
)
def test_other_policies_have_logarithmic_regret(policy, model):
    # Ten times the steps add the same regret; a square root would add 3.2 times as much.
    earlier, later = growth(policy, model)
    assert 0.7 < later / earlier < 1.4


def mushroom_model(context, reward=None):
    sigma = numpyro.sample("variance", dist.InverseGamma(6, 6)) ** 0.5
    weights = numpyro.sample("weights", dist.Normal(0, 2 * sigma).expand([117]).to_event(1))
    numpyro.sample("reward", dist.Normal(context @ weights, sigma), obs=reward)


@pytest.mark.slow
def test_linear_thompson_on_mushrooms(shared_data):
    table = pd.read_csv(shared_data / "mushroom.data", header=None)
    features, payoff = pd.get_dummies(table.iloc[:, 1:]), {"e": [5, 0], "p": [[5, -35], 0]}
    env = bb.envs.Classification(features.to_numpy(float), table[0], payoff)
    bandit = bb.Bandit(["eat", "pass"], mushroom_model, n_features=117)
    uniform = 2000 * table[0].map({"e": 5 / 2, "p": 15 / 2}).mean()
    assert_reproduces(play(env, bandit, runs=200, steps=2000), 0.136 * uniform, 0.003 * uniform)
