"""Which models are proved conjugate, and that each spelling gives the same posterior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from near_misses import NEAR_MISSES
from numpyro import deterministic, plate, sample
from numpyro import distributions as dist

import bayesbandit as bb

RNG = np.random.default_rng(0)
ARM = np.arange(12) % 3
CLICKS, AMOUNTS = RNG.integers(2, size=12), RNG.gamma(3, size=12)
COUNTS, CONTEXT = RNG.integers(3, size=12), RNG.normal(size=(12, 2))


def observe(distribution, reward):
    sample("y", distribution, obs=reward)


def in_plate(reward):
    rate = sample("p", dist.Beta(1.0, 1.0))
    with plate("rows", len(reward)):
        observe(dist.Bernoulli(deterministic("on_the_way", rate)), reward)


def joint_rate(reward, arm, n_arms):
    with plate("arms", n_arms):
        rate = sample("p", dist.Beta(1.0, 1.0))
    observe(dist.Bernoulli(rate[arm]), reward)


BETAS = [
    lambda reward: observe(dist.Bernoulli(sample("p", dist.Uniform(0, 1))), reward),
    lambda reward: observe(dist.Bernoulli(sample("p", dist.BetaProportion(0.5, 2.0))), reward),
    lambda reward, trials: observe(dist.Binomial(trials, sample("p", dist.Beta(1, 1))), reward),
    lambda reward: observe(
        dist.Bernoulli(jax.jit(lambda p: p)(sample("p", dist.Beta(1, 1)))).expand(reward.shape),
        reward,
    ),
    lambda reward, arm, n_arms: observe(
        dist.Bernoulli(sample("p", dist.Beta(1, 1).expand([n_arms]).to_event(1))[arm]), reward
    ),
    in_plate,
    joint_rate,
]


def normal_gamma(noise, spread):
    """The model `gaussian` with mean 1 and scale 2, where `spread(v, k)` is σ / sqrt(k)."""

    def model(reward):
        v = sample("v", noise(2.0, 4.0))
        observe(dist.Normal(sample("mu", dist.Normal(1.0, spread(v, 0.1))), spread(v, 1)), reward)

    return model


def joint_normal_gamma(reward, arm, n_arms):
    with plate("arms", n_arms):
        sigma = sample("tau", dist.Gamma(2.0, 4.0)) ** -0.5
        mu = sample("mu", dist.Normal(1.0, sigma * 10**0.5))
    observe(dist.Normal(mu[arm], sigma[arm]), reward)


def shifted_normal_gamma(reward):
    sigma = jnp.sqrt(sample("v", dist.InverseGamma(2.0, 4.0)))
    observe(dist.Normal(1 + 10**0.5 * sample("z", dist.Normal(0, sigma)), sigma), reward)


GAUSSIANS = [
    normal_gamma(dist.InverseGamma, lambda v, k: jnp.sqrt(v / k)),
    normal_gamma(dist.InverseGamma, lambda v, k: v**0.5 / k**0.5),
    normal_gamma(dist.InverseGamma, jax.jit(lambda v, k: jnp.power(v / k, 0.5))),
    normal_gamma(dist.Gamma, lambda tau, k: 1 / jnp.sqrt(k * tau)),
    normal_gamma(dist.Gamma, lambda tau, k: (k * tau) ** -0.5),
    normal_gamma(dist.Gamma, lambda tau, k: jax.lax.rsqrt(k * tau)),
    normal_gamma(dist.Gamma, lambda tau, k: jnp.sqrt(jnp.reciprocal(tau) / k)),
    joint_normal_gamma,
    shifted_normal_gamma,
]


def regression(product, prior=lambda v: dist.Normal(0, jnp.sqrt(v)).expand([2]).to_event(1)):
    """The model `linear` with mean 1 and scale 2."""

    def model(reward, context):
        v = sample("v", dist.InverseGamma(2.0, 4.0))
        b, w = sample("b", dist.Normal(1.0, jnp.sqrt(10 * v))), sample("w", prior(v))
        observe(dist.Normal(product(context, w) + b, jnp.sqrt(v)), reward)

    return model


def normal(**spread):
    return dist.MultivariateNormal(jnp.zeros(2), **spread)


REGRESSIONS = [
    regression(jnp.dot),
    regression(lambda x, w: (x * w).sum(-1)),
    regression(lambda x, w: x[:, 0] * w[0] + w[1] * x[:, 1]),
    regression(lambda x, w: jnp.einsum("nf,f->n", x, w)),
    regression(lambda x, w: jnp.sinh(jnp.arcsinh(x)) @ w),
    regression(jnp.matmul, lambda v: normal(covariance_matrix=v * jnp.eye(2))),
    regression(jnp.matmul, lambda v: normal(precision_matrix=jnp.eye(2) / v)),
    regression(jnp.matmul, lambda v: normal(scale_tril=jnp.sqrt(v) * jnp.eye(2))),
]
POISSONS = [
    lambda reward: observe(dist.Poisson(sample("r", dist.Exponential(2.0))), reward),
    lambda reward: observe(dist.Poisson(1 / sample("r", dist.InverseGamma(1.0, 2.0))), reward),
]
EXPONENTIALS = [
    lambda reward: observe(dist.Exponential(1 / sample("m", dist.InverseGamma(3.0, 2.0))), reward)
]
CATEGORICALS = [
    lambda reward, arm, n_arms: observe(
        dist.Categorical(sample("p", dist.Dirichlet(jnp.ones((n_arms, 3))))[arm]), reward
    )
]
SPELLINGS = [
    (BETAS, "beta_bernoulli", {}, CLICKS),
    (GAUSSIANS, "gaussian", {"mean": 1, "scale": 2}, AMOUNTS),
    (REGRESSIONS, "linear", {"mean": 1, "scale": 2}, AMOUNTS),
    (POISSONS, "gamma_poisson", {"shape": 1, "rate": 2}, COUNTS),
    (EXPONENTIALS, "gamma_exponential", {"rate": 2}, AMOUNTS),
    (CATEGORICALS, "dirichlet_categorical", {"concentration": [1, 1, 1]}, COUNTS),
]


@pytest.mark.parametrize(
    ("model", "name", "prior", "reward"),
    [
        pytest.param(model, *rest, id=f"{rest[0]}-{i}")
        for models, *rest in SPELLINGS
        for i, model in enumerate(models)
    ],
)
def test_every_spelling_gives_the_built_in_posterior(model, name, prior, reward):
    context, n_features = (CONTEXT, 2) if name == "linear" else (None, None)
    tables = []
    for function, settings in [(model, None), (getattr(bb.models, name), prior)]:
        bandit = bb.Bandit(3, function, prior=settings, n_features=n_features)
        assert bandit.route == "conjugate"
        bandit.update(ARM, reward, context)
        tables.append(bandit.summary(context if context is None else [0.3, -1])[["mean", "sd"]])
    np.testing.assert_allclose(*tables, rtol=1e-9)


def joint_rate_through(pick):
    def model(reward, arm, n_arms):
        rate = sample("p", dist.Beta(2.0, 3.0).expand([n_arms]).to_event(1))
        observe(dist.Bernoulli(pick(rate, arm)), reward)

    return model


def anothers_noise(reward, arm, n_arms):
    with plate("arms", n_arms):
        sigma = sample("tau", dist.Gamma(2.0, 4.0)) ** -0.5
        mu = sample("mu", dist.Normal(1.0, sigma[::-1]))
    observe(dist.Normal(mu[arm], sigma[arm]), reward)


def known_sigma(bend):
    return lambda reward: observe(dist.Normal(bend(sample("mu", dist.Normal(0, 1))), 1), reward)


LOOK_ALIKES = {name: case.model for name, case in NEAR_MISSES.items()} | {
    "one rate for all arms": joint_rate_through(lambda rate, arm: rate[arm * 0]),
    "two arms' rates": joint_rate_through(lambda rate, arm: jnp.sqrt(rate[arm] * rate[0])),
    "another arm's noise": anothers_noise,
    "mean clipped far out": known_sigma(lambda mu: jnp.clip(mu, -1e6, 1e6)),
    "mean switched far out": known_sigma(lambda mu: jnp.where(mu > 50, 0, mu)),
    "mean squared": known_sigma(lambda mu: mu * mu),
    "mean rounded": known_sigma(lambda mu: (mu * 1e12).astype(int) / 1e12),
    "mean through apply": known_sigma(lambda mu: jnp.full(1, mu).at[0].apply(jnp.tanh)),
    "mean in a loop": known_sigma(lambda mu: jax.lax.fori_loop(0, 2, lambda _, x: abs(x), mu)),
    "variance as sd": normal_gamma(dist.InverseGamma, lambda v, k: v / k),
    "gamma on the variance": normal_gamma(dist.Gamma, lambda v, k: jnp.sqrt(v / k)),
    "noise with a floor": normal_gamma(dist.InverseGamma, lambda v, k: jnp.sqrt(v / k) + 1e-12),
    "trials ignored": lambda reward, trials: observe(
        dist.Poisson(sample("r", dist.Gamma(1.0, 1.0))), reward
    ),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_not_matched(name):
    with pytest.raises(bb.ModelError, match="conjugate"):
        bb.Bandit(3, LOOK_ALIKES[name], inference="conjugate")


def test_a_wrong_closed_form_is_caught_by_its_density(monkeypatch):
    from bayesbandit.inference.conjugate import beta

    monkeypatch.setattr(beta, "_prior", lambda reading, name: [np.full((3, 1), 2.0)] * 2)
    with pytest.raises(bb.ModelError, match="conjugate"):
        bb.Bandit(3, bb.models.beta_bernoulli, inference="conjugate")
