"""A model's densities at a few fixed points, which can refute what a proof has assumed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from bayesbandit.model.indices import index_error
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.support import bounds
from bayesbandit.model.trace import Trace, is_discrete, parameters, unwrap
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import compiled

POINTS = 3  # two would show a difference; a third guards against a coincidence
ROWS = 3  # the fewest in which a row has a neighbour on each side


class Reading(NamedTuple):
    """A model on some rows."""

    log_prior: Array
    log_likelihood: Array
    value: Array


class Probe(NamedTuple):
    """Results with the axes (points, copies), and then rows where they belong to a row.

    Attributes
    ----------
    together, alone
        The model run on all rows of a copy at once, and on each of them by itself.
    valid
        By site and parameter, whether the parameter meets its distribution's constraint.
    ends
        At one trial, the lowest and highest reward, and whether each is itself possible.
    """

    latents: dict[str, Array]
    reward: Array
    together: Reading
    alone: Reading
    valid: dict[tuple[str, str], Array]
    ends: tuple[Array, Array, Array, Array]
    in_range: Any


def probe(model: Model) -> tuple[Rows, Probe]:
    """Run a model at a few latents, on made-up rows that reach every arm."""
    generator, program = np.random.default_rng(0), model.program
    if model.joint:
        arm = np.arange(model.n_arms + ROWS)[None] % model.n_arms
    else:
        arm = np.repeat(np.arange(model.n_arms)[:, None], ROWS, 1)
    # Positive contexts and small whole trials suit logarithms, roots and counts alike.
    context = generator.uniform(0.5, 1.5, (*arm.shape, program.n_features or 0))
    trials = generator.integers(1, 4 if "trials" in program.takes else 2, arm.shape) * 1.0
    position = generator.uniform(0.1, 0.9, arm.shape)
    free = {
        name: generator.normal(0, 0.7, (POINTS, model.copies, *shape))
        for name, shape in program.free_shapes.items()
    }

    def run(settings: Any, free: Any, *data: Array) -> Probe:
        bound = model.replace(settings=settings)
        over_copies = jax.vmap(lambda *args: _probe_copy(bound, *args))
        return jax.vmap(lambda point: over_copies(point, *data))(free)

    arguments = model.settings, free, arm, context, trials, position
    found = compiled(run, *arguments)(*arguments)
    flat = context.reshape(arm.size, -1).T if program.n_features else None
    return Rows(arm.ravel(), found.reward[0].ravel(), flat, trials.ravel()), found


def _probe_copy(
    model: Model, free: Any, arm: Array, context: Array, trials: Array, position: Array
) -> Probe:
    trace = model.trace_rows(free, arm, context, trials, unconstrained=True)
    trace.log_jacobian = 0.0
    latents, reward = trace.latents, _reward_at(trace.likelihood.support, position)

    def alone(arm: Array, context: Array, trials: Array, reward: Array) -> Reading:
        return _read(model.trace(latents, arm, context, trials), reward[None])

    def ends(arm: Array) -> tuple[Array, ...]:
        support = model.trace(latents, arm).likelihood.support
        limits = bounds(support)
        known = not constraints.is_dependent(support)
        closed = [support(limit) if known else jnp.array(True) for limit in limits]
        return tuple(x.reshape(()) for x in (*limits, *closed))

    error = index_error(model, latents, arm, context, trials)
    separately = jax.vmap(alone)(arm, context, trials, reward)
    return Probe(
        latents,
        reward,
        _read(trace, reward),
        separately,
        _validity(trace),
        jax.vmap(ends)(arm),
        error,
    )


def _read(trace: Trace, reward: Array) -> Reading:
    value = jnp.broadcast_to(trace.value, reward.shape)
    return Reading(trace.log_prior(), trace.log_likelihood(reward), value)


def _reward_at(support: Any, position: Array) -> Array:
    """Make a possible reward from each of some numbers between 0 and 1."""
    lower, upper = bounds(support)
    start = jnp.where(jnp.isfinite(lower), lower, jnp.where(jnp.isfinite(upper), upper - 1, 0))
    if is_discrete(support):
        return jnp.minimum(start + jnp.round(position), upper)
    return start + position * jnp.where(jnp.isfinite(upper - lower), upper - lower, 1)


def _validity(trace: Trace) -> dict[tuple[str, str], Array]:
    valid = {}
    for name, site in (trace.priors | trace.observations).items():
        rules = unwrap(site["fn"]).arg_constraints
        for parameter, value in parameters(site["fn"]).items():
            if parameter in rules and not constraints.is_dependent(rules[parameter]):
                # A logit may be infinite, to rule a category out.
                finite = jnp.isfinite(value).all() | (parameter == "logits")
                valid[name, parameter] = finite & jnp.all(rules[parameter](value))
    return valid
