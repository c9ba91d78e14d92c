"""Threads never wait to decide, and forked processes never hang."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from forking import PATIENCE, forks, in_a_fork
from routes import amounts, clicks, linear

import bayesbandit as bb


def log_odds(reward=None, a=1.0):
    rate = numpyro.sample("rate", dist.Beta(a, 1))
    numpyro.deterministic("value", jnp.log(rate / (1 - rate)))
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


def demand(arm, price, reward=None):
    slope = numpyro.sample("slope", dist.Normal(-1, 1))
    numpyro.sample("reward", dist.Normal(20 + slope * price[arm], 2), obs=reward)


CLOSED_FORMS = {
    "beta": (clicks, None, {"a": 3.0}),
    "gaussian": (amounts, None, {"mean": 2.0}),
    "linear": (linear, [1.0, 2.0], {}),
    "not affine": (lambda: bb.Bandit(2, log_odds, seed=0), None, {"a": 2.0}),
    "shared": (lambda: bb.Bandit({0: {"price": 5}}, demand, seed=0), None, {"price": 9}),
}


@forks
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_a_closed_form_works_in_a_fork(name, tmp_path):
    make, context, settings = CLOSED_FORMS[name]
    bandit = make()

    def work():
        bandit.add_arm("new", **settings)
        bandit.update(bandit.choose(context), 1, context)
        bandit.update([0, "new"], [0, 1], context)
        bandit.save(tmp_path / "worker")
        return bandit.summary(context)["mean"].to_numpy()

    forked = in_a_fork(work)
    loaded = bb.load(tmp_path / "worker", {"not affine": log_odds, "shared": demand}.get(name))
    assert loaded.summary(context)["mean"].to_numpy() == pytest.approx(forked)
    assert work() == pytest.approx(forked)


@forks
def test_what_needs_jax_raises_in_a_fork_and_names_spawn(tmp_path):
    particles, exact = clicks(route="smc"), clicks()
    particles.save(tmp_path / "particles")
    for call in (
        lambda: particles.update(0, 500, trials=1000),
        lambda: bb.load(tmp_path / "particles"),
        lambda: bb.Bandit(2, log_odds),
        lambda: bb.simulate(bb.envs.Bernoulli([0.1] * 3), {"b": exact}, steps=2, runs=2),
    ):
        error = in_a_fork(call)
        assert isinstance(error, RuntimeError)
        assert "spawn" in str(error)


@pytest.mark.parametrize("route", ["conjugate", "smc"])
@pytest.mark.parametrize("change", ["update_batch", "with_arm"])
def test_reading_goes_on_while_another_thread_changes_the_bandit(
    route, change, monkeypatch, tmp_path
):
    bandit, begun, allowed = clicks(route=route), threading.Event(), threading.Event()
    kind = type(bandit.state.posterior)
    original = getattr(kind, change)

    def held_up(*args):
        begun.set()
        assert allowed.wait(PATIENCE)
        return original(*args)

    def read():
        bandit.choose(), bandit.decide(), bandit.rank(2), bandit.probabilities(), bandit.draws(3)
        bandit.save(tmp_path / "meanwhile")
        return bandit.summary()["n"].tolist()

    monkeypatch.setattr(kind, change, held_up)
    with ThreadPoolExecutor(2) as threads:
        if change == "with_arm":
            writing, after = threads.submit(bandit.add_arm, 3), [0, 0, 0, 0]
        else:
            writing, after = threads.submit(bandit.update, [0, 1], [1, 0]), [1, 1, 0]
        assert begun.wait(PATIENCE)
        try:
            assert threads.submit(read).result(PATIENCE / 2) == [0, 0, 0]
        finally:
            allowed.set()
        writing.result()
    np.testing.assert_equal(read(), after)
