"""Click rates that learn from each other, so that a new arm starts from what the others taught."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def hierarchical_clicks(arm, n_arms, reward=None, rate=0.05, spread=0.5):
    """`rate` is a guess at the typical rate, and `spread` at how far arms differ in log odds."""
    centre = numpyro.sample("centre", dist.Normal(jnp.log(rate / (1 - rate)), 1.5))
    tau = numpyro.sample("tau", dist.HalfNormal(spread))
    with numpyro.plate("arms", n_arms):
        # Offsets in units of tau keep the sampler out of a funnel while data is scarce.
        z = numpyro.sample("z", dist.Normal(0.0, 1.0))
        rates = numpyro.deterministic("rates", jax.nn.sigmoid(centre + tau * z))
    numpyro.sample("reward", dist.Bernoulli(rates[arm]), obs=reward)
