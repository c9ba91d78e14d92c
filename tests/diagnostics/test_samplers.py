"""Replicates that NumPy draws follow the likelihood as NumPyro defines it."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayesbandit as bb

# Each likelihood of a latent that is 0.3, and the same distribution in SciPy.
LIKELIHOODS = {
    "normal": (lambda x: dist.Normal(x, 2.0), stats.norm(0.3, 2)),
    "poisson": (lambda x: dist.Poisson(10 * x), stats.poisson(3)),
    "gamma-poisson": (lambda x: dist.GammaPoisson(2.0, x), stats.nbinom(2, 0.3 / 1.3)),
    "negative binomial": (lambda x: dist.NegativeBinomial2(20 * x, 2.0), stats.nbinom(2, 0.25)),
    "beta-binomial": (lambda x: dist.BetaBinomial(10 * x, 2.0, 9), stats.betabinom(9, 3, 2)),
    "binomial": (lambda x: dist.Binomial(9, logits=x), stats.binom(9, 1 / (1 + np.exp(-0.3)))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_predicted_rewards(name):
    likelihood, truth = LIKELIHOODS[name]

    def model(reward=None):
        numpyro.sample("y", likelihood(numpyro.sample("x", dist.Uniform(0.3, 0.3001))), obs=reward)

    drawn = bb.Bandit(1, model, seed=0).check_prior().draws["reward"]
    points = truth.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    error = 0.5 / len(drawn) ** 0.5
    assert (drawn[:, None] <= points).mean(0) == pytest.approx(truth.cdf(points), abs=4 * error)
