"""Revenue per visitor: most buy nothing, and the orders of the others are log-normal."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def revenue(reward=None, buyers=2.0, leavers=38.0, order=50.0, order_spread=0.5, sigma=0.8):
    """The value is the expected revenue of one visitor.

    `buyers` and `leavers` are prior counts of visitors. `order` is a guess at the median order,
    with an sd of `order_spread` on its logarithm, and `sigma` at the sd of log orders.
    """
    conversion = numpyro.sample("conversion", dist.Beta(buyers, leavers))
    log_order = numpyro.sample("log_order", dist.Normal(jnp.log(order), order_spread))
    # The value grows as exp(σ² / 2), so it has a mean and an sd only if σ's tail is this light.
    spread = numpyro.sample("spread", dist.TruncatedNormal(sigma, 0.3, low=0.0))
    numpyro.sample("reward", dist.HurdleLogNormal(1 - conversion, log_order, spread), obs=reward)
