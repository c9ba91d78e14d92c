"""The models that `bayesbandit analyze` takes for rows that vary more than their trials explain.

Each row, such as a day, has a rate of its own, which varies about its arm's. The value is the
arm's. The Normal models are closed forms, and the others suit rows with few events.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesbandit.models import MEAN_STRENGTH, _unknown_sigma
from bayesbandit.numerics.arrays import Array, Numeric

# A guess at a rate is good to a factor of about 50, as in `logistic`.
LOG_RATE_SD = 2.0
# A guess at the spread is good to a factor of about 7, so that a few rows leave heavy tails.
LOG_SPREAD_SD = 1.0


def beta_binomial(
    trials: Array, reward: Array | None = None, *, rate: float = 0.5, spread: float = 0.3
) -> None:
    """Successes in trials. `spread` is a guess at the sd of the rows' log odds."""
    _successes(_log_odds(rate), spread, trials, reward)


def beta_binomial_regression(
    context: Array,
    trials: Array,
    reward: Array | None = None,
    *,
    rate: float = 0.5,
    spread: float = 0.3,
    weight_scale: Numeric = 1.0,
) -> None:
    """As `beta_binomial`, with log odds that are linear in the context."""
    _successes(_log_odds(rate) + _effect(context, weight_scale), spread, trials, reward)


def negative_binomial(
    trials: Array, reward: Array | None = None, *, mean: float, spread: float = 0.3
) -> None:
    """Counts in an exposure. `mean` and `spread` guess at the rows' rates and their relative sd."""
    _counts(_log_rate(mean), spread, trials, reward)


def negative_binomial_regression(
    context: Array,
    trials: Array,
    reward: Array | None = None,
    *,
    mean: float,
    spread: float = 0.3,
    weight_scale: Numeric = 1.0,
) -> None:
    """As `negative_binomial`, with a log rate that is linear in the context."""
    _counts(_log_rate(mean) + _effect(context, weight_scale), spread, trials, reward)


def gaussian_means(
    trials: Array, reward: Array | None = None, *, mean: float, scale: float, correlation: float = 1
) -> None:
    """Means of `trials` rewards as in `gaussian`, any two of which have this `correlation`."""
    _means(*_normal(mean, scale), correlation, trials, reward)


def gaussian_totals(
    trials: Array, reward: Array | None = None, *, mean: float, scale: float, correlation: float = 1
) -> None:
    """As `gaussian_means`, for the sums of the rewards."""
    _totals(*_normal(mean, scale), correlation, trials, reward)


def linear_means(
    context: Array,
    trials: Array,
    reward: Array | None = None,
    *,
    mean: float,
    scale: float,
    correlation: float = 1,
    weight_scale: Numeric = 1.0,
) -> None:
    """As `gaussian_means`, with a mean that is linear in the context."""
    _means(*_linear(context, mean, scale, weight_scale), correlation, trials, reward)


def linear_totals(
    context: Array,
    trials: Array,
    reward: Array | None = None,
    *,
    mean: float,
    scale: float,
    correlation: float = 1,
    weight_scale: Numeric = 1.0,
) -> None:
    """As `linear_means`, for the sums of the rewards."""
    _totals(*_linear(context, mean, scale, weight_scale), correlation, trials, reward)


def _log_odds(rate: float) -> Array:
    return numpyro.sample("intercept", dist.Normal(jnp.log(rate) - jnp.log1p(-rate), LOG_RATE_SD))


def _log_rate(rate: float) -> Array:
    return numpyro.sample("intercept", dist.Normal(jnp.log(rate), LOG_RATE_SD))


def _normal(mean: float, scale: float) -> tuple[Array, Array]:
    sigma = _unknown_sigma(scale)
    return numpyro.sample("intercept", dist.Normal(mean, sigma / MEAN_STRENGTH**0.5)), sigma


def _linear(
    context: Array, mean: float, scale: float, weight_scale: Numeric
) -> tuple[Array, Array]:
    mu, sigma = _normal(mean, scale)
    return mu + _effect(context, sigma * weight_scale), sigma


def _effect(context: Array, sd: Numeric) -> Array:
    prior = dist.Normal(0.0, sd * jnp.ones(context.shape[1]))
    return context @ numpyro.sample("weights", prior.to_event(1))


def _precision(spread: float) -> Array:
    return numpyro.sample("spread", dist.LogNormal(jnp.log(spread), LOG_SPREAD_SD)) ** -2


def _successes(log_odds: Array, spread: float, trials: Array, reward: Array | None) -> None:
    # The log odds of a Beta(a, b) have a variance of about 1 / a + 1 / b.
    precision = _precision(spread)
    a, b = precision * (1 + jnp.exp(log_odds)), precision * (1 + jnp.exp(-log_odds))
    numpyro.sample("reward", dist.BetaBinomial(a, b, trials), obs=reward)


def _counts(log_rate: Array, spread: float, trials: Array, reward: Array | None) -> None:
    counts = dist.NegativeBinomial2(jnp.exp(log_rate) * trials, _precision(spread))
    numpyro.sample("reward", counts, obs=reward)


def _means(loc: Array, sd: Array, correlation: float, trials: Array, reward: Array | None) -> None:
    share = correlation + (1 - correlation) / trials
    numpyro.sample("reward", dist.Normal(loc, sd * jnp.sqrt(share)), obs=reward)


def _totals(loc: Array, sd: Array, correlation: float, trials: Array, reward: Array | None) -> None:
    _means(loc * trials, sd * trials, correlation, trials, reward)
