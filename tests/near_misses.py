"""One-arm models that look conjugate and are not, each with its posterior by quadrature."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from scipy import stats
from scipy.special import expit

CLICKS = np.array([1, 0, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1], float)
AMOUNTS = np.array([2.1, 3.4, 1.2, 2.9, 4.0, 2.2, 3.1, 1.8])
COUNTS = np.array([3, 1, 4, 2, 6, 3], float)


def grid(low, high, points=4001):
    edges = np.linspace(low, high, points + 1)
    return (edges[1:] + edges[:-1]) / 2


RATE = grid(0, 1)
MU, SIGMA = np.meshgrid(grid(-6, 12, 701), grid(0, 12, 701))
LINE = grid(-12, 12)


def clicks(rate):
    return stats.bernoulli.logpmf(CLICKS, rate[..., None]).sum(-1)


def amounts(mu, sigma):
    return stats.norm.logpdf(AMOUNTS, mu[..., None], np.asarray(sigma)[..., None]).sum(-1)


class NearMiss(NamedTuple):
    model: object
    reward: np.ndarray
    on_grid: object

    def value_moments(self):
        """The posterior mean and sd of the value."""
        log_density, value = self.on_grid()
        weights = np.exp(log_density - log_density.max())
        mean = np.average(value, weights=weights)
        return mean, np.sqrt(np.average((value - mean) ** 2, weights=weights))


def bent_rate(bend):
    """A Beta(2, 3) rate that passes through `bend(xp, rate)`."""

    def model(reward=None):
        rate = numpyro.sample("rate", dist.Beta(2.0, 3.0))
        numpyro.sample("reward", dist.Bernoulli(bend(jnp, rate)), obs=reward)

    bent = bend(np, RATE)
    return NearMiss(model, CLICKS, lambda: (stats.beta.logpdf(RATE, 2, 3) + clicks(bent), bent))


def narrow_uniform(reward=None):
    rate = numpyro.sample("rate", dist.Uniform(0.0, 0.5))
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


def truncated_prior(reward=None):
    mu = numpyro.sample("mu", dist.TruncatedNormal(0.0, 2.0, high=2.4))
    numpyro.sample("reward", dist.Normal(mu, 1.0), obs=reward)


def mixture_prior(reward=None):
    parts = dist.Beta(jnp.array([2.0, 20.0]), jnp.array([8.0, 3.0]))
    weights = dist.Categorical(jnp.array([0.9, 0.1]))
    rate = numpyro.sample("rate", dist.MixtureSameFamily(weights, parts))
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


def hyperprior(reward=None):
    a = numpyro.sample("a", dist.Gamma(4.0, 2.0))
    rate = numpyro.sample("rate", dist.Beta(a, 5.0))
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


def hyperprior_on_grid():
    a, rate = np.meshgrid(grid(0, 16, 401), grid(0, 1, 401))
    return stats.gamma.logpdf(a, 4, scale=0.5) + stats.beta.logpdf(rate, a, 5) + clicks(rate), rate


def with_factor(reward=None):
    rate = numpyro.sample("rate", dist.Beta(2.0, 3.0))
    numpyro.factor("pull", -20 * (rate - 0.3) ** 2)
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


def independent_sigma(reward=None):
    mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
    variance = numpyro.sample("variance", dist.InverseGamma(3.0, 8.0))
    numpyro.sample("reward", dist.Normal(mu, jnp.sqrt(variance)), obs=reward)


def independent_sigma_on_grid():
    noise = stats.invgamma.logpdf(SIGMA**2, 3, scale=8) + np.log(SIGMA)
    return stats.norm.logpdf(MU, 0, 5) + noise + amounts(MU, SIGMA), MU


def noise_follows_mean(reward=None):
    mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
    numpyro.sample("reward", dist.Normal(mu, 0.2 + 0.1 * mu**2), obs=reward)


def logit_link(reward=None):
    log_odds = numpyro.sample("log_odds", dist.Normal(0.0, 1.0))
    numpyro.sample("reward", dist.Bernoulli(logits=log_odds), obs=reward)


class TiltedBeta(dist.Beta):
    def log_prob(self, value):
        return super().log_prob(value) - 8 * value


def subclassed_prior(reward=None):
    rate = numpyro.sample("rate", TiltedBeta(2.0, 3.0))
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


class DoubledPoisson(dist.Poisson):
    def log_prob(self, value):
        return 2 * super().log_prob(value)


def subclassed_likelihood(reward=None):
    rate = numpyro.sample("rate", dist.Gamma(2.0, 4.0))
    numpyro.sample("reward", DoubledPoisson(rate), obs=reward)


def poisson_on_grid(times):
    rate = grid(0, 12)
    counts = stats.poisson.logpmf(COUNTS, rate[:, None]).sum(-1)
    return stats.gamma.logpdf(rate, 2, scale=0.25) + times * counts, rate


def scaled_site(reward=None):
    rate = numpyro.sample("rate", dist.Gamma(2.0, 4.0))
    with handlers.scale(scale=0.25):
        numpyro.sample("reward", dist.Poisson(rate), obs=reward)


def masked_site(reward=None):
    rate = numpyro.sample("rate", dist.Gamma(2.0, 4.0))
    with handlers.mask(mask=False):
        numpyro.sample("reward", dist.Poisson(rate), obs=reward)


def beta_times(tilt):
    return lambda: (stats.beta.logpdf(RATE, 2, 3) + tilt + clicks(RATE), RATE)


def mixture_on_grid():
    prior = 0.9 * stats.beta.pdf(RATE, 2, 8) + 0.1 * stats.beta.pdf(RATE, 20, 3)
    return np.log(prior) + clicks(RATE), RATE


def on_line(prior, likelihood, value=LINE):
    return lambda: (prior + likelihood, value)


BELOW = np.where(LINE < 2.4, stats.norm.logpdf(LINE, 0, 2), -np.inf)
NEAR_MISSES = {
    "clipped": bent_rate(lambda xp, rate: xp.clip(rate, 0.0, 0.6)),
    "clipped far out": bent_rate(lambda xp, rate: xp.clip(rate, 1e-9, 1 - 1e-9)),
    "scaled": bent_rate(lambda xp, rate: 0.8 * rate),
    "switched": bent_rate(lambda xp, rate: xp.where(rate > 0.7, 0.7, rate)),
    "narrow uniform": NearMiss(narrow_uniform, CLICKS, lambda: (clicks(RATE / 2), RATE / 2)),
    "truncated prior": NearMiss(truncated_prior, AMOUNTS, on_line(BELOW, amounts(LINE, 1.0))),
    "mixture prior": NearMiss(mixture_prior, CLICKS, mixture_on_grid),
    "hyperprior": NearMiss(hyperprior, CLICKS, hyperprior_on_grid),
    "factor": NearMiss(with_factor, CLICKS, beta_times(-20 * (RATE - 0.3) ** 2)),
    "independent sigma": NearMiss(independent_sigma, AMOUNTS, independent_sigma_on_grid),
    "noise follows mean": NearMiss(
        noise_follows_mean,
        AMOUNTS,
        on_line(stats.norm.logpdf(LINE, 0, 5), amounts(LINE, 0.2 + 0.1 * LINE**2)),
    ),
    "logit link": NearMiss(
        logit_link, CLICKS, on_line(stats.norm.logpdf(LINE), clicks(expit(LINE)), expit(LINE))
    ),
    "subclassed prior": NearMiss(subclassed_prior, CLICKS, beta_times(-8 * RATE)),
    "subclassed likelihood": NearMiss(subclassed_likelihood, COUNTS, lambda: poisson_on_grid(2)),
    "scaled site": NearMiss(scaled_site, COUNTS, lambda: poisson_on_grid(0.25)),
    "masked site": NearMiss(masked_site, COUNTS, lambda: poisson_on_grid(0)),
}
