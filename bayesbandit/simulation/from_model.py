"""An environment whose truth is drawn from a model's prior."""

from collections.abc import Iterable, Mapping
from typing import Self

import jax
import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.live.arms import Arms, Label, Settings
from bayesbandit.live.contexts import ContextSpec
from bayesbandit.model.building import build
from bayesbandit.model.captured import ModelFunction
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.sampling import draw_latents, draw_rewards
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.compiling import UNOPTIMISED, call_on_host, compiled
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import static
from bayesbandit.simulation.environment import Environment, check_order

Problem = tuple[Latents, Array | None]
"""Each run's true latents, and its present context."""


class FromModel(Environment):
    """Each run draws its true latents from a model's prior, and its rewards from the likelihood.

    Regret is in the model's values. A bandit with the same model has the right prior, so one with
    another shows what a wrong prior costs.

    Parameters
    ----------
    model
        A NumPyro reward model, as for `Bandit`.
    arms
        Their number, their labels, or {label: settings}.
    prior
        Settings of the model that all arms share.
    n_features
        The width of the context, or its features' names. It is drawn from N(0, I) at each step.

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
    labels: tuple[Label, ...] = static()

    def __init__(
        self,
        model: ModelFunction,
        arms: int | Iterable[Label] | Mapping[Label, Settings],
        *,
        prior: Settings | None = None,
        n_features: int | Iterable[str] | None = None,
    ) -> None:
        table, width = Arms.parse(arms), ContextSpec.parse(n_features).count
        self.model = build(model, prior or {}, table.settings, width)
        self.labels = tuple(table.labels) if any(table.settings) else ()
        structure = self.model.structure
        sites = structure.priors | {structure.likelihood.site: structure.likelihood}
        for name in [
            *structure.factors,
            *(k for k, x in sites.items() if x.scaled or x.sampler is None),
        ]:
            raise ModelError(
                f"FromModel cannot draw from the site {name!r}: it is a factor, is scaled, masked "
                "or improper, or is not one of NumPyro's own distributions. Subclass Environment."
            )

    def check(self, arms: list[Label], runs: int) -> None:
        check_order("arms", arms, self.labels)

    def for_runs(self, runs: np.ndarray) -> Self:
        return self.replace(labels=())  # so that new labels compile nothing

    def problem(self, rng: Random) -> Problem:
        arguments = self.model, rng.key_data().T
        return self.advance(
            (call_on_host(_latents, *arguments) if rng.xp is np else _latents(*arguments), None),
            rng,
        )

    def advance(self, problem: Problem, rng: Random) -> Problem:
        width = self.model.n_features
        return problem if width is None else (problem[0], rng.normal(width))

    def context(self, problem: Problem) -> Array | None:
        return problem[1]

    def means(self, problem: Problem) -> Array:
        return self.model.values(*problem)

    def reward(self, problem: Problem, arm: Array, rng: Random) -> Array:
        arguments = self.model, rng.key_data().T, arm, *problem
        return call_on_host(_rewards, *arguments) if rng.xp is np else _rewards(*arguments)


_latents = compiled(options=UNOPTIMISED)(draw_latents)


@compiled(options=UNOPTIMISED)
def _rewards(
    model: Model, keys: Array, arm: Array, latents: Latents, context: Array | None
) -> Array:
    def of_run(key: Array, arm: Array, latents: Latents, context: Array | None) -> Array:
        key, latents, context = jax.tree.map(
            lambda x: x[..., None], (key[:, None], latents, context)
        )
        row = None if context is None else context[:, None]
        return draw_rewards(
            model.select(arm[None]), model.take(latents, arm[None]), key, context=row
        )[0, 0]

    return jax.vmap(of_run, -1)(keys, arm, latents, context)
