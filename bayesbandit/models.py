"""Built-in reward models: plain NumPyro functions, analysed like anyone's.

A setting that carries the reward's units has no default, since no default suits both a rating and
revenue in cents. Pass settings through `prior={...}` or give them per arm.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesbandit.numerics.arrays import Array, Numeric

# A guess at the mean weighs as much as this many rewards, so that the first real one overrules it.
MEAN_STRENGTH = 0.1
# The weakest whole InverseGamma shape that gives the values a finite mean and sd.
VARIANCE_SHAPE = 2.0
# Of a logit: the odds may be 50 times the guess, or a fiftieth of it.
INTERCEPT_SD = 2.0


def beta_bernoulli(reward: Array | None = None, a: float = 1.0, b: float = 1.0) -> None:
    """Rewards of 0 or 1: rate ~ Beta(a, b), reward ~ Bernoulli(rate).

    Parameters
    ----------
    reward
        The observed rewards, (rows,). The bandit passes them.
    a, b
        The prior counts of successes and of failures.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(1, bb.models.beta_bernoulli, prior={"a": 2, "b": 8})
    >>> bandit.update(0, 3, trials=10)
    >>> bandit.summary()["mean"].tolist()
    [0.25]
    """
    rate = numpyro.sample("rate", dist.Beta(a, b))
    numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)


def gaussian(reward: Array | None = None, *, mean: float, scale: float) -> None:
    """Normal rewards with an unknown mean and σ.

    variance ~ InverseGamma(2, scale²), mu ~ N(mean, 10 variance), reward ~ N(mu, variance).

    Parameters
    ----------
    reward
        The observed rewards, (rows,). The bandit passes them.
    mean, scale
        A rough guess at one reward's mean and sd. Both are held weakly.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bb.Bandit(2, bb.models.gaussian, prior={"mean": 2500, "scale": 900}).route
    'conjugate'
    """
    sigma = _unknown_sigma(scale)
    mu = numpyro.sample("mu", dist.Normal(mean, sigma / MEAN_STRENGTH**0.5))
    numpyro.sample("reward", dist.Normal(mu, sigma), obs=reward)


def gaussian_known_sigma(
    reward: Array | None = None, *, mean: float, sd: float, sigma: float
) -> None:
    """Normal rewards with a known σ: mu ~ N(mean, sd²), reward ~ N(mu, sigma²).

    Parameters
    ----------
    reward
        The observed rewards, (rows,). The bandit passes them.
    mean, sd
        The prior mean and sd of an arm's mean reward.
    sigma
        The sd of the noise.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(1, bb.models.gaussian_known_sigma, prior=dict(mean=0, sd=1, sigma=1))
    >>> bandit.update(0, 3.0)
    >>> bandit.summary()["mean"].tolist()
    [1.5]
    """
    mu = numpyro.sample("mu", dist.Normal(mean, sd))
    numpyro.sample("reward", dist.Normal(mu, sigma), obs=reward)


def gamma_poisson(
    reward: Array | None = None, trials: Numeric = 1.0, *, shape: float, rate: float
) -> None:
    """Counts: rate ~ Gamma(shape, rate), reward ~ Poisson(rate × trials).

    Parameters
    ----------
    reward
        The observed counts, (rows,). The bandit passes them.
    trials
        Each row's exposure, a number or (rows,). The bandit passes it.
    shape, rate
        The prior is worth `shape` events in an exposure of `rate`.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(1, bb.models.gamma_poisson, prior={"shape": 1, "rate": 1})
    >>> bandit.update(0, 9, trials=3)
    >>> bandit.summary()["mean"].tolist()
    [2.5]
    """
    events = numpyro.sample("rate", dist.Gamma(shape, rate))
    numpyro.sample("reward", dist.Poisson(events * trials), obs=reward)


def gamma_exponential(reward: Array | None = None, *, shape: float = 3.0, rate: float) -> None:
    """Durations: rate ~ Gamma(shape, rate), reward ~ Exponential(rate). The value is 1 / rate.

    The prior is worth `shape` rewards that sum to `rate`, and expects a mean of rate / (shape - 1).
    That mean has a finite sd only for a shape above 2.

    Parameters
    ----------
    reward
        The observed durations, (rows,). The bandit passes them.
    shape, rate
        Those of the Gamma prior. `rate` is in the units of the reward.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bb.Bandit(1, bb.models.gamma_exponential, prior={"rate": 60}).summary()["mean"].tolist()
    [30.0]
    """
    events = numpyro.sample("rate", dist.Gamma(shape, rate))
    numpyro.sample("reward", dist.Exponential(events), obs=reward)


def dirichlet_categorical(
    reward: Array | None = None,
    *,
    concentration: Sequence[float] | Array,
    scores: Sequence[float] | Array | None = None,
) -> None:
    """Categories from 0: probs ~ Dirichlet(concentration), reward ~ Categorical(probs).

    Parameters
    ----------
    reward
        The observed categories, (rows,). The bandit passes them.
    concentration
        (categories,), prior counts.
    scores
        (categories,), what each category is worth. By default, its number.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> stars = {"concentration": [1, 1, 1, 1, 1], "scores": [1, 2, 3, 4, 5]}
    >>> bb.Bandit(1, bb.models.dirichlet_categorical, prior=stars).summary()["mean"].tolist()
    [3.0]
    """
    probs = numpyro.sample("probs", dist.Dirichlet(jnp.asarray(concentration, float)))
    if scores is not None:
        if len(scores) != len(probs):
            raise ValueError(f"Give a score for each of the {len(probs)} categories, from 0 on.")
        numpyro.deterministic("value", probs @ jnp.asarray(scores, float))
    numpyro.sample("reward", dist.Categorical(probs), obs=reward)


def linear(
    context: Array,
    reward: Array | None = None,
    *,
    mean: float,
    scale: float,
    weight_scale: Numeric = 1.0,
) -> None:
    """A linear regression for each arm, with an intercept and an unknown σ.

    The variance and the intercept are as `gaussian`'s variance and mu, weights ~ N(0, weight_scale²
    variance), and reward ~ N(intercept + context · weights, variance).

    Parameters
    ----------
    context, reward
        The observed rows, (rows, features) and (rows,). The bandit passes them.
    mean, scale
        A rough guess at one reward's mean, and at the sd of its noise.
    weight_scale
        A number or (features,): how many σ a unit of a feature may move the reward. The default
        suits standardised and one-hot features.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.models.linear, prior=dict(mean=0, scale=1), n_features=2)
    >>> bandit.update(bandit.choose([0.5, -1.0]), 2.0, [0.5, -1.0])
    """
    sigma = _unknown_sigma(scale)
    intercept = numpyro.sample("intercept", dist.Normal(mean, sigma / MEAN_STRENGTH**0.5))
    spread = sigma * weight_scale * jnp.ones(context.shape[1])
    weights = numpyro.sample("weights", dist.Normal(0.0, spread).to_event(1))
    numpyro.sample("reward", dist.Normal(intercept + context @ weights, sigma), obs=reward)


def logistic(
    context: Array, reward: Array | None = None, *, rate: float = 0.5, weight_scale: Numeric = 1.0
) -> None:
    """A logistic regression for each arm, for rewards of 0 or 1.

    intercept ~ N(logit(rate), 2²), weights ~ N(0, weight_scale²), and reward ~
    Bernoulli(sigmoid(intercept + context · weights)). A bandit refuses a row whose logit has a
    prior sd above 50, as raw ages or incomes give: standardise them with `features=`.

    Parameters
    ----------
    context, reward
        The observed rows, (rows, features) and (rows,). The bandit passes them.
    rate
        A rough guess at the share of ones.
    weight_scale
        A number or (features,): the weights' prior sd. The default suits standardised and one-hot
        features.
    """
    logit = jnp.log(rate) - jnp.log1p(-rate)
    intercept = numpyro.sample("intercept", dist.Normal(logit, INTERCEPT_SD))
    spread = weight_scale * jnp.ones(context.shape[1])
    weights = numpyro.sample("weights", dist.Normal(0.0, spread).to_event(1))
    numpyro.sample("reward", dist.Bernoulli(logits=intercept + context @ weights), obs=reward)


def _unknown_sigma(scale: float) -> Array:
    # scale |scale| keeps the sign, so that a negative scale is refused rather than squared away.
    prior = dist.InverseGamma(VARIANCE_SHAPE, (VARIANCE_SHAPE - 1) * scale * abs(scale))
    return jnp.sqrt(numpyro.sample("variance", prior))
