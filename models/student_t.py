"""Rewards with outliers: Student's t, with the weight of its tails learned from the data."""

import numpyro
import numpyro.distributions as dist


def student_t(reward=None, mean=0.0, sd=5.0, sigma_scale=2.0):
    """`mean` and `sd` describe an arm's centre; σ is expected to be below 2 `sigma_scale`."""
    mu = numpyro.sample("mu", dist.Normal(mean, sd))
    sigma = numpyro.sample("sigma", dist.HalfNormal(sigma_scale))
    # Above 2 degrees of freedom, rewards have a mean and a variance.
    extra_df = numpyro.sample("extra_df", dist.Gamma(2.0, 0.1))
    numpyro.sample("reward", dist.StudentT(2.0 + extra_df, mu, sigma), obs=reward)
