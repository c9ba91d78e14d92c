"""Adding and removing arms, and merging what workers have learned."""

import copy

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from gallery import gallery_model
from numpyro import deterministic, plate, sample
from numpyro import distributions as dist
from routes import amounts, clicks, every_route, linear

import bayesbandit as bb

EXACT = ["n", "mean", "sd"]


@every_route
def test_a_removed_arm_keeps_late_rewards_and_leaves_the_others_alone(route):
    bandit = clicks(["a", "b", "c"], route)
    bandit.update(["a", "b", "c"], [20, 90, 50], trials=100)
    bandit.remove_arm("b")
    bandit.add_arm("d", a=1, b=9)
    bandit.update(["b", "a"], [1, 0])
    assert bandit.arms == ["a", "c", "d"]
    assert "b" not in {*bandit.choose(n=300), bandit.choose(), bandit.choose(among=["b", "d"])}
    assert bandit.draws(5).shape == (5, 3)
    bandit.add_arm("b")
    table = bandit.summary()
    assert table["n"].to_dict() == {"a": 101, "b": 101, "c": 100, "d": 0}
    errors = (table["mean"] - [21 / 103, 92 / 103, 51 / 102, 0.1]) / table["sd"]
    assert abs(errors).max() < (1e-9 if route == "conjugate" else 0.25)


def test_a_removed_arm_is_left_out_of_a_simulation():
    bandit = clicks(3)
    bandit.update(1, 1000, trials=1000)
    bandit.remove_arm(1)
    result = bb.simulate(bb.envs.Bernoulli([0.1, 0.9]), {"b": bandit}, steps=200, runs=20, seed=0)
    assert result.summary().loc["b", "optimal"] > 0.9


def test_impossible_changes_are_refused():
    bandit = clicks(["a", "b"])
    bandit.remove_arm("a")
    for change, label, message in [
        (bandit.add_arm, "b", "already"),
        (bandit.remove_arm, "a", "already"),
        (bandit.remove_arm, "b", "last arm"),
        (bandit.remove_arm, "z", "no arm 'z'"),
    ]:
        with pytest.raises(ValueError, match=message):
            change(label)
    assert bandit.arms == ["b"]


def shared_slope(reward, context, arm, n_arms):
    sigma = sample("tau", dist.Gamma(3.0, 2.0)) ** -0.5
    with plate("arms", n_arms):
        own = sample("own", dist.Normal(0.0, sigma).expand([2]).to_event(1))
    shared = sample("shared", dist.Normal(1.0, sigma))
    sample("y", dist.Normal((context * own[arm]).sum(-1) + shared, sigma), obs=reward)


def profit(reward, price=1.0):
    rate = sample("rate", dist.Beta(1, 1))
    deterministic("value", price * rate)
    sample("y", dist.Bernoulli(rate), obs=reward)


def stars(arms):
    return bb.Bandit(arms, bb.models.dirichlet_categorical, prior={"concentration": [1, 2, 3]})


MAKERS = {
    "clicks": clicks,
    "amounts": amounts,
    "linear": linear,
    "stars": stars,
    "shared": lambda arms: bb.Bandit(arms, shared_slope, n_features=2),
    "average": lambda arms: bb.Bandit(arms, bb.Average(), policy=bb.UCB()),
}


def rows_for(bandit, seed, n=30):
    rng = np.random.default_rng(seed)
    context = rng.normal(size=(n, 2)) if bandit.n_features else None
    return rng.integers(3, size=n), rng.integers(2, size=n), context


def assert_same_posterior(first, second):
    context = [0.5, -2] if first.n_features else None
    tables = (bandit.summary(context)[EXACT] for bandit in (first, second))
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)


@pytest.mark.parametrize("name", MAKERS)
def test_adding_an_arm_equals_having_had_it(name):
    late, early = MAKERS[name](3), MAKERS[name](4)
    for bandit in (late, early):
        bandit.update(*rows_for(bandit, 0))
    late.add_arm(3)
    assert_same_posterior(late, early)


def test_a_new_arm_may_be_the_first_with_a_value_of_its_own():
    bandit = bb.Bandit(1, profit)
    bandit.update(0, 1)
    bandit.add_arm(1, price=10)
    assert bandit.summary()["mean"].tolist() == pytest.approx([2 / 3, 5])


def test_an_arm_that_changes_the_others_features_is_refused():
    def centred(reward, arm, price):
        slope = sample("slope", dist.Normal())
        sample("y", dist.Normal(slope * (price - jnp.mean(price))[arm]), obs=reward)

    bandit = bb.Bandit({0: {"price": 1.0}, 1: {"price": 2.0}}, centred)
    bandit.update(0, 1.0)
    with pytest.raises(ValueError, match="new features"):
        bandit.add_arm(2, price=9.0)


def test_a_new_arm_in_a_hierarchy_starts_from_what_the_others_taught():
    bandit = bb.Bandit(4, gallery_model("hierarchical_clicks"), seed=0)
    bandit.update(range(4), [395, 400, 410, 405], trials=1000)
    bandit.add_arm("new")
    table = bandit.summary()
    assert table.loc["new", "median"] == pytest.approx(0.4, abs=0.02)
    assert table.loc["new", "sd"] > table.loc[0, "sd"]


@pytest.mark.parametrize("name", MAKERS)
def test_merging_workers_equals_learning_everything(name):
    base = MAKERS[name](3)
    base.update(*rows_for(base, 0))
    merged, whole = copy.deepcopy(base), copy.deepcopy(base)
    for seed in (1, 2, 3):
        worker = copy.deepcopy(base)
        for bandit in (worker, whole):
            bandit.update(*rows_for(base, seed))
        merged.merge(worker, base=base)
    assert_same_posterior(merged, whole)
    assert merged.state.seen == 120


@every_route
def test_merging_on_every_route(route):
    base = clicks(2, route)
    base.update([0, 1], [10, 20], trials=100)
    first, second = copy.deepcopy(base), copy.deepcopy(base)
    first.update(0, 80, trials=100)
    second.update([0, 1], [5, 70], trials=100)
    first.merge(second, base=base)
    table = first.summary()
    assert table["n"].tolist() == [300, 200]
    assert (abs(table["mean"] - [96 / 302, 91 / 202]) < 0.25 * table["sd"]).all()


def stepped():
    return bb.Bandit(3, bb.Average(0.1), policy=bb.UCB())


@pytest.mark.parametrize(
    ("mine", "theirs", "message"),
    [
        (lambda: clicks(decay=0.9), None, "decay"),
        (stepped, None, "step_size"),
        (lambda: clicks(policy=bb.Gradient(0.1)), None, "Gradient"),
        (clicks, lambda: clicks(4), "other arms"),
        (clicks, lambda: clicks(prior={"a": 2}), "other prior"),
        (clicks, amounts, "another model"),
    ],
)
def test_what_cannot_be_merged_is_refused(mine, theirs, message):
    with pytest.raises(ValueError, match=message):
        mine().merge((theirs or mine)(), base=mine())


def test_a_base_that_is_no_ancestor_is_refused():
    base = clicks()
    base.update(0, 1)
    with pytest.raises(ValueError, match="ancestor"):
        clicks().merge(clicks(), base=base)
