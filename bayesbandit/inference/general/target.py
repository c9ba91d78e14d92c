"""The density that one copy's draws should follow, in unconstrained space."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesbandit.model.model import Model
from bayesbandit.model.trace import Trace, unwrap
from bayesbandit.numerics.arrays import Array, Record, namespace

# A flat prior has no draws, so it is given Cauchy tails beyond this size. Inside they change
# nothing, and outside a single row outweighs them.
FLAT_WIDTH = 1e6


def dimension(model: Model) -> int:
    """Count the unconstrained numbers in one copy of a model."""
    return sum(map(math.prod, model.program.free_shapes.values()))


def unflatten(model: Model, free: Array) -> dict[str, Array]:
    """Cut a vector of unconstrained numbers into the latent sites."""
    shapes = model.program.free_shapes
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    parts = zip(shapes.items(), jnp.split(free, ends[:-1]), strict=True)
    return {name: part.reshape(shape) for (name, shape), part in parts}


def trace_copy(model: Model, free: Array, copy: Array, context: Array | None = None) -> Trace:
    """Run a model on one row for each arm of a copy, all with the same `context` (features,)."""
    arms = jnp.arange(model.n_arms) if model.joint else jnp.reshape(copy, 1)
    if context is not None:
        context = jnp.broadcast_to(context, (len(arms), len(context)))
    return model.trace_rows(unflatten(model, free), arms, context, unconstrained=True)


def values_of(trace: Trace) -> Array:
    """Return each row's value. One that is undefined ranks below all others."""
    value = jnp.broadcast_to(trace.value, trace.reward.shape).astype(trace.reward.dtype)
    return jnp.where(jnp.isnan(value), -jnp.inf, value)


def log_prior(trace: Trace) -> Array:
    """Return the prior's log density, with flat sites made proper."""
    flat = (dist.ImproperUniform, dist.MaskedDistribution)
    wide = [site["value"] for site in trace.priors.values() if type(unwrap(site["fn"])) in flat]
    return trace.log_prior() - sum(jnp.log1p((x / FLAT_WIDTH) ** 2).sum() for x in wide)


def possible(log_density: Array) -> Array:
    """Count a density that is infinite or not a number as zero."""
    xp = namespace(log_density)
    return xp.where(log_density < xp.inf, log_density, -xp.inf)


class Data(Record, ABC):
    """What one copy has seen, as compiled code takes it."""

    size: Array
    """How many rows are held one by one."""

    @property
    def leaf(self) -> Any:
        """The `Leaf` that can be integrated out, if there is one."""
        return None

    @abstractmethod
    def log_likelihoods(self, model: Model, trace: Trace, split: Array, stop: Array) -> Array:
        """Return the log likelihood of the rows before `split`, and of the rest before `stop`."""

    def log_likelihood(self, model: Model, trace: Trace) -> Array:
        """Return the log likelihood of everything, in a way that can be differentiated."""
        return self.log_likelihoods(model, trace, 0, self.size)[1]

    def features(self, trace: Trace) -> Array | None:
        """Return what is kept of a draw so that rows can reweight it: (arms, features)."""
        return None


@dataclass(frozen=True)
class Target:
    """The posterior of one copy. A point is (dimension,), and draws are (dimension, n)."""

    model: Model
    copy: Array
    data: Data

    def sites(self, point: Array) -> dict[str, Array]:
        return unflatten(self.model, point)

    def trace(self, point: Array) -> Trace:
        return trace_copy(self.model, point, self.copy)

    def log_density(self, point: Array) -> Array:
        trace = self.trace(point)
        return log_prior(trace) + self.data.log_likelihood(self.model, trace)

    def parts(self, free: Array, split: Array, stop: Array) -> Array:
        """Return (3, n): the log prior of each draw, and its two `Data.log_likelihoods`."""

        def at(point: Array) -> Array:
            trace = self.trace(point)
            return log_prior(trace), *self.data.log_likelihoods(self.model, trace, split, stop)

        return possible(jnp.stack(jax.vmap(at, -1)(free)).astype(free.dtype))

    def log_likelihood(self, free: Array) -> Array:
        return self.parts(free, 0, self.data.size)[2]

    def readings(self, free: Array) -> Any:
        """Return the draws' features, and their values (arms, n) if those need no context."""

        def at(point: Array) -> Any:
            trace = self.trace(point)
            fixed = self.model.program.n_features is None
            return self.data.features(trace), values_of(trace) if fixed else None

        return jax.vmap(at, -1, -1)(free)
