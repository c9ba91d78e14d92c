"""Time `simulate` beside hand-written Numba and NumPy, on one core.

python benchmarks/simulation.py [--cases NAME ...] [--repeats N] [--clock cpu]
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import simulation_peers as peers

import bayesbandit as bb

ARMS = FEATURES = 10
STEPS = 1000
FIRST_RUNS = 2000
# Regrets agree if they are within this many combined standard errors.
AGREEMENT = 4


def regression(context, reward=None):
    weights = numpyro.sample("weights", dist.Normal().expand([FEATURES]).to_event(1))
    numpyro.sample("reward", dist.Normal(context @ weights, 1.0), obs=reward)


@dataclass
class Case:
    """Each of `sides` takes a number of runs and a generator, and gives each run's regret."""

    target: float
    runs: int
    sides: dict[str, Callable]
    peer_runs: int


def ours(make_env, model, policy, **options):
    def side(runs, rng):
        bandits = {"ours": bb.Bandit(ARMS, model, policy=policy, **options)}
        env, seed = make_env(runs, rng), int(rng.integers(2**32))
        result = bb.simulate(env, bandits, steps=STEPS, runs=runs, seed=seed)
        return result.data.total_regret.values[0]

    return side


def bernoulli(name, policy, target, runs, peer_runs):
    def peer(loop):
        return lambda runs, rng: loop(rng.random((runs, ARMS)), STEPS, rng)[0]

    def env(runs, rng):
        return bb.envs.Bernoulli(rng.random((runs, ARMS)))

    sides = {"ours": ours(env, bb.models.beta_bernoulli, policy)}
    if name == "thompson":  # Numba has no Beta quantile but SciPy's, which takes all the time
        sides["Numba"] = peer(peers.numba_beta_thompson)
    sides["NumPy"] = peer(partial(peers.numpy_beta, name))
    return Case(target, runs, sides, peer_runs)


def testbed(name, model, policy, **options):
    loop = peers.numba_testbed(name)
    sides = {
        "ours": ours(lambda *_: bb.envs.Testbed(ARMS), model, policy, **options),
        "Numba": lambda runs, rng: loop(runs, ARMS, STEPS, rng)[0],
        "NumPy": lambda runs, rng: peers.numpy_testbed(name, runs, ARMS, STEPS, rng)[0],
    }
    return Case(2, 40_000, sides, 5000)


def linear():
    def peer(loop):
        return lambda runs, rng: loop(runs, ARMS, FEATURES, STEPS, rng)[0]

    env = bb.envs.Linear(ARMS, FEATURES)
    sides = {
        "ours": ours(lambda *_: env, regression, bb.Thompson(), n_features=FEATURES),
        "Numba": peer(peers.numba_linear_thompson),
        "NumPy": peer(peers.numpy_linear_thompson),
    }
    return Case(2, 10_000, sides, 500)


def cases():
    gaussian = {"model": bb.models.gaussian_known_sigma, "prior": {"mean": 0, "sd": 1, "sigma": 1}}
    return {
        "beta-thompson": bernoulli("thompson", bb.Thompson(), 4, 10_000, 1000),
        "epsilon-greedy": testbed("epsilon", bb.Average(), bb.EpsilonGreedy(peers.EPSILON)),
        "gaussian-thompson": testbed("thompson", policy=bb.Thompson(), **gaussian),
        "gaussian-bayes-ucb": testbed("bayes_ucb", policy=bb.BayesUCB(), **gaussian),
        "beta-bayes-ucb": bernoulli("bayes_ucb", bb.BayesUCB(), 2, 1000, 100),
        "ucb": testbed("ucb", bb.Average(), bb.UCB(peers.UCB_WIDTH)),
        "linear-thompson": linear(),
    }


def timed(side, runs, rng, clock):
    began = clock()
    regret = side(runs, rng)
    return clock() - began, regret


def agree(a, b):
    error = np.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
    return abs(a.mean() - b.mean()) <= AGREEMENT * error


def compare(name, case, repeats, rng, clock):
    """Print one row, and return whether all sides got the same regret."""
    speeds, regrets = dict.fromkeys(case.sides, 0.0), {}
    # The sides take turns, so that a busy spell slows all alike. The first pass compiles.
    for _ in range(1 + repeats):
        for side, play in case.sides.items():
            runs = case.runs if side == "ours" else case.peer_runs
            seconds, regrets[side] = timed(play, runs, rng, clock)
            speeds[side] = max(speeds[side], runs * STEPS / seconds / 1e6)
    ratio = speeds["ours"] / max(speed for side, speed in speeds.items() if side != "ours")
    same = all(agree(regrets["ours"], regret) for regret in regrets.values())
    columns = [
        f"{speeds[s]:9.2f}" if s in speeds else f"{'-':>9}" for s in ("ours", "Numba", "NumPy")
    ]
    found = " / ".join(f"{regret.mean():.1f}" for regret in regrets.values())
    verdict = "agree" if same else "DIFFER"
    print(
        f"{name:20}{''.join(columns)}{ratio:7.1f}x{case.target:7}x  {found} {verdict}", flush=True
    )
    return same


def main():
    known = cases()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=known, default=list(known))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall")
    options = parser.parse_args()
    clock = time.perf_counter if options.clock == "wall" else time.process_time
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    else:
        print("This system cannot pin a process, so `simulate` uses all cores here.")
    rng = np.random.default_rng(0)

    if "beta-thompson" in options.cases:
        _ = bb.Bandit, bb.simulate, bb.envs, bb.models  # imports are not timed, on either side
        sides = known["beta-thompson"].sides
        mine, numba = (timed(sides[s], FIRST_RUNS, rng, clock)[0] for s in ("ours", "Numba"))
        print(
            f"First result of {FIRST_RUNS:,} x {STEPS:,} Thompson steps, with compilation: "
            f"ours {mine:.2f} s, Numba {numba:.2f} s, {numba / mine:.1f}x (target 1x)\n"
        )
    print(f"{'M steps/s':20}{'ours':>9}{'Numba':>9}{'NumPy':>9}{'ratio':>8}{'target':>8}  regret")
    results = [compare(name, known[name], options.repeats, rng, clock) for name in options.cases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
