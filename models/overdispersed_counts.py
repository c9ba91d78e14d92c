"""Counts that vary more than a Poisson's, such as pages per visit."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def overdispersed_counts(reward=None, mean=5.0):
    """`mean` is a guess at the mean count, good to a factor of about 7."""
    mu = numpyro.sample("mu", dist.LogNormal(jnp.log(mean), 1.0))
    # The variance is mu + mu² / concentration.
    concentration = numpyro.sample("concentration", dist.LogNormal(1.0, 1.0))
    numpyro.sample("reward", dist.NegativeBinomial2(mu, concentration), obs=reward)
