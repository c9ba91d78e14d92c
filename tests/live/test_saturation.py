"""The built-in `logistic` refuses rows on which its prior allows only rates of 0 and 1."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import bayesbandit as bb
from bayesbandit.errors import RowError

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"age": RNG.uniform(18, 80, 400), "income": RNG.lognormal(10.8, 0.5, 400)})
RAW = [[0.1, 0.2], [40, 52_000]]


def logistic(arms=2, model=bb.models.logistic, **options):
    return bb.Bandit(arms, model, seed=0, **({"n_features": ["age", "income"]} | options))


@pytest.mark.parametrize(
    "call",
    [
        lambda bandit: bandit.choose(RAW),
        lambda bandit: bandit.decide(RAW),
        lambda bandit: bandit.rank(2, RAW),
        lambda bandit: bandit.probabilities(RAW),
        lambda bandit: bandit.update(0, 1, RAW),
        lambda bandit: bb.evaluate(bandit, [0, 1], [0, 1], [0.5, 0.5], RAW),
    ],
)
def test_a_raw_row_is_refused_with_its_feature_and_the_remedies(call):
    bandit = logistic()
    with pytest.raises(RowError, match=r"row 1 .* 5.2e\+04.*'income'.*features=.*weight_scale"):
        call(bandit)
    assert bandit.summary(RAW[1])["n"].sum() == 0  # reports show what the prior does there


@pytest.mark.parametrize(
    "build",
    [
        lambda scale: logistic(prior={"weight_scale": scale}),
        lambda scale: logistic({"a": {"weight_scale": scale / 9}, "b": {"weight_scale": scale}}),
        lambda scale: logistic(model=functools.partial(bb.models.logistic, weight_scale=scale)),
    ],
)
def test_the_bound_is_on_the_sd_of_the_whole_logit(build):
    bandit = build(np.array([3.0, 0.5]))
    bandit.choose([10, -79.8])  # √(2² + 30² + 39.9²) is 49.96
    with pytest.raises(RowError, match=r"'income', which the model sees as -80\. Past 50"):
        bandit.choose([10, -80])


def test_compiled_code_refuses_too():
    bandit, key = logistic(), jax.random.key(0)
    with pytest.raises(ValueError, match=r"a row of the environment.*'income'"):
        bb.simulate(
            bb.envs.Classification(PEOPLE, PEOPLE["age"] > 50), {"b": bandit}, steps=9, runs=2
        )
    start = bandit.agent().init(key)
    for row, fails in zip(RAW, [False, True], strict=True):
        state, _ = start.checked(bb.Rows(np.zeros(1, int), np.ones(1, "f4"), np.c_[row]))
        assert state.posterior.failed.item() is fails


def test_your_own_model_is_never_refused():
    def own(context, reward=None):
        bb.models.logistic(context, reward)

    assert logistic(model=own).choose(RAW[1]) in (0, 1)


def test_an_outlier_of_the_sample_passes_and_other_units_do_not():
    spend = pd.DataFrame({"spend": [*np.linspace(1, 9, 9999), 1e4], "visits": np.arange(10_000)})
    bandit = logistic(n_features=None, features=spend)
    assert bandit.features.encode(spend).max() > 90
    bandit.choose(spend[-3:])
    row = {"spend": 5, "visits": 10**6}
    with pytest.raises(RowError, match=r"'visits'.*a sample of rows like this one"):
        bandit.choose(row)
    logistic(n_features=None, features=pd.concat([spend, pd.DataFrame([row])])).choose(row)


@pytest.mark.parametrize(
    "options",
    [
        {"n_features": None, "features": PEOPLE},
        {"prior": {"weight_scale": [1 / 50, 1 / 50_000]}},
        # A regression does not saturate, so it needs no remedy.
        {"model": bb.models.linear, "prior": {"mean": 0.2, "scale": 0.4}},
    ],
    ids=["features", "weight_scale", "linear"],
)
def test_each_remedy_finds_the_better_arm_after_it_has_failed(options):
    bandit, rng, pulls = logistic(**options), np.random.default_rng(1), []
    bandit.update([0, 1], [1, 0], PEOPLE[:2])
    for row in PEOPLE.to_dict("records"):
        pulls.append(bandit.choose(row))
        bandit.update(pulls[-1], rng.random() < (0.1, 0.4)[pulls[-1]], row)
    assert np.mean(pulls[200:]) > 0.8
