"""At most 5% of sound bandits, whose own policy collected their rows, are not ok."""

import numpy as np
import pytest
from gallery import gallery_model

import bayesbandit as bb
from bayesbandit.bandit import _bandit_of
from bayesbandit.live.stream import Stream

pytestmark = pytest.mark.slow


def clicks(rates):
    return lambda rng, arm: rng.random(len(arm)) < rates[arm]


def normal(means, sds=1.0):
    return lambda rng, arm: rng.normal(means[arm], np.broadcast_to(sds, means.shape)[arm])


def counts(rates):
    return lambda rng, arm: rng.poisson(rates[arm])


def unknown_sigma(rng, arms):
    sds = rng.gamma(2, size=arms) ** -0.5
    return normal(rng.normal(0, sds * 10**0.5), sds)


# The truth is drawn from the prior, or lies in a corner of a rough one.
CASES = {
    "clicks": (bb.models.beta_bernoulli, {}, lambda rng, k: clicks(rng.random(k))),
    "rare clicks": (bb.models.beta_bernoulli, {}, lambda rng, k: clicks(rng.uniform(0, 0.06, k))),
    "close means": (
        bb.models.gaussian_known_sigma,
        {"mean": 0, "sd": 0.2, "sigma": 1},
        lambda rng, k: normal(rng.normal(0, 0.2, k)),
    ),
    "unknown sigma": (bb.models.gaussian, {"mean": 0, "scale": 1}, unknown_sigma),
    "counts": (
        bb.models.gamma_poisson,
        {"shape": 2, "rate": 1},
        lambda rng, k: counts(rng.gamma(2, size=k)),
    ),
}


def alarms(start, truth, runs, steps, batches):
    count = 0
    for run in range(runs):
        rng = np.random.default_rng(run)
        bandit, pull = _bandit_of(start._now, Stream(run)), truth(rng, len(start.arms))
        for _ in range(batches):
            arm = bandit.choose(n=steps // batches)
            bandit.update(arm, pull(rng, arm))
        count += not bandit.diagnose().ok
    return count


@pytest.mark.parametrize(("arms", "runs", "steps"), [(3, 120, 1000), (200, 80, 4000)])
@pytest.mark.parametrize("case", CASES)
def test_conjugate_models(case, arms, runs, steps):
    model, prior, truth = CASES[case]
    count = alarms(bb.Bandit(arms, model, prior=prior), truth, runs, steps, 100)
    print(f"{case}, {arms} arms: {count} of {runs}")
    assert count <= 0.05 * runs


def test_a_regression():
    start = bb.Bandit(3, bb.models.linear, prior={"mean": 0, "scale": 1}, n_features=4)
    count = 0
    for run in range(100):
        rng, bandit = np.random.default_rng(run), _bandit_of(start._now, Stream(run))
        weights = rng.normal(size=(3, 4))
        for context in rng.normal(size=(50, 20, 4)):
            arm = bandit.choose(context)
            bandit.update(arm, rng.normal((weights[arm] * context).sum(1)), context)
        count += not bandit.diagnose().ok
    print(f"linear, 3 arms: {count} of 100")
    assert count <= 5


def test_particles():
    start = bb.Bandit(3, gallery_model("gaussian_independent"), seed=0)
    count = alarms(start, lambda rng, k: normal(rng.normal(0, 0.3, k)), 60, 600, 10)
    print(f"smc, 3 arms: {count} of 60")
    assert count <= 0.05 * 60
