"""Who plays the blocks changes nothing, and work can be watched and stopped."""

import functools
import io
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr

import bayesbandit as bb
from bayesbandit.simulation import layout, workers


def run(env=None, bandit=None, **options):
    bandit = bandit or bb.Bandit(3, bb.Average(), policy=bb.EpsilonGreedy(0.1))
    options = {"steps": 70, "runs": 8000, "seed": 0} | options
    return bb.simulate(env or bb.envs.Testbed(3), {"it": bandit}, **options).data


@pytest.mark.parametrize("threads", [1, 5])
def test_the_number_of_threads_changes_no_bit(threads, monkeypatch):
    expected = run()
    with ThreadPoolExecutor(threads) as executor:
        xr.testing.assert_identical(run(executor=executor), expected)
    monkeypatch.setattr(workers, "_cores", lambda: threads)
    monkeypatch.setattr(workers, "STEPS_AHEAD", 1)
    xr.testing.assert_identical(run(), expected)


def test_an_executor_may_give_equal_calls_one_result():
    bandit = bb.Bandit(3, bb.Average(), policy=bb.EpsilonGreedy(0.1))
    setup = bb.envs.Testbed(3), {"one": bandit, "same": bandit}
    options = {"steps": 70, "runs": 8000, "seed": 0}
    with ThreadPoolExecutor(1) as executor:
        executor.submit = functools.cache(executor.submit)  # as Dask does
        remote = bb.simulate(*setup, **options, executor=executor)
        assert executor.submit.cache_info().hits > 1
    xr.testing.assert_identical(remote.data, bb.simulate(*setup, **options).data)


def test_another_process_plays_local_classes_and_models_alike():
    class Coins(bb.Environment):
        arms: int = 2

        def problem(self, rng):
            return rng.uniform(self.arms)

        def reward(self, problem, arm, rng):
            return rng.uniform() < bb.envs.pick(problem, arm)

    def click(reward=None):
        numpyro.sample("reward", dist.Bernoulli(numpyro.sample("p", dist.Beta(2, 3))), obs=reward)

    setup = Coins(3), bb.Bandit(3, click, policy=bb.EpsilonGreedy(lambda t: 1 / t))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        xr.testing.assert_identical(run(*setup, executor=executor), run(*setup))


def test_an_accelerator_s_layout_gives_the_same_runs(monkeypatch):
    expected, of = run(), layout.Layout.of
    monkeypatch.setattr(layout.Layout, "of", lambda *arguments: of(*arguments[:-1], "gpu"))
    xr.testing.assert_allclose(run(), expected, rtol=1e-4, atol=1e-6)


def test_blocks_are_bounded_and_waste_few_lanes():
    rng = np.random.default_rng(0)
    for runs, steps, run_bytes in np.exp(rng.uniform(0, [20, 18, 19], (500, 3))).astype(int):
        for fits in (False, True):
            plan = layout.Layout.of(int(runs), int(steps), 10, int(run_bytes), fits, "cpu")
            assert plan.lanes == 1 or plan.lanes * run_bytes <= 2 * layout.CPU.state_bytes
            assert -runs % plan.lanes < max(runs, 2)
            assert plan.window >= 1


def test_long_work_is_spread_over_many_blocks():
    assert layout.Layout.of(2000, 10**6, 10, 200, False, "cpu").lanes < 400
    assert layout.Layout.of(2000, 10**3, 10, 200, False, "cpu").lanes > 1000
    assert layout.Layout.of(64, 100, 10, 50_000, True, "cpu").lanes == 2


def test_an_interrupt_stops_the_threads(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(workers, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(steps=10**8)  # hours of work
    for thread in threading.enumerate():
        if thread.name.startswith("bayesbandit"):
            thread.join(timeout=120)
            assert not thread.is_alive()


@pytest.mark.parametrize(
    ("terminal", "quiet_seconds", "shown"), [(True, 0, True), (False, 0, False), (True, 1e9, False)]
)
def test_progress_shows_only_for_long_work_on_a_terminal(
    terminal, quiet_seconds, shown, monkeypatch
):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(workers, "QUIET_SECONDS", quiet_seconds)
    run()
    assert ("560k" in stream.getvalue()) == shown


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
def test_a_billion_steps_fit_in_a_gigabyte_without_arviz():
    script = """
import sys, bayesbandit as bb
bandit = bb.Bandit(10, bb.Average(), policy=bb.EpsilonGreedy(0.1))
bb.simulate(bb.envs.Testbed(), {"it": bandit}, steps=10**5, runs=10**4)
assert not [name for name in sys.modules if name.startswith(("arviz", "matplotlib"))]
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    kilobytes = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert int(kilobytes.stdout) < 10**6
