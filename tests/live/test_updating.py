"""What `update` accepts, what it refuses, and what it learns at the extremes."""

import copy
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro import sample
from routes import amounts, clicks, every_route, linear
from scipy import stats

import bayesbandit as bb
from bayesbandit.live.feedback import read_log


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first.state, second.state)


ROW = [[1.0, 2.0]] * 2
BAD = [
    (amounts, ([0, 1], [1.0, np.nan]), {}, "reward in row 1 is nan"),
    (amounts, (0, np.inf), {}, "reward in row 0 is inf"),
    (amounts, (0, 1e200), {}, "reward in row 0 is 1e\\+200"),
    (amounts, (0, 10**400), {}, "reward must be numbers"),
    (amounts, ([0, 1], [1, None]), {}, "row 1"),
    (amounts, ([0, 1], pd.array([1, None], "Int64")), {}, "reward"),
    (amounts, ([0, 1], np.ma.array([1, 2], mask=[0, 1])), {}, "row 1"),
    (amounts, (0, "1"), {}, "holds text"),
    (amounts, ([0, 1], [[1.0], [2.0]]), {}, "flat list"),
    (amounts, ([0, 1], [1, 2]), {"weight": [1, -1]}, "weight in row 1 is -1"),
    (amounts, ([0, 1], [1, 2]), {"weight": [np.inf, 1]}, "weight in row 0 is inf"),
    (amounts, (0, 1.0), {"trials": 2}, "no `trials` argument"),
    (amounts, (0, 1.0, [1, 2]), {}, "takes no context"),
    (amounts, ([0, 1, 7], [1, 2, 3]), {}, "no arm 7"),
    (amounts, ("0", 1), {}, "no arm '0'"),
    (amounts, ([0, None], [1, 1]), {}, "no arm"),
    (amounts, ([0, 1], [1, 2, 3]), {}, "arm has 2, reward has 3"),
    (amounts, ([0, 1], [1]), {}, "arm has 2, reward has 1"),
    (clicks, (bb.Decision(0, 1.0), 1), {}, "decision.arm"),
    (clicks, (0, 2), {}, "support \\(Bernoulli: whole numbers from 0 up to 1"),
    (clicks, (0, -1), {}, "support"),
    (clicks, ([0, 0], [1, 0.5]), {}, "row 1 is 0.5, outside"),
    (clicks, (0, 4), {"trials": 3}, "up to 3"),
    (clicks, (0, 1), {"trials": 2.5}, "whole number"),
    (clicks, (0, 1), {"trials": 0}, "trials=0"),
    (
        lambda: bb.Bandit(1, bb.models.gamma_poisson, prior=dict(shape=1, rate=1)),
        (0, -1),
        {},
        "Poisson",
    ),
    (linear, ([0, 1], [1, 2], [[1, 2], [3, np.nan]]), {}, "context in row 1 is nan"),
    (linear, (0, 1, [1, 2, 3]), {}, "shape \\(2,\\)"),
    (linear, ([0, 1, 2], [1, 2, 3], ROW), {}, "context has 2"),
    (linear, (0, 1), {}, "needs a context"),
]


@pytest.mark.parametrize(("make", "args", "options", "message"), BAD, ids=[b[-1] for b in BAD])
def test_bad_rows_are_named_and_change_nothing(make, args, options, message):
    bandit = make()
    before = copy.copy(bandit)
    with pytest.raises((ValueError, TypeError), match=message):
        bandit.update(*args, **options)
    assert_same(bandit, before)


@every_route
@pytest.mark.parametrize("failure", [KeyboardInterrupt, FloatingPointError])
def test_an_interrupted_update_changes_nothing(route, failure, monkeypatch):
    bandit = clicks(route=route, decay=0.9)
    bandit.update([0, 1], [1, 0])
    before, learn = copy.copy(bandit), type(bandit.state.posterior).update_batch

    def learn_then_fail(*args):
        learn(*args)
        raise failure

    monkeypatch.setattr(type(bandit.state.posterior), "update_batch", learn_then_fail)
    with pytest.raises(failure):
        bandit.update([0, 1, 2], [1, 1, 1])
    assert_same(bandit, before)
    assert bandit.choose(n=50).tolist() == before.choose(n=50).tolist()


def test_rows_that_make_the_models_mean_undefined_are_refused():
    def model(reward, context):
        sample("y", dist.Normal(sample("w", dist.Normal()) * jnp.log(context[:, 0])), obs=reward)

    bandit = bb.Bandit(2, model, n_features=1)
    for arm, context in [(0, [-1.0]), ([0, 1], [[1.0], [-1.0]])]:
        with pytest.raises(ValueError, match=f"row {len(np.ravel(arm)) - 1} .*not a finite number"):
            bandit.update(arm, 1.0, context)
    with pytest.raises(ValueError, match="not a number"):
        bandit.choose([-1.0])


def test_an_empty_batch_or_one_that_counts_nothing_does_nothing():
    for bandit, context in [(clicks(decay=0.5), None), (linear(), [])]:
        before = copy.copy(bandit)
        bandit.update([], [], context)
        bandit.update(0, 1, None if context is None else [1, 2], weight=0)
        assert_same(bandit, before)


@pytest.mark.parametrize("wrap", [list, tuple, np.array, jnp.array, pd.Series, "polars"])
def test_arrays_of_any_library(wrap):
    wrap = pytest.importorskip("polars").Series if wrap == "polars" else wrap
    bandit = clicks([30, 10, 20])
    bandit.update(wrap([10, 30, 10]), wrap([True, False, True]), weight=wrap([1.0, 2.0, 3.0]))
    assert bandit.summary()["mean"].to_dict() == {30: 1 / 4, 10: 5 / 6, 20: 1 / 2}


def test_labels_are_never_positions_numbers_or_missing_values():
    bandit = clicks(["1", "01", "NA", 1])
    bandit.update(["01", "NA", "NA", 1, 1, 1], 1)
    assert bandit.summary()["n"].to_dict() == {"1": 0, "01": 1, "NA": 2, 1: 3}
    assert set(bandit.choose(n=500)) == {"1", "01", "NA", 1}
    with pytest.raises(ValueError, match="no arm 0"):
        clicks([10, 20, 30]).update(0, 1)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_named_features_are_matched_by_name(library):
    table = pytest.importorskip(library).DataFrame
    named, plain = linear(), linear()
    named.choose(table({"age": [1.0], "spend": [2.0]}))
    named.update([0, 1], [1, 5], table({"spend": [2.0, -3.0], "age": [1.0, 4.0]}))
    plain.update([0, 1], [1, 5], [[1, 2], [4, -3]])
    for row in ({"spend": 7, "age": 1}, pd.Series({"spend": 7, "age": 1})):
        pd.testing.assert_frame_equal(named.summary(row), plain.summary([1, 7]))
    with pytest.raises(ValueError, match=r"lacks the features \['age'\]"):
        named.choose(table({"spend": [1.0], "Age": [1.0]}))


@pytest.mark.parametrize("make", [amounts, linear])
@pytest.mark.parametrize("size", [1, 400])
def test_rewards_near_a_billion_are_told_apart(make, size):
    bandit, rng = make(2, prior={"mean": 1e9, "scale": 1}), np.random.default_rng(0)
    arm, context = np.arange(400) % 2, [0.0, 0.0] if make is linear else None
    reward = 1e9 + arm + rng.normal(size=400)
    for start in range(0, 400, size):
        bandit.update(arm[start : start + size], reward[start : start + size], context)
    table = bandit.summary(context)
    np.testing.assert_allclose(table["sd"], 200**-0.5, rtol=0.15)
    assert table["p_best"].tolist() == [0, 1]


@pytest.mark.parametrize("rewards", [[], [3.0], [3.0] * 20])
def test_an_unknown_variance_keeps_exploring_on_degenerate_data(rewards):
    bandit = amounts(2)
    for arm in (0, 1):
        bandit.update(arm, rewards)
    draws = bandit.draws(1000)
    assert np.isfinite(draws).all()
    assert (draws.std(0) > 0.05).all()
    assert set(bandit.choose(n=100)) == {0, 1}


def test_one_more_observation_after_a_billion():
    bandit = clicks(1)
    bandit.update(0, 3 * 10**7, trials=10**9)
    bandit.update(0, 1)
    row, exact = bandit.summary().loc[0], stats.beta(3e7 + 2, 97e7 + 1)
    assert row["n"] == 10**9 + 1
    quantiles = row[["lower", "median", "upper"]].to_numpy()
    np.testing.assert_allclose(exact.cdf(quantiles), [0.025, 0.5, 0.975], atol=1e-6)


def test_collinear_and_badly_scaled_features_row_by_row():
    rng, n, width = np.random.default_rng(0), 20_000, 63
    context = rng.normal(size=(n, 1)) + 1e-4 * rng.normal(size=(n, width))
    context *= np.logspace(-3, 4, width)
    reward = context @ (rng.normal(size=width) / np.logspace(-3, 4, width)) + rng.normal(size=n)
    bandit = linear(1, width)
    for x, y in zip(context, reward, strict=True):
        bandit.update(0, y, x)
    features = np.column_stack([np.ones(n), context])
    system = np.vstack([features, np.diag([0.1**0.5] + [1] * width)])
    weights, squares, *_ = np.linalg.lstsq(system, np.append(reward, np.zeros(width + 1)))
    leverage = (np.linalg.qr(system)[0][:3] ** 2).sum(1)
    for i in range(3):
        row = bandit.summary(context[i]).loc[0]
        assert row["mean"] == pytest.approx(features[i] @ weights, abs=1e-7)
        assert row["sd"] ** 2 == pytest.approx(leverage[i] * (2 + squares[0]) / (n + 2), rel=1e-6)


def test_exponential_rewards_prefer_the_longer_mean():
    bandit = bb.Bandit(2, bb.models.gamma_exponential, prior={"rate": 2}, seed=0)
    bandit.update(
        np.repeat([0, 1], 50), np.random.default_rng(0).exponential(np.repeat([10, 1], 50))
    )
    assert set(bandit.choose(n=200)) == {0}


@pytest.mark.parametrize("make", [clicks, amounts, linear])
def test_decay_weighs_older_rows_less(make):
    context = [[1.0, 2.0], [0.5, -1.0], [2.0, 0.0]] if make is linear else [None] * 3
    fading, weighted = make(decay=0.9), make()
    for arm, reward, x, size, later in zip(
        [0, 1, 0], [1, 0, 0], context, [1, 2, 3], [5, 3, 0], strict=True
    ):
        fading.update(arm, reward, x, weight=size)
        weighted.update(arm, reward, x, weight=size * 0.9**later)
    columns = ["n", "mean", "sd"]
    pd.testing.assert_frame_equal(*(b.summary(context[0])[columns] for b in (fading, weighted)))


@pytest.mark.parametrize("make", [clicks, amounts, linear])
def test_under_decay_an_idle_arm_returns_to_its_prior(make):
    bandit, context = make(decay=0.99), [1.0, 2.0] if make is linear else None
    bandit.update(0, [1] * 50, context)
    for step in range(1000):
        bandit.update(1, step % 2, context, weight=100)
    bandit.update(1, 1, context, weight=10**5)
    table = bandit.summary(context)[["mean", "sd"]]
    np.testing.assert_allclose(table.loc[0], table.loc[2], atol=1e-9)
    np.testing.assert_allclose(
        table.loc[0], make().summary(context).loc[0, ["mean", "sd"]], atol=1e-9
    )


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_exp3_weighs_a_batch_by_the_chances_from_before_it(order):
    bandit, successes = clicks(policy=bb.Exp3(0.1)), np.array([5, 20, 12])
    bandit.update(order, successes[order], trials=100)
    weights = np.exp(0.1 * successes)
    np.testing.assert_allclose(bandit.probabilities(), 0.9 * weights / weights.sum() + 0.1 / 3)


def test_a_constant_step_in_one_batch_equals_the_textbook_loop():
    rng = np.random.default_rng(0)
    arm, reward, estimates = rng.integers(3, size=40), rng.normal(size=40), np.full(3, 5.0)
    for k, y in zip(arm, reward, strict=True):
        estimates[k] += 0.2 * (y - estimates[k])
    bandit = bb.Bandit(3, bb.Average(0.2, initial=5), policy=bb.EpsilonGreedy())
    bandit.update(arm, reward)
    np.testing.assert_allclose(bandit.summary()["mean"], estimates)


@pytest.mark.parametrize("make", [clicks, linear])
def test_eight_threads_lose_nothing(make):
    bandit, context = make(), [1.0, 2.0] if make is linear else None

    def work():
        for step in range(300):
            arm = bandit.choose(context)
            bandit.update(arm if step % 7 else [arm], 1, context)

    threads, interval = [threading.Thread(target=work) for _ in range(8)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert bandit.summary(context)["n"].sum() == 2400


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: clicks(10**9), "1,000,000 arms"),
        (lambda: clicks(0), "from 1 to"),
        (lambda: clicks(["a", "a"]), "listed twice"),
        (lambda: clicks("abc"), "a count, a list"),
        (lambda: clicks([0.5]), "str or an int"),
        (lambda: linear(n_features=10**6), "n_features must be"),
        (lambda: linear(1000, 1000), "past the limit"),
        (lambda: clicks(decay=1.5), "decay must be"),
        (lambda: clicks(seed=-1), "seed must be"),
        (lambda: clicks(policy=bb.Thompson), "instance"),
        (lambda: clicks(route="magic"), "magic"),
        (lambda: bb.Bandit(2, bb.Average()), "needs a posterior"),
        (lambda: bb.Bandit(2, bb.Average), "bb.Average\\(\\)"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_single_row_keeps_a_context_that_its_model_does_not_use():
    def click(context, reward=None):
        bb.models.beta_bernoulli(reward=reward)

    bandit = bb.Bandit(2, click, n_features=2)
    bandit.update(0, 1, [1.0, 2.0])
    bandit.update([0], [1], [[3.0, 4.0]])
    assert bandit.to_arviz().constant_data["context"].values.tolist() == [[1, 2], [3, 4]]


def test_a_feature_named_weight_does_not_weigh_a_log():
    log = pd.DataFrame({"arm": [0, 1], "reward": [1.0, 2], "height": [1.0, 2], "weight": [70, 80]})
    bandit = linear(2, ["height", "weight"])
    assert read_log(bandit._now, log).total == 2


def test_an_unknown_setting_is_refused_even_if_it_is_none():
    with pytest.raises(bb.ModelError, match="bogus"):
        clicks().add_arm("new", bogus=None)


def test_totals_by_arm_in_another_order_are_refused():
    log = pd.DataFrame({"arm": list("abbb"), "click": [1, 0, 1, 0]})
    bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli)
    sums, sizes = log.groupby("arm")["click"].sum(), log["arm"].value_counts()
    for arm, trials in (sums.index, sizes), (["a", "b"], sizes), (["b", "a"], [3, 1]):
        with pytest.raises(ValueError, match=r"different orders.*reindex"):
            bandit.update(arm, sums, trials=trials)
    bandit.update(["a", "b"], sums, trials=sizes.reindex(sums.index))
    assert bandit.summary()["mean"].tolist() == pytest.approx([2 / 3, 2 / 5])
    numbered = bb.Bandit(2, bb.models.beta_bernoulli)
    numbered.update([1, 0], pd.Series([1, 0]))
    assert numbered.summary()["mean"].tolist() == pytest.approx([1 / 3, 2 / 3])
