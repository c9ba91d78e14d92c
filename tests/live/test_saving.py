"""Saved files, copies and other processes."""

import copy
import functools
import json
import pickle
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from live.test_changing_arms import MAKERS, assert_same_posterior, rows_for, shared_slope
from numpyro import deterministic, sample
from numpyro import distributions as dist
from routes import amounts, clicks, every_route, linear

import bayesbandit as bb


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.bandit"


def play(bandit, steps=100):
    choices = []
    for step in range(steps):
        context = [step % 3, 1.0] if bandit.n_features else None
        choices.append(bandit.choose(context))
        bandit.update(choices[-1], step % 4 <= bandit.arms.index(choices[-1]), context)
    return choices


def python(code, *args):
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


def test_a_seeded_run_continues_in_a_new_process(path):
    stopped, unbroken = clicks(seed=5), clicks(seed=5)
    play(stopped), play(unbroken)
    stopped.save(path)
    code = "from live.test_saving import bb, play; print(play(bb.load(sys.argv[1])))"
    assert json.loads(python(code, path)) == play(unbroken)


@every_route
def test_every_route_continues_exactly(route, path):
    bandit = clicks(["a", 7, "c"], route, decay=0.999, floor=0.01)
    play(bandit, 30)
    bandit.remove_arm("a")
    bandit.save(path)
    twins = [bb.load(path), copy.deepcopy(bandit), pickle.loads(pickle.dumps(bandit))]
    choices = play(bandit, 30)
    for twin in twins:
        assert (twin.route, twin.explain(), play(twin, 30)) == (route, bandit.explain(), choices)
        pd.testing.assert_frame_equal(twin.summary(), bandit.summary(), check_exact=True)


POLICIES = [
    getattr(bb, name)(*args)
    for name, args in {
        "BayesUCB": [0.9], "EpsilonFirst": [10], "Exp3": [0.1], "Gradient": [0.1],
        "Gittins": [0.9], "HorizonIndex": [100], "BayesOptimal": [12], "TopTwoThompson": [],
    }.items()
]  # fmt: skip


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)
def test_a_policy_continues_with_its_memory(policy, path):
    bandit = clicks(2, policy=policy)
    play(bandit, 6)
    bandit.save(path)
    assert play(bb.load(path), 20) == play(bandit, 20)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("seed", range(3))
def test_order_batching_and_saving_never_change_a_closed_form(name, seed, path):
    rng, whole, pieces = np.random.default_rng(seed), MAKERS[name](3), MAKERS[name](3)
    arm, reward, context = rows_for(whole, seed, 60)
    whole.update(arm, reward, context)
    batches = np.split(rng.permutation(60), np.sort(rng.integers(60, size=25)))
    restart = rng.integers(len(batches))
    for i, rows in enumerate(batches):
        rows = rows[0] if len(rows) == 1 else rows
        pieces.update(arm[rows], reward[rows], None if context is None else context[rows])
        if i == restart:
            pieces.save(path)
            pieces = bb.load(path, shared_slope if name == "shared" else None)
    assert_same_posterior(pieces, whole)


def test_settings_feature_names_and_recent_rows_are_kept(path):
    model = functools.partial(bb.models.linear, scale=2.0, weight_scale=np.array([0.5, 3]))
    bandit = bb.Bandit({"<a>": {"mean": 1}, 2**70: {"mean": -1}}, model, n_features=2, seed=0)
    bandit.update(["<a>", 2**70], [1.5, 2.5], pd.DataFrame({"x": [1, 2], "é": [3, 5]}))
    bandit.save(path)
    loaded, row = bb.load(path), {"é": 1, "x": 4}
    pd.testing.assert_frame_equal(loaded.summary(row), bandit.summary(row))
    assert loaded.to_arviz(row)["observed_data"]["reward"].values.tolist() == [1.5, 2.5]


def test_unseeded_loads_and_copies_are_independent(path):
    bandit = clicks(seed=None)
    bandit.choose(), bandit.choose()
    bandit.save(path)
    twins = [bandit, bb.load(path), bb.load(path), copy.deepcopy(bandit), copy.copy(bandit)]
    assert len({tuple(twin.choose() for _ in range(14)) for twin in twins}) == len(twins)
    seeded = [bb.load(path, seed=seed).choose(n=30).tolist() for seed in (1, 1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]


posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


@posix
def test_forked_workers_are_independent():
    code = """
        import os, routes
        bandit = routes.clicks(10, seed=None)
        bandit.choose(), bandit.choose()
        for worker in range(8):
            if os.fork() == 0:
                print([bandit.choose() for _ in range(12)], flush=True)
                os._exit(0)
            os.wait()
    """
    assert len(set(python(code).splitlines())) == 8


@posix
@pytest.mark.slow
def test_a_kill_during_save_always_leaves_a_whole_file(path):
    code = """
        import os, random, time, numpy as np, routes, bayesbandit as bb
        random.seed(0)
        bandit, path = routes.clicks(2000), sys.argv[1]
        bandit.save(path)
        for kill in range(200):
            ready, begun = os.pipe()
            if (child := os.fork()) == 0:
                os.write(begun, b".")
                while True:
                    bandit.update(np.arange(2000), 1)
                    bandit.save(path)
            os.read(ready, 1)
            time.sleep(random.uniform(0, 0.03))
            os.kill(child, 9), os.wait(), os.close(ready), os.close(begun)
            counts = bb.load(path).state.posterior.count
            assert (counts == counts[0]).all()
    """
    python(code, path)
    assert list(path.parent.glob(".*.tmp")), "some kills must land while a file is being written"


def test_a_damaged_file_is_refused(path):
    bandit = linear()
    play(bandit, 5)
    bandit.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for size in (0, 10, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged"):
            bb.load(path)
    refused = 0
    for place in rng.integers(len(whole), size=40):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            loaded = bb.load(path)
        except ValueError:
            refused += 1
        else:  # the bit was in a time stamp or the like
            assert_same_posterior(loaded, bandit)
    assert refused > 20


def test_a_newer_format_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("bandit.json", '{"format": "bayesbandit", "version": 99}')
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        bb.load(path)


def own_model(name="rate", b=5.0, link=1.0, price=1.0):
    def model(reward):
        rate = sample(name, dist.Beta(2.0, b))
        deterministic("value", price * rate)
        sample("y", dist.Bernoulli(rate if link == 1 else link * rate), obs=reward)

    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, r"load\(path, model=...\)"),
        (own_model(name="p"), "latent sites"),
        (own_model(b=6.0), "the prior of 'rate' differs"),
        (own_model(link=0.5), "the likelihood differs"),
        (own_model(price=2.0), "the value differs"),
    ],
)
def test_another_model_is_refused_by_its_difference(model, message, path):
    bb.Bandit(2, own_model()).save(path)
    assert bb.load(path, own_model()).route == "conjugate"
    with pytest.raises(ValueError, match=message):
        bb.load(path, model)


def test_ones_own_policy_is_passed_to_load(path):
    class Worst(bb.Policy):
        def scores(self, view):
            return -view.values.mean

    amounts(policy=Worst()).save(path)
    with pytest.raises(ValueError, match="policy, Worst"):
        bb.load(path)
    assert isinstance(bb.load(path, policy=Worst()).policy, Worst)


@posix
def test_saving_keeps_permissions_and_links(path):
    link = path.with_name("current")
    clicks().save(path)
    path.chmod(0o600), link.symlink_to(path)
    clicks(5).save(link)
    assert (len(bb.load(path).arms), path.stat().st_mode & 0o777) == (5, 0o600)
    assert sorted(path.parent.iterdir()) == [link, path]
