"""Choosing, ranking and propensities."""

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro import sample
from routes import amounts, clicks, every_route, linear
from scipy import stats

import bayesbandit as bb

ALARM = 1e-4  # the false-alarm rate of each test of frequencies


def assert_frequencies(choices, chances):
    counts = pd.Series(choices).value_counts().reindex(chances.keys(), fill_value=0)
    assert counts.sum() == len(choices)
    expected = np.array(list(chances.values())) * len(choices)
    assert stats.chisquare(counts, expected).pvalue > ALARM


EVEN = dict.fromkeys(range(3), 1 / 3)


@every_route
@pytest.mark.parametrize("policy", [bb.Thompson(), bb.BayesUCB(), bb.UCB(), bb.EpsilonGreedy(0)])
def test_tied_arms_share_decisions_before_any_data(route, policy):
    bandit = clicks(route=route, policy=policy)
    assert_frequencies([bandit.choose() for _ in range(300)], EVEN)
    assert_frequencies(bandit.choose(n=300), EVEN)


def test_each_of_many_decisions_has_its_own_draw():
    even = dict.fromkeys(range(5), 0.2)
    assert_frequencies(clicks(5).choose(n=10_000), even)
    assert_frequencies(linear(5).choose(np.ones((10_000, 2))), even)
    assert_frequencies(linear(5).choose([1, 1], n=10_000), even)


def test_thompson_draws_values_and_not_rewards():
    bandit, rng = amounts(2), np.random.default_rng(0)
    bandit.update(np.repeat([0, 1], 1000), rng.normal(np.repeat([0, 0.5], 1000)))
    assert all(bandit.choose() == 1 for _ in range(500))


@pytest.mark.parametrize(
    ("model", "prior"),
    [
        ("beta_bernoulli", {}),
        ("gaussian", {"mean": 0, "scale": 1}),
        ("gaussian_known_sigma", {"mean": 0, "sd": 1, "sigma": 1}),
        ("gamma_poisson", {"shape": 1, "rate": 1}),
        ("gamma_exponential", {"rate": 1}),
    ],
)
def test_single_decisions_follow_the_posterior_as_it_changes(model, prior):
    bandit = bb.Bandit(3, getattr(bb.models, model), prior=prior, seed=0)
    for arm in (0, 0, 2):
        bandit.choose(), bandit.choose()
        bandit.update(arm, 1)
    singles = [bandit.choose() for _ in range(3000)]
    table = [np.bincount(singles), np.bincount(bandit.choose(n=30_000))]
    assert stats.chi2_contingency(table).pvalue > ALARM


def test_draws_from_before_an_update_are_not_used_after_it():
    bandit = bb.Bandit(2, bb.models.gaussian_known_sigma, prior=dict(mean=0, sd=1, sigma=0.01))
    for reward, best in [(100.0, 0), (-1e4, 1)]:
        bandit.choose(), bandit.choose()
        bandit.update(0, reward)
        assert {bandit.choose() for _ in range(40)} == {best}


def test_ucb_tries_a_new_arm_at_once():
    bandit = bb.Bandit(2, bb.Average(), policy=bb.UCB())
    bandit.update([0, 1], [5.0, 9.0])
    bandit.add_arm("new")
    assert bandit.choose() == "new"


def test_arms_with_the_same_features_have_the_same_draws():
    def shared(reward, arm, features):
        weights = sample("weights", dist.Normal(0, 1).expand([2]).to_event(1))
        sample("y", dist.Normal(features[arm] @ weights, 1), obs=reward)

    features = [[0.3, 1.7], [1.0, 0.0], [0.3, 1.7]]
    bandit = bb.Bandit({k: {"features": f} for k, f in enumerate(features)}, shared, seed=0)
    bandit.update(0, 30.0)
    draws = bandit.draws(100)
    assert (draws[:, 0] == draws[:, 2]).all()
    assert_frequencies(bandit.choose(n=1000), {0: 0.5, 2: 0.5})


@pytest.mark.parametrize("policy", [bb.Thompson(), bb.EpsilonGreedy(1), bb.BayesUCB(), bb.UCB()])
def test_an_arm_left_out_is_never_chosen(policy):
    bandit = clicks(["best", "b", "c"], policy=policy, floor=0.1)
    bandit.update(["best", "b", "c"], [90, 10, 10], trials=100)
    among = ["b", "c"]
    assert set(bandit.choose(n=500, among=among)) == set(among)
    assert set(bandit.decide(n=500, among=among).arm) == set(among)
    assert bandit.probabilities(among=among)["best"] == 0
    assert sorted(bandit.rank(2, among=among)) == among
    with pytest.raises(ValueError, match="no arm to choose"):
        bandit.choose(among=[])
    with pytest.raises(ValueError, match="k must be"):
        bandit.rank(4)


def test_among_may_differ_by_row():
    bandit, among = linear(["a", "b", "c"]), [["a"], {"b", "c"}, ("c",)] * 3000
    context = np.ones((len(among), 2))
    for choices in (bandit.choose(context, among=among), bandit.choose([1, 1], among=among)):
        assert all(arm in allowed for arm, allowed in zip(choices, among, strict=True))
    assert bandit.decide(context[:3], among=among[:3]).propensity[[0, 2]].tolist() == [1, 1]
    with pytest.raises(ValueError, match="no arm to choose in row 1"):
        bandit.choose(context[:2], among=[["a"], []])
    with pytest.raises(ValueError, match="context has 2, among has 3"):
        bandit.choose(context[:2], among=among[:3])


def test_thompsons_probabilities():
    chances = clicks({"a": {"a": 2}, "b": {}}).probabilities()
    assert chances.to_dict() == pytest.approx({"a": 2 / 3, "b": 1 / 3}, abs=0.014)


@pytest.mark.parametrize("policy", [bb.Thompson(), bb.EpsilonGreedy(0.3)])
def test_a_propensity_is_the_chance_of_the_draw(policy):
    bandit = clicks(policy=policy)
    bandit.update([0, 1, 2], [50, 55, 0], trials=100)
    arm, propensity = bandit.decide(n=200_000)
    chances = dict(zip(arm, propensity, strict=True))
    assert len(chances) == 3, "even a hopeless arm keeps a chance"
    assert_frequencies(arm, chances)
    # Each call estimates anew, and inverse propensities must still average to the number of arms.
    inverses = [1 / bandit.decide(among=[0, 1]).propensity for _ in range(300)]
    assert np.mean(inverses) == pytest.approx(2, abs=4 * stats.sem(inverses))


@pytest.mark.parametrize("policy", [bb.Thompson(), bb.EpsilonGreedy(0)])
def test_a_floor_gives_every_arm_its_share(policy):
    bandit = clicks(policy=policy, floor=0.1)
    bandit.update([0, 1, 2], [0, 100, 0], trials=100)
    shares = {0: 0.1, 1: 0.8, 2: 0.1}
    assert bandit.probabilities().to_dict() == pytest.approx(shares)
    assert_frequencies(bandit.choose(n=5000), shares)
    assert_frequencies(bandit.decide(n=5000).arm, shares)
    with pytest.raises(ValueError, match="adds up to over 1"):
        clicks(11, floor=0.1)


def test_rank_orders_by_value_and_breaks_ties_at_random():
    bandit = clicks(["a", "b", "c"])
    bandit.update(["a", "b", "c"], [500, 100, 900], trials=1000)
    assert bandit.rank(3) == ["c", "a", "b"]
    ranks = linear(policy=bb.EpsilonGreedy(0)).rank(2, np.ones((900, 2)))
    assert (ranks[:, 0] != ranks[:, 1]).all()
    assert_frequencies(ranks[:, 1], EVEN)


def test_no_rows_give_no_decisions():
    assert clicks().choose(n=0).shape == linear().decide(np.zeros((0, 2))).arm.shape == (0,)


def test_looking_does_not_change_a_seeded_stream():
    quiet, watched = clicks(), clicks()
    for step in range(30):
        watched.summary(), watched.should_stop(0.1), watched.probabilities()
        arm = quiet.choose()
        assert arm == watched.choose()
        quiet.update(arm, step % 2), watched.update(arm, step % 2)


def test_a_seed_does_not_repeat_numpys_stream_of_the_same_seed():
    bandit = bb.Bandit(1, bb.models.gaussian_known_sigma, prior=dict(mean=0, sd=1, sigma=1), seed=3)
    assert (
        stats.pearsonr(bandit.draws(200)[:, 0], np.random.default_rng(3).normal(size=200)).pvalue
        > ALARM
    )


def test_stopping_waits_for_a_small_loss_and_for_finite_moments():
    bandit = clicks(2)
    assert not bandit.should_stop(0.01)
    bandit.update([0, 1], [400, 500], trials=1000)
    assert bandit.should_stop(1e-4)
    heavy = bb.Bandit(2, bb.models.gamma_exponential, prior={"shape": 1, "rate": 1}, seed=0)
    heavy.update(0, 1e6, weight=100)
    assert not heavy.should_stop(1e6)
    assert heavy.summary().loc[1, "median"] == pytest.approx(1 / np.log(2))


@pytest.mark.parametrize(
    "mask",
    [[False, False, True], [0, 0, 1], np.eye(3), {0: False, 2: True}, [{0: False, 2: True}]],
)
def test_a_mask_is_not_taken_for_labels(mask):
    bandit = bb.Bandit(3, bb.models.beta_bernoulli, seed=0)
    with pytest.raises(ValueError, match="labels of the allowed arms"):
        bandit.choose(among=mask)
    assert set(bandit.choose(n=99, among={0: "in stock", 1: "in stock"})) == {0, 1}
