"""Counts, settings and indices mean the same in compiled code as they do live."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesbandit as bb

KEY = jax.random.key(0)


def revenue(reward=None, cents=1, visitors=1):
    rate = numpyro.sample("rate", dist.Beta(500, 500))
    numpyro.deterministic("value", cents * visitors * rate)
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


@pytest.mark.parametrize("route", ["conjugate", "smc"])
def test_a_product_of_whole_settings_does_not_wrap_around(route):
    # 3e9 is negative as an int32.
    arms = {"low": {"cents": 100, "visitors": 10**7}, "high": {"cents": 300, "visitors": 10**7}}
    bandit = bb.Bandit(arms, revenue, inference=route, seed=0)
    agent = bandit.agent()
    assert jax.jit(agent.choose)(agent.init(KEY), KEY) == 1
    result = bb.simulate(bb.envs.FromModel(revenue, arms), {"b": bandit}, steps=5, runs=8, seed=0)
    assert result.summary()["optimal"]["b"] == 1


def test_an_agent_counts_past_what_float32_can():
    bandit = bb.Bandit(1, bb.models.beta_bernoulli)
    bandit.update(0, 2**25, trials=2**26)
    agent = bandit.agent()
    state = jax.lax.fori_loop(0, 99, lambda _, s: agent.update(s, KEY, 0, 1), agent.init(KEY))
    assert np.asarray(state.posterior.count).item() == 2**26 + 99


def overdispersed(trials, reward=None):
    mean = numpyro.sample("mean", dist.Beta(2, 2))
    numpyro.sample("reward", dist.BetaBinomial(10 * mean, 10 * (1 - mean), trials), obs=reward)


def test_every_check_takes_a_likelihood_that_needs_whole_trials():
    rng, bandit = np.random.default_rng(0), bb.Bandit(2, overdispersed, seed=0)
    bandit.update(np.arange(200) % 2, rng.binomial(30, rng.beta(3, 7, 200)), trials=30)
    assert bandit.diagnose().ok
    predicted = bandit.to_arviz().posterior_predictive["reward"]
    assert predicted.mean().item() == pytest.approx(9, abs=4 * 4.8 / np.sqrt(200))
    assert len(bandit.check_prior().table)
    assert bandit.plot("predictive").axes


def segments(context, reward=None):
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([3]))
    numpyro.sample("reward", dist.Normal(mean[context[:, 0].astype(int)], 1), obs=reward)


@pytest.mark.parametrize(
    ("code", "route"), [*((code, "conjugate") for code in (-1, -3, 3, 7)), (-1, "smc")]
)
def test_an_index_out_of_range_is_an_error_live_and_a_failure_compiled(code, route):
    bandit = bb.Bandit(2, segments, n_features=1, inference=route, seed=0)
    for call in (bandit.choose, bandit.summary, lambda row: bandit.update(0, 9.0, row)):
        with pytest.raises(ValueError, match="out of range"):
            call([code])
    agent = bandit.agent(steps=4)
    update = jax.jit(agent.update)
    state = update(agent.init(KEY), KEY, 0, 9.0, jnp.array([2.0]))
    assert not state.posterior.failed
    state = update(state, KEY, 0, 9.0, jnp.array([float(code)]))
    assert state.posterior.failed
    assert np.asarray(state.posterior.count).sum() == 1


def by_kind(reward=None, kind=0):
    mu = numpyro.sample("mu", dist.Normal(jnp.array([1.0, 2.0, 3.0])[kind], 1))
    numpyro.sample("reward", dist.Normal(mu, 1), obs=reward)


@pytest.mark.parametrize("code", [-4, 3, 2**32 + 1])
def test_an_arms_own_code_must_be_in_range(code):
    bandit = bb.Bandit({"a": {"kind": 0}, "b": {"kind": 2}}, by_kind)
    with pytest.raises(bb.ModelError, match="setting kind"):
        bandit.add_arm("c", kind=code)
    with pytest.raises(bb.ModelError, match="setting kind"):
        bb.Bandit({"a": {"kind": 0}, "c": {"kind": code}}, by_kind)


def test_a_setting_may_count_from_the_end():
    assert bb.Bandit(1, by_kind, prior={"kind": -1}).summary()["mean"].item() == 3


@pytest.mark.parametrize("arm", [-1, 2])
def test_an_agent_fails_on_an_arm_that_it_does_not_have(arm):
    agent = bb.Bandit(2, bb.models.beta_bernoulli).agent()
    state = jax.jit(agent.update)(agent.init(KEY), KEY, arm, 1)
    assert state.posterior.failed
    assert np.asarray(state.posterior.count).sum() == 0
