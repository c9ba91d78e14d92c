"""Values averaged over rows, against closed forms."""

import tracemalloc

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayesbandit as bb
from bayesbandit.diagnostics.population import Population

DRAWS = 4000  # the fewest behind an average


def revenue(context, reward=None):
    """Rewards are logarithms, so the weights' posterior is Normal and the value is not affine."""
    w = numpyro.sample("w", dist.Normal(0, 1).expand([context.shape[1]]).to_event(1))
    numpyro.deterministic("value", jnp.exp(context @ w))
    numpyro.sample("y", dist.Normal(context @ w, 1), obs=reward)


def exact_weights(x, y, weight):
    covariance = np.linalg.inv(np.eye(x.shape[1]) + weight * x.T @ x)
    return covariance @ x.T @ y * weight, covariance


@pytest.fixture(scope="module")
def segments():
    """Arm 0 is better on average, e^-2 and e^2 against e^0.5, and worse at the mean context."""
    bandit = bb.Bandit(["a", "b"], revenue, features={"visitor": ["back", "new"]}, seed=0)
    log = {"visitor": ["back", "new"] * 2}
    bandit.update(list("aabb"), [-2, 2, 0.5, 0.5], log, weight=[300, 100, 300, 100])
    return bandit


def segment_moments(shares):
    """Return each arm's mean and sd: a weighted sum of two independent log-normals."""
    n = np.array([300, 100])
    each = stats.lognorm((n + 1) ** -0.5, scale=np.exp([[-2, 2], [0.5, 0.5]] * n / (n + 1)))
    return each.mean() @ shares, (each.var() @ np.square(shares)) ** 0.5


def test_values_are_averaged_draw_by_draw_with_the_weights(segments):
    mean, sd = segment_moments([0.25, 0.75])
    over, weight = {"visitor": ["new", "back", "new", "other"]}, [2, 1, 1, 0]
    table = segments.summary(over=over, weight=weight)
    assert (abs(table["mean"] - mean) < 4 * sd / DRAWS**0.5).all()
    np.testing.assert_allclose(table["sd"], sd, 4 / (2 * DRAWS) ** 0.5)
    assert table["p_best"].tolist() == [1, 0]
    draws = segments.draws(DRAWS, over=over, weight=weight)
    assert (abs(draws.mean(0) - mean) < 4 * sd / DRAWS**0.5).all()
    assert segments.should_stop(0, over=over, weight=weight)


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # from pandas, inside ArviZ
def test_reports_average_over_the_rows_by_default(segments):
    mean, sd = segment_moments([0.75, 0.25])
    tree = segments.to_arviz()
    assert tree.attrs["contexts_averaged"] == 4
    value = tree.posterior["value"].values[0]
    np.testing.assert_allclose(value, np.exp(tree.posterior["w"].values[0]) @ [0.75, 0.25])
    assert (abs(value.mean(0) - mean) < 4 * sd / DRAWS**0.5).all()
    figure = segments.plot()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["a", "b"]
    assert "averaged over 4 rows" in figure.axes[0].get_xlabel()
    assert segments.plot("history").axes[0].lines[0].get_ydata()[-1] > 0.8
    figure = segments.plot(over={"visitor": ["back", "new"]}, weight=[99, 1])
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["b", "a"]
    plt.close("all")


def test_the_rows_before_the_last_2000_count_too(tmp_path):
    bandit = bb.Bandit(1, bb.models.linear, prior={"mean": 0, "scale": 1}, n_features=1, seed=0)
    bandit.update(0, 0.0, np.repeat([0.0, 1.0], [27_000, 3000])[:, None])  # sorted by segment
    bandit.save(tmp_path / "b")
    for same in (bandit, bb.load(tmp_path / "b")):
        # An even sample of 2,000 misses the share of a stretch by a few of its rows at most.
        assert same.to_arviz().attrs["context"] == pytest.approx([0.1], abs=5 / 2000)


def test_diagnose_sees_a_tail_that_the_mean_context_hides():
    bandit = bb.Bandit(2, revenue, n_features=1, seed=0)
    bandit.update(0, 0.0, [[-6], [6]])  # arm 1 has no rows, and its value at 0 is certain
    assert [x.arms for x in bandit.diagnose().findings if x.check == "unstable moments"] == [(1,)]


def test_an_affine_value_is_averaged_exactly():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(50, 2)), rng.random(50)
    bandit = bb.Bandit(2, bb.models.linear, prior={"mean": 0, "scale": 1}, n_features=2, seed=0)
    bandit.update(rng.integers(2, size=50), rng.normal(size=50), x)
    at_mean = bandit.summary(np.average(x, 0, weight))
    pd.testing.assert_frame_equal(bandit.summary(over=x, weight=weight), at_mean)


def test_arms_that_share_latents_keep_their_dependence_and_removed_ones_are_left_out():
    def shifted(arm, context, reward=None, bonus=0.0):
        w = numpyro.sample("w", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(w * context[:, 0] ** 2 + bonus[arm], 1), obs=reward)

    arms = {name: {"bonus": x} for name, x in {"gone": 9.0, "low": 0.0, "high": 0.01}.items()}
    bandit = bb.Bandit(arms, shifted, n_features=1, seed=0)
    bandit.remove_arm("gone")
    table = bandit.summary(over=[[-2], [2]])
    assert table["p_best"].to_dict() == {"low": 0, "high": 1}
    assert table["expected_loss"]["low"] == pytest.approx(0.01)
    np.testing.assert_allclose(table["sd"], 4, 4 / (2 * DRAWS) ** 0.5)


def test_a_segment_does_not_flip_the_winner_of_a_logistic_regression():
    log = pd.DataFrame({"visitor": ["new", "back"] * 2})
    bandit = bb.Bandit(["a", "b"], bb.models.logistic, features=log, seed=0)
    bandit.update(list("aabb"), [50, 1500, 400, 700], log, trials=10_000)
    table = bandit.summary(over=log)
    rates = np.array([[0.005, 0.15], [0.04, 0.07]])
    sd = (rates * (1 - rates) / 10_000).sum(1) ** 0.5 / 2
    assert (abs(table["mean"] - rates.mean(1)) < 0.15 * sd).all()
    np.testing.assert_allclose(table["sd"], sd, 0.15)


@pytest.mark.parametrize(
    ("rows", "arms", "width"),
    [(30_000, 2, 6), (3000, 4, 30), pytest.param(1_000_000, 2, 12, marks=pytest.mark.slow)],
)
def test_many_rows_lose_no_accuracy_however_narrow_the_posterior(rows, arms, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width))
    x[:, 0], x[:, 1] = 1, np.arange(rows) % 1500 == 0  # a rare segment, which is worth much
    truth = np.append([0, 5], rng.normal(size=width - 2) / width**0.5)
    seen, share = x[:200], rng.dirichlet(np.ones(rows))
    bandit = bb.Bandit(arms, revenue, n_features=width, seed=0)
    bandit.update(
        np.repeat(range(arms), 200),
        np.tile(seen @ truth, arms),
        np.tile(seen, (arms, 1)),
        weight=1e5,
    )
    mean, covariance = exact_weights(seen, seen @ truth, 1e5)
    each = share * np.exp(x @ mean + ((x @ covariance) * x).sum(1) / 2)
    sd = (each @ x @ covariance @ x.T @ each) ** 0.5  # the posterior is narrow enough to linearise
    tracemalloc.start()
    table = bandit.summary(over=x, weight=share)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (abs(table["mean"] - each.sum()) < 4 * sd / DRAWS**0.5).all()
    np.testing.assert_allclose(table["sd"], sd, 4 / (2 * DRAWS) ** 0.5)
    assert peak < 3 * x.nbytes + 30e6


@pytest.mark.parametrize(
    ("width", "seen"), [(3, 0), pytest.param(40, 3000, marks=pytest.mark.slow)]
)
def test_a_value_that_jumps_stays_in_its_range_and_near_the_average_of_all_rows(width, seen):
    def passes(context, reward=None):
        w = numpyro.sample("w", dist.Normal(0, 1).expand([context.shape[1]]).to_event(1))
        numpyro.deterministic("value", 1.0 * (context @ w > 2))
        numpyro.sample("y", dist.Normal(context @ w, 1), obs=reward)

    rng = np.random.default_rng(0)
    x = rng.standard_t(5, (3000, width)) * (3 / width) ** 0.5
    bandit = bb.Bandit(4, passes, n_features=width, seed=0)
    bandit.update(0, x[:seen] @ rng.normal(size=width) + rng.normal(size=seen), x[:seen])
    posterior = bandit.to_arviz(over=x, log={"arm": 0, "reward": 0, "context": x[0]}).posterior
    assert posterior["value"].min() >= 0
    exact = (posterior["w"].values[0, :1000, 0] @ x.T > 2).mean(1)
    error = posterior["value"].values[0, :1000, 0] - exact
    assert abs(error.mean()) < 0.15 * exact.std()
    assert error.std() < 0.4 * exact.std()


@pytest.mark.parametrize("seed", range(5))
def test_distinct_rows_keep_their_total_share(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers([2, 30, 3], size=(400, 3)) * [1e18, 1, 1e-18])
    weight = pd.Series(rng.random(400))
    found = Population.of(frame.to_numpy().T, weight).distinct
    expected = weight.groupby([frame[name] for name in frame]).sum() / weight.sum()
    assert dict(zip(map(tuple, found.context.T), found.share, strict=True)) == pytest.approx(
        expected.to_dict()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "one row, or rows to average as over="),
        ({"context": [[1], [2]]}, "pass those as over="),
        ({"context": [1], "over": [[1]]}, "not both"),
        ({"context": [1], "weight": 2}, "each row of over="),
        ({"over": []}, "at least one row"),
        ({"over": [[1], [2]], "weight": [0, 0]}, "above 0"),
        ({"over": [[1], [2]], "weight": [1, -1]}, "weight in row 1 is -1"),
        ({"over": [[1], [2]], "weight": [1, 2, 3]}, r"shape \(2,\)"),
        ({"over": [[1], [np.nan]]}, "row 1 is nan"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        bb.Bandit(2, revenue, n_features=1).summary(**arguments)


def test_a_bandit_without_context_has_nothing_to_average():
    with pytest.raises(ValueError, match="takes no context"):
        bb.Bandit(2, bb.models.beta_bernoulli).summary(over=[[1]])
