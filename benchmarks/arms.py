"""Time `add_arm` beside bayesianbandits, while a catalogue grows from 10 arms to 20,000.

taskset -c 0 python benchmarks/arms.py
"""

import time

import bayesianbandits as bbs
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesbandit as bb

FIRST, LAST, FEATURES = 10, 20_000, 8
ITEMS = np.random.default_rng(0).normal(size=(LAST, FEATURES))


def shared_weights(arm, item, reward=None):
    weights = numpyro.sample("weights", dist.Normal(0, 1).expand([FEATURES]).to_event(1))
    numpyro.sample("reward", dist.Normal(item[arm] @ weights, 1), obs=reward)


def beta_hierarchy(arm, n_arms, reward=None):
    mean = numpyro.sample("mean", dist.Beta(2, 20))
    size = numpyro.sample("size", dist.LogNormal(4, 1))
    rate = numpyro.sample("rate", dist.Beta(mean * size, (1 - mean) * size).expand([n_arms]))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def grown(add):
    """Return the mean seconds that it takes to add an arm."""
    start = time.perf_counter()
    for label in range(FIRST, LAST):
        add(label)
    return (time.perf_counter() - start) / (LAST - FIRST)


def ours(model, settings=lambda label: {}):
    bandit = bb.Bandit({label: settings(label) for label in range(FIRST)}, model, seed=0)
    bandit.update([0, 1], [0, 1])
    seconds = grown(lambda label: bandit.add_arm(label, **settings(label)))
    assert bandit.choose(among=[LAST - 1]) == LAST - 1
    return seconds


def peer_with_a_learner_for_each_arm():
    def arm(label):
        return bbs.Arm(label, learner=bbs.DirichletClassifier({1: 1.0, 0: 1.0}))

    agent = bbs.Agent([arm(label) for label in range(FIRST)], bbs.ThompsonSampling())
    return grown(lambda label: agent.add_arm(arm(label)))


def peer_with_one_learner():
    agent = bbs.LipschitzContextualAgent(
        [bbs.Arm(label) for label in range(FIRST)],
        bbs.ThompsonSampling(),
        bbs.ArmColumnFeaturizer(),
        bbs.NormalRegressor(1, 1),
    )
    return grown(lambda label: agent.add_arm(bbs.Arm(label)))


def main():
    theirs = min(peer_with_a_learner_for_each_arm(), peer_with_one_learner())
    for title, mine in {
        "independent arms": ours(bb.models.beta_bernoulli),
        "independent arms with priors of their own": ours(
            bb.models.beta_bernoulli, lambda label: {"a": 1 + label / LAST}
        ),
        "shared weights": ours(shared_weights, lambda label: {"item": ITEMS[label]}),
        "a Beta hierarchy": ours(beta_hierarchy),
    }.items():
        print(
            f"add_arm, {title}: {theirs / mine:.2f}x (target 2x); "
            f"µs: ours {mine * 1e6:,.0f}, bayesianbandits {theirs * 1e6:,.0f}"
        )


if __name__ == "__main__":
    main()
