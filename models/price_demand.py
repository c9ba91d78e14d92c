"""Prices as arms: one demand curve serves them all, and the value is the profit per visitor."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def price_demand(arm, price, reward=None, cost=5.0, usual_price=10.0):
    """Give each arm its price: `Bandit({"low": {"price": 8}, "high": {"price": 12}}, ...)`.

    The reward is 1 for a sale and 0 otherwise.
    """
    usual_log_odds = numpyro.sample("usual_log_odds", dist.Normal(-1.0, 1.5))
    elasticity = numpyro.sample("elasticity", dist.LogNormal(0.7, 0.7))
    log_odds = usual_log_odds - elasticity * jnp.log(price[arm] / usual_price)
    numpyro.deterministic("value", (price[arm] - cost) * jax.nn.sigmoid(log_odds))
    numpyro.sample("reward", dist.Bernoulli(logits=log_odds), obs=reward)
