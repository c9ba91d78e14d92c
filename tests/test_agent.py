"""The pure agent inside users' own transformations, and what importing does."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from inference.test_closed_forms import valued_rate
from routes import clicks, every_route, linear

import bayesbandit as bb


def play(agent, key, means, steps=150, mask=None):
    def step(state, key):
        choosing, paying, learning = jax.random.split(key, 3)
        arm = agent.choose(state, choosing, mask=mask)
        reward = jax.random.bernoulli(paying, means[arm])
        return agent.update(state, learning, arm, reward), (arm, reward)

    return jax.lax.scan(step, agent.init(key), jax.random.split(key, steps))


MEANS = jnp.array([0.1, 0.9, 0.5])


@every_route
def test_an_agent_learns_under_jit_and_scan(route):
    agent = clicks(route=route).agent()
    state, (arm, _) = jax.jit(lambda key: play(agent, key, MEANS))(jax.random.key(0))
    assert (arm == 1).mean() > 0.75
    np.testing.assert_array_equal(state.posterior.count[:, 0], np.bincount(arm, minlength=3))


@pytest.mark.parametrize("model", [bb.models.beta_bernoulli, valued_rate(jnp.sqrt)])
def test_an_agent_runs_under_vmap_with_a_mask(model):
    agent, mask = bb.Bandit(3, model).agent(), jnp.array([True, False, True])
    keys = jax.random.split(jax.random.PRNGKey(0), 20)
    _, (arm, _) = jax.jit(jax.vmap(lambda key: play(agent, key, MEANS, mask=mask)))(keys)
    assert not (arm == 1).any()
    assert (arm == 2).mean() > 0.85
    assert len(np.unique(arm, axis=0)) == 20


@pytest.mark.parametrize("decay", [None, 0.9])
def test_an_agent_learns_what_the_bandit_learns(decay):
    bandit, rng, key = linear(decay=decay), np.random.default_rng(0), jax.random.key(0)
    agent = bandit.agent()
    state, update = agent.init(key), jax.jit(agent.update)
    for arm, reward, *context in rng.integers(3, size=(20, 4)):
        state = update(state, key, arm, reward, jnp.array(context))
        bandit.update(arm, reward, context)
    compiled, live = state.posterior.weights, bandit.state.posterior.weights
    np.testing.assert_allclose(compiled.mean, live.mean, atol=1e-4)
    np.testing.assert_allclose(compiled.squares, live.squares, rtol=1e-4)
    with pytest.raises(ValueError, match="needs a context"):
        agent.choose(state, key)


def test_importing_and_building_change_nothing_global():
    code = """if True:
        import sys, bayesbandit as bb
        assert "jax" not in sys.modules
        bb.Bandit, bb.simulate, bb.models
        import jax
        jax.config.update("jax_num_cpu_devices", 2)  # refused once a backend has started
        bb.Bandit(2, bb.models.beta_bernoulli).summary()
        assert not jax.config.jax_enable_x64
        assert not [name for name in sys.modules if name.startswith(("arviz", "matplotlib"))]
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("make", "good", "bad"),
    [
        (clicks, [0, 1], [2, -1, 0.5, np.nan]),
        (linear, [-1e6, 0], [np.inf, np.nan]),
        (lambda: bb.Bandit(2, bb.Average(), policy=bb.Exp3()), [0, 0.5, 1], [500, -0.1]),
        (lambda: bb.Bandit(2, bb.models.gamma_exponential, prior={"rate": 1}), [1e-9], [0, -1]),
    ],
)
def test_an_agent_leaves_out_a_reward_that_the_bandit_refuses(make, good, bad):
    bandit, key = make(), jax.random.key(0)
    agent, context = bandit.agent(), jnp.ones(2) if bandit.n_features else None
    start, update = agent.init(key), jax.jit(agent.update)
    rows = [(float(reward), context, reward in good) for reward in good + bad]
    rows += [(1.0, jnp.array([1, np.nan]), False)] * (context is not None)
    for reward, context, taken in rows:
        state = update(start, key, 1, reward, context)
        assert state.posterior.failed != taken
        assert np.asarray(state.posterior.count).sum() == taken
        assert not any(np.isnan(x).any() for x in jax.tree.leaves(state))
