"""Sufficient statistics give the likelihood of the rows, and are used only where that is proved."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import expit

import bayesbandit as bb
from bayesbandit.inference.families import family_of
from bayesbandit.inference.statistics import in_one_lane
from bayesbandit.model.building import build
from bayesbandit.model.rows import Rows

RNG = np.random.default_rng(0)
A, B, GATE = RNG.uniform(0.2, 0.8, (3, 4))
SIMPLEX = RNG.dirichlet(np.ones(3), 4)
WEIGHT, TRIALS = RNG.uniform(0, 3, 6), np.array([3.0, 5, 4, 9, 2, 6])
COUNTS, AMOUNTS = np.array([0.0, 2, 1, 0, 2, 1]), RNG.lognormal(size=6)


def hurdle(log_density):
    return lambda y, n: np.where(y == 0, np.log(GATE), np.log1p(-GATE) + log_density(y))


def log_normal(y):
    return stats.lognorm.logpdf(y, B, scale=np.exp(A))


def gamma(y):
    return stats.gamma.logpdf(y, A, scale=1 / B)


SOME = AMOUNTS * (COUNTS > 0)
FAMILIES = {
    "bernoulli": (
        lambda at, n: dist.Bernoulli(at(A)),
        COUNTS % 2,
        lambda y, n: stats.binom.logpmf(y, 1, A),
    ),
    "binomial": (
        lambda at, n: dist.Binomial(7, at(A)),
        COUNTS,
        lambda y, n: stats.binom.logpmf(y, 7, A),
    ),
    "sized binomial": (
        lambda at, n: dist.Binomial(n, logits=at(A)),
        COUNTS,
        lambda y, n: stats.binom.logpmf(y, n, expit(A)),
    ),
    "categorical": (
        lambda at, n: dist.Categorical(logits=jnp.log(at(SIMPLEX)) + 1),
        COUNTS,
        lambda y, n: np.log(SIMPLEX.T[y[:, 0].astype(int)]),
    ),
    "poisson": (
        lambda at, n: dist.Poisson(at(A) * n),
        COUNTS,
        lambda y, n: stats.poisson.logpmf(y, A),
    ),
    "sized poisson": (
        lambda at, n: dist.Poisson(at(A) * n),
        COUNTS,
        lambda y, n: stats.poisson.logpmf(y, A * n),
    ),
    "exponential": (lambda at, n: dist.Exponential(at(A)), SOME, lambda y, n: np.log(A) - A * y),
    "gamma": (lambda at, n: dist.Gamma(at(A), at(B)), AMOUNTS, lambda y, n: gamma(y)),
    "normal": (
        lambda at, n: dist.Normal(at(A), at(B)),
        AMOUNTS,
        lambda y, n: stats.norm.logpdf(y, A, B),
    ),
    "log-normal": (lambda at, n: dist.LogNormal(at(A), at(B)), AMOUNTS, lambda y, n: log_normal(y)),
    "hurdle log-normal": (
        lambda at, n: dist.HurdleLogNormal(at(GATE), at(A), at(B)),
        SOME,
        hurdle(log_normal),
    ),
    "hurdle gamma": (lambda at, n: dist.HurdleGamma(at(GATE), at(A), at(B)), SOME, hurdle(gamma)),
    "hurdle poisson": (
        lambda at, n: dist.HurdlePoisson(at(GATE), at(A)),
        COUNTS,
        hurdle(lambda y: stats.poisson.logpmf(y, A) - stats.poisson.logsf(0, A)),
    ),
    "hurdle with logits": (
        lambda at, n: dist.HurdleLogits(
            dist.Exponential(at(A)), jnp.log(at(GATE) / (1 - at(GATE)))
        ),
        SOME,
        hurdle(lambda y: np.log(A) - A * y),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_statistics_give_the_log_likelihood_up_to_a_constant(name):
    make, reward, log_density = FAMILIES[name]

    def model(reward, trials):
        """Each of four draws of `x` picks its own parameters."""
        draw = numpyro.sample("x", dist.Normal()).astype(int)
        fn = make(lambda x: jnp.asarray(x)[draw], trials if "sized" in name else 1)
        numpyro.deterministic("value", 1.0)
        numpyro.sample("reward", fn, obs=reward)

    built = build(model, {}, [{}], None)
    family, outputs = family_of(built.structure), built.structure.outputs("likelihood")
    found = built.evaluate(outputs, {"x": np.arange(4.0)[None]})
    features = family.features({key[1]: x for key, x in zip(outputs, found, strict=True)})
    rows = Rows(np.zeros(6, int), reward, None, TRIALS, WEIGHT)
    together = family.log_likelihood(features, family.statistics(rows, in_one_lane(rows.arm, 1)))
    alone = [family.statistics(rows[i : i + 1].each(np.ndarray.item), float) for i in range(6)]
    exact = WEIGHT @ log_density(reward[:, None], TRIALS[:, None])
    assert np.ptp(together - exact) < 1e-9
    assert np.ptp(sum(family.log_likelihood(features, x) for x in alone) - exact) < 1e-9


class Sharper(dist.Normal):
    def log_prob(self, value):
        return 2 * super().log_prob(value)


@pytest.mark.parametrize(
    ("likelihood", "summed"),
    [
        (lambda x, trials: dist.Binomial(trials, logits=x), True),
        (lambda x, trials: dist.Poisson(jnp.exp(x) * trials), True),
        (lambda x, trials: dist.Poisson(jnp.exp(x) * trials**2), False),
        (lambda x, trials: dist.Binomial(trials, logits=x / trials), False),
        (lambda x, trials: dist.Normal(x, trials**-0.5), False),
        (lambda x, trials: Sharper(x, 1.0), False),
    ],
)
def test_rows_are_summed_only_where_that_is_exact(likelihood, summed):
    def model(trials, reward=None):
        x = numpyro.sample("x", dist.Laplace(0.0, 1.0))
        numpyro.sample("reward", likelihood(x, trials), obs=reward)

    assert (family_of(build(model, {}, [{}], None).structure) is not None) == summed


@pytest.mark.parametrize("twist", [None, "factor", "child", "noise", "shuffled"])
def test_a_site_is_integrated_out_only_if_nothing_else_depends_on_it(twist):
    def model(arm, n_arms, reward=None):
        tau = numpyro.sample("tau", dist.HalfNormal(1.0))
        mu = numpyro.sample("mu", dist.Normal(0.0, tau).expand([n_arms]))
        if twist == "factor":
            numpyro.factor("sum", -(mu.sum() ** 2))
        if twist == "child":
            numpyro.sample("child", dist.TruncatedNormal(mu[0], low=0.0))
        sigma = jnp.exp(mu[arm]) if twist == "noise" else 1.0
        own = mu[arm // 2 if twist == "shuffled" else arm]
        numpyro.sample("reward", dist.Normal(own, sigma), obs=reward)

    assert (bb.SMC().space(build(model, {}, [{}] * 3, None), 3).collapsed is not None) == (
        twist is None
    )
