"""Questions that the families ask of a model's outline. None means "not proved"."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.conjugate.sites import Site
from bayesbandit.model.outline import Latent, Outline, Parts, latents_of
from bayesbandit.numerics.arrays import Array

Part = Callable[[Parts], Any]
"""Picks one part: its form out of forms, its numbers out of numbers."""

EXACT = 1e-12  # a few roundings of float64


def likelihood(parameter: str) -> Part:
    return lambda parts: parts.likelihood[parameter]


def value(parts: Parts) -> Any:
    return parts.value


def only_latent(outline: Outline) -> str | None:
    """Return the name of the model's latent site, if it has just one."""
    return next(iter(outline.shapes)) if len(outline.shapes) == 1 else None


def prior(outline: Outline, name: str, parameter: str, parts: Parts | None = None) -> Array:
    """Return a parameter of a site's prior for each of its elements, as a column."""
    numbers, shape = (parts or outline.at()).priors[name][parameter], outline.shapes[name]
    aligned = np.expand_dims(numbers, tuple(range(1, len(shape) + 2 - numbers.ndim)))
    return np.broadcast_to(aligned, (len(numbers), *shape)).reshape(-1, 1).astype(float)


def fixed_prior(outline: Outline, name: str, *parameters: str) -> list[Array] | None:
    """Return some parameters of a site's prior, if no latent enters them."""
    if any(latents_of(outline.forms.priors[name][parameter]) for parameter in parameters):
        return None
    return [prior(outline, name, parameter) for parameter in parameters]


class GammaPrior(NamedTuple):
    """A parameter that is Gamma(a, rate), with columns for each element."""

    site: Site
    a: Array
    rate: Array


def gamma_prior(outline: Outline, name: str) -> GammaPrior | None:
    """Read a site that is Gamma distributed, or whose inverse is."""
    kind = outline.priors[name]
    site = Site.of(outline, name, inverted=kind is dist.InverseGamma)
    if kind is dist.Exponential and (found := fixed_prior(outline, name, "rate")):
        return GammaPrior(site, np.ones_like(found[0]), found[0])
    if kind in (dist.Gamma, dist.Chi2, dist.InverseGamma):
        found = fixed_prior(outline, name, "concentration", "rate")
        return GammaPrior(site, *found) if found else None
    return None


def has_one_per_arm(outline: Outline, name: str) -> bool:
    """Say whether a site has exactly one element for each arm."""
    return math.prod(outline.shapes[name]) * outline.model.copies == outline.model.n_arms


def distinct(outline: Outline, name: str) -> Array:
    """Return a flat value for a site, with positive elements that are all unrelated."""
    return np.random.default_rng(0).uniform(2, 3, math.prod(outline.shapes[name]))


def coefficient(outline: Outline, part: Part, name: str, power: float) -> Array | None:
    """Return c (arms, 1), if a part is c times a power of each arm's own element of a site."""
    form = part(outline.forms)
    if form.powers != {Latent(name): power} or "context" in form.uses:
        return None
    if not has_one_per_arm(outline, name):
        return None
    # The form is proved, so numbers can tell which element each arm has taken.
    point, c = distinct(outline, name), part(outline.at()).ravel()
    taken = part(outline.at({name: point})).ravel()
    return c[:, None] if np.allclose(taken, c * point**power, rtol=EXACT, atol=0) else None


def is_parameter(outline: Outline, part: Part, name: str, power: float = 1) -> bool:
    """Say whether a part is a power of each arm's own element of a site, and nothing else."""
    c = coefficient(outline, part, name, power)
    return c is not None and bool((c == 1).all())


def by_arm(outline: Outline, part: Part) -> Array | None:
    """Return a part (arms, 1) at one trial, if neither a latent nor the context enters it."""
    form = part(outline.forms)
    if latents_of(form) or "context" in form.uses:
        return None
    return part(outline.at()).reshape(-1, 1).astype(float)


def takes_trials(outline: Outline) -> bool:
    return "trials" in outline.model.program.takes


def grows_with_trials(outline: Outline, part: Part) -> bool:
    """Say whether a part is proportional to `trials`, as it is where those are always 1."""
    return not takes_trials(outline) or part(outline.forms_in({"trials"})).powers == {"trials": 1}
