"""A reward that the likelihood or the policy cannot take is refused by its row."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions.transforms import SigmoidTransform

import bayesbandit as bb
from bayesbandit.errors import RowError


def bandit_of(likelihood):
    def model(reward=None):
        a = numpyro.sample("a", dist.LogNormal(0.0, 1.0))
        numpyro.deterministic("value", a)
        numpyro.sample("y", likelihood(a), obs=reward)

    return bb.Bandit(2, model, seed=0)


def logit_normal(a):
    return dist.TransformedDistribution(dist.Normal(0.0, a), SigmoidTransform())


ENDS = {  # the likelihood, and the ends that it refuses and takes
    "beta": (lambda a: dist.Beta(a, 2 * a), [0, 1], []),
    "power": (lambda a: dist.Beta(a, 1.0), [0], [1]),
    "kumaraswamy": (lambda a: dist.Kumaraswamy(2.0, a), [0, 1], []),
    "logit-normal": (logit_normal, [0, 1], []),
    "gamma": (lambda a: dist.Gamma(a, 1.0), [0], []),
    "log-normal": (lambda a: dist.LogNormal(0.0, a), [0], []),
    "hurdle": (lambda a: dist.HurdleGamma(0.3, a, 1.0), [], [0]),
    "truncated": (lambda a: dist.TruncatedNormal(a, 1.0, low=0.0, high=1.0), [], [0, 1]),
}


@pytest.mark.parametrize("name", ENDS)
def test_an_end_without_a_density_is_refused_by_its_row(name):
    likelihood, refused, taken = ENDS[name]
    bandit = bandit_of(likelihood)
    for end in refused:
        with pytest.raises(RowError, match=f"row 2 is {end}, .*(above 0|below 1).*just inside"):
            bandit.update(0, [0.5, 0.2, end])
        with pytest.raises(RowError, match="row 0"):
            bandit.update(0, end)
    assert bandit.state.seen == 0
    bandit.check_rewards([*taken, 1e-9, 1 - 1e-9])


@pytest.mark.parametrize(("name", "least"), [("beta", 0.0005), ("hurdle", 0.0)])
def test_the_remedies_for_a_zero_give_the_posterior(name, least):
    rewards = np.round(np.random.default_rng(0).beta(0.5, 1.0, 100), 3)
    assert (rewards == 0).any()
    rewards, likelihood = np.clip(rewards, least, 0.9995), ENDS[name][0]
    bandit, grid = bandit_of(likelihood), np.linspace(0.05, 2, 400)
    bandit.update(0, rewards)
    log_density = likelihood(grid[:, None]).log_prob(rewards).sum(1)
    weights = np.exp(log_density - log_density.max() + dist.LogNormal().log_prob(grid))
    found = bandit.summary().loc[0]
    assert found["mean"] == pytest.approx(np.average(grid, 0, weights), abs=0.15 * found["sd"])


@pytest.mark.parametrize("policy", [bb.Exp3(), bb.KLUCB()], ids=str)
def test_a_policy_for_bounded_rewards_refuses_others(policy):
    bandit = bb.Bandit(2, bb.Average(), policy=policy)
    for reward, trials in [(500, None), (-0.1, None), (11, 10)]:
        with pytest.raises(RowError, match=r"row 1 .* needs rewards from 0 to 1"):
            bandit.update(0, [1, reward], trials=trials)
        with pytest.raises(RowError, match="row 0"):
            bandit.update(0, reward, trials=trials)
    with pytest.raises(RowError, match="row 0"):
        bandit.update(0, 5, trials=10, sd=1)
    with pytest.raises(ValueError, match="needs rewards from 0 to 1"):
        bb.simulate(bb.envs.Testbed(2), {"it": bandit}, steps=2, runs=2)
    assert bandit.state.seen == 0
    bandit.update([0, 1], np.array([100, 500]) / 500)
    bandit.update([0, 1], [0, 10], trials=10)
    assert bandit.probabilities().idxmax() == 1


def test_a_reward_beyond_a_bound_that_moves_is_named():
    def capped(reward=None):
        top = numpyro.sample("top", dist.Uniform(1.0, 10.0))
        numpyro.sample("y", dist.Uniform(0.0, top), obs=reward)

    bandit = bb.Bandit(2, capped, seed=0)
    with pytest.raises(RowError, match="gives row 2 no likelihood") as error:
        bandit.update([0, 1, 1], [99.0, 2.0, 11.0], weight=[0, 1, 1])
    assert isinstance(error.value, bb.FitError)
    assert bandit.state.seen == 0
