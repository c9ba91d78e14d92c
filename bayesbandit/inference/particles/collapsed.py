"""Integrating the arms' own latents out of a hierarchical model, where they are conjugate.

With `rate[arm]` drawn from a prior that has latents of its own, the posterior is a funnel with a
dimension for each arm. Without the rates it has a few, and each rate then has a closed form.
"""

from dataclasses import dataclass

import numpy as np

from bayesbandit.inference.conjugate.family import Collapsible
from bayesbandit.inference.conjugate.reading import Parameter, Reading
from bayesbandit.inference.conjugate.route import CONJUGATES
from bayesbandit.inference.families import Family, Features
from bayesbandit.inference.statistics import SufficientStats
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.source import ModelKey
from bayesbandit.model.structure import LOG_FACTORS, latents_of
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import Random

COLLAPSIBLE = [kind for kind in CONJUGATES if issubclass(kind, Collapsible)]


@dataclass(frozen=True)
class CollapsedSite:
    """A site with one element for each arm, and the closed form that it has given all others.

    Attributes
    ----------
    outputs
        The parameters of its prior, and the other parameters of the likelihood: its *features*.
    """

    site: Parameter
    conjugate: type[Collapsible]
    outputs: tuple[ModelKey, ...]

    @classmethod
    def find(cls, model: Model, family: Family | None) -> "CollapsedSite | None":
        """Return a site that is proved conjugate given the others, for rows that can be summed."""
        structure, reading = model.structure, Reading(model)
        if family is None or model.independent or len(structure.priors) < 2:
            return None
        for kind in COLLAPSIBLE:
            for name, prior in structure.priors.items():
                paired = prior.kind in kind.priors and reading.likelihood in kind.likelihoods
                if not paired or prior.scaled or model.shape_of(name) != (model.n_arms,):
                    continue
                others = [k for k in structure.outputs("likelihood") if k[1] != kind.parameter]
                outputs = (*structure.outputs("prior", name), *others)
                densities = [key for key in structure.outputs("log_prior") if key[1] != name]
                rest = (*outputs, *densities, LOG_FACTORS)
                apart = not any(name in latents_of(reading.forms[key]) for key in rest)
                if apart and reading.is_parameter(kind.parameter, name):
                    return cls(reading.site(name), kind, outputs)
        return None

    @property
    def name(self) -> str:
        return self.site.name

    def holds_for_last(self, model: Model) -> bool:
        """Say whether a new arm's settings still make the site the likelihood's parameter."""
        parameter = self.conjugate.parameter
        uses = model.structure.forms()["likelihood", parameter].uses
        if not any(("setting", name) in uses for name in model.arm_settings):
            return self.site.own
        last = Reading(model.select(slice(-1, None)))
        return self.site.own and last.is_parameter(parameter, self.name)

    def features(self, model: Model, latents: Latents) -> list[Array]:
        """Return the features (arms or 1, draws or 1) at some draws of the other latents."""
        found = []
        for key, x in zip(self.outputs, model.evaluate(self.outputs, latents), strict=True):
            whole = key[0] == "prior" and not self.site.own
            found.append(x[:, 0][model.index] if whole else x.reshape(x.shape[-2:]))
        return found

    def given(self, features: Features, statistics: SufficientStats) -> Collapsible:
        named = list(zip(self.outputs, features, strict=True))
        prior = {key[-1]: x for key, x in named if key[0] == "prior"}
        likelihood = {key[-1]: x for key, x in named if key[0] == "likelihood"}
        return self.conjugate.given(self.site, statistics, prior, likelihood)

    def draw(
        self, features: Features, statistics: SufficientStats, rng: Random, draws: int
    ) -> Array:
        """Draw the site (arms, draws × lanes), given features at as many draws of the others."""
        xp, n_arms = rng.xp, len(statistics.count)  # type: ignore[attr-defined]  # never a Pair
        shape = n_arms, draws * rng.lanes
        full = [xp.broadcast_to(x, shape).reshape(n_arms, draws, -1) for x in features]
        with np.errstate(all="ignore"):
            posterior = self.given(full, statistics.each(lambda x: x[:, None]))
            return posterior.arm_values(rng).draw().reshape(n_arms, -1)
