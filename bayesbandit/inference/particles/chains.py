"""Starting, scaling and judging Markov chains, inside compiled code."""

import jax
import jax.numpy as jnp

from bayesbandit.inference.particles.fitting import Previous
from bayesbandit.inference.particles.target import Target, possible

QUARTILES_PER_SD = 1.349  # the interquartile range of N(0, 1)
CANDIDATES = 256  # draws that are looked at for a start, from the last fit and from the prior
RIDGE = 1e-8  # leaves a direction alone if no draw has moved along it


def spread(draws: jax.Array) -> jax.Array:
    """Return a scale for each coordinate of draws (dimension, n) that heavy tails do not upset."""
    low, high = jnp.nanquantile(draws[:, :CANDIDATES], jnp.array([0.25, 0.75]), axis=1)
    return jnp.where(high > low, (high - low) / QUARTILES_PER_SD, 1)


def starts(
    target: Target, previous: Previous, number: int, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Choose different, likely points (number, dimension), and say whether any is possible."""
    stride = max(previous.draws.shape[1] // CANDIDATES, 1)
    old, log_weights = previous.draws[:, ::stride], previous.log_weights[::stride]
    draws = jnp.hstack([old, previous.prior_draws[:, ::stride], previous.scouts])
    log_prior, _, log_likelihood = target.parts(draws, 0, target.data.size)
    # Without usable weights the likelihood alone decides, since the densest point may lie in the
    # neck of a funnel. Weights are still used where there are no rows, to settle a prior.
    use_weights = (log_likelihood == 0).all() | previous.warm
    weighted = jnp.pad(log_weights, (0, draws.shape[1] - old.shape[1]), constant_values=-jnp.inf)
    score = jnp.where(use_weights, weighted, log_likelihood)
    score = possible(jnp.where(log_prior + log_likelihood > -jnp.inf, score, -jnp.inf))
    best, index = jax.lax.top_k(score + jax.random.gumbel(key, score.shape, score.dtype), number)
    return draws[:, jnp.where(best > -jnp.inf, index, index[0])].T, best[0] > -jnp.inf


def inverse_mass(
    draws: jax.Array, gradients: jax.Array, weights: jax.Array, old: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Estimate the posterior's covariance, or its diagonal, from draws (n, dimension).

    It is the geometric mean of the draws' covariance and the inverse covariance of their
    gradients, which for a Gaussian is exact before the chains have spread (Seyboldt, Carlson and
    Carpenter's Fisher adaptation). Also return the largest factor by which a scale has changed.
    """
    draws, gradients = ((x - weights @ x) * jnp.sqrt(weights)[:, None] for x in (draws, gradients))
    before = jnp.diag(old) if old.ndim == 2 else old
    variance = jnp.sqrt((draws**2).sum(0) / (gradients**2).sum(0))
    variance = jnp.where((variance > 0) & (variance < jnp.inf), variance, before)
    mass = variance
    if old.ndim == 2:
        scale, ridge = jnp.sqrt(variance), RIDGE * jnp.eye(len(old), dtype=old.dtype)
        draws, gradients = draws / scale, gradients * scale
        precision = gradients.T @ gradients + ridge
        root, inverse_root = _power(precision, 0.5), _power(precision, -0.5)
        middle = _power(root @ (draws.T @ draws + ridge) @ root, 0.5)
        dense = inverse_root @ middle @ inverse_root * scale * scale[:, None]
        mass = jnp.where(jnp.isfinite(jnp.linalg.cholesky(dense)).all(), dense, jnp.diag(variance))
    ratio = (jnp.diag(mass) if old.ndim == 2 else mass) / before
    return mass, jnp.sqrt(jnp.maximum(ratio, 1 / ratio).max())


def _power(matrix: jax.Array, exponent: float) -> jax.Array:
    eigenvalues, vectors = jnp.linalg.eigh(matrix)
    return vectors * eigenvalues**exponent @ vectors.T


def convergence(draws: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the lowest ESS / n and the highest split R-hat over coordinates.

    `draws` are (chains, n, dimension). The formulas are those of Vehtari and others (2021), with a
    bounded function of the draws in place of their ranks.
    """
    n = draws.shape[1] // 2
    halves = draws[:, : 2 * n].reshape(-1, n, draws.shape[2])
    halves = halves - halves.mean((0, 1))
    halves = jnp.tanh(halves / (2 * abs(halves).mean((0, 1))))
    means = halves.mean(1, keepdims=True)
    power = abs(jnp.fft.rfft(halves - means, 2 * n, axis=1)) ** 2
    covariance = jnp.fft.irfft(power.mean(0), axis=0)[: n - n % 2] / (n - 1)
    within = covariance[0]
    total = within * (n - 1) / n + means[:, 0].var(0, ddof=1)
    pairs = (1 - (within - covariance) / total).reshape(-1, 2, len(total)).sum(1)
    autocorrelation_time = 2 * jnp.maximum(jax.lax.cummin(pairs), 0).sum(0) - 1
    # Chains that never moved give NaN.
    ess_share = jnp.nan_to_num(1 / jnp.maximum(autocorrelation_time.max(), 1 / n))
    return ess_share, jnp.nan_to_num(jnp.sqrt(total / within).max(), nan=jnp.inf)
