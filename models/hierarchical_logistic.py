"""Clicks that depend on the context, with each arm's weights drawn towards shared ones."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def hierarchical_logistic(context, arm, n_arms, reward=None, spread=0.5):
    """Features should be standardised. `spread` is a guess at how far arms' weights differ."""
    features = jnp.column_stack([jnp.ones(len(context)), context])
    width = features.shape[1]
    shared = numpyro.sample("shared", dist.Normal(0.0, 1.5).expand([width]).to_event(1))
    tau = numpyro.sample("tau", dist.HalfNormal(spread))
    with numpyro.plate("arms", n_arms):
        z = numpyro.sample("z", dist.Normal(0.0, 1.0).expand([width]).to_event(1))
    log_odds = (features * (shared + tau * z[arm])).sum(-1)
    numpyro.sample("reward", dist.Bernoulli(logits=log_odds), obs=reward)
