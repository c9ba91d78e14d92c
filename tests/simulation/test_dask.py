"""A Dask cluster of worker processes on loopback plays the same runs as this process."""

import os
import signal
import threading

import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr

import bayesbandit as bb


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")  # the killed worker's sockets
def test_a_cluster_gives_the_local_result_although_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")

    def profit(reward=None):
        rate = numpyro.sample("rate", dist.Beta(2, 3))
        numpyro.deterministic("value", rate**2)
        numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)

    def run(executor=None):
        env, bandits = bb.envs.FromModel(profit, 5), dict.fromkeys("ab", bb.Bandit(5, profit))
        return bb.simulate(env, bandits, steps=500, runs=40_000, seed=0, executor=executor).data

    def kill_a_busy_worker():
        """Called when the first block is done, while most are still to come."""
        address = next(address for address, tasks in client.processing().items() if tasks)
        os.kill(pids[address], signal.SIGKILL)
        killed.set()

    def submit_and_watch(*arguments):
        futures.append(submit(*arguments))
        if len(futures) == 1:
            futures[0].add_done_callback(lambda _: killer.start())
        return futures[-1]

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(**options, dashboard_address="127.0.0.1:0") as cluster,
        distributed.Client(cluster) as client,
    ):
        pids, killed, futures = client.run(os.getpid), threading.Event(), []
        killer, executor = threading.Thread(target=kill_a_busy_worker), client.get_executor()
        submit, executor.submit = executor.submit, submit_and_watch
        remote = run(executor)
        killer.join()
    assert killed.is_set()
    xr.testing.assert_identical(remote, run())
