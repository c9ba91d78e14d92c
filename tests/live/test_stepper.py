"""Single steps against batches, and decisions that cost what their candidates cost."""

import numpy as np
import pytest
from routes import clicks

import bayesbandit as bb
from bayesbandit.live import stepper

POLICIES = [
    bb.Greedy(),
    bb.EpsilonGreedy(0.3),
    bb.EpsilonFirst(70),
    bb.DecayingEpsilon(5),
    bb.UCB(),
    bb.KLUCB(),
    bb.BayesUCB(),
    bb.Softmax(0.1),
    bb.Thompson(),
    bb.TopTwoThompson(),
    bb.Gittins(0.9),
]


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)
def test_single_steps_decide_as_a_batch_of_the_same_rows_does(policy, monkeypatch):
    monkeypatch.setattr(stepper, "MAX_PENDING", 25)
    single, batch = (clicks(4, policy=policy) for _ in range(2))
    rng, arms, rewards = np.random.default_rng(0), [], []
    for step in range(80):
        if step == 40:
            single.remove_arm(1), batch.remove_arm(1)
        arms.append(single.choose())
        rewards.append(int(rng.random() < 0.3 + 0.1 * arms[-1]))
        single.update(arms[-1], rewards[-1])
    batch.update(arms, rewards)
    columns = ["n", "mean", "sd"]
    assert single.summary()[columns].equals(batch.summary()[columns])

    n = 1000
    shares = np.bincount([single.choose() for _ in range(n)], minlength=4) / n
    assert shares[1] == 0
    expected = batch.probabilities().to_numpy()
    assert shares[[0, 2, 3]] == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(n))


def watching(base):
    class Watching(base):
        def scores(self, view):
            seen.append((len(view.values.mean), view.mask))
            return view.values.mean

    return Watching, (seen := [])


@pytest.mark.parametrize("base", [bb.Policy, bb.Greedy])
def test_a_users_policy_sees_every_arm_and_a_mask(base):
    policy, seen = watching(base)
    bandit = clicks(100, policy=policy())
    bandit.update([3, 7, 50], [0, 1, 1])
    bandit.remove_arm(50)
    assert bandit.choose(among=[3, 7]) == bandit.choose() == 7
    assert [(rows, np.count_nonzero(mask)) for rows, mask in seen] == [(100, 2), (100, 99)]


@pytest.mark.parametrize("route", ["conjugate", "smc"])
def test_a_policy_for_which_candidates_suffice_sees_only_those(route):
    policy, seen = watching(bb.Policy)
    policy.candidates_suffice = True
    bandit = clicks(100, route, policy=policy())
    bandit.update([3, 7], [10, 90], trials=100)
    assert bandit.choose(among=[7, 3, 60]) == 7
    assert seen == [(3, None)]
