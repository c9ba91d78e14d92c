"""Star ratings as an ordered scale: each arm has a quality, and all arms share the thresholds."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def star_ratings(arm, n_arms, reward=None, stars=5):
    """Rewards are the stars minus 1, since categories start at 0. The value is in stars."""
    first = numpyro.sample("first", dist.Normal(-1.5, 1.5))
    gaps = numpyro.sample("gaps", dist.LogNormal(0.0, 0.5).expand([stars - 2]).to_event(1))
    thresholds = first + jnp.concatenate([jnp.zeros(1), jnp.cumsum(gaps)])
    with numpyro.plate("arms", n_arms):
        quality = numpyro.sample("quality", dist.Normal(0.0, 1.0))
    rating = dist.OrderedLogistic(quality[arm], thresholds)
    numpyro.deterministic("value", rating.probs @ jnp.arange(1, stars + 1))
    numpyro.sample("reward", rating, obs=reward)
