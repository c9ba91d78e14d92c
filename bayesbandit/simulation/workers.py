"""Playing blocks on threads, accelerators or a user's executor, and adding them up in order."""

import copy
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import lru_cache
from itertools import cycle

import cloudpickle
import jax
from tqdm.auto import tqdm

from bayesbandit.simulation.job import Job
from bayesbandit.simulation.tally import Tally

Submit = Callable[[Job, int], Future[Tally]]

QUIET_SECONDS = 3.0
"""Work that ends sooner shows no progress bar."""

POLL_SECONDS = 0.2
"""How often the bar moves. Waiting in short spells also lets Ctrl-C through on Windows."""

STEPS_AHEAD = 2**22
"""Blocks are added in order, so finished ones may wait. This keeps their curves to 200 MB."""

MAX_AHEAD = 1024
"""Enough blocks in hand for a large cluster, and few enough to submit and cancel at once."""


def play_all(jobs: list[Job], executor: Executor | None) -> list[Tally]:
    """Play every block of every job. The result does not depend on who plays which."""
    ahead = min(max(STEPS_AHEAD // jobs[0].steps, _cores()), MAX_AHEAD)
    pending: deque[tuple[int, Future[Tally]]] = deque()
    tallies: dict[int, Tally] = {}
    done: deque[int] = deque()
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    total = sum(job.steps * job.runs for job in jobs)

    def collect() -> None:
        index, future = pending[0]
        while not wait([future], POLL_SECONDS).done:
            bar.update(sum(done.popleft() for _ in range(len(done))))
        tally = future.result()
        pending.popleft()
        if executor is not None:
            done.append(tally.runs * jobs[index].steps)
        bar.update(sum(done.popleft() for _ in range(len(done))))
        if index in tallies:
            tallies[index].add(tally)
        else:  # Dask gives equal calls one and the same result, so it must not be added to
            tallies[index] = copy.deepcopy(tally)

    style = {"unit": " steps", "unit_scale": True, "leave": False, "delay": QUIET_SECONDS}
    workers = _threads(done.append) if executor is None else _remote(executor)
    with workers as submit, tqdm(total=total, disable=not watched, **style) as bar:
        try:
            for index, job in enumerate(jobs):
                for first_run in job.blocks:
                    pending.append((index, submit(job, first_run)))
                    if len(pending) > ahead:
                        collect()
            while pending:
                collect()
        finally:
            for _, future in pending:
                future.cancel()
    return list(tallies.values())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def _threads(report: Callable[[int], None]) -> Iterator[Submit]:
    """Give a thread to each core, or to each accelerator. XLA runs without Python's lock."""
    devices = jax.local_devices()
    if jax.default_backend() == "cpu":
        devices = devices[:1] * _cores()
    stopped, mine, unclaimed = threading.Event(), threading.local(), cycle(devices)

    def claim_device() -> None:
        mine.device = next(unclaimed)

    def report_or_stop(steps: int) -> None:
        if stopped.is_set():
            raise CancelledError
        report(steps)

    def play(job: Job, first_run: int) -> Tally:
        with jax.default_device(mine.device):
            return job.play(first_run, report_or_stop)

    pool = ThreadPoolExecutor(len(devices), "bayesbandit", claim_device)
    try:
        yield lambda job, first_run: pool.submit(play, job, first_run)
    finally:
        stopped.set()
        pool.shutdown(wait=False)


@contextmanager
def _remote(executor: Executor) -> Iterator[Submit]:
    """Send jobs by cloudpickle, which also carries models and policies defined in a notebook."""
    pack = lru_cache(maxsize=1)(cloudpickle.dumps)
    yield lambda job, first_run: executor.submit(_play_packed, pack(job), first_run)


# Unpacking makes new function objects, and with those a worker would compile each block anew.
_unpack = lru_cache(maxsize=4)(cloudpickle.loads)


def _play_packed(job: bytes, first_run: int) -> Tally:
    return _unpack(job).play(first_run)
