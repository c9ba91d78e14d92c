"""The first draws of a copy: from its prior, or from a stand-in where that cannot be sampled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import biject_to
from numpyro.distributions.transforms import IdentityTransform, IndependentTransform

from bayesbandit.inference.general.target import Target
from bayesbandit.model.latents import Drawn
from bayesbandit.model.trace import parameters
from bayesbandit.numerics.arrays import Array

# A stand-in is sinh(spread × N(0, 1)), which reaches every order of magnitude up to about 1e9:
# directly on the real line, and through the exponential or the logistic function elsewhere.
REAL_SPREAD = 8.0
BOUNDED_SPREAD = 1.5
# A resolution is this share of a noise scale that the prior thinks this unlikely to be undercut.
FINE, UNLIKELY = 0.03, 0.01
# That scale is 0.02 of the median if the prior's density is positive at 0, as a HalfNormal's is.
REACHES_ZERO = 0.05


def is_sampled(fn: Any) -> bool:
    """Say whether a distribution is known to draw from the density that it reports."""

    def doubtful(node: Any) -> bool:
        # A user's subclass may have changed the density and inherited the sampler.
        kind = type(node)
        return isinstance(node, dist.Distribution) and (
            not kind.__module__.startswith("numpyro.")
            or kind in (dist.ImproperUniform, dist.MaskedDistribution)
            or kind.sample is dist.Distribution.sample
        )

    return not any(map(doubtful, jax.tree.leaves(fn, is_leaf=doubtful)))


def _spread(transform: Any) -> float:
    while isinstance(transform, IndependentTransform):
        transform = transform.base_transform
    return REAL_SPREAD if isinstance(transform, IdentityTransform) else BOUNDED_SPREAD


def draw(target: Target, key: Array) -> Array:
    """Draw one point, site by site, leaving out any factors."""

    def sample(fn: Any, key: Array, sample_shape: tuple[int, ...]) -> Array:
        if is_sampled(fn):
            return fn.sample(key, sample_shape)
        transform = biject_to(fn.support)
        normal = jax.random.normal(key, transform.inverse_shape(fn.shape(sample_shape)))
        return transform(jnp.sinh(_spread(transform) * normal))

    priors = target.model.trace(Drawn(key, sample), target.copy).priors
    free = {name: biject_to(site["fn"].support).inv(site["value"]) for name, site in priors.items()}
    return jnp.concatenate([free[name].ravel() for name in target.model.program.free_shapes])


def log_density(target: Target, point: Array) -> Array:
    """Return the log density that `draw` follows, up to a constant."""
    free = target.sites(point)
    total: Array = 0.0
    for name, site in target.trace(point).priors.items():
        transform, x = biject_to(site["fn"].support), free[name]
        if is_sampled(site["fn"]):
            total += site["fn"].log_prob(site["value"]).sum()
            total += transform.log_abs_det_jacobian(x, site["value"]).sum()
        else:
            total -= ((jnp.arcsinh(x) / _spread(transform)) ** 2 + jnp.log1p(x * x)).sum() / 2
    return total


def resolution(target: Target, free: Array) -> Array:
    """Return the deviation that each arm's identical rewards are given among them.

    If the prior of σ reaches 0 they have no posterior without one, and a typical σ keeps the arm
    in play. Otherwise it is too small to matter. It is 0 for a likelihood that has no scale.
    """

    def scale(point: Array) -> Array:
        trace = target.trace(point)
        return jnp.broadcast_to(parameters(trace.likelihood).get("scale", 0.0), trace.reward.shape)

    low, typical = jnp.nanquantile(jax.vmap(scale, -1)(free), jnp.array([UNLIKELY, 0.5]), axis=0)
    deviation = jnp.where(low < REACHES_ZERO * typical, typical, FINE * low)
    return jnp.where(jnp.isfinite(deviation), deviation, 0)


def is_direct(target: Target, point: Array) -> bool:
    """Say whether `draw` follows the prior itself."""
    trace = target.trace(point)
    plain = (site["scale"] is None and is_sampled(site["fn"]) for site in trace.priors.values())
    return not trace.factors and all(plain)
