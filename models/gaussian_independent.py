"""Normal rewards, with independent priors on the mean and on σ."""

import numpyro
import numpyro.distributions as dist


def gaussian_independent(reward=None, mean=0.0, sd=5.0, sigma_scale=2.0):
    """`mean` and `sd` describe an arm's mean; σ is expected to be below 2 `sigma_scale`."""
    mu = numpyro.sample("mu", dist.Normal(mean, sd))
    sigma = numpyro.sample("sigma", dist.HalfNormal(sigma_scale))
    numpyro.sample("reward", dist.Normal(mu, sigma), obs=reward)
