"""The runner against a plain loop, and what it promises of its results."""

import io
import math

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayesbandit as bb
from bayesbandit.simulation.trial import Trial

STEPS, RUNS = 300, 2100  # three windows and two blocks, with the last of each partly filled
LIFT = np.array([0.3, 0, 0.1])


class Clockwork(bb.Environment):
    """Means, contexts and rewards that follow from the run and the step, with no chance."""

    table: np.ndarray

    def for_runs(self, runs):
        return self.replace(table=self.table[runs])

    def problem(self, rng):
        return self.table.T, rng.xp.zeros(1)

    def advance(self, problem, rng):
        return problem[0], problem[1] + 1

    def means(self, problem):
        return problem[0] + (problem[1] % 5) * np.array([[0.0], [0.125], [-0.125]])

    def reward(self, problem, arm, rng):
        return bb.envs.pick(self.means(problem), arm) + (problem[1] * 7 % 11 - 5) / 4


class Bonus(bb.Policy):
    """A rule whose scores never tie."""

    def scores(self, view):
        return view.values.mean + 2 / (1 + view.count) + (1 + view.t % 2) * LIFT[:, None]


def plain_loop(table, steps, batch, delay):
    runs = np.arange(len(table))
    count, total = np.zeros((2, *table.shape))
    count[:, 0], total[:, 0] = 1, 0.5
    arms, rewards, gaps, learned = [], [], [], 0
    for t in range(steps):
        means = table + (t % 5) * np.array([0, 0.125, -0.125])
        lift = (1 + (learned + 2) % 2) * LIFT
        scores = total / np.maximum(count, 1) + 2 / (1 + count) + lift
        arms.append(arm := scores.argmax(1))
        rewards.append(means[runs, arm] + (t * 7 % 11 - 5) / 4)
        gaps.append(means.max(1) - means[runs, arm])
        while (t + 1) % batch == 0 and learned <= t - delay:
            count[runs, arms[learned]] += 1
            total[runs, arms[learned]] += rewards[learned]
            learned += 1
    return np.array(arms), np.array(rewards), np.array(gaps)


@pytest.mark.parametrize(
    ("batch", "delay"), [(1, 0), (7, 0), (1, 6), (3, 5), (200, 150), (10**9, 0), (1, 299)]
)
def test_every_statistic_equals_a_plain_loop_s(batch, delay):
    table = np.random.default_rng(0).normal(size=(RUNS, 3))
    bandit = bb.Bandit(3, bb.Average(), policy=Bonus())
    bandit.update(0, 0.5)
    options = {"steps": STEPS, "runs": RUNS, "batch": batch, "delay": delay, "dtype": "float64"}
    data = bb.simulate(Clockwork(table), {"it": bandit}, **options).data.sel(bandit="it")
    arms, rewards, gaps = plain_loop(table, STEPS, batch, delay)
    chosen = arms == np.arange(3)[:, None, None]
    expected = {
        "total_regret": gaps.sum(0),
        "pulls": chosen.sum(1).mean(1),
        "arm_regret": (chosen * gaps).sum(1).mean(1),
    }
    for name, x in {"reward": rewards, "optimal": gaps == 0, "regret": gaps.cumsum(0)}.items():
        expected |= {name: x.mean(1), f"{name}_se": x.std(1, ddof=1) / RUNS**0.5}
    for name, x in expected.items():
        np.testing.assert_allclose(data[name], x, rtol=1e-9, atol=1e-12, err_msg=name)
    assert bandit.state.seen == 1


def greedy(arms=3, epsilon=0.1):
    return bb.Bandit(arms, bb.Average(), policy=bb.EpsilonGreedy(epsilon))


def run(env, bandits, **options):
    return bb.simulate(env, bandits, **{"steps": STEPS, "runs": RUNS, "seed": 0} | options)


GAUSSIAN = bb.envs.Gaussian([0.0, 1.0, 1.0])


def test_regret_is_pulls_times_gaps_and_tied_arms_are_optimal():
    result = run(GAUSSIAN, {"it": greedy(["a", "b", "c"])})
    data, row = result.data.sel(bandit="it"), result.summary().loc["it"]
    np.testing.assert_allclose(data.gap, [1, 0, 0])
    assert row.regret == pytest.approx(data.pulls.sel(arm="a").item())
    assert row.regret == pytest.approx(data.total_regret.mean().item())
    assert row.regret_se == pytest.approx(data.total_regret.std(ddof=1).item() / RUNS**0.5)
    assert row.optimal == pytest.approx(1 - row.regret / STEPS)
    assert list(row.index) == ["regret", "regret_se", "reward", "optimal"]


def test_bandits_face_the_same_noise():
    data = run(bb.envs.Gaussian([1.0] * 3), {"a": greedy(), "b": greedy(epsilon=0.9)}).data
    np.testing.assert_array_equal(data.reward[0], data.reward[1])
    assert not np.array_equal(data.pulls[0], data.pulls[1])


def test_a_seed_fixes_each_run_whatever_the_other_runs():
    many, few = (run(GAUSSIAN, {"it": greedy()}, runs=n).data.total_regret for n in (RUNS, 5))
    np.testing.assert_array_equal(many[:, :5], few)
    first, second = (run(GAUSSIAN, {"it": greedy()}, seed=None).data for _ in range(2))
    assert not first.equals(second)
    xr.testing.assert_identical(
        first, run(GAUSSIAN, {"it": greedy()}, seed=int(first.attrs["seed"])).data
    )


def test_new_numbers_compile_nothing(compilations):
    def sweep(x):
        env = bb.envs.Bernoulli([0.1, 0.2, x])
        model, policy = bb.models.beta_bernoulli, bb.BayesUCB(c=x)
        bandit = bb.Bandit(3, model, prior={"a": x}, policy=policy)
        bandit.update(1, 1)
        compilations.clear()
        run(env, {"it": bandit, "other": greedy(epsilon=x)}, seed=int(x * 10), runs=512)
        return list(compilations)

    assert sweep(0.3) != []
    assert sweep(0.7) == []


def test_rewards_far_from_zero_are_told_apart():
    bandit = bb.Bandit(2, bb.models.gaussian, prior={"mean": 1e9, "scale": 1.0})
    result = run(bb.envs.Gaussian([1e9, 1e9 + 1]), {"it": bandit}, runs=100)
    assert result.data.attrs["dtype"] == "float64"
    assert result.data.optimal[0, -100:].mean() > 0.95
    assert result.data.reward_se.mean() == pytest.approx(0.1, rel=0.1)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("env", "seen", "dtype"),
    [
        (GAUSSIAN, 0, "float32"),
        (bb.envs.Bernoulli([1e-4, 2e-4, 0]), 0, "float32"),
        (bb.envs.Gaussian([0, 1, 2], sigma=0), 0, "float32"),
        (GAUSSIAN, 1e8, "float64"),
        (bb.envs.Gaussian([0, 1e-25, 0], sigma=1e-25), 0, "float64"),
        (bb.envs.Gaussian([0, 1e25, 0], sigma=1e25), 0, "float64"),
        (bb.envs.Gaussian([1, 1, 1 + 1e-9]), 0, "float64"),
    ],
)
def test_float32_is_used_only_where_it_resolves_the_problem(env, seen, dtype):
    bandit = greedy()
    bandit.update(0, 0.0, weight=seen)
    assert Trial.of(env, RUNS).float32_resolves(bandit.state, STEPS) == (dtype == "float32")


def test_long_runs_lose_no_regret_to_rounding():
    result = run(bb.envs.Gaussian([0, 0.1]), {"it": greedy(2, 1.0)}, steps=300_000, runs=1)
    data = result.data.sel(bandit="it")
    assert data.attrs["dtype"] == "float32"
    assert data.regret[-1].item() == pytest.approx(0.1 * data.pulls[0].item(), rel=1e-5)
    assert math.isnan(result.summary().regret_se.item())


def beta_bandit():
    return {"it": bb.Bandit(3, bb.models.beta_bernoulli)}


def linear_bandit():
    return {"it": bb.Bandit(3, bb.models.linear, n_features=2, prior={"mean": 0, "scale": 1})}


def waiting_bandit():
    return {"it": bb.Bandit(3, bb.models.gamma_exponential, prior={"rate": 1})}


@pytest.mark.parametrize(
    ("env", "bandits", "message"),
    [
        (GAUSSIAN, lambda: {"it": greedy(2)}, "'it' has 2 arms, and the environment has 3"),
        (GAUSSIAN, linear_bandit, "2 features, and the environment gives none"),
        (bb.envs.Linear(3, 4), linear_bandit, "2 features, and the environment gives 4"),
        (GAUSSIAN, beta_bandit, "support"),
        (bb.envs.Gaussian([5, 5, 5]), waiting_bandit, "support"),
        (bb.envs.Gaussian(np.eye(3)), lambda: {"it": greedy()}, "each of 3 runs"),
        (GAUSSIAN, dict, "empty"),
        (GAUSSIAN, greedy, "dict of"),
        ([0.1, 0.2], beta_bandit, "must be an Environment"),
    ],
)
def test_a_mismatch_is_refused(env, bandits, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(env, bandits())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, x) for name in ("steps", "runs", "batch") for x in (0, 2.5, "9", True, 10**12)],
        *[("delay", -1), ("seed", -1), ("seed", 0.5), ("executor", 4), ("steps", math.nan)],
        *[("dtype", "float16"), ("dtype", int), ("dtype", 3)],
    ],
)
def test_a_bad_setting_is_refused(name, value):
    with pytest.raises((ValueError, TypeError), match=f"{name} must be"):
        run(GAUSSIAN, {"it": greedy()}, **{name: value})


def test_scores_that_are_not_numbers_are_an_error():
    class Careless(bb.Policy):
        def scores(self, view):
            return view.values.mean / view.count

    with pytest.raises(FloatingPointError, match="'it' met a score"):
        run(GAUSSIAN, {"it": bb.Bandit(3, bb.Average(), policy=Careless())})


def test_the_plot_shows_names_as_text_and_the_bound():
    names, arms = ["_hidden", r"$\oops$"], ["$1_$2", "b", "c"]
    figure = run(GAUSSIAN, {name: greedy(arms) for name in names}, steps=1200).plot()
    figure.savefig(io.BytesIO())
    plt.close(figure)
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == names
    assert [text.get_text() for text in figure.axes[3].get_xticklabels()] == arms
    steps, bound = figure.axes[2].lines[-1].get_data()
    np.testing.assert_allclose(bound, 2 * np.log(steps))
