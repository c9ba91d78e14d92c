"""The models of the files in saved/. `load` refuses a model that differs, so never change one."""

import jax
import jax.numpy as jnp
from numpyro import deterministic, handlers, param, plate, sample
from numpyro import distributions as dist
from numpyro.distributions import constraints

import bayesbandit as bb


def amounts(reward=None):
    mu = sample("mu", dist.Normal(0.0, 2.0))
    sigma = sample("sigma", dist.LogNormal(0.0, 0.4))
    sample("reward", dist.Normal(mu, sigma), obs=reward)


def outliers(reward=None):
    mu = sample("mu", dist.Normal(0.0, 2.0))
    sample("reward", dist.StudentT(4.0, mu, 1.0), obs=reward)


def squared_rate(reward=None):
    rate = sample("rate", dist.Beta(2.0, 3.0))
    deterministic("value", 10 * rate**2)
    sample("reward", dist.Bernoulli(rate), obs=reward)


def cost(reward=None):
    rate = sample("rate", dist.Beta(1.0, 1.0))
    deterministic("value", -rate)
    sample("reward", dist.Bernoulli(rate), obs=reward)


scoped_cost = handlers.scope(cost, "shop")


def hurdle(reward=None):
    conversion = sample("conversion", dist.Beta(4.0, 6.0))
    log_order = sample("log_order", dist.Normal(1.0, 0.4))
    spread = sample("spread", dist.TruncatedNormal(0.5, 0.1, low=0.0))
    sample("reward", dist.HurdleLogNormal(1 - conversion, log_order, spread), obs=reward)


def joint_rates(arm, n_arms, reward=None):
    with plate("arms", n_arms):
        rate = sample("rate", dist.Beta(2.0, 3.0))
    sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def joint_squared_rates(arm, n_arms, reward=None):
    with plate("arms", n_arms):
        rate = sample("rate", dist.Beta(2.0, 3.0))
    deterministic("value", 10 * rate[arm] ** 2)
    sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def joint_categories(arm, n_arms, reward=None):
    with plate("arms", n_arms):
        probs = sample("probs", dist.Dirichlet(jnp.array([1.0, 2.0, 0.5, 1.5])))
    sample("reward", dist.Categorical(probs[arm]), obs=reward)


def shared_weights(arm, context, dose, reward=None):
    w = sample("w", dist.Normal(0.0, 2.0).expand([4]).to_event(1))
    sample("reward", dist.Normal(w[0] + w[1] * dose[arm] + context @ w[2:], 0.8), obs=reward)


def own_weights(arm, n_arms, context, reward=None):
    w = sample("w", dist.Normal(0.25, 1.5).expand([n_arms, 3]).to_event(2))
    sample("reward", dist.Normal(w[arm, 0] + (context * w[arm, 1:]).sum(-1), 0.8), obs=reward)


def arms_on_the_last_axis(arm, n_arms, context, reward=None):
    """With three arms `own` is square, so its shape does not tell which axis is the arms'."""
    sigma = jnp.sqrt(sample("variance", dist.InverseGamma(3.0, 2.0)))
    shared = sample("shared", dist.Normal(0.0, 2 * sigma).expand([2]).to_event(1))
    scales = sigma * jnp.array([[2.0], [1.0], [0.5]])
    own = sample("own", dist.Normal(0.0, scales).expand([3, n_arms]).to_event(2))
    mean = context @ shared + own[0, arm] + (context * own[1:, arm].T).sum(-1)
    sample("reward", dist.Normal(mean, sigma), obs=reward)


def one_hot(arm, n_arms, context, reward=None):
    features = jnp.concatenate([jax.nn.one_hot(arm, n_arms), context], axis=-1)
    w = sample("w", dist.Normal(0.0, 1.5).expand([n_arms + 2]).to_event(1))
    sample("reward", dist.Normal(features @ w, 0.8), obs=reward)


def one_hot_last(arm, n_arms, context, reward=None):
    features = jnp.concatenate([context, jax.nn.one_hot(arm, n_arms)], axis=-1)
    w = sample("w", dist.Normal(0.0, 1.5).expand([n_arms + 2]).to_event(1))
    sample("reward", dist.Normal(features @ w, 0.8), obs=reward)


def beta_hierarchy(arm, n_arms, reward=None):
    typical = sample("typical", dist.Beta(2.0, 2.0))
    strength = sample("strength", dist.LogNormal(2.0, 0.5))
    with plate("arms", n_arms):
        rate = sample("rate", dist.Beta(typical * strength, (1 - typical) * strength))
    sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def beta_hierarchy_of_four(arm, reward=None):
    beta_hierarchy(arm, 4, reward)


def non_centred(arm, n_arms, reward=None):
    centre = sample("centre", dist.Normal(0.0, 1.5))
    tau = sample("tau", dist.HalfNormal(1.0))
    with plate("arms", n_arms):
        z = sample("z", dist.Normal(0.0, 1.0))
    sample("reward", dist.Bernoulli(logits=(centre + tau * z)[arm]), obs=reward)


def price_demand(arm, price, reward=None, cost=5.0, usual_price=10.0):
    """As in the gallery when the file was written."""
    usual_log_odds = sample("usual_log_odds", dist.Normal(-1.0, 1.5))
    elasticity = sample("elasticity", dist.LogNormal(0.7, 0.7))
    log_odds = usual_log_odds - elasticity * jnp.log(price[arm] / usual_price)
    deterministic("value", (price[arm] - cost) * jax.nn.sigmoid(log_odds))
    sample("reward", dist.Bernoulli(logits=log_odds), obs=reward)


def joint_amounts(arm, n_arms, reward=None):
    with plate("arms", n_arms):
        mu = sample("mu", dist.Normal(0.0, 2.0))
        sigma = sample("sigma", dist.LogNormal(0.0, 0.4))
    sample("reward", dist.Normal(mu[arm], sigma[arm]), obs=reward)


def amounts_guide():
    loc = param("loc", jnp.zeros(2))
    scale = param("scale", jnp.full(2, 0.3), constraint=constraints.positive)
    sample("mu", dist.Normal(loc[0], scale[0]))
    sample("sigma", dist.LogNormal(loc[1], scale[1]))


def guided():
    return bb.SVI(guide=amounts_guide, num_samples=1024)
