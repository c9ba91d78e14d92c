"""Each environment has the law that it states."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayesbandit as bb
from bayesbandit.numerics.random import NumpyRandom

LANES = 20_000
FALSE_ALARM = 1e-4
MUSHROOM = {"e": [5, 0], "p": [[5, -35], 0]}


def start(env):
    rng = NumpyRandom(np.random.default_rng(0), LANES)
    env = env.for_runs(np.arange(LANES))
    return env, env.problem(rng), rng


def assert_normal(x, mean=0.0, sd=1.0):
    assert stats.kstest(np.ravel((x - mean) / sd), "norm").pvalue > FALSE_ALARM


def test_bernoulli_pays_with_each_run_s_own_chance():
    env, problem, rng = start(bb.envs.Bernoulli(np.tile([[0.2, 0], [0.9, 1]], (LANES // 2, 1))))
    np.testing.assert_array_equal(env.reward(problem, np.ones(LANES, int), rng)[:4], [0, 1, 0, 1])
    wins = env.reward(problem, np.zeros(LANES, int), rng)[::2]
    assert stats.binomtest(int(wins.sum()), len(wins), 0.2).pvalue > FALSE_ALARM


def test_gaussian_has_each_arm_s_own_noise():
    env, problem, rng = start(bb.envs.Gaussian([3, -1], sigma=[0.5, 4]))
    arm = np.arange(LANES) % 2
    assert_normal(env.reward(problem, arm, rng), np.array([3, -1])[arm], np.array([0.5, 4])[arm])


def test_the_testbed_draws_means_and_drifts():
    env, problem, rng = start(bb.envs.Testbed(4, mean=2, drift=0.1))
    assert_normal(env.means(problem), 2)
    assert_normal(env.advance(problem, rng) - problem, sd=0.1)
    assert_normal(env.reward(problem, np.full(LANES, 3), rng), problem[3])


def test_a_constant_step_follows_drift_better_than_the_sample_mean():
    models = {"mean": bb.Average(), "step": bb.Average(step_size=0.1)}
    bandits = {name: bb.Bandit(10, m, policy=bb.EpsilonGreedy(0.1)) for name, m in models.items()}
    result = bb.simulate(bb.envs.Testbed(drift=0.05), bandits, steps=3000, runs=200, seed=0)
    regret, error = result.summary().regret, result.summary().regret_se
    assert regret["step"] < regret["mean"] - 4 * error.sum()
    np.testing.assert_allclose(result.data.arm_regret.sum("arm"), regret, rtol=1e-5)


def test_linear_pays_its_weights_times_the_context():
    weights = np.array([[1.0, 2, 3], [0, -1, 0]])
    env, problem, rng = start(bb.envs.Linear(sigma=2, weights=weights))
    later = env.advance(problem, rng)
    assert_normal(env.context(later) - env.context(problem), sd=2**0.5)
    np.testing.assert_allclose(env.means(later), weights @ env.context(later))
    assert_normal(env.reward(later, np.ones(LANES, int), rng), -env.context(later)[1], 2)
    env, problem, _ = start(bb.envs.Linear(3, 7))
    assert env.means(problem).var() == pytest.approx(1, abs=0.05)


def test_classification_draws_rows_and_random_payoffs():
    env, problem, rng = start(bb.envs.Classification([[0], [1], [2]], ["p", "e", "p"], MUSHROOM))
    row = env.context(problem)[0].astype(int)
    assert stats.chisquare(np.bincount(row)).pvalue > FALSE_ALARM
    np.testing.assert_array_equal(env.means(problem), [np.where(row == 1, 5, -15), 0 * row])
    eaten = env.reward(problem, np.zeros(LANES, int), rng)
    assert (eaten[row == 1] == 5).all()
    outcomes, counts = np.unique(eaten[row != 1], return_counts=True)
    assert outcomes.tolist() == [-35, 5]
    assert stats.chisquare(counts).pvalue > FALSE_ALARM


def test_only_a_bandit_that_takes_the_context_learns_the_classes():
    env = bb.envs.Classification(np.eye(3), ["c", "a", "b"])
    bandits = {
        "sees": bb.Bandit(
            list("abc"), bb.models.linear, n_features=3, prior={"mean": 0, "scale": 1}
        ),
        "blind": bb.Bandit(list("abc"), bb.Average(), policy=bb.UCB()),
    }
    data = bb.simulate(env, bandits, steps=400, runs=64, seed=0, batch=5).data
    late = data.optimal[:, -100:].mean("step")
    assert late.sel(bandit="sees") > 0.95
    assert late.sel(bandit="blind") == pytest.approx(1 / 3, abs=0.03)
    np.testing.assert_allclose(data.reward, data.optimal)
    with pytest.raises(ValueError, match=r"in the order \['a', 'b', 'c'\]"):
        bb.simulate(env, {"it": bb.Bandit(list("cab"), bb.models.beta_bernoulli)}, steps=1, runs=1)


@pytest.mark.slow
def test_linear_thompson_on_mushrooms(shared_data):
    table = pd.read_csv(shared_data / "mushroom.data", header=None)
    env = bb.envs.Classification(pd.get_dummies(table.iloc[:, 1:]), table[0], MUSHROOM)

    def model(context, reward=None):
        sigma = numpyro.sample("variance", dist.InverseGamma(6.0, 6.0)) ** 0.5
        weights = numpyro.sample("weights", dist.Normal(0, 2 * sigma).expand([117]).to_event(1))
        numpyro.sample("reward", dist.Normal(context @ weights, sigma), obs=reward)

    bandits = {"it": bb.Bandit(["eat", "pass"], model, n_features=117)}
    found = bb.simulate(env, bandits, steps=2000, runs=100, seed=0).summary().loc["it"]
    uniform = 2000 * np.where(table[0] == "e", 2.5, 7.5).mean()
    assert abs(found.regret / uniform - 0.136) < 4 * np.hypot(0.003, found.regret_se / uniform)


def test_the_lai_robbins_constant():
    divergence = [stats.entropy([p, 1 - p], [0.5, 0.5]) for p in (0, 0.4)]
    expected = 0.5 / divergence[0] + 0.1 / divergence[1]
    assert bb.envs.Bernoulli([0, 0.4, 0.5, 0.5]).lai_robbins() == pytest.approx(expected)
    assert bb.envs.Bernoulli([0.3, 1]).lai_robbins() == 0
    assert bb.envs.Bernoulli([[0.3, 0.4]]).lai_robbins() is None


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (bb.envs.Bernoulli, ([0.5, 1.2],), "from 0 to 1, not 1.2"),
        (bb.envs.Bernoulli, ([],), "not be empty"),
        (bb.envs.Bernoulli, (0.5,), "shape"),
        (bb.envs.Bernoulli, (["a"],), "must be numbers"),
        (bb.envs.Gaussian, ([0, np.nan],), "finite, not nan"),
        (bb.envs.Gaussian, ([0, 1], -1), "sigma"),
        (bb.envs.Gaussian, ([0, 1], [1, 2, 3]), "one number or 2"),
        (bb.envs.Testbed, (0,), "arms"),
        (bb.envs.Testbed, (3, 0, -1), "drift"),
        (bb.envs.Linear, (3, 0), "n_features"),
        (lambda: bb.envs.Linear(3, weights=[[1.0]]), (), "weights must have the shape"),
        (bb.envs.Classification, ([[0], [1]], [0]), "y must have the shape"),
        (bb.envs.Classification, ([[0], [1]], ["a", None]), "no class in row 1"),
        (bb.envs.Classification, ([[0], [1]], ["e", "x"], MUSHROOM), "class 'x'"),
        (bb.envs.Classification, ([[0], [1]], [0, 1], [[1, 0], [1]]), "one entry for each arm"),
        (bb.envs.Classification, ([[0], [1]], [0, 1], [1, 0]), "a list of rewards"),
    ],
)
def test_bad_settings_are_refused(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(*arguments)


@pytest.mark.parametrize(
    ("problem", "reward", "message"),
    [
        (np.zeros(3), lambda rng: rng.normal(), "Put the lanes last"),
        (
            np.zeros((3, 1)),
            lambda rng: rng.normal(3),
            r"Mine.reward must give the shape \(lanes,\)",
        ),
        (np.zeros((3, 1)), lambda rng: rng.normal() * np.nan, "finite"),
    ],
)
def test_a_faulty_environment_is_named(problem, reward, message):
    class Mine(bb.Environment):
        def problem(self, rng):
            return problem

        def reward(self, problem, arm, rng):
            return reward(rng)

    with pytest.raises(ValueError, match=message):
        bb.simulate(Mine(), {"it": bb.Bandit(3, bb.Average(), policy=bb.UCB())}, steps=5, runs=5)


class Jackpot(bb.Environment):
    """Pays `prize` once, at a step later than any that is tried beforehand."""

    prize: float

    def problem(self, rng):
        return rng.xp.zeros((2, 1))

    def advance(self, problem, rng):
        return problem + 1

    def reward(self, problem, arm, rng):
        return rng.xp.where(problem[0] == 20, self.prize, arm)


@pytest.mark.parametrize("prize", [2.0, -1.0, 0.5])
def test_a_rare_reward_outside_the_support_is_an_error(prize):
    bandits = {"it": bb.Bandit(2, bb.models.beta_bernoulli)}
    with pytest.raises(ValueError, match=f"cannot learn .* is {prize:g}, outside"):
        bb.simulate(Jackpot(prize), bandits, steps=30, runs=4, seed=0)
    bb.simulate(Jackpot(1.0), bandits, steps=30, runs=4, seed=0)


def test_a_draw_that_rounds_to_an_open_end_is_no_error():
    class Waiting(Jackpot):
        def reward(self, problem, arm, rng):
            return rng.xp.where(problem[0] == 20, self.prize, 1.0 + arm)

    bandits = {"it": bb.Bandit(2, bb.models.gamma_exponential, prior={"rate": 1})}
    result = bb.simulate(Waiting(0.0), bandits, steps=30, runs=4, seed=0)
    assert result.data.reward[0, 20] == 0


def test_a_models_arms_in_another_order_are_refused():
    arms, model = {"low": {"b": 50}, "high": {"a": 50}}, bb.models.beta_bernoulli
    env, options = bb.envs.FromModel(model, arms), {"steps": 5, "runs": 20, "seed": 0}
    with pytest.raises(ValueError, match=r"order \['low', 'high'\]"):
        bb.simulate(env, {"it": bb.Bandit(dict(reversed(arms.items())), model)}, **options)
    assert bb.simulate(env, {"it": bb.Bandit(arms, model)}, **options).summary().regret["it"] == 0


def test_named_columns_are_not_misread():
    X = pd.DataFrame({"age": [20.0, 70.0], "income": [9e4, 2e4]})
    y, options = ["young", "old"], {"steps": 1, "runs": 20, "seed": 0}

    def played(rows, **features):
        prior, policy = {"mean": 0, "scale": 1}, bb.Greedy()
        bandit = bb.Bandit(sorted(y), bb.models.linear, prior=prior, policy=policy, **features)
        bandit.update(y * 2, [1, 1, 0, 0], X.iloc[[0, 1, 1, 0]], weight=100)
        env = bb.envs.Classification(rows(bandit), y)
        return bb.simulate(env, {"it": bandit}, **options).summary().optimal["it"]

    with pytest.raises(ValueError, match=r"features\.encode"):
        played(lambda bandit: X, features=X)
    with pytest.raises(ValueError, match="features in the order"):
        played(lambda bandit: X, n_features=["income", "age"])
    assert played(lambda bandit: bandit.features.encode(X), features=X) == 1
    assert played(lambda bandit: X, n_features=["age", "income"]) == 1
