"""Comparing bandits over many independent runs."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import DTypeLike

from bayesbandit.live.arms import Label
from bayesbandit.numerics.settings import whole_number
from bayesbandit.simulation.contextual import Classification
from bayesbandit.simulation.environment import Environment
from bayesbandit.simulation.feedback import Feedback
from bayesbandit.simulation.job import Job, state_bytes
from bayesbandit.simulation.layout import Layout
from bayesbandit.simulation.result import Result
from bayesbandit.simulation.trial import Trial, check_rewards
from bayesbandit.simulation.workers import play_all
from bayesbandit.state import State

if TYPE_CHECKING:
    from bayesbandit.bandit import Bandit

MAX_STEPS = 10**8
"""The curves of one bandit then take 5 GB."""

MAX_RUNS = 10**9
"""The runs' total regrets then take 8 GB."""

MAX_DELAY = 10**9
"""Compiled code counts steps in 32 bits."""


def simulate(
    env: Environment,
    bandits: "Mapping[str, Bandit]",
    *,
    steps: int,
    runs: int,
    seed: int | None = None,
    batch: int = 1,
    delay: int = 0,
    dtype: DTypeLike | None = None,
    executor: Executor | None = None,
) -> Result:
    """Play each bandit for `runs` independent runs of `steps` steps, in compiled code.

    Regret is Σ (best mean - chosen mean). All bandits face the same problems, contexts and noise.
    Each starts every run from its present state, and is left unchanged.

    Parameters
    ----------
    env
        One of `bayesbandit.envs`, or an `Environment` of your own.
    bandits
        {name: Bandit}. Their arms are the environment's, by position.
    steps, runs
        The decisions in one run, and the number of runs.
    seed
        Fixes each run's random stream, whatever the number of runs, threads or workers.
    batch
        Learn only after every `batch` steps.
    delay
        A reward can be learned only after this many further decisions.
    dtype
        "float32" or "float64". The default is float32 where that resolves the problem.
    executor
        Plays the blocks of runs, for example on a cluster. By default they go to every visible
        accelerator, or to all cores.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandits = {"thompson": bb.Bandit(2, bb.models.beta_bernoulli)}
    >>> result = bb.simulate(bb.envs.Bernoulli([0.2, 0.8]), bandits, steps=200, runs=50, seed=0)
    >>> bool(result.summary().loc["thompson", "optimal"] > 0.9)
    True
    """
    _check_kinds(env, bandits, executor)
    steps = whole_number("steps", steps, high=MAX_STEPS)
    runs = whole_number("runs", runs, high=MAX_RUNS)
    feedback = Feedback.of(
        whole_number("batch", batch, 1, MAX_DELAY),
        whole_number("delay", delay, 0, MAX_DELAY),
        steps,
    )
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise ValueError(f"seed must be None or a whole number of at least 0, not {seed!r}.")
    seeds = np.random.SeedSequence(seed)

    trial = Trial.of(env, runs)
    for name, bandit in bandits.items():
        trial.check(name, bandit)
        env.check(list(bandit.arms), runs)
        if isinstance(env, Classification):
            env.check_features(bandit._features)
    states = [bandit.state for bandit in bandits.values()]
    if dtype is None:
        # One type for all, since the problems that are drawn depend on it.
        resolves = all(trial.float32_resolves(state, steps) for state in states)
        dtype = "float32" if resolves else "float64"
    precision = _floating(dtype)

    def job(state: State, features: int) -> Job:
        # Beside its state, a run has its problem, two sums for each arm, and the rows that wait.
        numbers = trial.problem_size + 2 * len(trial.means) + feedback.size * (2 + features)
        run_bytes = state_bytes(state, steps, precision) + numbers * precision.itemsize
        refits = state.posterior.inference.refits
        layout = Layout.of(runs, steps, len(trial.means), run_bytes, refits, jax.default_backend())
        key = seeds.generate_state(2)
        return Job(env, state, feedback, features > 0, key, steps, runs, precision, layout)

    jobs = [
        job(s.compilable(b.model), b.n_features or 0).fingerprinted()
        for s, b in zip(states, bandits.values(), strict=True)
    ]
    tallies = dict(zip(bandits, play_all(jobs, executor), strict=True))
    for name, tally in tallies.items():
        if tally.pulls.sum() != steps * runs or not np.isfinite(tally.means).all():
            raise FloatingPointError(
                f"The bandit {name!r} met a score or a reward that is not a number, in "
                f"{precision}. Check its policy and the environment, or pass dtype='float64'."
            )
        check_rewards(name, bandits[name], tally.extremes, rounded=True)
    first, *others = (list(bandit.arms) for bandit in bandits.values())
    arms: list[Label] = first if all(x == first for x in others) else list(range(len(first)))
    settings: dict[str, object] = {
        "seed": str(seeds.entropy),
        "dtype": precision.name,
        "batch": batch,
        "delay": delay,
    }
    return Result.of(tallies, arms, settings, env.lai_robbins())


def _check_kinds(env: object, bandits: object, executor: object) -> None:
    if not isinstance(env, Environment):
        raise TypeError(f"env must be an Environment, such as bb.envs.Testbed(), not {env!r}.")
    if not isinstance(bandits, Mapping) or not all(hasattr(b, "state") for b in bandits.values()):
        raise TypeError(f"bandits must be a dict of {{name: Bandit}}, not {bandits!r}.")
    if not bandits:
        raise ValueError("bandits is empty. Pass at least one, as {name: Bandit}.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {executor!r}. "
            "With Dask, pass client.get_executor()."
        )


def _floating(dtype: object) -> np.dtype:
    for kind in map(np.dtype, ("float32", "float64")):
        if kind.name == dtype if isinstance(dtype, str) else kind == dtype:
            return kind
    raise ValueError(f"dtype must be 'float32', 'float64' or None, not {dtype!r}.")
