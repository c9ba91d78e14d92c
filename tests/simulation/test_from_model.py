"""The environment that draws each run's truth from a model's prior."""

import numpy as np
import pytest
from gallery import NAMES, example
from near_misses import with_factor
from routes import clicks
from scipy import stats

import bayesbandit as bb


def uniform(arms):
    return {"uniform": bb.Bandit(arms, bb.Average(), policy=bb.Uniform())}


def test_truth_and_rewards_follow_each_arms_prior():
    env = bb.envs.FromModel(bb.models.beta_bernoulli, {"a": {"a": 2}, "b": {}})
    result = bb.simulate(env, uniform(2), steps=20, runs=20_000, seed=0)
    # The best of Beta(2, 1) and Beta(1, 1) has mean 3/4, and a uniform choice has 7/12.
    regret = result.data.total_regret.values.ravel() / 20
    assert regret.mean() == pytest.approx(3 / 4 - 7 / 12, abs=4 * stats.sem(regret))
    assert result.data.reward.mean() == pytest.approx(7 / 12, abs=4 * 0.5 / 20_000**0.5)


def test_thompson_has_its_known_regret_on_uniform_rates():
    env = bb.envs.FromModel(bb.models.beta_bernoulli, 10)
    row = bb.simulate(env, {"t": clicks(10)}, steps=1000, runs=2000, seed=0).summary().loc["t"]
    assert row["regret"] == pytest.approx(28.2, abs=4 * np.hypot(row["regret_se"], 0.1))


@pytest.mark.parametrize("name", NAMES)
def test_every_gallery_model_is_an_environment(name):
    case = example(name)
    env = bb.envs.FromModel(case.model, case.arms, n_features=case.n_features)
    optimal = bb.simulate(env, uniform(3), steps=50, runs=64, seed=0).summary()["optimal"].item()
    assert optimal == pytest.approx(1 / 3, abs=4 * (2 / 9 / 3200) ** 0.5)


def test_a_prior_that_cannot_be_sampled_is_refused():
    with pytest.raises(bb.ModelError, match="site 'pull'"):
        bb.envs.FromModel(with_factor, 2)
