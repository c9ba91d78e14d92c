"""Time the library on sizes, policies and routes that no target covers.

python benchmarks/wide.py [sizes] [policies] [calls]
"""

import subprocess
import sys
import tempfile
import time

import numpy as np

import bayesbandit as bb

ROUTES = ["conjugate", "smc", "nuts", "svi"]
SECONDS = 0.3  # spent on each repeated call
RNG = np.random.default_rng(0)
POLICIES = [
    *(bb.Thompson(), bb.TopTwoThompson(), bb.BayesUCB(), bb.InformationDirected()),
    *(bb.HorizonIndex(1000), bb.Gittins(0.9), bb.Greedy(), bb.Uniform(), bb.EpsilonFirst()),
    *(bb.EpsilonGreedy(), bb.DecayingEpsilon(), bb.UCB(), bb.KLUCB(), bb.Softmax()),
    *(bb.Exp3(), bb.Gradient()),
]


def once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def repeated(call):
    """Seconds for one call, after a first that may compile."""
    call()
    times = [once(call)]
    while sum(times) < SECONDS:
        times.append(once(call))
    return np.mean(times)


def clicks(arms, **options):
    return bb.Bandit(arms, bb.models.beta_bernoulli, seed=0, **options)


def linear(arms, features):
    return bb.Bandit(arms, bb.models.linear, prior={"mean": 0, "scale": 1}, n_features=features)


def live_step(bandit):
    """Microseconds for a choose and an update."""
    rates = RNG.random(len(bandit.arms))
    context = RNG.normal(size=bandit.n_features) if bandit.n_features else None

    def steps():
        for u in RNG.random(100):
            arm = bandit.choose(context)
            bandit.update(arm, u < rates[arm], context)

    return repeated(steps) * 1e4


def simulated(bandit, steps, runs):
    """Seconds for the first call, and nanoseconds for a step of the second."""
    arms, features = len(bandit.arms), bandit.n_features
    env = bb.envs.Linear(arms, features) if features else bb.envs.Bernoulli(RNG.random(arms))
    first, second = (
        once(lambda: bb.simulate(env, {"it": bandit}, steps=steps, runs=runs)) for _ in range(2)
    )
    return first, second / steps / runs * 1e9


def sizes():
    print("| Thompson on | Runs × steps | First call, s | Simulated step, ns | Live step, µs |")
    print("|---|---|---|---|---|")
    for name, bandit, runs, steps in [
        ("2 arms", clicks(2), 10_000, 1000),
        ("10 arms", clicks(10), 1, 10**6),
        ("10 arms", clicks(10), 10**5, 100),
        ("1,000 arms", clicks(1000), 200, 1000),
        ("10,000 arms", clicks(10_000), 100, 200),
        ("5 arms, 100 features", linear(5, 100), 64, 300),
    ]:
        first, step = simulated(bandit, steps, runs)
        cells = f"{runs:,} × {steps:,} | {first:.1f} | {step:,.0f} | {live_step(bandit):,.0f}"
        print(f"| {name} | {cells} |", flush=True)


def policies(routes=ROUTES):
    print(f"| Live / simulated step, µs | {' | '.join(routes)} |\n{'|---' * (1 + len(routes))}|")
    for policy in POLICIES:
        cells = []
        for route in routes[:1] if isinstance(policy, bb.Gittins) else routes:
            bandit = clicks(10, policy=policy, inference=route)
            _, step = simulated(bandit, 200, 512 if route == "conjugate" else 2)
            cells.append(f"{live_step(bandit):,.0f} / {step / 1e3:,.3g}")
        print(f"| `{type(policy).__name__}` | {' | '.join(cells)} |", flush=True)


def calls():
    print("| Call, ms | 10 arms | 10,000 arms |\n|---|---|---|")
    bandits, rows = [clicks(10), clicks(10_000)], 10**7
    with tempfile.TemporaryDirectory() as folder:
        path, reward = f"{folder}/file", RNG.random(rows) < 0.1
        arms = {bandit: RNG.integers(len(bandit.arms), size=rows) for bandit in bandits}
        for name, call in {
            "`Bandit(...)`": lambda bandit: clicks(len(bandit.arms)),
            "`update`, 10^7 rows": lambda bandit: bandit.update(arms[bandit], reward),
            "`summary`": bb.Bandit.summary,
            "`decide`": bb.Bandit.decide,
            "`diagnose`": bb.Bandit.diagnose,
            "`save`": lambda bandit: bandit.save(path),
            "`save` and `load`": lambda bandit: (bandit.save(path), bb.load(path)),
            "`add_arm`": lambda bandit: bandit.add_arm(len(bandit.arms)),
        }.items():
            times = [repeated(lambda b=bandit, call=call: call(b)) for bandit in bandits]
            print(f"| {name} | {' | '.join(f'{t * 1e3:,.2f}' for t in times)} |", flush=True)
    for name, arguments in {
        "`bayesbandit --help`": ["-m", "bayesbandit", "--help"],
        "`from bayesbandit import Bandit`": ["-c", "from bayesbandit import Bandit"],
    }.items():
        command = [sys.executable, *arguments]
        seconds = repeated(lambda c=command: subprocess.run(c, capture_output=True, check=True))
        print(f"| {name} | {seconds * 1e3:,.0f} | |")


if __name__ == "__main__":
    for table in (sizes, policies, calls):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
            print()
