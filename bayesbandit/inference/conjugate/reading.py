"""Questions that the families ask of a model. None means "not proved"."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

from bayesbandit.model.model import Model
from bayesbandit.model.source import CONTEXT, TRIALS, ModelKey
from bayesbandit.model.structure import latents_of
from bayesbandit.numerics.arrays import Array, namespace
from bayesbandit.numerics.records import cached

EXACT = 1e-12  # a few roundings of float64


class Parameter(NamedTuple):
    """The latent site that holds a parameter.

    Attributes
    ----------
    own, shape
        As in `Site`.
    inverted
        Whether the site is 1 / the parameter: a variance for a precision, a mean for a rate.
    """

    name: str
    own: bool
    shape: tuple[int, ...]
    inverted: bool = False

    @property
    def power(self) -> int:
        """The power of the site that gives the parameter."""
        return -1 if self.inverted else 1

    def filled(self, draws: Array) -> dict[str, Array]:
        """Turn draws (n, ..., lanes) of the parameter into the site's, with n × lanes last."""
        arms, xp = (-1,) * self.own, namespace(draws)
        draws = xp.moveaxis(draws, 0, -2).reshape(*arms, *self.shape, len(draws) * draws.shape[-1])
        return {self.name: 1 / draws if self.inverted else draws}

    def read(self, latents: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the parameter as a column."""
        return np.reshape(latents[self.name], (-1, 1)) ** self.power

    def gamma_density(self, latents: Mapping[str, np.ndarray], a: Array, rate: Array) -> float:
        """Return the site's log density, up to a constant, if the parameter is Gamma(a, rate)."""
        x = self.read(latents)
        return ((a - self.power) * np.log(x) - rate * x).sum()


class GammaPrior(NamedTuple):
    """A parameter that is Gamma(a, rate), with columns for each element."""

    site: Parameter
    a: np.ndarray
    rate: np.ndarray


class Reading:
    """A model's proved forms, and its numbers at one trial."""

    def __init__(self, model: Model) -> None:
        self.model, self.structure, self.forms = model, model.structure, model.structure.forms()
        self.likelihood = model.structure.likelihood.kind
        self.priors = {name: prior.kind for name, prior in model.structure.priors.items()}

    @property
    def only_latent(self) -> str | None:
        """The name of the model's latent site, if it has just one."""
        return next(iter(self.priors)) if len(self.priors) == 1 else None

    @property
    def takes_trials(self) -> bool:
        return "trials" in self.structure.takes

    def site(self, name: str, inverted: bool = False) -> Parameter:
        site = self.structure.sites[name]
        return Parameter(name, site.own, site.shape, inverted)

    def size(self, name: str) -> int:
        """Count a site's elements, over all arms."""
        return math.prod(self.model.shape_of(name))

    @cached
    def _at_ones(self) -> dict[ModelKey, np.ndarray]:
        outputs = self.structure.outputs("prior") + self.structure.outputs("likelihood")
        return dict(zip(outputs, map(np.asarray, self.model.evaluate(outputs)), strict=True))

    def at(
        self, output: ModelKey, latents: Mapping[str, np.ndarray | float] | None = None
    ) -> np.ndarray:
        """Evaluate an output with every latent that is not given, flat or as one number, at 1.

        The result has a first axis of arms, which has length 1 for the prior of a shared site.
        """
        if latents is None:
            x = self._at_ones[output]
        else:
            shaped = {name: self._one_draw(name, x) for name, x in latents.items()}
            x = np.asarray(self.model.evaluate((output,), shaped)[0])
        shared_prior = output[0] == "prior" and not self.structure.sites[output[1]].own
        arms = 1 if shared_prior else self.model.n_arms
        x = x[..., 0].transpose(-1, *range(x.ndim - 2))
        return x if len(x) == arms else np.broadcast_to(x, (arms, *x.shape[1:]))

    def _one_draw(self, name: str, value: np.ndarray | float) -> np.ndarray:
        shape = *self.model.shape_of(name), 1
        return np.reshape(value, shape) if np.ndim(value) else np.full(shape, value)

    def prior(self, name: str, parameter: str) -> np.ndarray:
        """Return a parameter of a site's prior for each of its elements, as a column."""
        return self.at(("prior", name, parameter)).reshape(-1, 1).astype(float)

    def fixed_prior(self, name: str, *parameters: str) -> list[np.ndarray] | None:
        """Return some parameters of a site's prior, if no latent enters them."""
        if any(latents_of(self.forms["prior", name, parameter]) for parameter in parameters):
            return None
        return [self.prior(name, parameter) for parameter in parameters]

    def gamma_prior(self, name: str) -> GammaPrior | None:
        """Read a site that is Gamma distributed, or whose inverse is."""
        kind = self.priors[name]
        site = self.site(name, inverted=kind is dist.InverseGamma)
        if kind is dist.Exponential and (found := self.fixed_prior(name, "rate")):
            return GammaPrior(site, np.ones_like(found[0]), found[0])
        if kind in (dist.Gamma, dist.Chi2, dist.InverseGamma):
            found = self.fixed_prior(name, "concentration", "rate")
            return GammaPrior(site, *found) if found else None
        return None

    def distinct(self, name: str) -> np.ndarray:
        """Return a flat value for a site, with positive elements that are all unrelated."""
        return np.random.default_rng(0).uniform(2, 3, self.size(name))

    def coefficient(self, output: ModelKey, name: str, power: float) -> np.ndarray | None:
        """Return c (arms, 1), if an output is c times a power of each arm's element of a site."""
        form = self.forms[output]
        is_power = form.powers == {("latent", name): power} and CONTEXT not in form.uses
        if not is_power or self.size(name) != self.model.n_arms:
            return None
        c = self.at(output).reshape(-1, 1)
        if self.structure.sites[name].own:
            return c
        # The form is proved, so numbers can tell which element each arm has taken.
        point = self.distinct(name)
        taken = self.at(output, {name: point}).ravel()
        return c if np.allclose(taken, c[:, 0] * point**power, rtol=EXACT, atol=0) else None

    def is_parameter(self, parameter: str, name: str, power: float = 1) -> bool:
        """Say whether a likelihood's parameter is a power of each arm's own element of a site."""
        c = self.coefficient(("likelihood", parameter), name, power)
        return c is not None and bool((c == 1).all())

    def by_arm(self, parameter: str) -> np.ndarray | None:
        """Return a parameter of the likelihood (arms, 1), if no latent and no context enters it."""
        form = self.forms["likelihood", parameter]
        if latents_of(form) or CONTEXT in form.uses:
            return None
        return self.at(("likelihood", parameter)).reshape(-1, 1).astype(float)

    def grows_with_trials(self, parameter: str) -> bool:
        """Say whether a parameter is proportional to `trials`, as it is if those are always 1."""
        if not self.takes_trials:
            return True
        return self.structure.forms([TRIALS])["likelihood", parameter].powers == {TRIALS: 1}
