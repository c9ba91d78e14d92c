"""Numbers are data: only a new structure compiles, and compiled code does not pile up."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from routes import every_route

import bayesbandit as bb
from bayesbandit.model.structure import KEPT_UNUSED
from bayesbandit.numerics import compiling

MAPS = Path("/proc/self/maps")


def shop(fee):
    def model(reward=None, a=1.0, price=1.0):
        rate = numpyro.sample("rate", dist.Beta(a, 9.0))
        numpyro.deterministic("value", price * rate**2 - fee)
        numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)

    return model


def use(bandit):
    """Go through every call that may compile, with enough rows to need a new fit."""
    first, second = bandit.arms[:2]
    bandit.update([first, second], [300, 100], trials=1000)
    bandit.update(bandit.choose(), 1)
    bandit.summary()


def shops(route, a, fee, prices):
    arms = {f"item {price}": {"price": price} for price in prices}
    return bb.Bandit(arms, shop(fee), prior={"a": a}, inference=route, seed=0)


@every_route
def test_new_priors_prices_and_catalogues_compile_nothing(route, compilations):
    use(shops(route, 2.0, 0.25, [3.0, 4.0, 5.0]))
    compilations.clear()
    use(other := shops(route, 7.0, 3.5, [60.0, 80.0, 90.0]))
    assert compilations == []
    assert other.summary()["mean"].iloc[0] == pytest.approx(60 * (307 / 1016) ** 2 - 3.5, abs=0.2)


def test_a_simulation_with_new_numbers_compiles_nothing(compilations):
    for route in ("conjugate", "smc"):
        for a, rates in ((2.0, [0.1, 0.3]), (5.0, [0.6, 0.2])):
            compilations.clear()
            bandit = shops(route, a, a / 7, [a + 1, a + 2])
            bb.simulate(bb.envs.Bernoulli(rates), {"b": bandit}, steps=10, runs=4, seed=0)
        assert compilations == []


@pytest.mark.parametrize("arms", [3, 200])
def test_a_simulation_follows_what_the_users_own_code_reads(arms, compilations):
    class Favouring(bb.Policy):
        scale: float = 1.0

        def scores(self, view):
            return self.scale * view.xp.asarray(bonus)

    class Steady(bb.Environment):
        def problem(self, rng):
            return pay + 0 * rng.uniform(arms)

        def reward(self, problem, arm, rng):
            return bb.envs.pick(problem, arm)

    def played(scale=1.0):
        bandits = {"b": bb.Bandit(arms, bb.Average(), policy=Favouring(scale))}
        result = bb.simulate(Steady(), bandits, steps=3, runs=2, seed=0)
        return result.data["pulls"].values.argmax(), result.summary()["reward"].item()

    for favourite, pay in ((1, 0.25), (2, 0.25), (2, 0.75)):
        bonus = np.eye(arms)[:, [favourite]]
        assert played() == (favourite, pay)
    compilations.clear()
    assert played(scale=7.0) == (2, 0.75)
    assert compilations == []


def pooled(arm, n_arms, reward=None):
    centre = numpyro.sample("centre", dist.Beta(2, 6))
    rate = numpyro.sample("rate", dist.Beta(9 * centre, 9 * (1 - centre)).expand([n_arms]))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def non_centred(arm, n_arms, reward=None):
    centre = numpyro.sample("centre", dist.Normal(0, 1))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([n_arms]))
    numpyro.sample("reward", dist.Bernoulli(logits=centre + 0.5 * z[arm]), obs=reward)


@pytest.mark.parametrize("model", [shop(0.25), pooled, non_centred], ids=lambda f: f.__name__)
def test_a_new_arm_compiles_only_when_the_table_grows(model, compilations):
    bandit = bb.Bandit(12, model, inference="smc", seed=0)
    for arm in range(12, 18):  # the first makes room for 19 or more
        if arm == 14:
            compilations.clear()
            fits = bandit.state.posterior.saved()["fits"].sum()
        bandit.add_arm(arm)
        bandit.update(np.arange(arm + 1), 4**arm // 4**12, trials=1500)
        bandit.choose()
    assert bandit.state.posterior.saved()["fits"].sum() > fits
    assert compilations == []


@pytest.mark.skipif(not MAPS.exists(), reason="memory maps are counted on Linux")
@pytest.mark.parametrize("rounds", [60, pytest.param(2000, marks=pytest.mark.slow)])
def test_arms_that_come_and_go_leave_compiled_code_bounded(rounds, compilations):
    def amounts(reward=None):
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        numpyro.sample(
            "reward", dist.Normal(mu, numpyro.sample("sd", dist.HalfNormal(2))), obs=reward
        )

    bandit, rng = bb.Bandit(3, amounts, inference="smc", seed=0), np.random.default_rng(0)
    for arm in range(3, 3 + rounds):
        if arm == 13:
            compilations.clear()
            maps = len(MAPS.read_text().splitlines())
        bandit.add_arm(arm)
        bandit.update(arm, rng.normal(1, 1, 6))
        bandit.remove_arm(arm - 3)
        bandit.choose()
    assert compilations == []
    assert len(MAPS.read_text().splitlines()) - maps < 200  # one compiled fit takes over 300


def test_compiled_code_ends_with_its_structure():
    def power(exponent):
        def model(reward=None):
            rate = numpyro.sample("rate", dist.Beta(1, 1))
            numpyro.deterministic("value", rate**exponent)  # a whole exponent is structure
            numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)

        return model

    bandit = bb.Bandit(2, power(31), inference="smc")
    code = [weakref.ref(x) for x in bandit.model.structure.executables]
    assert code
    del bandit
    for exponent in range(32, 32 + KEPT_UNUSED):
        bb.Bandit(2, power(exponent))
    gc.collect()
    assert all(reference() is None for reference in code)


def test_the_least_recently_used_code_is_dropped(monkeypatch, compilations):
    monkeypatch.setattr(compiling, "_recent", type(compiling._recent)())
    monkeypatch.setattr(compiling, "MAX_EXECUTABLES", 2)
    doubled, made = compiling.compiled()(lambda x: 2 * x), []
    for size in (1, 2, 1, 3, 1, 2):
        compilations.clear()
        assert doubled(np.ones(size)).tolist() == [2] * size
        made.append(len(compilations))
    assert made == [1, 1, 0, 1, 0, 1]


@pytest.mark.parametrize("route", ["conjugate", pytest.param("smc", marks=pytest.mark.slow)])
def test_strict_promotion_changes_nothing(route):
    def run():
        bandit = shops(route, 2.0, 0.25, [3, 4])
        use(bandit)
        agent, key = bandit.agent(steps=2), jax.random.key(0)
        state = agent.update(agent.init(key), key, 0, 1)
        result = bb.simulate(bb.envs.Bernoulli([0.2, 0.7]), {"b": bandit}, steps=7, runs=3, seed=0)
        return agent.choose(state, key), result.summary().to_dict()

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        strict = run()
    np.testing.assert_equal(strict, run())


def test_a_platform_that_is_missing_is_named_and_the_model_is_not_blamed():
    program = (
        "import jax, bayesbandit as bb\n"
        "jax.config.update('jax_platforms', 'no_such_platform')\n"
        "bb.Bandit(2, bb.models.beta_bernoulli, inference='smc')"
    )
    stderr = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    last = stderr.splitlines()[-1]
    assert last.startswith("RuntimeError")
    assert "numpyro.set_platform" in last
