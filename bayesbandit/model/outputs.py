"""What one run of a model gives: the outputs of its graph, and the facts beside them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import IdentityTransform, IndependentTransform

from bayesbandit.model.source import KEY, OUTCOME, ModelKey
from bayesbandit.model.structure import (
    BOUNDS,
    LOG_FACTORS,
    LOG_LIKELIHOOD,
    MEAN,
    VALUE,
    Likelihood,
    Prior,
    Sampler,
)
from bayesbandit.model.trace import (
    HURDLES,
    Message,
    Trace,
    can_be_rebuilt,
    has_sampler,
    is_discrete,
    log_prob,
    parameters,
    unwrap,
)
from bayesbandit.numerics.jax_random import as_key
from bayesbandit.tracing.graph import Key

Outputs: TypeAlias = dict[Key, jax.Array]


class Facts(NamedTuple):
    """The fields of a `ModelStructure` that a run shows, in their order."""

    priors: dict[str, Prior]
    likelihood: Likelihood
    factors: tuple[str, ...]
    value_site: str | None

    @classmethod
    def of(cls, trace: Trace, unconstrained: Mapping[str, tuple[int, ...]]) -> "Facts":
        priors = {name: _prior(site, unconstrained[name]) for name, site in trace.priors.items()}
        return cls(
            priors, _likelihood(trace), tuple(trace.factors), next(iter(trace.value_sites), None)
        )


def row_outputs(trace: Trace, inputs: Mapping[Key, jax.Array]) -> Outputs:
    """Return what belongs to the row, without the axis of rows."""
    fn, name = trace.likelihood, trace.observed["name"]
    outputs: Outputs = {VALUE: trace.value, LOG_LIKELIHOOD: trace.log_likelihood(inputs[OUTCOME])}
    outputs |= zip(BOUNDS, _bounds(fn.support), strict=True)
    if trace.value_sites:
        with suppress(NotImplementedError):
            outputs[MEAN] = trace.mean
    is_own = "sample" in vars(type(fn)) and not type(fn).__module__.startswith("numpyro.")
    if is_own or not can_be_rebuilt(fn):
        # A distribution of the user's own cannot be rebuilt later, so its sampler is traced.
        with suppress(NotImplementedError):
            outputs["draw", name] = fn.sample(as_key(inputs[KEY]))
    outputs = {key: jnp.reshape(x, ()) for key, x in outputs.items()}
    for parameter, x in parameters(fn).items():
        outputs["likelihood", parameter] = x.astype(float).reshape(x.shape[x.shape[:1] == (1,) :])
    return outputs | _of_site(trace.observed)


def prior_densities(trace: Trace) -> Outputs:
    """Return each latent's log density, and then the sum of the factors."""
    priors, factors = (
        {name: log_prob(site, site["value"]).sum() for name, site in sites.items()}
        for sites in (trace.priors, trace.factors)
    )
    outputs: Outputs = {("log_prior", name): x for name, x in priors.items()}
    return outputs | {LOG_FACTORS: sum(factors.values(), jnp.zeros(()))}


def prior_outputs(trace: Trace, inputs: Mapping[Key, jax.Array]) -> Outputs:
    """Return the factors, and each latent's density, transform and parameters."""
    outputs = prior_densities(trace)
    for name, site in trace.priors.items():
        fn, value, free = site["fn"], site["value"], inputs["free", name]
        transform, is_normal = biject_to(fn.support), type(unwrap(fn)) is dist.MultivariateNormal
        if site["scale"] is not None:
            outputs["unscaled log_prior", name] = fn.log_prob(value).sum()
        outputs["constrain", name] = transform(free)
        outputs["unconstrain", name] = transform.inv(value)
        outputs["log_jacobian", name] = jnp.sum(transform.log_abs_det_jacobian(free, value))
        for parameter, x in parameters(fn).items():
            # A matrix parameter has one more axis than the site.
            extra = x.shape[-1:] if is_normal and parameter != "loc" else ()
            outputs["prior", name, parameter] = _spread(x, (*value.shape, *extra))
        outputs |= _of_site(site)
    return outputs


def _spread(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Broadcast a parameter to a shape, if it fits."""
    sizes = zip(x.shape[::-1], shape[::-1], strict=False)
    fits = x.ndim <= len(shape) and all(size in (1, wanted) for size, wanted in sizes)
    return jnp.broadcast_to(x.astype(float), shape) if fits else x


def _of_site(site: Message) -> Outputs:
    """Return whether each parameter meets its constraint, and what rebuilds the distribution."""
    fn, name = site["fn"], site["name"]
    outputs: Outputs = {}
    rules = unwrap(fn).arg_constraints
    for parameter, x in parameters(fn).items():
        if parameter in rules and not constraints.is_dependent(rules[parameter]):
            # A logit may be infinite, to rule a category out.
            finite = parameter == "logits" or jnp.isfinite(x).all()
            outputs["valid", name, parameter] = finite & jnp.all(rules[parameter](x))
    if has_sampler(fn):
        # NumPyro flattens a distribution in the order of a set, which differs between processes.
        leaves = dict(zip(_leaf_keys(fn, "sampler", name), jax.tree.leaves(fn), strict=True))
        outputs |= {key: leaves[key] for key in sorted(leaves)}
    return outputs


def _leaf_keys(node: object, *path: str) -> list[ModelKey]:
    """Name the leaves of a distribution, or of a part of one, in the order that JAX gives them."""
    if isinstance(node, Distribution) and type(node).tree_flatten is Distribution.tree_flatten:
        fields = zip(node.gather_pytree_data_fields(), node.tree_flatten()[0], strict=True)
        return [key for name, part in fields for key in _leaf_keys(part, *path, name)]
    parts = jax.tree.leaves(node, is_leaf=lambda part: part is not node)
    if len(parts) == 1 and parts[0] is node:
        return [path]
    return [key for i, part in enumerate(parts) for key in _leaf_keys(part, *path, str(i))]


def _bounds(support: constraints.Constraint) -> list[jax.Array]:
    """Return the lowest and highest member of a support, and whether each is itself possible."""
    is_boolean = isinstance(support, type(constraints.boolean))
    ends = constraints.integer_interval(0, 1) if is_boolean else support
    lower, upper = getattr(ends, "lower_bound", -np.inf), getattr(ends, "upper_bound", np.inf)
    limits = [jnp.asarray(lower, float), jnp.asarray(upper, float)]
    known = not constraints.is_dependent(support)
    return limits + [support(limit) if known else jnp.array(True) for limit in limits]


def _sampler(site: Message) -> Sampler | None:
    if not has_sampler(fn := site["fn"]):
        return None
    leaves = tuple(_leaf_keys(fn, "sampler", site["name"]))
    return Sampler(jax.tree.structure(fn), leaves, site["kwargs"]["sample_shape"])


def _likelihood(trace: Trace) -> Likelihood:
    site, fn = trace.observed, trace.likelihood
    base = type(unwrap(fn.base_dist)) if type(fn) in HURDLES else None
    scaled = site["scale"] is not None
    return Likelihood(site["name"], type(fn), base, is_discrete(fn.support), scaled, _sampler(site))


def _prior(site: Message, unconstrained_shape: tuple[int, ...]) -> Prior:
    bare, transform = unwrap(site["fn"]), biject_to(site["fn"].support)
    while isinstance(transform, IndependentTransform):
        transform = transform.base_transform
    lowest = getattr(bare.support, "lower_bound", None)
    positive = isinstance(lowest, int | float) and lowest >= 0
    real, scaled = isinstance(transform, IdentityTransform), site["scale"] is not None
    return Prior(type(bare), unconstrained_shape, positive, real, scaled, _sampler(site))
