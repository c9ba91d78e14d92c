"""Regrets that plain float64 code, written apart from this library, has computed."""

import math

import numpy as np
import pytest

import bayesbandit as bb

ARMS, STEPS = 10, 1000
AGREEMENT = 4  # combined standard errors
AVERAGE = {"model": bb.Average()}
GAUSSIAN = {"model": bb.models.gaussian_known_sigma, "prior": {"mean": 0, "sd": 1, "sigma": 1}}
BETA = {"model": bb.models.beta_bernoulli}


def simulate(env, model, policy, runs):
    bandit = bb.Bandit(ARMS, policy=policy, **model)
    return bb.simulate(env, {"it": bandit}, steps=STEPS, runs=runs, seed=1)


def assert_regret(result, regret, error):
    found = result.summary().loc["it"]
    assert abs(found.regret - regret) < AGREEMENT * math.hypot(error, found.regret_se)


@pytest.mark.parametrize(
    ("model", "policy", "regret", "error", "late_optimal"),
    [
        (AVERAGE, bb.EpsilonGreedy(0), 516.5, 4.1, 0.361),
        (AVERAGE, bb.EpsilonGreedy(0.01), 342.6, 3.0, 0.590),
        (AVERAGE, bb.EpsilonGreedy(0.1), 233.8, 0.9, 0.797),
        ({"model": bb.Average(step_size=0.1, initial=5)}, bb.EpsilonGreedy(0), 241.8, 0.3, 0.853),
        (AVERAGE, bb.UCB(2), 148.3, 0.2, 0.852),
        (GAUSSIAN, bb.Thompson(), 69.2, 0.2, 0.917),
    ],
)
def test_the_ten_armed_testbed(model, policy, regret, error, late_optimal):
    result = simulate(bb.envs.Testbed(ARMS), model, policy, runs=10_000)
    assert_regret(result, regret, error)
    # The reference has at least as many runs, and a mean over steps varies less than one step.
    late = result.data.sel(bandit="it", step=slice(901, None))
    assert abs(late.optimal.mean() - late_optimal) < AGREEMENT * 2**0.5 * late.optimal_se.mean()


@pytest.mark.parametrize(
    ("model", "policy", "regret", "error", "runs"),
    [
        (AVERAGE, bb.UCB(math.sqrt(2)), 130.0, 0.2, 10_000),
        (BETA, bb.Thompson(), 28.2, 0.1, 10_000),
        (BETA, bb.BayesUCB(), 22.9, 0.3, 2000),
        (BETA, bb.BayesUCB(c=2), 19.3, 0.2, 10_000),
    ],
)
def test_ten_bernoulli_arms(model, policy, regret, error, runs):
    env = bb.envs.Bernoulli(np.random.default_rng(0).random((runs, ARMS)))
    assert_regret(simulate(env, model, policy, runs), regret, error)
