"""Beta-Bernoulli Thompson sampling on the default device, beside a plain `vmap` and `scan`.

python benchmarks/accelerator.py
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import bayesbandit as bb

MEANS, STEPS = np.linspace(0.05, 0.95, 10), 1000
BANDITS = {"thompson": bb.Bandit(len(MEANS), bb.models.beta_bernoulli)}


@partial(jax.jit, static_argnums=1)
def plain_regrets(key, runs):
    means = jnp.asarray(MEANS)

    def step(counts, key):
        drawing, paying = jax.random.split(key)
        arm = jax.random.beta(drawing, 1 + counts[1], 1 + counts[0]).argmax()
        reward = jax.random.bernoulli(paying, means[arm]).astype(int)
        return counts.at[reward, arm].add(1), None

    def run(key):
        counts, _ = jax.lax.scan(step, jnp.zeros((2, len(means))), jax.random.split(key, STEPS))
        return counts.sum(0) @ (means.max() - means)

    return jax.vmap(run)(jax.random.split(key, runs))


def plain(runs):
    return np.asarray(plain_regrets(jax.random.key(0), runs), float)


def ours(runs):
    result = bb.simulate(bb.envs.Bernoulli(MEANS), BANDITS, steps=STEPS, runs=runs, seed=0)
    return result.data.total_regret.values[0]


def measured(function, runs):
    """Return steps a second after a warm-up, the mean regret and its standard error."""
    function(runs)
    start = time.perf_counter()
    regrets = function(runs)
    return runs * STEPS / (time.perf_counter() - start), regrets.mean(), regrets.std() / runs**0.5


def main():
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    for runs in (2**12, 2**16, 2**20):
        (speed, regret, error), (peer, expected, peer_error) = (
            measured(f, runs) for f in (ours, plain)
        )
        assert abs(regret - expected) < 4 * np.hypot(error, peer_error), (regret, expected)
        print(f"{runs:,} runs: {speed:.3g} steps/s; plain JAX {peer:.3g}; {speed / peer:.1f}x")


if __name__ == "__main__":
    main()
