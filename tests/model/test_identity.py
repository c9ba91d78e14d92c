"""A model is what it computed when the bandit was built: no other model, and nothing later."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam

import bayesbandit as bb


def means(bandit, context=None):
    return bandit.summary(context)["mean"].to_numpy()


def priced(table):
    def shop(arm, n_arms, reward=None):
        rate = numpyro.sample("rate", dist.Beta(1, 3).expand([n_arms]))
        numpyro.deterministic("value", jnp.asarray(table)[arm] * rate[arm])
        numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)

    return shop


@pytest.mark.parametrize("size", [3, 500])
def test_models_that_differ_in_one_entry_of_a_table_keep_their_own(size):
    tables = np.ones((2, size))
    tables[0, 0] = tables[1, -1] = 40
    bandits = [bb.Bandit(size, priced(table)) for table in tables]
    for table, bandit in zip(tables, bandits, strict=True):
        assert means(bandit) == pytest.approx(table / 4)
        assert jax.jit(bandit.agent().init)(jax.random.key(0)) is not None
        assert np.bincount(bandit.choose(n=200)).argmax() == table.argmax()


def test_models_that_differ_in_a_callback_keep_their_own():
    def calling(factor):
        def model(reward=None):
            rate = numpyro.sample("rate", dist.Beta(1, 3))
            value = jax.pure_callback(
                lambda x: factor * x,
                jax.ShapeDtypeStruct(rate.shape, rate.dtype),
                rate,
                vmap_method="expand_dims",
            )
            numpyro.deterministic("value", value)
            numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)

        return model

    for factor in (4, -40):
        # The sd of Beta(1, 3) is 0.77 of its mean, and a summary has thousands of draws.
        assert means(bb.Bandit(1, calling(factor), seed=0)) == pytest.approx(factor / 4, rel=0.05)


FEE = 1.0


def fee():
    return FEE


@pytest.mark.parametrize("route", ["conjugate", "smc"])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: handlers.scope(f, "shop")])
def test_nothing_that_changes_later_reaches_a_model(route, wrap, monkeypatch):
    terms, table = types.SimpleNamespace(share=2.0), np.array([3.0])

    def model(reward=None, a=1.0):
        def net(rate):
            return fee() * terms.share * table[0] * rate

        rate = numpyro.sample("rate", dist.Beta(a, 1))
        numpyro.deterministic("value", net(rate))
        numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)

    bandit = bb.Bandit({"first": {"a": 1.0}}, wrap(model), inference=route, seed=0)
    monkeypatch.setitem(globals(), "FEE", 50.0)
    terms.share, table[0] = -1.0, 900.0
    bandit.add_arm("same")
    bandit.add_arm("other", a=3.0)
    assert means(copy.deepcopy(bandit)) == pytest.approx([3, 3, 4.5], rel=0.04)


def click_with_fee(reward=None):
    rate = numpyro.sample("rate", dist.Beta(1, 1))
    numpyro.deterministic("value", fee() * rate)
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


def test_a_pickle_holds_the_model_as_it_was_read(monkeypatch):
    pickled = pickle.dumps(bb.Bandit(2, click_with_fee))
    gc.collect()
    monkeypatch.setitem(globals(), "FEE", 50.0)
    assert means(pickle.loads(pickled)) == pytest.approx([0.5, 0.5])


def test_a_pickle_opens_under_any_hash_seed(tmp_path):
    def run(seed, program):
        command = [sys.executable, "-c", f"import pickle, bayesbandit as bb; {program}"]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)

    path = str(tmp_path / "pickled")
    run("0", f"pickle.dump(bb.Bandit(2, bb.models.beta_bernoulli), open({path!r}, 'wb'))")
    for seed in "12":
        run(seed, f"assert pickle.load(open({path!r}, 'rb')).arms == [0, 1]")


def test_a_model_that_must_be_read_again_is_refused_if_it_has_changed():
    terms = types.SimpleNamespace(sd=1.0)

    def walk(arm, n_arms, reward=None):
        steps = numpyro.sample("steps", dist.Normal(0, terms.sd).expand([n_arms]))
        numpyro.sample("reward", dist.Normal(jnp.cumsum(steps)[arm], 1), obs=reward)

    bandit = bb.Bandit(2, walk)
    bandit.add_arm(2)
    assert bandit.summary()["sd"].to_numpy() == pytest.approx(np.sqrt([1, 2, 3]))
    terms.sd = 5.0
    with pytest.raises(bb.ModelError, match="changed"):
        bandit.add_arm(3)
    assert bandit.arms == [0, 1, 2]


@pytest.mark.parametrize(
    "is_number", [np.isscalar, lambda x: isinstance(x, float), lambda x: str(x) == "50.0"]
)
def test_a_model_may_ask_what_type_a_shared_setting_has(is_number):
    def model(reward=None, centre=0.0):
        mu = numpyro.sample("mu", dist.Normal(centre if is_number(centre) else centre / 2, 1))
        numpyro.sample("reward", dist.Normal(mu, 1), obs=reward)

    assert means(bb.Bandit(2, model, prior={"centre": 50.0})) == pytest.approx([50, 50])


def loss(reward=None):
    mu = numpyro.sample("mu", dist.Normal(1, 2))
    numpyro.deterministic("value", -mu)
    numpyro.sample("reward", dist.Normal(mu, 2), obs=reward)


@pytest.mark.parametrize(
    "model",
    [
        handlers.scope(loss, "a"),
        handlers.scope(handlers.scope(loss, "a"), "b"),
        handlers.scope(loss, "a", divider="."),
        handlers.reparam(loss, {"mu": LocScaleReparam(0)}),
        handlers.scope(handlers.reparam(loss, {"mu": LocScaleReparam(0)}), "a"),
    ],
    ids=["scope", "two scopes", "divider", "reparam", "both"],
)
def test_the_value_site_is_found_under_handlers(model):
    bandit = bb.Bandit(2, model, seed=0)
    bandit.update([0, 1], [5.0, -7.0])
    assert means(bandit) == pytest.approx([-3, 3], abs=0.1)


def test_several_value_sites_are_refused():
    def twice(reward=None):
        rate = numpyro.sample("rate", dist.Beta(1, 1))
        for name, sign in (("gain", 1), ("cost", -1)):
            with handlers.scope(prefix=name):
                numpyro.deterministic("value", sign * rate)
        numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)

    with pytest.raises(bb.ModelError, match=r"gain/value.*cost/value"):
        bb.Bandit(2, twice)


def kinked(at):
    def model(context, reward=None):
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        mean = slope * jnp.maximum(context[:, 0] - at, 0)
        numpyro.sample("reward", dist.Normal(mean, 1), obs=reward)

    return model


@pytest.mark.parametrize("seen", [[[900.0]], [[1.0]]], ids=["reached", "never reached"])
def test_load_tells_models_apart_that_agree_on_small_numbers(seen, tmp_path):
    bandit = bb.Bandit(1, kinked(500.0), n_features=1)
    bandit.update([0], [2.0], seen)
    bandit.save(tmp_path / "kinked")
    assert means(bb.load(tmp_path / "kinked", kinked(500.0)), [800]) == means(bandit, [800])
    with pytest.raises(bb.ModelError, match="not the saved model"):
        bb.load(tmp_path / "kinked", kinked(700.0))
