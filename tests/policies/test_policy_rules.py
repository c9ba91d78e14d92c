"""The classic policies against their formulas, written out as plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import bayesbandit as bb
from bayesbandit.agent import _in_default_precision
from bayesbandit.numerics.arrays import to_jax
from bayesbandit.numerics.jax_random import JaxRandom
from bayesbandit.numerics.random import NumpyRandom


def bernoulli(policy, a, b):
    arms = {i: {"a": float(x), "b": float(y)} for i, (x, y) in enumerate(zip(a, b, strict=True))}
    return bb.Bandit(arms, bb.models.beta_bernoulli, policy=policy, seed=0)


def test_thompson_gives_the_chance_of_being_best():
    chances = bernoulli(bb.Thompson(), [2, 1], [1, 1]).probabilities()
    assert chances.tolist() == pytest.approx([2 / 3, 1 / 3], abs=0.014)


@pytest.mark.parametrize("policy", [bb.Thompson(), bb.BayesUCB(), bb.HorizonIndex(3000)], ids=str)
def test_policies_see_values_and_not_noisy_rewards(policy):
    bandit = bb.Bandit(2, bb.models.gaussian, prior={"mean": 0, "scale": 1}, policy=policy, seed=0)
    arm = np.repeat([0, 1], 1000)
    bandit.update(arm, np.random.default_rng(0).normal(arm / 2))
    assert bandit.choose(n=500).mean() > 0.99


def test_a_mask_holds_even_when_all_choices_explore():
    bandit = bb.Bandit(3, bb.Average(), policy=bb.EpsilonGreedy(1.0))
    bandit.update(2, 9.0)
    assert bandit.probabilities(among=[0, 1]).tolist() == [0.5, 0.5, 0]
    with pytest.raises(ValueError, match="no arm"):
        bandit.choose(among=[])


def test_try_each_comes_before_exploring_and_exploiting():
    bandit = bb.Bandit(3, bb.Average(), policy=bb.EpsilonGreedy(0.3, try_each=True))
    bandit.update(0, 9.0)
    assert bandit.probabilities().tolist() == pytest.approx([0, 0.5, 0.5])
    bandit.update([1, 2], 0.0)
    assert bandit.probabilities().tolist() == pytest.approx([0.8, 0.1, 0.1])


def test_a_schedule_gets_the_time_and_is_clipped():
    bandit = bb.Bandit(2, bb.Average(), policy=bb.EpsilonGreedy(lambda t: 4 / t))
    bandit.update(1, 1.0)
    assert bandit.probabilities().tolist() == [0.5, 0.5]
    bandit.update(1, 1.0, weight=8)
    assert bandit.probabilities().tolist() == pytest.approx([0.2, 0.8])
    with pytest.raises(ValueError, match="schedule"):
        bb.EpsilonGreedy(lambda t: -t)


@pytest.mark.parametrize("freeze", [False, True])
def test_epsilon_first_decides_on_all_of_the_update_that_ends_the_test(freeze):
    bandit = bb.Bandit(2, bb.Average(), policy=bb.EpsilonFirst(3, freeze=freeze))
    bandit.update([0, 1], [1.0, 0.0])
    assert bandit.probabilities().tolist() == [0.5, 0.5]
    bandit.update([1, 1, 1], [3.0, 3.0, 3.0])
    assert bandit.probabilities().tolist() == [0, 1]
    bandit.update(1, -100.0)
    bandit.add_arm(2)
    bandit.update(2, 0.5)
    assert bandit.probabilities().tolist() == ([0, 1, 0] if freeze else [1, 0, 0])


def test_a_winner_cannot_be_frozen_under_a_context():
    with pytest.raises(ValueError, match="freeze=False"):
        bb.Bandit(2, bb.Average(), n_features=2, policy=bb.EpsilonFirst(5, freeze=True))


@pytest.mark.parametrize("compiled", [False, True])
def test_kl_ucb_solves_its_equation(compiled):
    n = np.array([1, 1, 2, 5, 40, 40, 1000, 1000, 1000, 100_000])
    wins = np.array([0, 1, 1, 4, 0, 39, 1, 500, 999, 1000])
    bandit = bb.Bandit(len(n), bb.Average(), policy=bb.KLUCB(3, low=2, high=6))
    bandit.update(np.arange(len(n)), 2 * n + 4 * wins, trials=n)
    state, rng = bandit.state, NumpyRandom(None)
    if compiled:
        state, rng = to_jax(state), JaxRandom(jnp.zeros((1, 2), jnp.uint32))
    budget = np.log(n.sum() + 1) + 3 * np.log(np.log(n.sum() + 1))
    for score, p, count in zip(state.scores(rng)[:, 0], wins / n, n, strict=True):

        def spare(q, p=p, count=count):
            return budget - count * (special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q))

        bound = 1 if spare(1 - 1e-15) > 0 or p == 1 else optimize.brentq(spare, p, 1 - 1e-15)
        assert score == pytest.approx(bound, abs=1e-4 * (bound - p) + 2e-7)


def test_kl_ucb_refuses_unbounded_values():
    with pytest.raises(ValueError, match="KLUCB needs values from 0 to 1"):
        bb.Bandit(2, bb.models.gaussian, prior={"mean": 0, "scale": 1}, policy=bb.KLUCB())


def test_softmax_ranks_arms_whose_chances_underflow():
    bandit = bb.Bandit(3, bb.Average(), policy=bb.Softmax(1e-3))
    bandit.update([0, 1, 2], [5.0, 9.0, 1.0])
    assert bandit.rank(3) == [1, 0, 2]


def test_exp3_follows_its_recursion():
    rng, weights = np.random.default_rng(0), np.ones(3)
    bandit = bb.Bandit(3, bb.Average(), policy=bb.Exp3(0.2))
    for arm, reward in zip(rng.integers(3, size=50), rng.random(50), strict=True):
        weights[arm] *= np.exp(0.2 / 3 * reward / (0.8 * weights[arm] / weights.sum() + 0.2 / 3))
        bandit.update(arm, reward)
    np.testing.assert_allclose(bandit.probabilities(), 0.8 * weights / weights.sum() + 0.2 / 3)


@pytest.mark.parametrize("baseline", [True, False])
def test_gradient_follows_its_recursion_in_a_context(baseline):
    rng, weights = np.random.default_rng(0), np.zeros((3, 3))
    arms, rewards, contexts = rng.integers(3, size=40), rng.normal(2, size=40), rng.random((40, 2))
    for t, (arm, context) in enumerate(zip(arms, contexts, strict=True)):
        x, advantage = np.r_[1, context], rewards[t] - baseline * rewards[: t + 1].mean()
        weights += 0.3 * advantage * np.outer(np.eye(3)[arm] - special.softmax(weights @ x), x)
    bandit = bb.Bandit(3, bb.Average(), n_features=2, policy=bb.Gradient(0.3, baseline))
    bandit.update(arms, rewards, contexts)
    np.testing.assert_allclose(bandit.probabilities([1, -2]), special.softmax(weights @ [1, 1, -2]))


@pytest.mark.slow
def test_gradient_learns_a_linear_rule_without_a_model():
    bandit = bb.Bandit(2, bb.Average(), n_features=1, policy=bb.Gradient(0.1))
    env = bb.envs.Linear(weights=[[1.0], [-1.0]])
    optimal = bb.simulate(env, {"": bandit}, steps=400, runs=64, seed=0).data.optimal
    assert optimal[0, 300:].mean() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy", [bb.Exp3(), bb.Softmax(), bb.Gradient(), bb.Gradient(baseline=False)], ids=str
)
def test_a_long_run_of_large_rewards_leaves_finite_probabilities(policy):
    agent = bb.Bandit(3, bb.Average(), policy=policy).agent()

    def run(reward):
        def step(state, key):
            return agent.update(state, key, agent.choose(state, key), reward), None

        keys = jax.random.split(jax.random.key(0), 100_000)
        state, _ = jax.lax.scan(step, agent.init(keys[0]), keys)
        return _in_default_precision(state).probabilities(JaxRandom(jnp.zeros((1, 2), jnp.uint32)))

    chances = jax.jit(jax.vmap(run))(jnp.array([1.0, 1e6]))
    np.testing.assert_allclose(chances.sum(1), 1, rtol=1e-5)


def test_top_two_has_the_chances_of_redrawing_until_the_leader_loses():
    a, b = np.array([6, 4, 2]), np.array([4, 5, 5])
    draws = stats.beta(a, b).rvs((400_000, 3), random_state=0)
    best = np.bincount(draws.argmax(1)) / len(draws)
    odds = best / (1 - best)
    exact = best * (0.3 + 0.7 * (odds.sum() - odds))
    assert bernoulli(bb.TopTwoThompson(0.3), a, b).probabilities().to_numpy() == pytest.approx(
        exact, abs=0.014
    )


def test_top_two_challenges_a_sure_leader_with_the_nearest_arm_in_sds():
    bandit = bernoulli(bb.TopTwoThompson(), [9000, 8000, 30], [1000, 2000, 30])
    first, second, third = np.bincount(bandit.choose(n=1000), minlength=3)
    assert second == 0 and first == pytest.approx(third, abs=130)


def test_information_directed_finds_the_mix_with_the_lowest_ratio():
    # A well-known arm and a worse, unknown one: neither alone has the lowest ratio.
    a, b = np.array([700, 1]), np.array([300, 1])
    draws = stats.beta(a, b).rvs((400_000, 2), random_state=0)
    regret, winner = draws.max(1).mean() - draws.mean(0), draws.argmax(1)
    gain = sum(
        np.mean(winner == k) * (draws[winner == k].mean(0) - draws.mean(0)) ** 2 for k in (0, 1)
    )
    mixes = np.linspace([1, 0], [0, 1], 1001)
    exact = mixes[((mixes @ regret) ** 2 / (mixes @ gain)).argmin(), 1]
    assert 0.1 < exact < 0.9
    found = bernoulli(bb.InformationDirected(1024), a, b).choose(n=2000).mean()
    assert found == pytest.approx(exact, abs=4 * (exact * (1 - exact) / 2000) ** 0.5)


def test_exp3_divides_by_the_chance_that_the_floor_gave():
    bandit, log_weights = bb.Bandit(3, bb.Average(), policy=bb.Exp3(0.2), floor=0.2), np.zeros(3)
    for arm in (0, 0, 0, 1, 0, 2):
        chances = 0.2 + 0.4 * (0.8 * special.softmax(log_weights) + 0.2 / 3)
        assert bandit.probabilities().to_numpy() == pytest.approx(chances)
        bandit.update(arm, 0.9)
        log_weights[arm] += 0.2 * 0.9 / (3 * chances[arm])
