"""An environment whose truth is drawn from a model's prior."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.errors import ModelError
from bayesbandit.inference.general.prior import is_sampled
from bayesbandit.live.arms import Arms
from bayesbandit.live.inputs import Features
from bayesbandit.model.contract import check
from bayesbandit.model.latents import Drawn
from bayesbandit.model.model import Model
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import float64_on_cpu, over_lanes
from bayesbandit.numerics.jax_random import as_key
from bayesbandit.numerics.random import Random
from bayesbandit.simulation.environment import Environment

Problem = tuple[dict[str, Array], Array | None]
"""Each run's true latents, and its present context."""


class FromModel(Environment):
    """Each run draws its true latents from a model's prior, and its rewards from the likelihood.

    Regret is in the model's values. A bandit with the same model has the right prior, so one with
    another shows what a wrong prior costs.

    Parameters
    ----------
    model, arms, prior, n_features
        As for `Bandit`. A context is drawn from N(0, I) at each step.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> model, rare = bb.models.beta_bernoulli, {"a": 1, "b": 30}
    >>> bandits = {"right": bb.Bandit(20, model, prior=rare), "flat": bb.Bandit(20, model)}
    >>> result = bb.simulate(FromModel(model, 20, prior=rare), bandits, steps=500, runs=200, seed=0)
    >>> result.summary()["regret"].idxmin()
    'right'
    """

    model: Model

    def __init__(
        self,
        model: Callable[..., Any],
        arms: Any,
        *,
        prior: Mapping[str, Any] | None = None,
        n_features: int | Iterable[str] | None = None,
    ) -> None:
        settings, width = Arms.parse(arms).settings, Features.parse(n_features).count
        self.model = check(Model.bind(model, prior or {}, settings, width)).model
        with float64_on_cpu():
            jax.eval_shape(_check_sampled, self.model)

    def problem(self, rng: Random) -> Problem:
        return self.advance((over_lanes(_latents, self.model, rng.key_data().T), None), rng)

    def advance(self, problem: Problem, rng: Random) -> Problem:
        width = self.model.program.n_features
        if width is None:
            return problem
        return problem[0], rng.normal(width)

    def context(self, problem: Problem) -> Array | None:
        return problem[1]

    def means(self, problem: Problem) -> Array:
        return self.model.values(*problem)

    def reward(self, problem: Problem, arm: Array, rng: Random) -> Array:
        return over_lanes(_rewards, self.model, (rng.key_data().T, arm, *problem))


def _check_sampled(model: Model) -> None:
    trace = model.trace(None, 0)
    for name, site in (trace.priors | trace.factors | trace.observations).items():
        if name in trace.factors or site["scale"] is not None or not is_sampled(site["fn"]):
            raise ModelError(
                f"FromModel cannot draw from the site {name!r}: it is a factor, is scaled, masked "
                "or improper, or is not one of NumPyro's own distributions. Subclass Environment."
            )


@jax.jit
def _latents(model: Model, keys: Array) -> dict[str, Array]:
    def of_run(data: Array) -> dict[str, Array]:
        def of_copy(copy: Array) -> dict[str, Array]:
            return model.trace(Drawn(jax.random.fold_in(as_key(data), copy)), copy).latents

        return of_copy(jnp.int32(0)) if model.joint else jax.vmap(of_copy)(jnp.arange(model.copies))

    return jax.vmap(of_run, -1, -1)(keys)


@jax.jit
def _rewards(model: Model, lanes: Any) -> Array:
    def of_run(data: Array, arm: Array, latents: Any, context: Array | None) -> Array:
        own = latents if model.joint else {name: x[arm] for name, x in latents.items()}
        return model.trace(own, arm, context).observed["fn"].sample(as_key(data)).reshape(()) * 1.0

    return jax.vmap(of_run, -1)(*lanes)
