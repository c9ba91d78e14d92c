"""Time the general routes beside the NUTS refits that they replace.

taskset -c 0 python benchmarks/inference.py [simulated] [live] [hierarchical]
"""

import runpy
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from numpyro.infer.hmc import hmc
from numpyro.infer.util import potential_energy

import bayesbandit as bb
from bayesbandit.numerics.random import NumpyRandom

ARMS, STEPS, RUNS = 10, 1000, 200
# The peer is as cheap as a usable refit can be: one short chain, for the arm that was played.
WARMUP, DRAWS, ROOM = 100, 100, 1024
MANY_ARMS, BATCH, BATCHES = 200, 1000, 5
clock = time.process_time


def gaussian(reward=None):
    mu = numpyro.sample("mu", dist.Normal(0.0, 1.0))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    numpyro.sample("reward", dist.Normal(mu, sigma), obs=reward)


def masked_gaussian(reward, mask):
    mu = numpyro.sample("mu", dist.Normal(0.0, 1.0))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    with handlers.mask(mask=mask):
        numpyro.sample("reward", dist.Normal(mu, sigma), obs=reward)


@jax.jit
def refit(key, start, reward, mask):
    init, transition = hmc(lambda z: potential_energy(masked_gaussian, (reward, mask), {}, z))

    def step(state, _):
        state = transition(state)
        return state, state.z["mu"]

    state, draws = jax.lax.scan(step, init(start, WARMUP, rng_key=key), length=WARMUP + DRAWS)
    return state.z, draws[WARMUP:]


def refit_seconds():
    """The time of one jitted, warm-started NUTS refit, averaged over the length of a run."""
    reward = np.random.default_rng(0).normal(size=ROOM).astype(np.float32)
    start = {"mu": np.float32(0), "sigma": np.float32(0)}
    start, _ = refit(jax.random.key(0), start, reward, np.arange(ROOM) < 5)
    sizes, began = range(5, STEPS, 5), clock()
    for size in sizes:
        start, draws = refit(jax.random.key(size), start, reward, np.arange(ROOM) < size)
        draws.block_until_ready()
    return (clock() - began) / len(sizes)


def report(name, ours, peer, target):
    print(
        f"{name:14}{ours * 1e6:12,.1f} µs   NUTS {peer * 1e6:12,.0f} µs   "
        f"{peer / ours:6.1f}x (target {target}x)",
        flush=True,
    )


def simulated():
    bandits, env = {"smc": bb.Bandit(ARMS, gaussian, seed=0)}, bb.envs.Testbed(ARMS)
    bb.simulate(env, bandits, steps=STEPS, runs=RUNS, seed=0)
    began = clock()
    result = bb.simulate(env, bandits, steps=STEPS, runs=RUNS, seed=1)
    report("simulated step", (clock() - began) / (STEPS * RUNS), refit_seconds(), 200)
    print("  regret {regret:.1f} ± {regret_se:.1f}".format(**result.summary().loc["smc"]))


def live():
    seconds = []
    for seed in range(6):
        rng, bandit = np.random.default_rng(seed), bb.Bandit(ARMS, gaussian, seed=seed)
        means, noise = rng.normal(size=ARMS).tolist(), rng.normal(size=STEPS).tolist()
        began = clock()
        for x in noise:
            arm = bandit.choose()
            bandit.update(arm, means[arm] + x)
        seconds.append((clock() - began) / STEPS)
    report("live step", np.mean(seconds[1:]), refit_seconds(), 30)  # the first run compiles


def counted_clicks(views, clicks):
    """The gallery's hierarchical_clicks, written for counts."""
    centre = numpyro.sample("centre", dist.Normal(np.log(0.05 / 0.95), 1.5))
    tau = numpyro.sample("tau", dist.HalfNormal(0.5))
    z = numpyro.sample("z", dist.Normal(0.0, 1.0).expand([len(views)]))
    numpyro.sample("clicks", dist.Binomial(views, logits=centre + tau * z), obs=clicks)


def lowest_ess(latents):
    return min(effective_sample_size(np.asarray(x)).min() for x in latents.values())


def mcmc_seconds(views, clicks, ess):
    """The time of `MCMC.run` with its default warm-up and just enough draws for `ess`."""

    def run(draws):
        mcmc = MCMC(NUTS(counted_clicks), num_warmup=1000, num_samples=draws, progress_bar=False)
        began = clock()
        mcmc.run(jax.random.key(0), views, clicks)
        samples = jax.block_until_ready(mcmc.get_samples(group_by_chain=True))
        return clock() - began, lowest_ess(samples)

    return run(int(2000 * ess / run(2000)[1]))[0]


def hierarchical():
    file = Path(__file__).parents[1] / "models" / "hierarchical_clicks.py"
    bandit = bb.Bandit(MANY_ARMS, runpy.run_path(str(file))[file.stem], seed=0)
    rng, (views, clicks) = np.random.default_rng(0), np.zeros((2, MANY_ARMS), int)
    rates = 1 / (1 + np.exp(rng.normal(3, 0.4, MANY_ARMS)))

    def feed(rows):
        arm = rng.integers(MANY_ARMS, size=rows)
        reward = (rng.random(rows) < rates[arm]).astype(int)
        np.add.at(views, arm, 1)
        np.add.at(clicks, arm, reward)
        began = clock()
        bandit.update(arm, reward)
        return clock() - began

    for history in (10_000, 100_000, 1_000_000):
        feed(history - views.sum())
        ours = np.mean([feed(BATCH) for _ in range(BATCHES)])
        latents = bandit.state.posterior.fit(NumpyRandom(rng)).latents
        ess = lowest_ess({k: x.T[None] for k, x in latents.items()})
        report(f"{history:,} rows", ours, mcmc_seconds(views, clicks, ess), 10)
        print(f"  both with a lowest effective sample size of {ess:.0f}")


if __name__ == "__main__":
    for benchmark in (simulated, live, hierarchical):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
